"""The strongest classifier we have for ratings: naive Bayes and ridge regression, weighed by a logistic layer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.classifiers.features import log_size, unit_rows
from shieldwall.privacy.classifiers.linear import Linear, logistic, ridge
from shieldwall.privacy.classifiers.tallies import Tallies
from shieldwall.privacy.ratings import Array

SMALL_SAMPLE = 2000
LAYER_USERS = 20_000


@dataclass(frozen=True)
class Stacked:
    counts: Array
    regression: Linear
    layer: Linear

    @classmethod
    def fit(cls, levels: csr_array, labels: Array, classes: int) -> tuple[Self, Array]:
        """Also returns each user's `summary`, made without that user's label."""
        tallies, rows = Tallies.of(levels, labels, classes), unit_rows(levels)
        folds = np.arange(len(labels)) % (8 if len(labels) < SMALL_SAMPLE else 3)
        parts, held_out = [], np.zeros((len(labels), classes), np.float32)
        for fold in np.unique(folds) if len(labels) > 1 else ():
            parts.append(ridge(rows[folds != fold], labels[folds != fold], classes))
            held_out[folds == fold] = parts[-1](rows[folds == fold])
        parts = parts or [ridge(rows, labels, classes)]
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
    return np.hstack([evidence, 5 * regressed, log_size(levels)])
