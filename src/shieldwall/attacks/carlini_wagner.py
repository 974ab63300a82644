"""The L2 attack of Carlini and Wagner (2017): Adam on distance^2 + c * hinge, with a search for c.

Three choices make it quick and indifferent to the scale of the logits. Points are projected on [0, 1], an
option in the paper, because tanh all but freezes black and white pixels. The linearized model supplies the
first point, c and the learning rate. And each round resumes from the best point so far.
"""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.attacks.base import Attack
from shieldwall.attacks.boundary import cross_linearized
from shieldwall.attacks.losses import margin
from shieldwall.attacks.norms import TINY, length
from shieldwall.attacks.rows import per_sample, take
from shieldwall.attacks.search import Search

RIVALS = 9
MEAN_DECAY, SQUARE_DECAY = 0.9, 0.999
PATIENCE = 8
"""A sample leaves a round when this many steps lower its objective by less than `LEAST_PROGRESS`."""
LEAST_PROGRESS = 0.01


class CarliniWagner(Attack, name="cw"):
    """Minimizes L2 distance plus a penalty, and searches for its weight (Carlini and Wagner 2017)."""

    minimal: ClassVar[bool] = True

    steps: int = Field(100, ge=1)
    """The most steps in each round."""
    search_steps: int = Field(5, ge=1)
    """Rounds of binary search for the penalty's weight."""
    learning_rate: float | None = Field(None, gt=0)
    """Adam's, in the first round. By default it follows each sample's distance from the boundary."""
    confidence: float = Field(0, ge=0)
    """The lead in logits that counts as success."""

    def explore(self, search: Search) -> None:
        rows, x = search.pending(), search.x
        points, weight, rate = x.clone(), torch.ones_like(search.merit), torch.ones_like(search.merit)
        points[rows], slope = cross_linearized(search, rows, x[rows], search.rivals(RIVALS))
        distance = length(points[rows] - x[rows], "l2") + self.confidence / slope
        # On a linear model, any weight above 2 * distance / slope reaches the boundary.
        weight[rows] = torch.where(slope > 0, 4 * distance / slope, 1)
        rate[rows] = self.learning_rate or torch.where(slope > 0, 0.5 * distance / x[0].numel() ** 0.5, 0.01)
        if search.start is not None:
            points = search.start.clone()
        low, high = torch.zeros_like(weight), torch.full_like(weight, torch.inf)
        for _ in range(self.search_steps):
            fooled = self._minimize(search, rows, points, weight, rate)
            low, high = torch.where(fooled, low, weight), torch.where(fooled, weight, high)
            weight = torch.where(high.isinf(), 10 * weight, (low + high) / 2)
            rate = torch.where(search.fooled, rate / 2, rate)
            points = torch.where(per_sample(search.fooled, x), search.best, points)

    def _minimize(self, search: Search, rows: Tensor, points: Tensor, weight: Tensor, rate: Tensor) -> Tensor:
        """One round, which moves `points`. Returns which samples were fooled in its last stretch."""
        mean, square = torch.zeros_like(points), torch.zeros_like(points)
        lowest = torch.full_like(weight, torch.inf)
        earlier, fooled_at = lowest.clone(), torch.full_like(weight, -torch.inf)
        recently = torch.zeros_like(search.done)
        for step in range(1, self.steps + 1):
            here = points.index_select(0, rows)
            gain, scores, normal = search.oracle.gradient(search.on_scores(margin, rows), rows, here)
            assert scores is not None
            fooled = search.goal.lead(rows, scores) > self.confidence
            distance = search.keep_closest(rows, here, fooled, "l2")
            fooled_at[rows] = fooled_at[rows].masked_fill(fooled, step)
            recently[rows] = fooled_at[rows] > step - PATIENCE
            objective = distance**2 + weight[rows] * (self.confidence - gain).clamp_min(0)
            lowest[rows] = lowest[rows].fmin(objective)

            pull = per_sample(weight[rows] * ~fooled, here)
            gradient = 2 * (here - take(search.x, rows)) - pull * normal
            first, second = mean.index_select(0, rows), square.index_select(0, rows)
            mean.index_copy_(0, rows, first.lerp_(gradient, 1 - MEAN_DECAY))
            square.index_copy_(0, rows, second.lerp_(gradient.square(), 1 - SQUARE_DECAY))
            stride = per_sample(rate[rows], here) * (1 - SQUARE_DECAY**step) ** 0.5 / (1 - MEAN_DECAY**step)
            points.index_copy_(0, rows, (here - stride * first / (second + TINY).sqrt()).clamp_(0, 1))
            if step % PATIENCE == 0:
                rows = rows[lowest[rows] < (1 - LEAST_PROGRESS) * earlier[rows]]
                earlier = lowest.clone()
                if not len(rows):
                    break
        return recently
