"""What the disclosed users show about each item."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from shieldwall.privacy.classifiers.features import first_columns, keeping, level_counts, log_size
from shieldwall.privacy.classifiers.stacked import Stacked
from shieldwall.privacy.classifiers.tallies import Tallies
from shieldwall.privacy.ratings import Array

# Figures about an item with fewer raters would be figures about those people.
MIN_RATERS = 3
FREE_CLUSTERS, CLUSTER_ROUNDS = 30, 25
# An item's levels start from this many average ratings.
PHANTOM_RATINGS = 10


class Tables(NamedTuple):
    """By item, with a last row for unknown ones. Lifts are in units of the data's typical lift."""

    lifts: Array
    cluster_lifts: Array
    traits: Array
    information: Array
    offers: Array
    """Values x items: the cumulative chance of being offered to a user with this decoy."""


@dataclass(frozen=True)
class Knowledge:
    classifier: Stacked
    prior: Array
    clustered: Array
    """Items x values: each value's share of the raters, going by the items that resemble this one."""
    habits: Array
    """Items x levels: how much likelier than usual each level is."""
    usual_levels: Array
    usual_size: Array

    @classmethod
    def fit(cls, levels: csr_array, items: int, labels: Array, classes: int, top: int) -> Self:
        usual_size, levels = log_size(levels).sum(0) / max(1, len(labels)), first_columns(levels, items)
        levels = keeping(levels, common_items(levels)[levels.indices])
        classifier = Stacked.fit(levels, labels, classes)[0]
        given = level_counts(levels.indices, levels.data, levels.shape[1], top)
        usual = (given.sum(0) + 1e-3) / (given.sum() + 1e-3 * top)
        habits = (given / usual + PHANTOM_RATINGS) / (given.sum(1, keepdims=True) + PHANTOM_RATINGS)
        prior = (np.bincount(labels, minlength=classes) + 0.1) / (len(labels) + 0.1 * classes)
        clustered = _clustered(classifier.tallies)
        return cls(classifier, prior, clustered, habits.astype(np.float32), usual, usual_size)

    def beliefs(self, levels: csr_array) -> Array:
        """Users x values."""
        known = first_columns(levels, len(self.clustered))
        known = keeping(known, self.classifier.tallies.raters[known.indices] > 0)
        return softmax(self.classifier(known), axis=1)

    @cached_property
    def tables(self) -> Tables:
        tallies = self.classifier.tallies
        information, ratios = tallies.information, self.clustered / tallies.usual
        unit = np.sqrt(information @ tallies.raters / (tallies.raters.sum() + 1)) + 1e-3
        cluster_information = (self.clustered * np.log(ratios)).sum(1).clip(0)
        traits = np.c_[np.sqrt(information) / unit, np.sqrt(cluster_information) / unit, np.log1p(tallies.raters) / 3]
        lifts = (tallies.lifts - (tallies.lifts @ self.prior)[:, None]) / unit
        # An item is offered by how many more of the decoy's people than others rate it.
        surplus = (tallies.raters[:, None] * (tallies.shares / tallies.usual - 1).clip(0)).T.cumsum(1)
        rows = (lifts, (ratios - 1) / (2 * unit), traits, information[:, None])
        lifts, cluster_lifts, traits, information = (np.pad(each, [(0, 1), (0, 0)]).astype(np.float32) for each in rows)
        return Tables(lifts, cluster_lifts, traits, information[:, 0].copy(), np.ascontiguousarray(surplus))


def common_items(levels: csr_array) -> Array:
    return np.bincount(levels.indices, minlength=levels.shape[1]) >= MIN_RATERS


def _clustered(tallies: Tallies) -> Array:
    """Fits a mixture of multinomials to the items. A rare item then borrows strength from those like it."""
    usual, seen = tallies.usual, tallies.raters > 0
    counts, shares = tallies.counts[seen], np.tile(usual, (len(seen), 1))
    free = np.random.default_rng(0).dirichlet(20 * usual + 0.1, FREE_CLUSTERS) + 1e-4
    clusters = np.vstack([usual, 0.7 * np.eye(len(usual)) + 0.3 * usual, free]).astype(np.float32)
    weights = np.ones(len(clusters), np.float32)
    for _ in range(CLUSTER_ROUNDS if seen.any() else 0):
        # The floor keeps far-off clusters out of denormal numbers, which are slow.
        belonging = softmax(counts @ np.log(clusters).T + np.log(weights), axis=1).clip(1e-12)
        weights, clusters = belonging.sum(0) + 0.1, belonging.T @ counts + usual
        clusters /= clusters.sum(1, keepdims=True)
    if seen.any():
        shares[seen] = belonging @ clusters
    return shares
