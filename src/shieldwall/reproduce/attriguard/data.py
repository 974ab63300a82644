"""The paper's users, in its authors' split."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from shieldwall.errors import InputError
from shieldwall.privacy.population import Population
from shieldwall.privacy.ratings import Attribute, Ratings
from shieldwall.privacy.tables import read_attribute, read_ratings

LAYOUTS = (("{}_user.txt", "{}_label.txt"), ("{}-ratings.csv", "{}-users.csv"))
SPLITS = ("train", "test")


def read_splits(data: str | Path) -> tuple[Population, Population]:
    """The training and test users, over the same items and values."""
    read = [(read_ratings(ratings).ratings, users) for ratings, users in _files(Path(data))]
    parts = [(ratings, read_attribute(users, ratings)[0]) for ratings, users in read]
    if parts[0][0].scale != parts[1][0].scale:
        raise InputError(f"The training and test ratings in {data} are on different scales.")
    items = pc.unique(pa.concat_arrays([ratings.items.cast(pa.string()) for ratings, _ in parts]))
    values = tuple(dict.fromkeys(value for _, attribute in parts for value in attribute.values))

    def aligned(ratings: Ratings, attribute: Attribute) -> Population:
        own, columns = ratings.levels, pc.index_in(ratings.items.cast(pa.string()), items).to_numpy()
        levels = csr_array((own.data, columns[own.indices], own.indptr), (len(ratings), len(items))).sorted_indices()
        labels = np.array([values.index(value) for value in attribute.values])[attribute.labels]
        everyone = Population(Ratings(levels, ratings.scale, items, ratings.users), Attribute("city", values, labels))
        return everyone[np.flatnonzero(attribute.labels >= 0)]

    return aligned(*parts[0]), aligned(*parts[1])


def _files(folder: Path) -> list[list[Path]]:
    if str(folder) == "google-play" and not folder.exists():
        from shieldwall.data import fetch  # It imports torch.

        folder = fetch("google-play")
    for layout in LAYOUTS:
        files = [[folder / name.format(split) for name in layout] for split in SPLITS]
        if all(path.is_file() for pair in files for path in pair):
            return files
    expected = "; or ".join(", ".join(name.format(split) for split in SPLITS for name in each) for each in LAYOUTS)
    raise InputError(f"{folder} must hold {expected}. The name google-play downloads them.")
