"""What was read, in sentences."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shieldwall.privacy.ratings import Ratings
from shieldwall.privacy.tables.scales import LIKES, Scale, describe_scale
from shieldwall.privacy.tables.wording import counted, listed


def summarize(ratings: Ratings, given: Scale | None) -> list[str]:
    noun = "like" if ratings.scale == LIKES else "rating"
    sentences = [
        f"{counted(ratings.levels.nnz, noun)} of {counted(len(ratings.items), 'item')} "
        f"by {counted(len(ratings), 'user')}.",
        f"Scale: {describe_scale(ratings.scale)}{'' if given else ', inferred from the data'}.",
    ]
    if idle := int((ratings.sizes == 0).sum()):
        sentences.append(f"{counted(idle, 'user')} without any {noun}.")
    return sentences


def lookalikes(ids: pa.Array, role: str) -> list[str]:
    """Ids are never merged, since that would change them. Someone who typed them may want to."""
    folded = pc.utf8_lower(pc.utf8_normalize(ids, "NFKC"))
    codes = pc.replace_substring_regex(folded, r"\s+|\.0?$", "").dictionary_encode().indices.to_numpy()
    if not len(alike := np.flatnonzero(np.bincount(codes) > 1)):
        return []
    examples = listed(ids.take(np.flatnonzero(codes == alike[0])[:2]).to_pylist())
    return [f"Kept apart {counted(len(alike), 'set')} of {role} ids that look alike, such as {examples}."]
