"""HopSkipJump, after Chen, Jordan and Wainwright (2020): a walk along the boundary, by labels alone."""

import math
from itertools import count
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.attacks.base import Attack
from shieldwall.attacks.boundary import bisect
from shieldwall.attacks.norms import TINY, Norm, length, unblocked, unit
from shieldwall.attacks.rows import per_sample
from shieldwall.attacks.search import Search

RESERVE = 10
"""Queries kept back for what happens around the attack: fitting the victim, and the final verdict."""
NOISE_TRIES = 200
HALVINGS = 10
MEMORY = 0.8
"""The boundary bends slowly, so each estimate of its normal keeps this share of the earlier evidence."""
FEWEST_HITS, PATIENCE = 0.1, 2
"""Clipping can put nearly all probes on the input's side, and then they show no way forward. A walk has stalled
when a smaller share of them fools for this many steps in a row."""
DETOUR = 2.5
"""A stalled walk moves to a new point that is up to this many times as far from the input."""
CLEARANCE = 1.001
"""The result lies this much beyond the boundary, so that rounding in another batch cannot bring it back."""


class HopSkipJump(Attack, name="hopskipjump"):
    """Walks along the decision boundary, and needs only labels (Chen et al. 2020)."""

    minimal: ClassVar[bool] = True

    norm: Norm = "l2"
    queries: int = Field(5000, ge=2 * RESERVE)
    """The most that one sample may use, everything included."""
    probes: int = Field(30, ge=2)
    """Queries for the first estimate of the boundary's normal. Later ones take sqrt(step) times as many."""

    @property
    def measure(self) -> Norm:
        return self.norm

    def explore(self, search: Search) -> None:
        walk = _Walk(search, self.norm, self.queries - RESERVE)
        rows, points = walk.begin()
        for step in count(1):
            points = bisect(walk.fools, rows, search.x[rows], points, walk.bisections, self.norm)
            points = walk.restart_stalled(rows, points)
            spare = walk.left(rows) - walk.bisections - 3
            rows, points, spare = (values[spare >= 2] for values in (rows, points, spare))
            if not len(rows):
                break
            direction = walk.normal(rows, points, min(int(self.probes * step**0.5), int(spare.min())))
            points = walk.jump(rows, points, direction, step)
        walk.clear_the_boundary()


