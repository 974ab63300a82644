"""Non-local means: each pixel becomes a mean of the pixels whose surroundings look like its own."""

from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from shieldwall.transforms.definition import define
from shieldwall.transforms.host import Array, add_neighbors, decay, f32, in_threads, kernel, mirror_into, unsigned
from shieldwall.transforms.separable import blur_flat_areas
from shieldwall.transforms.wavelet import noise_level

# Patches further apart than this, in units of the filter's strength, count for nothing.
CUTOFF = 5.0
NO_NOISE = 1e-6


def soft_nl_means(x: Tensor, strength: float, **_: Any) -> Tensor:
    """a blur of the areas that vary less than the noise"""
    return blur_flat_areas(x, sigma=1.5, noise=(3 * strength * noise_level(x)).square().view(-1, 1, 1, 1))


@define(
    {"denoise_nl_means": {"strength": 0.8, "fast": False}, "denoise_nl_means_fast": {"strength": 0.6, "fast": True}},
    on_host=True,
    surrogate=soft_nl_means,
)
def nl_means(
    x: Array,
    strength: PositiveFloat,
    fast: bool,
    patch_radius: Annotated[int, Field(ge=1, le=7)] = 2,
    reach: Annotated[int, Field(ge=1, le=21)] = 6,
) -> Array:
    """Non-local means; `fast` weighs a patch evenly and also searches the mirrored border."""
    offsets = np.arange(-patch_radius, patch_radius + 1)
    if fast:
        # As in scikit-image, whose integral image leaves out a patch's first row and column.
        window = (offsets > -patch_radius) / len(offsets)
    else:
        window = np.exp(-2 * (offsets / patch_radius) ** 2)
        window /= window.sum()
    taps, channels = tuple(window.astype(f32)), (0,) * x.shape[1]
    sigmas = noise_level(torch.from_numpy(x)).numpy()
    return in_threads(lambda *part: _denoise(*part, strength, reach, fast, taps, channels), x, sigmas)


@kernel
def _denoise(
    images: Array,
    sigmas: Array,
    strength: float,
    reach: int,
    search_border: bool,
    window: tuple[Any, ...],
    channels: tuple[int, ...],
) -> Array:
    """One offset at a time over the whole flat image, so each patch distance is a separable filter."""
    _, _, height, width = images.shape
    radius = len(window) // 2
    margin = reach + radius
    stride = width + 2 * margin
    first, count = margin * stride + margin, unsigned((height - 1) * stride + width)
    center, row, corner = unsigned(first), unsigned(stride), unsigned(radius * stride + radius)
    planes = np.zeros((len(channels), (height + 2 * margin) * stride), f32)
    searched = np.full((height + 2 * margin, stride), f32(search_border), f32)
    searched[margin:-margin, margin:-margin] = 1
    searched = searched.reshape(-1)
    squares, rows, weights = np.empty_like(searched), np.empty_like(searched), np.empty_like(searched)
    sums, total = np.empty((len(channels), count), f32), np.empty(count, f32)
    mass = 0.0
    for tap in window:
        mass += tap
    result = images.copy()
    for n in range(len(images)):
        if sigmas[n] < NO_NOISE:
            continue
        scale = f32(1 / (len(channels) * (strength * sigmas[n]) ** 2))
        expected = f32(2 * (mass / strength) ** 2)
        total[:] = 1
        for c in range(len(channels)):
            mirror_into(planes[c], images[n, c], margin)
            for i in range(count):
                sums[c, i] = planes[c, center + i]
        # Two pixels weigh each other alike, so half of the offsets give all the weights.
        for down in range(reach + 1):
            for right in range(-reach if down else 1, reach + 1):
                step = unsigned(down * stride + right)
                before, after = center - step, center + step
                for i in range(count + step + corner + corner):
                    square = f32(0)
                    for c in range(len(channels)):
                        square += (planes[c, before - corner + i] - planes[c, center - corner + i]) ** 2
                    squares[i] = square
                for i in range(count + step + unsigned(2 * radius * stride)):
                    distance = f32(0)
                    for k in range(len(window)):
                        distance += window[k] * squares[i + unsigned(k)]
                    rows[i] = distance
                for i in range(count + step):
                    distance = f32(0)
                    for k in range(len(window)):
                        distance += window[k] * rows[i + unsigned(k) * row]
                    distance = max(distance * scale - expected, f32(0))
                    weights[i] = decay(distance) * f32(distance <= f32(CUTOFF))
                for neighbor, own in ((before, unsigned(0)), (after, step)):
                    for i in range(count):
                        squares[i] = weights[own + i] * searched[neighbor + i]
                    add_neighbors(sums, total, planes, neighbor, squares, unsigned(0))
        for c in range(len(channels)):
            for r in range(height):
                for column in range(width):
                    result[n, c, r, column] = sums[c, r * stride + column] / total[r * stride + column]
    return result
