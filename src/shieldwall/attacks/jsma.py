"""The Jacobian saliency map attack of Papernot et al. (2016), on the model's probabilities.

Probabilities sum to 1, so the other classes lose exactly what the target gains. The most salient pair is
then the two features with the steepest gradient, and no table of all pairs is needed.
"""

import math
from typing import ClassVar, Literal

import torch
from pydantic import Field, field_validator

from shieldwall.attacks.base import Attack
from shieldwall.attacks.losses import cross_entropy
from shieldwall.attacks.norms import length
from shieldwall.attacks.rows import take
from shieldwall.attacks.search import Search


class JSMA(Attack, name="jsma"):
    """Changes the two most salient features at a time, as few as it can (Papernot et al. 2016)."""

    minimal: ClassVar[bool] = True

    theta: float = Field(1.0, ge=-1, le=1)
    """What each step adds to a feature. Negative values darken."""
    gamma: float = Field(0.1, gt=0, le=1)
    """The largest share of the features that may change."""

    @field_validator("theta")
    @classmethod
    def _moves(cls, theta: float) -> float:
        if theta == 0:
            raise ValueError("must not be 0: use a positive value to brighten, a negative one to darken")
        return theta

    @property
    def measure(self) -> Literal["l0"]:
        return "l0"

    def explore(self, search: Search) -> None:
        x, points = search.x.flatten(1), search.x.clone()
        allowance = math.floor(self.gamma * x.shape[1] + 1e-9)
        for _, rows in search.steps(allowance * math.ceil(1 / abs(self.theta)) + 1):
            here = points.index_select(0, rows)
            _, scores, gradient = search.oracle.gradient(search.on_scores(cross_entropy, rows), rows, here)
            assert scores is not None
            fooled = search.goal.lead(rows, scores) > 0
            search.keep_closest(rows, here, fooled, "l0")
            flat, clean = here.flatten(1), take(x, rows)
            movable = flat < 1 if self.theta > 0 else flat > 0
            saliency = gradient.flatten(1) * math.copysign(1, self.theta) * movable
            moved = torch.zeros_like(fooled)
            for _ in range(2):
                may_add = length(flat - clean, "l0")[:, None] < allowance
                strength, feature = (saliency * (may_add | (flat != clean))).max(1, keepdim=True)
                flat.scatter_add_(1, feature, self.theta * (strength > 0)).clamp_(0, 1)
                saliency.scatter_(1, feature, 0)
                moved |= strength[:, 0] > 0
            points.index_copy_(0, rows, here)
            search.done[rows] = fooled | ~moved
