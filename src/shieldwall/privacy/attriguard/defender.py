"""The defender's own classifier, whose mistakes are meant to transfer to the attacker's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from shieldwall.privacy.classifiers.features import first_columns, one_hot
from shieldwall.privacy.classifiers.linear import Linear, logistic
from shieldwall.privacy.classifiers.network import Network
from shieldwall.privacy.ratings import Array
from shieldwall.registry import Registry


@dataclass(frozen=True)
class Defender:
    """A linear model plus a hidden layer, which may be empty. The mean logits of an ensemble have this form too."""

    direct: Linear
    hidden: Linear
    output: Array
    """Units x classes."""

    @classmethod
    def fit(cls, kinds: Sequence[str], features: csr_array, labels: Array, classes: int, seed: int) -> Self:
        rng = np.random.default_rng(seed)
        return cls.averaging([DEFENDERS[kind](features, labels, classes, rng) for kind in kinds], features.shape[1])

    @classmethod
    def averaging(cls, models: Sequence[Linear | Network], items: int) -> Self:
        networks = [model for model in models if isinstance(model, Network)]
        linears = [model for model in models if isinstance(model, Linear)]
        bias = np.mean([*(each.bias for each in linears), *(each.output.bias for each in networks)], 0)
        weights = sum((each.weights for each in linears), np.zeros((items, len(bias)))) / len(models)
        first = np.hstack([np.empty((items, 0)), *(each.hidden.weights for each in networks)])
        offsets = np.hstack([np.empty(0), *(each.hidden.bias for each in networks)])
        second = np.vstack([np.empty((0, len(bias))), *(each.output.weights for each in networks)]) / len(models)
        # Centered logits give the same answers, and whatever raises one then lowers the rest, as JSMA requires.
        weights, second = (each - each.mean(1, keepdims=True) for each in (weights, second))
        arrays = [np.ascontiguousarray(each, np.float32) for each in (weights, bias, first, offsets, second)]
        return cls(Linear(*arrays[:2]), Linear(*arrays[2:4]), arrays[4])

    def __call__(self, features: csr_array) -> Array:
        features = first_columns(features, len(self.direct.weights))
        return self.direct(features) + self.hidden(features).clip(0) @ self.output


DEFENDERS: Registry[Callable[[csr_array, Array, int, np.random.Generator], Linear | Network]] = Registry("defender")
DEFENDERS.add("logistic", lambda features, labels, classes, _: logistic(features, labels, classes, c=1))
DEFENDERS.add("neural", lambda features, labels, classes, rng: Network.fit(features, one_hot(labels, classes), rng))
