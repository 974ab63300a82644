"""The few-pixel attack of Su et al. (2019), by differential evolution."""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.attacks.base import Attack
from shieldwall.attacks.losses import cross_entropy
from shieldwall.attacks.search import Search

MUTATION = 0.5


class OnePixel(Attack, name="onepixel"):
    """Evolves the places and colors of a few pixels, and needs only scores (Su et al. 2019)."""

    needs_images: ClassVar[bool] = True

    pixels: int = Field(1, ge=1)
    population: int = Field(100, ge=4)
    steps: int = Field(30, ge=1)
    """Generations."""
    stop_early: bool = True
    """Leave a sample at its first success. Turn it off for examples meant for another model."""

    @property
    def measure(self) -> Literal["l0"]:
        return "l0"

    def explore(self, search: Search) -> None:
        # A candidate lists, for each pixel, its row, its column and its color, all in [0, 1].
        shape = (len(search.x), self.population, self.pixels, 2 + search.x.shape[1])
        parents = search.x.new_empty(shape).uniform_(generator=search.generator)
        # A gray pixel seldom does more harm than a saturated one, and evolution can still get there.
        parents[..., 2:].round_()
        fitness = search.x.new_full(shape[:2], -torch.inf)
        for step, pending in search.steps(self.steps + 1):
            for rows in pending.split(max(1, search.oracle.batch_size // self.population)):
                children = self._breed(parents[rows], fitness[rows], search.generator) if step else parents[rows]
                gain = self._try(search, rows, children)
                better = gain >= fitness[rows]
                parents[rows] = torch.where(better[..., None, None], children, parents[rows])
                fitness[rows] = fitness[rows].fmax(gain)

    def _breed(self, parents: Tensor, fitness: Tensor, generator: torch.Generator) -> Tensor:
        """Each child is the fittest parent plus a share of the difference between two others."""
        samples = torch.arange(len(parents), device=parents.device)[:, None]
        order = torch.empty_like(fitness).uniform_(generator=generator).argsort(1)
        difference = parents[samples, order] - parents[samples, order.roll(1, 1)]
        return (parents[samples, fitness.argmax(1, keepdim=True)] + MUTATION * difference).clamp_(0, 1)

    def _try(self, search: Search, rows: Tensor, candidates: Tensor) -> Tensor:
        """The gain of each candidate. Each sample's most promising one goes to the search."""
        owners, genes = rows.repeat_interleave(self.population), candidates.flatten(0, 1)
        parts = zip(owners.split(search.oracle.batch_size), genes.split(search.oracle.batch_size), strict=True)
        scores = torch.cat([search.oracle.scores(owner, _paint(search.x[owner], gene)) for owner, gene in parts])
        gain = search.goal.gain(cross_entropy, owners, scores)
        leaders = search.goal.lead(owners, scores).view(len(rows), -1).argmax(1)
        leaders += self.population * torch.arange(len(rows), device=rows.device)
        search.consider(rows, _paint(search.x[rows], genes[leaders]), gain[leaders], scores[leaders], final=True)
        return gain.view(len(rows), -1)

    def _stops_early(self) -> bool:
        return self.stop_early


def _paint(images: Tensor, genes: Tensor) -> Tensor:
    _, channels, height, width = images.shape
    row, column = (genes[..., 0] * height).long(), (genes[..., 1] * width).long()
    places = row.clamp_max(height - 1) * width + column.clamp_max(width - 1)
    images.flatten(2).scatter_(2, places[:, None].expand(-1, channels, -1), genes[..., 2:].transpose(1, 2))
    return images
