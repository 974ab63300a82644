"""The attacker that the scorer trains against: the stacked classifier, retrained on every release."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from shieldwall.privacy.classifiers.features import log_size, one_hot, unit_rows
from shieldwall.privacy.classifiers.linear import cross_fitted_ridge
from shieldwall.privacy.classifiers.stacked import RIDGE_GAIN
from shieldwall.privacy.classifiers.tallies import DAMPING, Tallies, damping
from shieldwall.privacy.ratings import Array

LAYER_STEPS, LAYER_RATE = 4, 0.03
FOLDS = 3
# Ratings times classes up to which a regression is affordable in every round. It matters most on small data.
REGRESSED_SIZE = 200_000


class Reading(NamedTuple):
    """Scores of the form (sum over the profile's items) x size ** -damping, and their parts."""

    scores: Array
    terms: Array
    """For each entry in question, what it adds to its user's scores."""
    damping: float


class Adam:
    def __init__(self, weights: Array) -> None:
        self.weights, self._mean, self._square, self._steps = weights, 0 * weights, 0 * weights, 0

    def ascend(self, gradient: Array, rate: float) -> None:
        self._steps += 1
        self._mean += 0.2 * (gradient - self._mean)
        self._square += 0.01 * (gradient**2 - self._square)
        spread = np.sqrt(self._square / (1 - 0.99**self._steps)) + 1e-9
        self.weights += rate * self._mean / (1 - 0.8**self._steps) / spread


class Sparring:
    def __init__(self, prior: Array, ratings: int) -> None:
        """The layer's rows are for each reader's scores, the profile's size, and a constant."""
        self._classes = len(prior)
        self._readers = [_bayes, _regression] if ratings * len(prior) <= REGRESSED_SIZE else [_bayes]
        trust = [1.5 / len(self._readers) * np.eye(len(prior)) for _ in self._readers]
        self._layer = Adam(np.vstack([*trust, 0 * prior, np.log(prior + 1e-6)]).astype(np.float32))

    def gains(self, release: csr_array, labels: Array, users: Array, items: Array, present: Array) -> Array:
        """Retrains, then gives what each (user, item) adds, by being there, to the log-likelihood of the truth."""
        readings = [read(release, labels, self._classes, users, items, present) for read in self._readers]
        columns = *(each.scores for each in readings), log_size(release), np.ones((len(labels), 1))
        inputs, truth, layer = np.hstack(columns, dtype=np.float32), one_hot(labels, self._classes), self._layer.weights
        for _ in range(LAYER_STEPS):
            errors = truth - softmax(inputs @ layer, axis=1)
            self._layer.ascend(inputs.T @ errors / len(labels), LAYER_RATE)
        by_size, gains = errors @ layer[-2], np.zeros(len(users))
        for reading, pulls in zip(readings, np.split(errors @ layer[:-2].T, len(readings), axis=1), strict=True):
            gains += np.einsum("ij,ij->i", pulls[users], reading.terms)
            by_size -= reading.damping * (pulls * reading.scores).sum(1)
        return gains + (by_size / (np.diff(release.indptr) + 1))[users]


def _bayes(release: csr_array, labels: Array, classes: int, users: Array, items: Array, present: Array) -> Reading:
    tallies, own = Tallies.of(release, labels, classes), labels[users[present]]
    terms = tallies.lifts[items]
    terms[present, own] -= tallies.own_share(items[present], own)
    terms = (terms - terms.mean(1, keepdims=True)) * damping(release)[users]
    return Reading(tallies.evidence(release, labels), terms, DAMPING)


def _regression(release: csr_array, labels: Array, classes: int, users: Array, items: Array, _: Array) -> Reading:
    parts, scores = cross_fitted_ridge(unit_rows(release), labels, classes, FOLDS)
    terms = np.stack([part.weights for part in parts])[users % FOLDS, items]
    return Reading(RIDGE_GAIN * scores, RIDGE_GAIN * terms / np.sqrt(np.diff(release.indptr) + 1)[users, None], 0.5)
