"""Rounding to a few levels, which erases any change too small to cross between them."""

from collections.abc import Iterable
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from shieldwall.transforms.definition import define, straight_through

# Wide, so that an attack gets a gradient from values at any distance from the step.
SOFTNESS = 0.25


def soft_threshold(x: Tensor, level: float, width: float) -> Tensor:
    """a sigmoid"""
    return torch.sigmoid((x - level) / SOFTNESS)


def otsu_level(training: Iterable[Tensor]) -> dict[str, Any]:
    """The level that best separates the training values into dark and light."""
    counts = torch.stack([batch.histc(256, 0, 1).cpu().double() for batch in training]).sum(0)
    values = (torch.arange(256) + 0.5) / 256
    dark, dark_total = (counts / counts.sum()).cumsum(0), (counts * values / counts.sum()).cumsum(0)
    separation = ((dark_total[-1] * dark - dark_total) ** 2 / (dark * (1 - dark)).clamp_min(1e-9))[:-1]
    # Across an empty gap between the two, every level ties; the middle one is safest.
    best = values[:-1][separation >= separation.max() * (1 - 1e-9)]
    return {"level": round(best.mean().item(), 3)}


@define({"threshold": {}}, surrogate=soft_threshold, fit=otsu_level, channels=None)
def threshold(
    x: Tensor, level: Annotated[float, Field(gt=0, lt=1)] = 0.5, width: Annotated[float, Field(ge=0, le=1)] = 0.0
) -> Tensor:
    """Black below `level` and white above, with a ramp of `width` between. Training fits a level not given."""
    if width == 0:
        return torch.gt(x, level, out=torch.empty_like(x))
    return (x - level).div_(width).add_(0.5).clamp_(0, 1)


@define({"posterize": {}}, surrogate=straight_through, channels=None)
def posterize(x: Tensor, levels: Annotated[int, Field(ge=2, le=256)] = 8) -> Tensor:
    """Round to evenly spaced levels."""
    return (x * (levels - 1)).round_().div_(levels - 1)
