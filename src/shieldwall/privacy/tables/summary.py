"""What was read, in sentences."""

from shieldwall.privacy.ratings import Ratings
from shieldwall.privacy.tables.scales import LIKES, Scale, describe_scale
from shieldwall.privacy.tables.wording import counted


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
