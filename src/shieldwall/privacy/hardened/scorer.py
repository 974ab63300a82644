"""The network that scores candidate edits, and the threshold that turns scores into chances.

Its weights are one array: removals or additions x (features + 1) x (units + 1). The last row weighs the hidden units,
and the last column leads from the features straight to the score.
"""

import numpy as np

from shieldwall.privacy.hardened.candidates import FEATURES
from shieldwall.privacy.kernels import kernel, vectorized
from shieldwall.privacy.ratings import Array

UNITS = 16
GAIN = 2
# Beyond this distance from the threshold, a chance is 0 or 1.
REACH = 12.0


def initial_weights(rng: np.random.Generator) -> Array:
    """These score an edit by its first feature alone."""
    weights = np.zeros((2, FEATURES + 1, UNITS + 1), np.float32)
    weights[:, :-1, :-1] = rng.uniform(-1, 1, (2, FEATURES, UNITS)) / np.sqrt(FEATURES)
    weights[:, 0, -1] = 1
    return weights


@vectorized
def score(weights: Array, features: Array, added: Array) -> Array:
    scores, units = np.empty(len(features), np.float32), np.empty(UNITS, np.float32)
    for entry in range(len(features)):
        kind, total = int(added[entry]), np.float32(0)
        for unit in range(UNITS):
            units[unit] = 0
        for feature in range(FEATURES):
            value = features[entry, feature]
            total += value * weights[kind, feature, UNITS]
            for unit in range(UNITS):
                units[unit] += value * weights[kind, feature, unit]
        for unit in range(UNITS):
            total += max(units[unit], np.float32(0)) * weights[kind, FEATURES, unit]
        scores[entry] = GAIN * total
    return scores


def gradient(weights: Array, features: Array, added: Array, pulls: Array) -> Array:
    """Of the sum of `pulls` times the scores."""
    result = np.zeros_like(weights)
    for kind in range(2):
        inputs, pull = features[added == kind], GAIN * pulls[added == kind].astype(np.float32)
        units = (inputs @ weights[kind, :-1, :-1]).clip(0)
        result[kind, :-1, :-1] = (inputs.T * pull) @ (units > 0).astype(np.float32) * weights[kind, -1, :-1]
        result[kind, :-1, -1], result[kind, -1, :-1] = pull @ inputs, pull @ units
    return result


@kernel
def chances(margins: Array) -> Array:
    """From each score's margin over its threshold."""
    result = np.empty(len(margins))
    for entry, margin in enumerate(margins):
        result[entry] = _chance(margin)
    return result


@kernel
def thresholds(scores: Array, starts: Array, totals: Array) -> Array:
    """For each run of scores, the threshold at which its chances add up to its total, or to all it has."""
    result = np.empty(len(totals))
    for run, total in enumerate(totals):
        result[run] = _threshold(scores[starts[run] : starts[run + 1]], total)
    return result


@kernel
def _threshold(scores: Array, total: float) -> float:
    """Newton's method on the logarithm of the sum, which is nearly straight, kept inside a bracket."""
    low, high, allowed = 0.0, 0.0, 0
    for each in scores:
        if each > -np.inf:
            low, high, allowed = min(low, each), max(high, each), allowed + 1
    low, high, threshold = low - REACH - 1, high + REACH + 1, 0.0
    if not 0 < total < allowed:
        return low if total > 0 else high
    for _ in range(50):
        spent = slope = 0.0
        for each in scores:
            chance = _chance(each - threshold)
            spent, slope = spent + chance, slope + chance * (1 - chance)
        if abs(spent - total) < 2e-3 * total:
            break
        low, high = (threshold, high) if spent > total else (low, threshold)
        newton = threshold + np.log((spent + 1e-9) / total) * (spent + 1e-9) / (slope + 1e-12)
        threshold = newton if low < newton < high else (low + high) / 2
    return threshold


@kernel(inline="always")
def _chance(margin: float) -> float:
    return 0.0 if margin < -REACH else 1.0 if margin > REACH else 1 / (1 + np.exp(np.float32(-margin)))
