"""FGSM, BIM, PGD and MIM: one loop of fixed steps along the gradient, under four sets of defaults."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.attacks.base import BoundedAttack
from shieldwall.attacks.losses import LOSSES
from shieldwall.attacks.norms import Ball, unit
from shieldwall.attacks.rows import put, take
from shieldwall.attacks.search import Search


class Descent(BoundedAttack):
    steps: int = Field(ge=1)
    step_size: float | None = Field(None, gt=0)
    """By default eps / 10, or more if the steps are too few to cross the ball at that pace."""
    random_start: bool = False
    momentum: float = Field(0, ge=0, le=1)
    """The share of the earlier gradients that each step keeps: MIM's decay factor."""
    loss: Literal["cross_entropy", "margin"] = "cross_entropy"

    def climb(self, search: Search, ball: Ball, start: Tensor | None, restart: int) -> None:
        loss = LOSSES[self.loss]
        step_size = self.step_size or self.eps * min(1, max(0.1, 2.5 / self.steps))
        if start is None:
            start = ball.sample(search.generator) if self.random_start or restart else search.x
        points, velocity = start.clone(), torch.zeros_like(start)

        def advance(rows: Tensor, phase: None) -> None:
            here = take(points, rows)
            _, gradient = search.gradient(loss, rows, here)
            if self.momentum:
                gradient = unit(gradient, "l1").add_(take(velocity, rows), alpha=self.momentum)
                put(velocity, rows, gradient)
            moved = here.add(ball.steepest(here, gradient), alpha=step_size)
            put(points, rows, ball.project(rows, moved))

        search.repeat(self.steps, advance)
        rows = search.pending()
        if self.steps * self.restarts == 1 and start is search.x:  # a lone step has no rival to be weighed against
            put(search.best, rows, take(points, rows))
        else:
            search.finish(loss, rows, take(points, rows))

    def _repays_acceleration(self, samples: int) -> bool:
        steps = self.steps * self.restarts
        return steps >= 5 or steps * samples >= 1000


class FGSM(Descent, name="fgsm"):
    """One step along the gradient, as long as the whole budget (Goodfellow et al. 2015)."""

    steps: int = Field(1, ge=1, le=1)


class BIM(Descent, name="bim"):
    """Many small gradient steps from the input itself (Kurakin et al. 2017)."""

    steps: int = Field(100, ge=1)


class PGD(Descent, name="pgd"):
    """Many small gradient steps from a random point within the budget (Madry et al. 2018)."""

    steps: int = Field(40, ge=1)
    random_start: bool = True


class MIM(Descent, name="mim"):
    """Gradient steps with momentum, whose examples transfer well (Dong et al. 2018)."""

    steps: int = Field(100, ge=1)
    momentum: float = Field(1, ge=0, le=1)
