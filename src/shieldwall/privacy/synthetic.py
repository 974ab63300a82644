"""Made-up ratings, for the demo, examples and tests."""

import numpy as np
import pyarrow as pa
from scipy.special import softmax

REGIONS = ("north", "east", "south", "west")
TASTES, LOCAL_SHARE = 6, 0.25


def synthetic_ratings(users: int = 2000, items: int = 400, seed: int = 0) -> tuple[pa.Table, pa.Table]:
    """Synthetic star ratings, and their users' synthetic region.

    Some items are local to a region. Tastes, which a recommender can learn, differ a little between regions too.
    """
    rng = np.random.default_rng(seed)
    regions = rng.choice(len(REGIONS), users, p=(0.3, 0.27, 0.23, 0.2))
    tastes = rng.standard_normal((users, TASTES)) + 0.3 * rng.standard_normal((len(REGIONS), TASTES))[regions]
    appeal = tastes @ rng.standard_normal((TASTES, items)) / 2
    homes = np.where(rng.random(items) < LOCAL_SHARE, rng.integers(len(REGIONS), size=items), -1)
    local = np.where(homes == regions[:, None], 1.5, -1.5) * (homes >= 0)
    sizes = rng.lognormal(3, 0.4, (users, 1)) + 5
    rows, columns = np.nonzero(
        rng.random(appeal.shape) < sizes * softmax(appeal + local - np.log(np.arange(items) + 10), 1)
    )
    stars = np.rint(3 + appeal[rows, columns] / 2 + rng.standard_normal(len(rows)) * 0.8).clip(1, 5).astype(int)
    names = np.char.mod("synthetic-%d", np.arange(users))
    ratings = pa.table({"user": names[rows], "item": np.char.mod("item-%d", columns), "rating": stars})
    return ratings, pa.table({"user": names, "region": np.array(REGIONS)[regions]})
