"""Total-variation denoising, by Chambolle's projection and by split Bregman iteration."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from shieldwall.transforms.definition import define
from shieldwall.transforms.host import Array, f32, in_threads, summing_kernel, unsigned
from shieldwall.transforms.separable import blur_flat_areas

Steps = Annotated[int, Field(ge=1, le=10_000)]


def soft_chambolle(x: Tensor, weight: float, **_: Any) -> Tensor:
    """a blur that spares edges"""
    return blur_flat_areas(x, sigma=min(2.5 * weight**0.5, 20), noise=weight)


def soft_bregman(x: Tensor, weight: float, **_: Any) -> Tensor:
    """a blur that spares edges"""
    return soft_chambolle(x, 1 / weight)


@define({"denoise_tv_chambolle": {}}, on_host=True, surrogate=soft_chambolle)
def chambolle(x: Array, weight: PositiveFloat = 0.4, steps: Steps = 200, tolerance: NonNegativeFloat = 2e-4) -> Array:
    """Total-variation denoising; a larger `weight` smooths more."""
    planes = x.reshape(-1, *x.shape[2:])
    return in_threads(lambda part: _chambolle(part, f32(weight), steps, tolerance), planes).reshape(x.shape)


@define({"denoise_tv_bregman": {}}, on_host=True, surrogate=soft_bregman)
def bregman(x: Array, weight: PositiveFloat = 2.0, steps: Steps = 50, tolerance: NonNegativeFloat = 1e-6) -> Array:
    """Total-variation denoising; a smaller `weight` smooths more."""
    planes = x.reshape(-1, *x.shape[2:])
    # The frame stays fixed: mirrored at the top and left, and repeated at the bottom and right.
    framed = np.pad(np.pad(planes, ((0, 0), (1, 0), (1, 0)), "reflect"), ((0, 0), (0, 1), (0, 1)), "edge")
    result = in_threads(lambda part: _bregman(part, f32(weight), steps, tolerance), framed)
    return result[:, 1:-1, 1:-1].reshape(x.shape)


@summing_kernel
def _chambolle(planes: Array, weight: Any, steps: int, tolerance: float) -> Array:
    count, height, width = planes.shape
    size, row, one = unsigned(height * width), unsigned(width), unsigned(1)
    sources, result = planes.reshape(count, -1), np.empty((count, size), f32)
    # The dual field starts one row in, so that the first row and column look back on zeros.
    down, across, smooth = np.empty(size + row, f32), np.empty(size + row, f32), np.zeros(size + row, f32)
    has_below, has_right = np.ones(size, f32), np.ones(size, f32)
    has_below[(height - 1) * width :] = 0
    has_right[width - 1 :: width] = 0
    for n in range(count):
        down[:], across[:] = 0, 0
        first = previous = 0.0
        for step in range(steps):
            fidelity = variation = f32(0)
            for i in range(size):
                change = down[i] - down[row + i] + across[row - one + i] - across[row + i]
                smooth[i] = sources[n, i] + change
                fidelity += change * change
            for i in range(size):
                slope_down = (smooth[row + i] - smooth[i]) * has_below[i]
                slope_across = (smooth[one + i] - smooth[i]) * has_right[i]
                slope = np.sqrt(slope_down * slope_down + slope_across * slope_across)
                variation += slope
                shrink = f32(1) / (f32(1) + slope * f32(0.25) / weight)
                down[row + i] = (down[row + i] - f32(0.25) * slope_down) * shrink
                across[row + i] = (across[row + i] - f32(0.25) * slope_across) * shrink
            energy = float(fidelity + weight * variation)
            if step == 0:
                first = energy
            elif abs(previous - energy) <= tolerance * first:
                break
            previous = energy
        for i in range(size):
            result[n, i] = smooth[i]
    return result


@summing_kernel
def _bregman(framed: Array, weight: Any, steps: int, tolerance: float) -> Array:
    """One Gauss-Seidel sweep a step. All but its last recurrence reads old values, so it vectorizes."""
    count, rows, stride = framed.shape
    row, one = unsigned(stride), unsigned(1)
    start, size = row + one, unsigned((rows - 2) * stride - 2)
    penalty, coupling = f32(2) * weight, f32(2 / 9)
    inside = np.zeros((rows, stride), f32)
    inside[1:-1, 1:-1] = 1
    inside = inside.reshape(-1)
    sources, result = framed.reshape(count, -1), framed.copy().reshape(count, -1)
    carry_down, carry_across = np.empty_like(inside), np.empty_like(inside)
    pull_down, pull_across, known = np.empty_like(inside), np.empty_like(inside), np.empty_like(inside)
    for n in range(count):
        u = result[n]
        carry_down[:], carry_across[:], pull_down[:], pull_across[:] = 0, 0, 0, 0
        for _ in range(steps):
            for k in range(size):
                i = start + k
                known[i] = u[i + row] + u[i + one] - pull_down[i] - pull_across[i] + f32(0.5) * sources[n, i]
            for k in range(size):
                i = start + k
                down = (u[i + row] - u[i]) * inside[i] + carry_down[i]
                across = (u[i + one] - u[i]) * inside[i] + carry_across[i]
                left = f32(1) / (f32(1) + penalty * np.sqrt(down * down + across * across))
                carry_down[i], carry_across[i] = down * left, across * left
                pull_down[i], pull_across[i] = down * (f32(1) - left - left), across * (f32(1) - left - left)
            moved = f32(0)
            for r in range(1, rows - 1):
                first = unsigned(r * stride + 1)
                for k in range(unsigned(stride - 2)):
                    i = first + k
                    known[i] = coupling * (known[i] + u[i - row] + pull_down[i - row] + pull_across[i - one])
                value = u[first - one]
                for k in range(unsigned(stride - 2)):
                    value = known[first + k] + coupling * value
                    moved += (value - u[first + k]) ** 2
                    u[first + k] = value
            if moved <= tolerance**2 * (rows - 2) * (stride - 2):
                break
    return result.reshape(framed.shape)
