"""The state of an attack on one batch: its goal, which samples are left, and the best point of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from shieldwall.attacks.losses import Loss, margin, without
from shieldwall.attacks.norms import Norm, length
from shieldwall.attacks.oracle import Objective, Oracle

ROUNDING_MARGIN = 2e-5
"""A lead below this share of the scores' size may vanish on the real model, or in another batch."""


@dataclass(frozen=True)
class Goal:
    """To leave `classes`, or if `targeted` to reach them."""

    classes: Tensor
    targeted: bool

    def met(self, rows: Tensor, labels: Tensor) -> Tensor:
        return (labels == self.classes[rows]) == self.targeted

    def gain(self, loss: Loss, rows: Tensor, evidence: Tensor) -> Tensor:
        """`loss`, signed so that the attacker always climbs."""
        value = loss(evidence, self.classes[rows])
        return -value if self.targeted else value

    def lead(self, rows: Tensor, scores: Tensor) -> Tensor:
        """Positive where the goal is met by more than rounding could undo."""
        return self.gain(margin, rows, scores) - ROUNDING_MARGIN * length(scores.nan_to_num(0, 0, 0), "linf")


class Search:
    """Attacks propose points; this keeps the best. `rows` indexes the batch, and `points` follows `rows`."""

    def __init__(
        self,
        oracle: Oracle,
        goal: Goal,
        *,
        start: Tensor | None,
        stop_early: bool,
        generator: torch.Generator,
        eight_bit: bool,
        milestones: Sequence[int],
    ) -> None:
        self.oracle = oracle
        self.victim = oracle.victim
        self.x = x = oracle.x
        self.goal = goal
        self.start = start
        self.stop_early = stop_early
        self.generator = generator
        self.eight_bit = eight_bit
        self.rows = torch.arange(len(x), device=x.device)
        self.best = x.clone()
        self.merit = x.new_full((len(x),), -torch.inf)
        self.fooled = torch.zeros_like(self.merit, dtype=torch.bool)
        self.done = torch.zeros_like(self.fooled)
        self.rising = torch.zeros_like(self.fooled)
        self.milestones = x.new_tensor(milestones, dtype=torch.long)
        self.distance_at = x.new_full((len(x), len(milestones)), torch.inf)
        self._first = self.merit.clone()
        self._peak = self.merit.clone()

    def pending(self) -> Tensor:
        return (~self.done).nonzero()[:, 0]

    def steps(self, count: int) -> Iterator[tuple[int, Tensor]]:
        """Each step's number and the rows still to attack. Notes which were climbing at the end."""
        self._first.fill_(torch.nan)
        self._peak.fill_(-torch.inf)
        earlier = self._peak
        if self.victim.faithful:  # a whole run has fooled these already
            self.done |= self.fooled
        for step in range(count):
            if not len(rows := self.pending()):
                return
            if step == (3 * count + 3) // 4:
                earlier = self._peak.clone()
            yield step, rows
        self.rising |= self._peak - earlier > 0.05 * (self._peak - self._first)

    def rivals(self, count: int) -> Tensor:
        """The `count` likeliest other classes of each clean sample, best first."""
        others = without(self.oracle.clean_scores, self.goal.classes)
        return others.topk(min(count, others.shape[1] - 1)).indices

    def gradient(self, loss: Loss, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """The gain at `points` and its gradient, by the victim's own loss if it has one. Keeps the best."""
        gain, scores, gradient = self.oracle.gradient(self._objective(loss, rows), rows, points)
        self.consider(rows, points, gain, scores, final=False)
        return gain, gradient

    def finish(self, loss: Loss, rows: Tensor, points: Tensor) -> None:
        """Weighs the last points of a run that followed `gradient`."""
        if self.victim.loss is None:
            self.query(loss, rows, points, final=True)
        elif len(rows):
            objective = self._objective(loss, rows)
            gain = self.oracle.mean(lambda x: objective(x)[0], rows, points)
            self.consider(rows, points, gain, None, final=True)

    def query(self, loss: Loss, rows: Tensor, points: Tensor, *, final: bool = False) -> Tensor:
        """The gain at `points`, by their scores. Keeps the best."""
        if not len(rows):
            return self.merit[rows]
        scores = self.oracle.scores(rows, points)
        gain = self.goal.gain(loss, rows, scores)
        self.consider(rows, points, gain, scores, final)
        return gain

    def on_scores(self, loss: Loss, rows: Tensor) -> Objective:
        def objective(points: Tensor) -> tuple[Tensor, Tensor]:
            scores = self.victim.scores(points)
            return self.goal.gain(loss, rows, scores), scores

        return objective

    def _objective(self, loss: Loss, rows: Tensor) -> Objective:
        if (own_loss := self.victim.loss) is None:
            return self.on_scores(loss, rows)
        return lambda points: (self.goal.gain(own_loss, rows, points), None)

    def consider(self, rows: Tensor, points: Tensor, gain: Tensor, scores: Tensor | None, final: bool) -> None:
        """Keeps the highest gains, and under `stop_early` retires the samples that are fooled."""
        self._first[rows] = self._first[rows].where(~self._first[rows].isnan(), gain)
        self._peak[rows] = self._peak[rows].fmax(gain)
        if self.victim.random:
            # A high loss on the way may be a lucky draw; where a run ends is not.
            if final:
                self.keep(rows, points, gain, torch.zeros_like(self.fooled[rows]))
            return
        if scores is None:
            fooled = torch.full_like(self.fooled[rows], self.stop_early)
        else:
            fooled = self.goal.lead(rows, scores) > 0
        if self.stop_early:
            if scores is None or not self.victim.faithful:
                fooled = self.confirmed(rows, points, fooled)
            self.done[rows] = fooled
        self.keep(rows, points, gain, fooled)

    def confirmed(self, rows: Tensor, points: Tensor, claimed: Tensor) -> Tensor:
        """Those of the `claimed` successes that the judge upholds."""
        confirmed = claimed.clone()
        if claimed.any():
            labels = self.oracle.labels(rows[claimed], points[claimed])
            confirmed[claimed] = self.goal.met(rows[claimed], labels)
        return confirmed

    def keep(self, rows: Tensor, points: Tensor, merit: Tensor, fooled: Tensor) -> None:
        """A point that fools beats one that does not; between two alike, the higher merit wins."""
        was_fooled = self.fooled[rows]
        better = torch.where(fooled == was_fooled, merit > self.merit[rows], fooled).nonzero()[:, 0]
        winners = rows[better]
        self.best.index_copy_(0, winners, points.index_select(0, better))
        self.merit[winners] = merit[better]
        self.fooled[winners] = fooled[better]

    def fools(self, rows: Tensor, points: Tensor) -> Tensor:
        if not len(rows):
            return self.fooled[rows]
        return self.goal.lead(rows, self.oracle.scores(rows, points)) > 0

    def keep_closest(self, rows: Tensor, points: Tensor, fooled: Tensor, norm: Norm | Literal["l0"]) -> Tensor:
        """Keeps the nearest point that fools, and returns the distances."""
        distance = length(points - self.x.index_select(0, rows), norm)
        self.keep(rows, points, torch.where(fooled, -distance, -torch.inf), fooled)
        if len(self.milestones):
            closest = torch.where(self.fooled, -self.merit, torch.inf)[:, None]
            in_time = self.oracle.queries[:, None] <= self.milestones
            self.distance_at = torch.where(in_time, closest, self.distance_at)
        return distance
