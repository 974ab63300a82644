"""A network with one hidden layer. Training touches only the rows of the items that a user has."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.classifiers.linear import Linear
from shieldwall.privacy.kernels import vectorized
from shieldwall.privacy.ratings import Array

WIDTH = 64
EPOCHS, MIN_STEPS, MAX_STEPS = 30, 12_000, 600_000
RATE, DROPPED_UNITS = 0.02, 0.3


@dataclass(frozen=True)
class Network:
    hidden: Linear
    output: Linear

    @classmethod
    def fit(
        cls, features: csr_array, targets: Array, rng: np.random.Generator, dropout: float = 0.6, epochs: int = EPOCHS
    ) -> Self:
        """`targets` are each user's class probabilities. `dropout` is the share of inputs hidden at each step."""
        users, classes = targets.shape
        first = 0.02 * rng.standard_normal((features.shape[1], WIDTH), np.float32)
        second = 0.1 * rng.standard_normal((classes, WIDTH), np.float32)
        biases = np.full(WIDTH, 0.1, np.float32), np.log(targets.mean(0) + 1e-6, dtype=np.float32)
        steps = np.clip(epochs * users, min(MIN_STEPS, 40 * users), MAX_STEPS)
        order = np.concatenate([rng.permutation(users) for _ in range(-(-steps // users))])[:steps]
        values, targets = features.data.astype(np.float32), targets.astype(np.float32)
        starts, items = features.indptr.astype(np.int64), features.indices.astype(np.int32)
        _descend(starts, items, values, targets, order, first, second, *biases, dropout, rng)
        return cls(Linear(first, biases[0]), Linear(second.T, biases[1]))

    def __call__(self, features: csr_array | Array) -> Array:
        return self.output(self.hidden(features).clip(0))


@vectorized
def _descend(
    starts: Array,
    items: Array,
    values: Array,
    targets: Array,
    order: Array,
    first: Array,
    second: Array,
    hidden_bias: Array,
    bias: Array,
    dropout: float,
    rng: np.random.Generator,
) -> None:
    """Stochastic gradient descent with dropout, a user at a time, at a rate that falls to zero."""
    classes, width = second.shape
    inputs = np.empty(len(first), np.float32)
    units, gates, back = np.empty(width, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    odds = np.empty(classes, np.float32)
    for step, user in enumerate(order):
        rate, start, size = np.float32(RATE * (1 - step / len(order))), starts[user], starts[user + 1] - starts[user]
        for unit in range(width):
            units[unit], back[unit] = hidden_bias[unit], 0
        for entry in range(size):
            inputs[entry] = values[start + entry] / (1 - dropout) if rng.random() > dropout else 0
            add_scaled(units, inputs[entry], first[items[start + entry]])
        for unit in range(width):
            gates[unit] = (units[unit] > 0) * (rng.random() > DROPPED_UNITS) / (1 - DROPPED_UNITS)
            units[unit] *= gates[unit]
        highest, total = np.float32(-np.inf), np.float32(0)
        for label in range(classes):
            odds[label] = bias[label] + dot(second[label], units)
            highest = max(highest, odds[label])
        for label in range(classes):
            odds[label] = np.exp(max(odds[label] - highest, np.float32(-30)))
            total += odds[label]
        for label in range(classes):
            push = rate * (targets[user, label] - odds[label] / total)
            add_scaled(back, push, second[label])
            # The dense layer is updated by every user, so it takes smaller steps.
            add_scaled(second[label], np.float32(0.1) * push, units)
            bias[label] += np.float32(0.1) * push
        for unit in range(width):
            back[unit] *= gates[unit]
        add_scaled(hidden_bias, np.float32(0.1), back)
        for entry in range(size):
            add_scaled(first[items[start + entry]], inputs[entry], back)


@vectorized
def add_scaled(total: Array, factor: np.float32, term: Array) -> None:
    if factor:
        for index in range(len(total)):
            total[index] += factor * term[index]


@vectorized
def dot(left: Array, right: Array) -> np.float32:
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total
