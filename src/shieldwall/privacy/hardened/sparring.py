"""The attacker that the scorer trains against: naive Bayes under a logistic layer, retrained on every release."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from shieldwall.privacy.classifiers.features import log_size, one_hot
from shieldwall.privacy.classifiers.tallies import Tallies, damping
from shieldwall.privacy.ratings import Array

LAYER_STEPS, LAYER_RATE = 4, 0.03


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
    def __init__(self, prior: Array) -> None:
        """The layer's rows are for each class's evidence, the profile's size, and a constant."""
        self._classes = len(prior)
        self._layer = Adam(np.vstack([1.5 * np.eye(len(prior)), 0 * prior, np.log(prior + 1e-6)]).astype(np.float32))

    def gains(self, release: csr_array, labels: Array, users: Array, items: Array, present: Array) -> Array:
        """Retrains, then gives what each (user, item) adds, by being there, to the log-likelihood of the truth."""
        tallies, truth = Tallies.of(release, labels, self._classes), one_hot(labels, self._classes)
        evidence, layer = tallies.evidence(release, labels), self._layer.weights
        inputs = np.c_[evidence, log_size(release), np.ones(len(labels))].astype(np.float32)
        for _ in range(LAYER_STEPS):
            errors = truth - softmax(inputs @ layer, axis=1)
            self._layer.ascend(inputs.T @ errors / len(labels), LAYER_RATE)
        by_evidence, by_size = errors @ layer[:-2].T, errors @ layer[-2]
        by_size = (by_size - 0.3 * (by_evidence * evidence).sum(1)) / (np.diff(release.indptr) + 1)
        by_lift = ((by_evidence - by_evidence.mean(1, keepdims=True)) * damping(release)).astype(np.float32)
        gains = np.einsum("ij,ij->i", by_lift[users], tallies.lifts[items]) + by_size[users]
        users, own = users[present], labels[users[present]]
        gains[present] -= by_lift[users, own] * tallies.own_share(items[present], own)
        return gains