class _Walk:
    def __init__(self, search: Search, norm: Norm, budget: int) -> None:
        self.search, self.norm, self.budget = search, norm, budget - 1
        self.features = search.x[0].numel()
        self.evidence = torch.zeros_like(search.x).flatten(1)
        self.blind_steps = torch.zeros_like(search.rows)
        # The probes' radius is this share of the distance; the boundary must be found more finely still.
        self.reach = min(4 / self.features**0.5, 0.15)
        self.bisections = max(math.ceil(math.log2(self.features)), 8) + (norm == "linf")

    def left(self, rows: Tensor) -> Tensor:
        return self.budget - self.search.oracle.queries[rows]

    def ask(self, rows: Tensor, points: Tensor) -> Tensor:
        search = self.search
        if search.victim.faithful and search.victim.draws == 1:
            return search.fools(rows, points)
        return search.goal.met(rows, search.oracle.labels(rows, points))

    def fools(self, rows: Tensor, points: Tensor) -> Tensor:
        """Asks for the samples that have queries left, and keeps the closest."""
        fooled, able = torch.zeros_like(rows, dtype=torch.bool), self.left(rows) > 0
        if able.any():
            fooled[able] = self.ask(rows[able], points[able])
            self.search.keep_closest(rows, points, fooled, self.norm)
        return fooled

    def begin(self) -> tuple[Tensor, Tensor]:
        """A point that fools for each sample: the one given, the nearest input that does, or noise."""
        search, rows = self.search, self.search.pending()
        if search.start is not None:
            self.fools(rows, search.start[rows])
        suits = search.goal.met(rows[:, None], search.oracle.clean_scores.argmax(1))
        gaps = torch.cdist(search.x[rows].flatten(1), search.x.flatten(1)).where(suits, torch.inf)
        lacking = ~search.fooled[rows] & suits.any(1)
        self.fools(rows[lacking], search.x[gaps.argmin(1)[lacking]])
        for attempt in range(NOISE_TRIES):
            lacking = rows[~search.fooled[rows] & (self.left(rows) > 0)]
            if not len(lacking):
                break
            self.fools(lacking, self._noise(len(lacking), uniform=attempt < 5))
        rows = rows[search.fooled[rows]]
        return rows, search.best[rows]

    def restart_stalled(self, rows: Tensor, points: Tensor) -> Tensor:
        """A walk that has stalled looks for the boundary from noise, and goes on from there unless that is far."""
        stalled = (self.blind_steps[rows] >= PATIENCE).nonzero()[:, 0]
        if not len(stalled):
            return points
        noise = self._noise(len(stalled), uniform=True)
        fooled = self.fools(rows[stalled], noise)
        stalled, noise = stalled[fooled], noise[fooled]
        x = self.search.x[rows[stalled]]
        fresh = bisect(self.fools, rows[stalled], x, noise, self.bisections, self.norm)
        near = length(fresh - x, self.norm) < DETOUR * length(points[stalled] - x, self.norm)
        self.blind_steps[rows[stalled]] = 0
        self.evidence[rows[stalled[near]]] = 0
        return points.index_copy(0, stalled[near], fresh[near])

    def _noise(self, samples: int, uniform: bool) -> Tensor:
        """Many models give all uniform noise one class, so later tries are specks of random density."""
        x, generator = self.search.x, self.search.generator
        noise = x.new_empty(samples, *x.shape[1:]).uniform_(generator=generator)
        density = per_sample(x.new_empty(samples).uniform_(generator=generator), x)
        return noise if uniform else (noise < density**2).float()

    def normal(self, rows: Tensor, points: Tensor, probes: int) -> Tensor:
        """Estimates the boundary's normal from the side on which random probes fall."""
        search, flat = self.search, points.flatten(1)
        radius = self.reach * length(points - search.x[rows], "l2")
        toward, total, hits = torch.zeros_like(flat), torch.zeros_like(flat), torch.zeros_like(radius)
        for first in range(0, probes, search.oracle.batch_size):
            size = min(search.oracle.batch_size, probes - first)
            # All samples share the directions, because drawing them costs a good part of a query.
            directions = unit(flat.new_empty(size, self.features).normal_(generator=search.generator))
            for group in torch.arange(len(rows), device=rows.device).split(search.oracle.batch_size // size):
                center = flat[group, None]
                trials = center.addcmul(radius[group, None, None], directions).clamp_(0, 1)
                fooled = self.ask(rows[group].repeat_interleave(size), trials.view(-1, *points.shape[1:]))
                sides = fooled.view(-1, 1, size).float()
                sums = torch.cat([sides, torch.ones_like(sides)], 1) @ trials.sub_(center)
                toward[group] += sums[:, 0]
                total[group] += sums[:, 1]
                hits[group] += sides.sum((1, 2))
        self.blind_steps[rows] = (self.blind_steps[rows] + 1) * (hits < FEWEST_HITS * probes)
        # Subtracting the mean lowers the variance, but would leave nothing when all probes agree.
        baseline = torch.where((hits == 0) | (hits == probes), 0.5, hits / probes)
        evidence = (toward - baseline[:, None] * total) / radius[:, None].clamp_min(TINY)
        self.evidence[rows] = MEMORY * self.evidence[rows] + evidence
        estimate = self.evidence[rows].view_as(points)
        return unit(unblocked(points, estimate)) if self.norm == "l2" else estimate.sign()

    def jump(self, rows: Tensor, points: Tensor, direction: Tensor, step: int) -> Tensor:
        """The longest of ever shorter steps along `direction` that still fools."""
        stride = per_sample(length(points - self.search.x[rows], self.norm), points) / step**0.5
        points, todo = points.clone(), torch.arange(len(rows), device=rows.device)
        for halving in range(HALVINGS):
            trial = points[todo].addcmul(stride[todo] / 2**halving, direction[todo]).clamp_(0, 1)
            fooled = self.fools(rows[todo], trial)
            points[todo[fooled]] = trial[fooled]
            if not len(todo := todo[~fooled]):
                break
        return points

    def clear_the_boundary(self) -> None:
        search = self.search
        rows = search.rows[search.fooled & ~search.done]
        if len(rows):
            beyond = search.x[rows].lerp(search.best[rows], CLEARANCE).clamp_(0, 1)
            holds = self.ask(rows, beyond)
            search.best[rows[holds]] = beyond[holds]
