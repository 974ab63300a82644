"""The state of an attack on one batch: its goal, which samples are left, and the best point of each."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from shieldwall.acceleration.replay import Replay
from shieldwall.attacks.losses import Loss, margin, without
from shieldwall.attacks.norms import Norm, length
from shieldwall.attacks.oracle import Objective, Oracle
from shieldwall.attacks.rows import assign, every_row, put, take

# Fewer steps do not repay recording them. Between two looks at which samples are finished, so many are replayed.
FEWEST_REPLAYS, REPLAYS_AT_ONCE = 6, 8


@dataclass(frozen=True)
class Goal:
    """To leave `classes`, or if `targeted` to reach them."""

    classes: Tensor
    targeted: bool
    rounding: float

    def met(self, rows: Tensor, labels: Tensor) -> Tensor:
        return (labels == self.classes[rows]) == self.targeted

    def gain(self, loss: Loss, rows: Tensor, evidence: Tensor) -> Tensor:
        """`loss`, signed so that the attacker always climbs."""
        value = loss(evidence, take(self.classes, rows))
        return -value if self.targeted else value

    def lead(self, rows: Tensor, scores: Tensor) -> Tensor:
        """Positive where the goal is met by more than rounding could undo."""
        return self.gain(margin, rows, scores) - self.rounding * length(scores.nan_to_num(0, 0, 0), "linf")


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
        self.rows = every_row(x)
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
        rows = (~self.done).nonzero()[:, 0]
        return self.rows if len(rows) == len(self.rows) else rows

    @property
    def replays(self) -> bool:
        """Whether `repeat` records a step, which then must not wait for any value."""
        victim = self.victim
        return self.x.is_cuda and victim.static and victim.faithful and not victim.random and victim.loss is None

    def steps(self, count: int, lazily: bool = False) -> Iterator[tuple[int, Tensor]]:
        """Each step's number and the rows still to attack. Notes which were climbing at the end.

        `lazily`, finished rows stay until they are the great majority.
        """
        self._first.fill_(torch.nan)
        self._peak.fill_(-torch.inf)
        earlier = self._peak
        if self.victim.faithful:  # a whole run has fooled these already
            self.done |= self.fooled
        for step in range(count):
            if not (lazily and step):
                rows = self.pending()
            elif self.stop_early and step % REPLAYS_AT_ONCE == 0 and 4 * len(left := self.pending()) <= len(rows):
                rows = left
            if not len(rows):
                return
            if step == (3 * count + 3) // 4:
                earlier = self._peak.clone()
            yield step, rows
        self.rising |= self._peak - earlier > 0.05 * (self._peak - self._first)

    def repeat(
        self, count: int, advance: Callable[[Tensor, Any], None], phase: Callable[[int], Hashable] = lambda _: None
    ) -> None:
        """`advance(rows, phase(step))` for each of the `steps`. It must change its state in place, as in a `Replay`."""
        replay = Replay(advance, self.x.device, self.replays and count >= FEWEST_REPLAYS)
        self.oracle.excused = self.done if replay.enabled and self.stop_early else None
        for step, rows in self.steps(count, lazily=replay.enabled):
            replay(rows, phase(step))
        self.oracle.excused = None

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
        first, peak = take(self._first, rows), take(self._peak, rows)
        put(self._first, rows, gain.to(first).where(first.isnan(), first))
        put(self._peak, rows, peak.fmax(gain.to(peak)))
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
            if self.oracle.excused is not None:
                gain, fooled = gain.masked_fill(self.done[rows], -torch.inf), fooled | self.done[rows]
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
        better = torch.where(fooled == take(self.fooled, rows), merit > take(self.merit, rows), fooled)
        for table, values in ((self.best, points), (self.merit, merit.to(self.merit)), (self.fooled, fooled)):
            assign(table, rows, values, better)

    def fools(self, rows: Tensor, points: Tensor) -> Tensor:
        if not len(rows):
            return self.fooled[rows]
        return self.goal.lead(rows, self.oracle.scores(rows, points)) > 0

    def keep_closest(self, rows: Tensor, points: Tensor, fooled: Tensor, norm: Norm | Literal["l0"]) -> Tensor:
        """Keeps the nearest point that fools, and returns the distances."""
        distance = length(points - take(self.x, rows), norm)
        self.keep(rows, points, torch.where(fooled, -distance, -torch.inf), fooled)
        if len(self.milestones):
            closest = torch.where(self.fooled, -self.merit, torch.inf)[:, None]
            in_time = self.oracle.queries[:, None] <= self.milestones
            self.distance_at = torch.where(in_time, closest, self.distance_at)
        return distance
