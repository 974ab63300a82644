"""DeepFool, after Moosavi-Dezfooli et al. (2016)."""

from typing import ClassVar

import torch
from pydantic import Field

from shieldwall.attacks.base import Attack
from shieldwall.attacks.boundary import bisect, cross_linearized
from shieldwall.attacks.search import Search

BISECTIONS = 7


class DeepFool(Attack, name="deepfool"):
    """Steps to the nearest boundary of the linearized model, in L2 (Moosavi-Dezfooli et al. 2016)."""

    minimal: ClassVar[bool] = True
    can_target: ClassVar[bool] = False

    steps: int = Field(50, ge=1)
    overshoot: float = Field(0.02, ge=0)
    """How far past the boundary the result lies, as a share of the distance to it."""
    rivals: int = Field(9, ge=1)
    """Only the boundaries with this many likeliest other classes are considered."""

    def explore(self, search: Search) -> None:
        x, rivals = search.x, search.rivals(self.rivals)
        points = (x if search.start is None else search.start).clone()
        crossed = torch.zeros_like(search.done)
        for step, rows in search.steps(self.steps):
            here = points[rows]
            crossing = cross_linearized(search, rows, here, rivals)
            # Short first steps see the boundary bend and end closer; long later ones cannot creep forever.
            moved = here.lerp(crossing.points, 0.5 + step / 4).clamp(0, 1)
            points[rows], crossed[rows] = moved, search.fools(rows, moved)
            search.done[rows] = crossed[rows] | (crossing.slope == 0)
        rows = search.rows[crossed]
        edge = bisect(search.fools, rows, x[rows], points[rows], BISECTIONS, "l2")
        beyond = x[rows].lerp(edge, 1 + self.overshoot).clamp(0, 1)
        holds = search.fools(rows, beyond)
        edge[holds] = beyond[holds]
        search.keep_closest(rows, edge, crossed[rows], "l2")
