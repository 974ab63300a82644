"""Random search with square patches, after Andriushchenko et al. (2020), "Square Attack"."""

from bisect import bisect_left
from functools import lru_cache

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.attacks.base import BoundedAttack
from shieldwall.attacks.losses import cross_entropy, margin
from shieldwall.attacks.norms import TINY, Ball, length, unit
from shieldwall.attacks.rows import assign, take
from shieldwall.attacks.search import Search

HALVINGS = (0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
"""The squares' area halves after each of these shares of the steps."""


class Square(BoundedAttack, name="square"):
    """Tries random square patches and needs only scores (Andriushchenko et al. 2020)."""

    steps: int = Field(5000, ge=1)
    """Patches tried. Each costs at most one query: none if it would change nothing."""
    initial_area: float = Field(0.8, gt=0, le=1)
    """The share of the image that the first squares cover."""
    stop_early: bool = True

    def climb(self, search: Search, ball: Ball, start: Tensor | None, restart: int) -> None:
        loss = cross_entropy if search.goal.targeted else margin
        patches = (_LinfPatches if self.norm == "linf" else _L2Patches)(search, self.eps)
        points = ball.project(search.rows, patches.initial()) if start is None else start.clone()
        gains = torch.full_like(search.merit, -torch.inf)
        rows = search.pending()
        gains[rows] = search.query(loss, rows, points[rows])

        def advance(rows: Tensor, halvings: int) -> None:
            here = take(points, rows)
            trial = ball.project(rows, patches.propose(rows, here, self.initial_area / 2**halvings))
            if not search.replays:
                changed = length(trial - here, "linf").nonzero()[:, 0]
                rows, trial = rows[changed], trial.index_select(0, changed)
            gain = search.query(loss, rows, trial)
            better = gain > gains[rows]
            assign(points, rows, trial, better)
            assign(gains, rows, gain.to(gains), better)

        search.repeat(self.steps, advance, lambda step: bisect_left(HALVINGS, step / self.steps))
        if search.victim.random:
            search.query(loss, search.rows, points, final=True)


class _Patches:
    """Sees every sample as C x H x W. One with fewer dimensions is a single row of pixels."""

    def __init__(self, search: Search, eps: float) -> None:
        self.shape = search.x.shape[1:]
        self.x = (
            search.x.flatten(1, -3) if search.x.ndim > 3 else search.x.reshape(len(search.x), 1, -1, self.shape[-1])
        )
        self.channels, self.height, self.width = self.x.shape[1:]
        self.eps = eps
        # A recorded step draws from the global generator, which the attack has seeded and will restore.
        self.generator = None if search.replays else search.generator

    def integers(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, generator=self.generator, device=self.x.device)

    def signs(self, *shape: int) -> Tensor:
        return 2.0 * self.integers(2, *shape) - 1

    def sides(self, area: float, smallest: int) -> tuple[int, int]:
        pixels = area * self.height * self.width
        height = min(max(round(pixels**0.5), smallest), self.height)
        width = height if height < self.height else max(round(pixels / height), smallest)
        return height, min(width, self.width)

    def windows(self, count: int, height: int, width: int) -> Tensor:
        """The flat pixel indices of a random window in each sample, repeated for every channel."""
        corners = self.integers(self.height - height + 1, count, 1, 1) * self.width
        corners += self.integers(self.width - width + 1, count, 1, 1)
        offsets = _offsets(height, width, self.width, self.x.device)
        return (corners + offsets).expand(-1, self.channels, -1)


class _LinfPatches(_Patches):
    def initial(self) -> Tensor:
        stripes = self.signs(len(self.x), self.channels, 1, self.width)
        return (self.x + self.eps * stripes).view(-1, *self.shape)

    def propose(self, rows: Tensor, points: Tensor, area: float) -> Tensor:
        window = self.windows(len(rows), *self.sides(area, 1))
        flat, first = points.view(len(rows), self.channels, -1), window[..., :1]
        value = flat.gather(2, first)
        raised = (value > take(self.x, rows).flatten(2).gather(2, first)) | (value == 1)
        # Three times in four the sign turns the window's first pixel around, so that few steps are idle.
        upward = raised == (self.integers(4, *raised.shape) == 0)
        # Far outside [0, 1], so that projection lands on a face of the ball.
        return flat.scatter(2, window, (4.0 * upward - 2).expand_as(window)).view_as(points)


class _L2Patches(_Patches):
    def initial(self) -> Tensor:
        height, width = max(self.height // 5, 1), max(self.width // 5, 1)
        down, across = self.height // height, self.width // width
        tiles = self._bumps(len(self.x) * down * across, height, width)
        tiles = tiles.view(len(self.x), down, across, self.channels, height, width).permute(0, 3, 1, 4, 2, 5)
        top, left = (self.height - down * height) // 2, (self.width - across * width) // 2
        delta = torch.zeros_like(self.x)
        delta[..., top : top + down * height, left : left + across * width] = tiles.flatten(4).flatten(2, 3)
        return (self.x + self.eps * unit(delta)).view(-1, *self.shape)

    def propose(self, rows: Tensor, points: Tensor, area: float) -> Tensor:
        """Empties one window, and spends its share of the budget and any unused share in another."""
        height, width = self.sides(area, 3)
        x = take(self.x, rows).flatten(2)
        delta = points.view_as(x) - x
        filled, emptied = self.windows(len(rows), height, width), self.windows(len(rows), height, width)
        energy = delta.square().sum(2, keepdim=True)
        unused = (self.eps**2 - energy.sum(1, keepdim=True)).clamp_min(0) / self.channels
        patch = _unit_channels(self._bumps(len(rows), height, width) + _unit_channels(delta.gather(2, filled)))
        delta.scatter_(2, emptied, 0).scatter_(2, filled, 0)
        freed = (energy - delta.square().sum(2, keepdim=True)).clamp_min(0)
        return delta.scatter_(2, filled, patch * (freed + unused).sqrt()).add_(x).view_as(points)

    def _bumps(self, count: int, height: int, width: int) -> Tensor:
        shapes = _dipoles(height, width, self.x.device)
        return shapes[self.integers(2, count, 1)] * self.signs(count, self.channels, 1)


def _unit_channels(patches: Tensor) -> Tensor:
    return patches / patches.norm(dim=2, keepdim=True).clamp_min(TINY)


@lru_cache(64)
def _offsets(height: int, width: int, row_length: int, device: torch.device) -> Tensor:
    return (torch.arange(height)[:, None] * row_length + torch.arange(width)).flatten().to(device)


@lru_cache(64)
def _dipoles(height: int, width: int, device: torch.device) -> Tensor:
    """A peak beside a pit, flattened: one above the other, and side by side."""

    def stacked(height: int, width: int) -> Tensor:
        return torch.cat([_peak(height // 2, width), -_peak(height - height // 2, width)])

    return unit(torch.stack([stacked(height, width), stacked(width, height).T])).flatten(1).to(device)


def _peak(height: int, width: int) -> Tensor:
    """Nested rectangles around the center, the k-th of which adds 1 / k^2."""
    down, across = (torch.arange(height) - height // 2).abs(), (torch.arange(width) - width // 2).abs()
    layers = torch.arange(max(height, width) // 2 + 1, 0, -1) ** -2.0
    peak = layers.cumsum(0).flip(0)[torch.maximum(down[:, None], across)]
    return peak / peak.norm().clamp_min(TINY)
