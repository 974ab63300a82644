"""An attack's only way to the victim: it batches the calls, counts them, and repairs broken gradients."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from shieldwall.attacks.norms import length
from shieldwall.attacks.rows import every_row, per_sample
from shieldwall.attacks.victim import Function, Victim

Objective: TypeAlias = Callable[[Tensor], tuple[Tensor, Tensor | None]]
"""Points to the values to differentiate, one row a point, and the scores behind them if there are any."""


class Oracle:
    """`rows` names the sample that each point belongs to, and may repeat."""

    def __init__(self, victim: Victim, x: Tensor, batch_size: int) -> None:
        self.victim = victim
        self.x = x
        self.batch_size = batch_size
        self._clean_scores: Tensor | None = None
        self.queries = torch.zeros(len(x), dtype=torch.long, device=x.device)
        self.gradients = torch.zeros_like(self.queries)
        self.met_nan = torch.zeros_like(self.queries, dtype=torch.bool)
        self.met_slope = torch.zeros_like(self.met_nan)
        self.excused: Tensor | None = None
        """Samples that are finished, but stay in the batch so that its shape does. They are not counted."""

    @property
    def clean_scores(self) -> Tensor:
        if self._clean_scores is None:
            self._clean_scores = self.scores(every_row(self.x), self.x)
        return self._clean_scores

    def count_classes(self) -> int:
        """Costs one query, unless the clean scores are at hand."""
        if self._clean_scores is not None:
            return self._clean_scores.shape[1]
        return self.scores(self.queries.new_zeros(1), self.x[:1]).shape[1]

    def labels(self, rows: Tensor, points: Tensor) -> Tensor:
        return self._ask(self.victim.labels, rows, points)

    def scores(self, rows: Tensor, points: Tensor) -> Tensor:
        return self.mean(self.victim.cheap_scores or self.victim.scores, rows, points)

    def mean(self, function: Function, rows: Tensor, points: Tensor) -> Tensor:
        return _mean([self._ask(function, rows, points) for _ in range(self.victim.draws)])

    def _ask(self, function: Function, rows: Tensor, points: Tensor) -> Tensor:
        self._count(self.queries, rows, 1)
        with torch.no_grad():
            if len(points) <= self.batch_size:
                return function(points)
            return torch.cat([function(part) for part in points.split(self.batch_size)])

    def gradient(self, objective: Objective, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """The objective's values, its scores, and its gradient."""
        values, scores, jacobian = self.jacobian(objective, rows, points)
        return values, scores, jacobian[:, 0]

    def jacobian(self, objective: Objective, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """As `gradient`, with one gradient for each column of values, all from one forward pass."""
        draws = [self._differentiate(objective, rows, points) for _ in range(self.victim.draws)]
        values, scores, jacobians = zip(*draws, strict=True)
        return _mean(values), None if scores[0] is None else _mean(scores), _mean(jacobians)

    def _differentiate(
        self, objective: Objective, rows: Tensor, points: Tensor
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        with torch.enable_grad():
            points = points.detach().requires_grad_()
            values, scores = objective(points)
            totals = values.reshape(len(points), -1).sum(0).unbind()
        gradients = [_slope(total, points, keep_graph=total is not totals[-1]) for total in totals]
        jacobian = torch.stack(gradients, 1) if len(gradients) > 1 else gradients[0][:, None]
        self._count(self.gradients, rows, len(totals))
        return values.detach(), None if scores is None else scores.detach(), self._repair(rows, jacobian)

    def _count(self, counts: Tensor, rows: Tensor, each: int) -> None:
        counts.index_add_(0, rows, torch.full_like(rows, each) if self.excused is None else each * ~self.excused[rows])

    def _repair(self, rows: Tensor, jacobian: Tensor) -> Tensor:
        size = length(jacobian, "linf")
        # On a GPU, repairing what is whole takes less time than waiting to hear whether it is.
        if size.is_cuda or not size.isfinite().all():
            self.met_nan[rows] |= ~size.isfinite()
            # An infinite slope still has a direction; it gets the steepest finite size.
            size = length(jacobian.nan_to_num(0, 0, 0), "linf")
            limit = per_sample(torch.where(size > 0, size, 1), jacobian)
            jacobian = jacobian.nan_to_num(0).clamp(-limit, limit)
            size = length(jacobian, "linf")
        self.met_slope[rows] |= size > 0
        return jacobian


def _slope(total: Tensor, points: Tensor, keep_graph: bool) -> Tensor:
    if not total.requires_grad:
        return torch.zeros_like(points)
    (gradient,) = torch.autograd.grad(total, points, retain_graph=keep_graph, materialize_grads=True)
    return gradient.contiguous()


def _mean(draws: tuple[Tensor, ...] | list[Tensor]) -> Tensor:
    return draws[0] if len(draws) == 1 else torch.stack(draws).mean(0)
