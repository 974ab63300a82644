"""Transformations that pick each pixel from its neighbors by rank."""

from typing import Annotated, Any, Literal, get_args

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from shieldwall.errors import InputError
from shieldwall.gradients import with_surrogate
from shieldwall.transforms.compression import round_to_bytes
from shieldwall.transforms.constants import constant
from shieldwall.transforms.definition import define
from shieldwall.transforms.selection import disk, select, square, windows

Size = Annotated[int, Field(ge=1, le=15)]
Operation = Literal["erosion", "dilation", "opening", "closing", "gradient"]

MORPHS: dict[str, dict[str, Any]] = {f"morph_{name}": {"operation": name} for name in get_args(Operation)}
MORPHS["filter_minimum"] = {"operation": "erosion", "size": 3}
MORPHS["filter_maximum"] = {"operation": "dilation", "size": 3}


@define(MORPHS)
def morph(x: Tensor, operation: Operation, size: Size = 2) -> Tensor:
    """Minimums and maximums over a square."""

    def extreme(x: Tensor, rank: int) -> Tensor:
        # Down, then across: 2 * size comparisons in place of its square.
        x = select(_pad_edge(x, size), tuple((row, 0) for row in range(size)), rank)
        return select(x, tuple((0, column) for column in range(size)), rank)

    lowest, highest = 0, size - 1
    match operation:
        case "erosion":
            return extreme(x, lowest)
        case "dilation":
            return extreme(x, highest)
        case "opening":
            return extreme(extreme(x, lowest), highest)
        case "closing":
            return extreme(extreme(x, highest), lowest)
        case "gradient":
            return extreme(x, highest) - extreme(x, lowest)


@define({"filter_rank": {"rank": 5}, "filter_median": {}})
def rank_filter(x: Tensor, rank: Annotated[int, Field(ge=0)] | None = None, size: Size = 3) -> Tensor:
    """The value of a given rank in a square; the median if none is given."""
    if rank is not None and rank >= size * size:
        raise InputError(f"A square of size {size} has ranks 0 to {size * size - 1}, not {rank}.")
    return select(_pad_edge(x, size), square(size), size * size // 2 if rank is None else rank)


@define({"segment_gradient": {}})
def segment(x: Tensor, radius: Annotated[int, Field(ge=1, le=7)] = 2) -> Tensor:
    """Outlines: the local range after a median over a disk."""
    footprint = disk(radius)
    rounded = with_surrogate(x, round_to_bytes, lambda x: x)
    biases = _median_biases(x.shape[2], x.shape[3], radius, x.device)
    smooth = _pad_edge(select(F.pad(rounded, [radius] * 4), footprint, len(footprint) // 2, biases), 3)
    cross = disk(1)
    return select(smooth, cross, len(cross) - 1) - select(smooth, cross, 0)


@constant
def _median_biases(height: int, width: int, radius: int, device: torch.device) -> list[Tensor]:
    """Sends neighbors outside the image alternately above and below all others, so they leave the median alone."""
    footprint = disk(radius)
    outside = torch.stack(windows(F.pad(torch.zeros(height, width), [radius] * 4, value=1), footprint))
    return list((outside * (outside.cumsum(0) % 2 * 4 - 2)).to(device))


def _pad_edge(x: Tensor, size: int) -> Tensor:
    return F.pad(x, [size // 2, (size - 1) // 2] * 2, "replicate")
