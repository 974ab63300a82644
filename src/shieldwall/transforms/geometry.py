"""Transformations that move pixels."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from shieldwall.transforms.constants import constant
from shieldwall.transforms.definition import define

Point = tuple[float, float]
Direction = Annotated[int, Field(ge=-1, le=1)]
# Given each output pixel's column and row, and the image's width and height: where it comes from.
Source = Callable[..., tuple[Any, Any]]

SHIFTS = {
    "left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1),
    "top_left": (-1, -1), "top_right": (1, -1), "bottom_left": (-1, 1), "bottom_right": (1, 1),
}  # fmt: skip
ANCHORS = ((0.25, 0.25), (0.25, 0.5), (0.5, 0.25))
AFFINES = {
    "vertical_compress": ((0.25, 0.32), (0.25, 0.48), (0.5, 0.32)),
    "vertical_stretch": ((0.25, 0.2), (0.25, 0.55), (0.5, 0.2)),
    "horizontal_compress": ((0.32, 0.25), (0.32, 0.5), (0.43, 0.25)),
    "horizontal_stretch": ((0.2, 0.25), (0.2, 0.5), (0.55, 0.25)),
    "both_compress": ((0.28, 0.28), (0.28, 0.47), (0.47, 0.28)),
    "both_stretch": ((0.22, 0.22), (0.22, 0.55), (0.55, 0.22)),
}


@define({"identity": {}}, channels=None)
def identity(x: Tensor) -> Tensor:
    """Leave the input as it is."""
    return x


@define({"rotate": {}} | {f"rotate_{d}": {"degrees": d} for d in (90, 180, 270)})
def rotate(x: Tensor, degrees: float = 15.0) -> Tensor:
    """Rotate counterclockwise about the center."""
    square = x.shape[2] == x.shape[3]
    if degrees % (90 if square else 180) == 0:
        return x.rot90(int(degrees // 90), (2, 3))
    return _resample(x, "zeros", _rotation, degrees)


@define({"flip_horizontal": {"axis": "horizontal"}, "flip_vertical": {"axis": "vertical"}})
def flip(x: Tensor, axis: Literal["horizontal", "vertical"]) -> Tensor:
    """Mirror the image."""
    return x.flip(3 if axis == "horizontal" else 2)


define({"flip_both": {"degrees": 180}})(rotate)


@define({f"shift_{name}": {"right": right, "down": down} for name, (right, down) in SHIFTS.items()})
def shift(x: Tensor, right: Direction, down: Direction, fraction: Annotated[float, Field(ge=0, lt=1)] = 0.15) -> Tensor:
    """Shift by a fraction of the size, and fill with black."""
    columns, rows = right * int(fraction * x.shape[3]), down * int(fraction * x.shape[2])
    return F.pad(x, (columns, -columns, rows, -rows))


@define({f"affine_{name}": {"points": points} for name, points in AFFINES.items()})
def affine(x: Tensor, points: tuple[Point, Point, Point]) -> Tensor:
    """Compress or stretch, so that three anchors land on `points`."""
    return _resample(x, "zeros", _affine, points)


@define({"swirl": {}})
def swirl(x: Tensor, strength: float = 3.0, radius: PositiveFloat = 65.0) -> Tensor:
    """Twist about the center."""
    return _resample(x, "reflection", _swirl, strength, radius)


@define({"distort_x": {"axis": "x"}, "distort_y": {"axis": "y"}})
def distort(x: Tensor, axis: Literal["x", "y"], amplitude: float = 0.2) -> Tensor:
    """Roll each column (x) or row (y) along a sine wave."""
    along, across = (2, 3) if axis == "x" else (3, 2)
    index = _wave(x.shape[across], x.shape[along], amplitude, x.device)
    return x.gather(along, (index.T if axis == "x" else index).expand_as(x))


@constant
def _wave(lines: int, length: int, amplitude: float, device: torch.device) -> Tensor:
    steps = (length * amplitude * np.sin(2 * np.pi * np.arange(lines) / lines)).astype(int)
    return torch.tensor((np.arange(length) - steps[:, None]) % length, device=device)


def _resample(x: Tensor, border: str, source: Source, *parameters: Any) -> Tensor:
    grids = _grid(x.shape[2], x.shape[3], x.device, source, parameters)
    # Mirroring is about the edge pixels' centers; black borders must also suit a side of one pixel.
    mirrored = border == "reflection"
    # Planes of one batch entry share the interpolation weights, and threads split the entries.
    entries = math.gcd(len(x), torch.get_num_threads()) if x.is_cpu else len(x)
    planes = x.reshape(entries, -1, *x.shape[2:])
    grid = grids[mirrored].expand(entries, -1, -1, -1)
    return F.grid_sample(planes, grid, "bilinear", border, align_corners=mirrored).view(x.shape)


@constant
def _grid(height: int, width: int, device: torch.device, source: Source, parameters: Any) -> list[Tensor]:
    """`source` in `grid_sample`'s coordinates, without and with `align_corners`."""
    points = np.stack(source(*np.meshgrid(range(width), range(height)), width, height, *parameters), -1)
    size = np.array([width, height])
    grids = (2 * points + 1) / size - 1, 2 * points / np.maximum(size - 1, 1) - 1
    return [torch.tensor(grid, dtype=torch.float32, device=device) for grid in grids]


def _turned(column: Any, row: Any, center: complex, angle: Callable[[Any], Any]) -> tuple[Any, Any]:
    offset = column + 1j * row - center
    point = center + offset * np.exp(1j * angle(np.abs(offset)))
    return point.real, point.imag


def _rotation(column: Any, row: Any, width: int, height: int, degrees: float) -> tuple[Any, Any]:
    return _turned(column, row, complex(width - 1, height - 1) / 2, lambda _: math.radians(degrees))


def _swirl(column: Any, row: Any, width: int, height: int, strength: float, radius: float) -> tuple[Any, Any]:
    decay = radius / 5 * math.log(2)
    return _turned(column, row, complex(width, height) / 2, lambda far: strength * np.exp(-far / decay))


def _affine(column: Any, row: Any, width: int, height: int, points: Any) -> tuple[Any, Any]:
    size = np.array([width, height])
    inverse = np.linalg.pinv(np.column_stack([points * size, np.ones(3)])) @ (ANCHORS * size)
    source = np.stack([column, row, np.ones_like(row)], -1) @ inverse
    return source[..., 0], source[..., 1]
