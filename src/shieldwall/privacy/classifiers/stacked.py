"""The strongest classifier we have for ratings: naive Bayes and ridge regression, weighed by a logistic layer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.classifiers.features import log_size, unit_rows
from shieldwall.privacy.classifiers.linear import Linear, cross_fitted_ridge, logistic
from shieldwall.privacy.classifiers.tallies import Tallies
from shieldwall.privacy.ratings import Array

SMALL_SAMPLE = 2000
LAYER_USERS = 20_000
# Brings the regression to the scale of the evidence.
RIDGE_GAIN = 5


@dataclass(frozen=True)
class Stacked:
    counts: Array
    regression: Linear
    layer: Linear

    @classmethod
    def fit(cls, levels: csr_array, labels: Array, classes: int) -> tuple[Self, Array]:
        """Also returns each user's `summary`, made without that user's label."""
        tallies, rows = Tallies.of(levels, labels, classes), unit_rows(levels)
        parts, held_out = cross_fitted_ridge(rows, labels, classes, 8 if len(labels) < SMALL_SAMPLE else 3)
        regression = Linear(np.mean([part.weights for part in parts], 0), np.mean([part.bias for part in parts], 0))
        summary = _joined(tallies.evidence(levels, labels), held_out, levels)
        layer = logistic(summary[:LAYER_USERS], labels[:LAYER_USERS], classes, c=0.1, steps=40)
        return cls(tallies.counts, regression, layer), summary

    @cached_property
    def tallies(self) -> Tallies:
        return Tallies(self.counts)

    def summary(self, levels: csr_array) -> Array:
        return _joined(self.tallies.evidence(levels), self.regression(unit_rows(levels)), levels)

    def __call__(self, levels: csr_array) -> Array:
        return self.layer(self.summary(levels))


def _joined(evidence: Array, regressed: Array, levels: csr_array) -> Array:
    return np.hstack([evidence, RIDGE_GAIN * regressed, log_size(levels)])
