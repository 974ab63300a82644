"""How many users of each class rated each item, read as naive Bayes does."""

from typing import Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.classifiers.features import one_hot, owners, rated
from shieldwall.privacy.ratings import Array

# Every item starts with this many average raters, so that a few real ones cannot make it look telling.
PHANTOM_RATERS = 25
# One person's items are not independent, so evidence is divided by this power of the profile's size.
DAMPING = 0.3


class Tallies:
    def __init__(self, counts: Array) -> None:
        """`counts` is items x classes."""
        self.counts, self.raters = counts, counts.sum(1)
        self.usual = (counts.sum(0) + 1) / (counts.sum() + counts.shape[1])
        """Each class's share of all ratings."""
        self.shares = (counts + PHANTOM_RATERS * self.usual) / (self.raters[:, None] + PHANTOM_RATERS)
        self.lifts = np.log(self.shares / self.usual)
        """What rating an item adds to each class's log odds."""

    @classmethod
    def of(cls, levels: csr_array, labels: Array, classes: int) -> Self:
        return cls(rated(levels).T @ one_hot(labels, classes))

    @property
    def information(self) -> Array:
        """What one rating of each item says about its owner, in nats."""
        return (self.shares * self.lifts).sum(1).clip(0)

    def evidence(self, levels: csr_array, own_labels: Array | None = None) -> Array:
        """Users x classes. Users who were tallied give `own_labels`, and are scored as if they had not been."""
        scores = rated(levels) @ self.lifts
        if own_labels is not None:
            rows = owners(levels)
            shares = self.own_share(levels.indices, own_labels[rows])
            scores[np.arange(len(scores)), own_labels] -= np.bincount(rows, shares, len(scores))
        return (scores - scores.mean(1, keepdims=True)) * damping(levels)

    def own_share(self, items: Array, labels: Array) -> Array:
        """How much of an item's lift for a class comes from one of its raters."""
        return -np.log1p(-1 / (self.counts[items, labels] + PHANTOM_RATERS * self.usual[labels]))


def damping(levels: csr_array) -> Array:
    return (np.diff(levels.indptr)[:, None].astype(np.float32) + 1) ** -DAMPING
