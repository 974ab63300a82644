"""Ways to reach a decision boundary, shared by the attacks that minimize distance."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from shieldwall.attacks.losses import margin, score_of
from shieldwall.attacks.norms import TINY, Norm, length, unblocked, unit
from shieldwall.attacks.rows import per_sample
from shieldwall.attacks.search import Search


class Crossing(NamedTuple):
    points: Tensor
    """Just past the boundary, if the model is linear."""
    slope: Tensor
    """The score gained for each unit of L2 distance. Zero where there is no way forward."""


def cross_linearized(search: Search, rows: Tensor, points: Tensor, rivals: Tensor) -> Crossing:
    """Treats the model as linear at `points`, and steps to the nearest boundary within [0, 1].

    That is the boundary with one of `rivals`, a row of classes for each sample, or else with the target.
    """

    def leads(x: Tensor) -> tuple[Tensor, Tensor]:
        scores = search.victim.scores(x)
        if search.goal.targeted:
            return search.goal.gain(margin, rows, scores)[:, None], scores
        return scores.gather(1, rivals[rows]) - score_of(scores, search.goal.classes[rows])[:, None], scores

    values, scores, normals = search.oracle.jacobian(leads, rows, points)
    assert scores is not None
    gaps = (-values).clamp_min(0) + 4 * search.goal.rounding * length(scores, "linf")[:, None]
    slopes = unblocked(points[:, None], normals).flatten(2).norm(dim=2)
    nearest = (gaps / slopes).nan_to_num(torch.inf).argmin(1)
    slope, normal = score_of(slopes, nearest), normals[torch.arange(len(rows), device=rows.device), nearest]
    distance = torch.where(slope > 0, score_of(gaps, nearest) / slope, 0).nan_to_num(0)
    return Crossing(_advance(points, unit(unblocked(points, normal)), distance), slope)


def _advance(points: Tensor, direction: Tensor, distance: Tensor) -> Tensor:
    """Goes `distance` along a unit direction, with the free features making up for those that are clipped."""
    moved = points
    for _ in range(4):
        free = unblocked(moved, direction)
        missing = distance - ((moved - points) * direction).flatten(1).sum(1)
        stride = missing / length(free, "l2").square().clamp_min(TINY)
        moved = moved.addcmul(per_sample(stride.clamp(0, 1e6), free), free).clamp(0, 1)
    return moved


def bisect(
    fools: Callable[[Tensor, Tensor], Tensor], rows: Tensor, x: Tensor, points: Tensor, rounds: int, norm: Norm
) -> Tensor:
    """Pulls `points`, which fool, toward the inputs `x` for as long as they still do."""
    delta = points - x
    radius = per_sample(length(delta, "linf"), x)
    low, high = torch.zeros_like(radius), torch.ones_like(radius)
    for _ in range(rounds):
        middle = (low + high) / 2
        trial = x + (delta * middle if norm == "l2" else delta.clamp(-radius * middle, radius * middle))
        fooled = per_sample(fools(rows, trial.clamp_(0, 1)), x)
        low, high = torch.where(fooled, low, middle), torch.where(fooled, middle, high)
        points = torch.where(fooled, trial, points)
    return points
