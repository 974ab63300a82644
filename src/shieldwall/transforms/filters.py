"""Blurring and edge filters."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from shieldwall.transforms.definition import define
from shieldwall.transforms.separable import blur, correlate

SLOPE = (-1.0, 0.0, 1.0)


@define({"filter_gaussian": {}})
def gaussian_blur(x: Tensor, sigma: Annotated[float, Field(gt=0, le=100)] = 1.0) -> Tensor:
    """Gaussian blur."""
    return blur(x, sigma)


@define({"filter_sobel": {"side": 1 / 4}, "filter_scharr": {"side": 3 / 16}, "filter_prewitt": {"side": 1 / 3}})
def edges(x: Tensor, side: Annotated[float, Field(ge=0, le=0.5)]) -> Tensor:
    """Edge strength; `side` weighs the two neighboring lines."""
    smooth = (side, 1 - 2 * side, side)
    return _root_mean_square(correlate(x, SLOPE, smooth), correlate(x, smooth, SLOPE))


@define({"filter_roberts": {}})
def roberts(x: Tensor) -> Tensor:
    """Edge strength along the diagonals."""
    # The two diagonal differences are these two, rotated by 45 degrees.
    both, slope = (0.5**0.5, 0.5**0.5), (-1.0, 1.0)
    return _root_mean_square(correlate(x, slope, both), correlate(x, both, slope))


def _root_mean_square(a: Tensor, b: Tensor) -> Tensor:
    # The floor keeps the gradient finite in flat areas.
    return (a * a).addcmul_(b, b).mul_(0.5).add_(1e-12).sqrt_()
