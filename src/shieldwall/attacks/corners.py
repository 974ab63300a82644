"""A search among the corners of the Linf ball, for models that threshold or quantize their input.

Such a model sees only on which side of a step each value lies. Small gradient steps change nothing, or
many values at once; this attack flips a few values at a time, and undoes the flips that did not help.
"""

from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.attacks.base import BoundedAttack
from shieldwall.attacks.losses import Loss, cross_entropy, score_of
from shieldwall.attacks.norms import TINY, Ball
from shieldwall.attacks.rows import per_sample
from shieldwall.attacks.search import Search

# The chance of flipping a value of average promise, and how it changes after a success and a failure.
FIRST_RATE, GROWTH, DECAY = 0.5, 1.3, 0.5
# After this many trials without a gain, a worse corner is accepted, to leave the local optimum.
PATIENCE = 4


class Corners(BoundedAttack, name="corners"):
    """Flips values between the ends of the Linf budget, guided by the gradient. Made for thresholds."""

    norm: Literal["linf"] = "linf"
    steps: int = Field(100, ge=1)
    rivals: int = Field(0, ge=0)
    """Without a target, also make one run for each of this many likeliest wrong classes."""

    def climb(self, search: Search, ball: Ball, start: Tensor | None, restart: int) -> None:
        self._flip(search, ball, start, None)
        if self.rivals and not search.goal.targeted:
            for rivals in search.rivals(self.rivals).T:
                self._flip(search, ball, start, rivals)

    def _flip(self, search: Search, ball: Ball, start: Tensor | None, rivals: Tensor | None) -> None:
        def loss(rows: Tensor) -> Loss:
            return cross_entropy if rivals is None else partial(_lead, rivals[rows])

        low, high = (ball.project(search.rows, search.x + side) for side in (-1, 1))
        trials = torch.where((ball.sample(search.generator) if start is None else start) > (low + high) / 2, high, low)
        points, promise = trials.clone(), torch.zeros_like(trials)
        gains = torch.full_like(search.merit, -torch.inf)
        rates, stalls = torch.full_like(gains, FIRST_RATE), torch.zeros_like(gains)
        for _, rows in search.steps(self.steps):
            gain, gradient = search.gradient(loss(rows), rows, trials[rows])
            better, worse = gain > gains[rows], gain < gains[rows]
            rates[rows] = (rates[rows] * torch.where(worse, DECAY, GROWTH)).clamp_max(1 / FIRST_RATE)
            stalls[rows] = (stalls[rows] + worse) * ~better
            accepted = ~worse | (stalls[rows] >= PATIENCE)
            moved = rows[accepted]
            stalls[rows[accepted & worse]] = 0
            points[moved], gains[moved] = trials[moved], gain[accepted]
            promise[moved] = _relative(gradient[accepted] * (low[moved] + high[moved] - 2 * points[moved]))

            here = points[rows]
            draws = torch.empty_like(here).uniform_(generator=search.generator)
            flipped = draws < promise[rows] * per_sample(rates[rows], here)
            trials[rows] = torch.where(flipped == (here == low[rows]), high[rows], low[rows])
        rows = search.pending()
        search.finish(loss(rows), rows, points[rows])


def _lead(rivals: Tensor, scores: Tensor, classes: Tensor) -> Tensor:
    return score_of(scores, rivals) - score_of(scores, classes)


def _relative(benefit: Tensor) -> Tensor:
    """Each flip's expected gain over the mean of those that gain anything."""
    benefit = benefit.clamp_min(0)
    flat = benefit.flatten(1)
    mean = flat.sum(1) / flat.count_nonzero(1).clamp_min(1)
    return benefit / per_sample(mean.clamp_min(TINY), benefit)
