"""Auto-PGD, after Croce and Hein (2020), "Reliable evaluation of adversarial robustness"."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.attacks.base import BoundedAttack
from shieldwall.attacks.losses import LOSSES, Loss, dlr, margin
from shieldwall.attacks.norms import Ball
from shieldwall.attacks.rows import assign, per_sample, put, take
from shieldwall.attacks.search import Search

NEW_STEP_SHARE = 0.75
REQUIRED_RISES = 0.75


class APGD(BoundedAttack, name="apgd"):
    """PGD that tunes its own step size, on cross-entropy or the targeted DLR loss (Croce and Hein 2020)."""

    steps: int = Field(100, ge=1)
    loss: Literal["cross_entropy", "margin", "dlr"] = "cross_entropy"
    rivals: int = Field(9, ge=1)
    """Under "dlr" without a target, one run aims at each of this many likeliest wrong classes."""

    def climb(self, search: Search, ball: Ball, start: Tensor | None, restart: int) -> None:
        if self.loss != "dlr" or search.victim.loss is not None:
            self._ascend(search, ball, start, lambda _: LOSSES.get(self.loss, margin))
        elif search.goal.targeted:
            self._ascend(search, ball, start, lambda _: dlr)
        else:
            for rivals in search.rivals(self.rivals).T:
                self._ascend(search, ball, start, partial(_dlr_against, rivals))

    def _ascend(self, search: Search, ball: Ball, start: Tensor | None, loss: Callable[[Tensor], Loss]) -> None:
        points = ball.sample(search.generator) if start is None else start.clone()
        previous, best, best_gradient = points.clone(), points.clone(), torch.zeros_like(points)
        schedule = _Schedule(search.merit, 2 * self.eps, self.steps)

        def advance(rows: Tensor, phase: tuple[bool, int]) -> None:
            moving, stretch = phase
            here = take(points, rows)
            gain, gradient = search.gradient(loss(rows), rows, here)
            improved = schedule.record(rows, gain)
            assign(best, rows, here, improved)
            assign(best_gradient, rows, gradient, improved)
            if stretch:
                stalled = per_sample(schedule.review(stretch)[rows], here)
                # A random victim's best loss is mostly luck, and no place to go back to.
                if not search.victim.random:
                    here = torch.where(stalled, best[rows], here)
                    gradient = torch.where(stalled, best_gradient[rows], gradient)
            stride = per_sample(schedule.step_size[rows], here)
            moved = ball.project(rows, here.addcmul(stride, ball.steepest(here, gradient)))
            if moving:
                coasted = 2 * here - take(previous, rows)
                moved = ball.project(rows, coasted.lerp(moved, NEW_STEP_SHARE))
            put(previous, rows, here)
            put(points, rows, moved)

        search.repeat(self.steps, advance, lambda step: (step > 0, schedule.checkpoints.get(step, 0)))
        rows = search.pending()
        search.finish(loss(rows), rows, points[rows])


def _dlr_against(rivals: Tensor, rows: Tensor) -> Loss:
    return partial(dlr, rivals=rivals[rows])


class _Schedule:
    """Halves a sample's step size at each checkpoint where its loss has stopped rising."""

    def __init__(self, like: Tensor, step_size: float, steps: int) -> None:
        self.checkpoints = _checkpoints(steps)
        self.step_size = torch.full_like(like, step_size)
        self._last = torch.full_like(like, torch.inf)
        self._best = torch.full_like(like, -torch.inf)
        self._best_at_review = self._best.clone()
        self._rises = torch.zeros_like(like)
        self._halved = torch.ones_like(like, dtype=torch.bool)

    def record(self, rows: Tensor, gain: Tensor) -> Tensor:
        """Whether each gain is its sample's best yet."""
        self._rises[rows] += gain > self._last[rows]
        self._last[rows] = gain
        improved = gain > self._best[rows]
        self._best[rows] = self._best[rows].fmax(gain)
        return improved

    def review(self, stretch: int) -> Tensor:
        """Which samples stalled in the last `stretch` steps."""
        oscillates = self._rises <= REQUIRED_RISES * stretch
        self._halved.copy_(oscillates | (~self._halved & (self._best <= self._best_at_review)))
        self.step_size.div_(1 + self._halved)
        self._best_at_review.copy_(self._best)
        self._rises.zero_()
        return self._halved


def _checkpoints(steps: int) -> dict[int, int]:
    """Each checkpoint's step, and the length of the stretch before it."""
    checkpoints, step, percent = {}, 0, 22
    while step < steps:
        stretch = max(percent * steps // 100, 1)
        step += stretch
        checkpoints[step] = stretch
        percent = max(percent - 3, 6)
    return checkpoints
