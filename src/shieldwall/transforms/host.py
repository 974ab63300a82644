"""Support for transformations that run on the host: compiled kernels, threads and 8-bit images."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numba
import numpy as np
import torch

Array = np.ndarray[Any, np.dtype[Any]]

# Numba's own thread pool aborts on concurrent calls, so kernels release the GIL and `in_threads` splits the work.
_compile: Any = partial(numba.njit, cache=True, nogil=True, error_model="numpy")
kernel = _compile(fastmath={"nnan", "nsz"})
# Sums vectorize only if they may be reordered. Elsewhere that would make the last bit depend on memory addresses.
summing_kernel = _compile(fastmath={"contract", "nnan", "nsz", "reassoc"})
# Kernels index flat planes with unsigned offsets: a signed one might wrap around, which stops vectorization.
unsigned = np.uint64
f32 = np.float32

# Below this many values, starting a thread costs more than it saves.
THREAD_THRESHOLD = 16_384


def in_threads(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays)`, with their rows split among as many threads as torch uses."""
    threads = min(torch.get_num_threads(), len(arrays[0]))
    if threads == 1 or arrays[0].size < THREAD_THRESHOLD:
        return function(*arrays)
    return np.concatenate(map_in_threads(function, *(np.array_split(each, threads) for each in arrays)))


def map_in_threads(function: Callable[..., Array], *parts: list[Array]) -> list[Array]:
    threads = min(torch.get_num_threads(), len(parts[0]))
    if threads == 1:
        return list(map(function, *parts))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, *parts))


def to_pixels(x: Array) -> Array:
    """N x C x H x W floats as N x H x W x C bytes."""
    pixels = np.empty((len(x), *x.shape[2:], x.shape[1]), np.uint8)
    torch.from_numpy(pixels).permute(0, 3, 1, 2).copy_(torch.from_numpy(x).mul(255).round_())
    return pixels


def from_pixels(pixels: Array) -> Array:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous().div(255).numpy()


@numba.njit(inline="always")
def decay(value: Any) -> Any:
    """exp(-value) for value >= 0, in arithmetic that vectorizes: a series at 1/32 of it, squared five times."""
    t = min(value, f32(20)) * f32(-1 / 32)
    result = f32(1) + t * (f32(1) + t * (f32(1 / 2) + t * (f32(1 / 6) + t * f32(1 / 24))))
    for _ in range(5):
        result *= result
    return result


@kernel
def add_neighbors(sums: Array, total: Array, planes: Array, first: Any, weights: Array, first_weight: Any) -> None:
    """Add one neighbor of each pixel to the numerators and the denominator of a weighted mean."""
    for i in range(unsigned(len(total))):
        total[i] += weights[first_weight + i]
    for c in range(len(planes)):
        for i in range(unsigned(len(total))):
            sums[c, i] += weights[first_weight + i] * planes[c, first + i]


@kernel
def mirror_into(padded: Array, plane: Array, margin: int) -> None:
    """Fill the flat `padded` with `plane`, mirrored about its edge pixels."""
    height, width = plane.shape
    stride = width + 2 * margin
    for row in range(height):
        start = unsigned((row + margin) * stride + margin)
        for column in range(unsigned(width)):
            padded[start + column] = plane[row, column]
    refresh_margins(padded, height, width, margin)


@kernel
def refresh_margins(padded: Array, height: int, width: int, margin: int) -> None:
    stride = width + 2 * margin
    for step in range(1, margin + 1):
        for column in (-step, width - 1 + step):
            source = _mirrored(column, width)
            for row in range(margin, margin + height):
                padded[row * stride + margin + column] = padded[row * stride + margin + source]
    for step in range(1, margin + 1):
        for row in (-step, height - 1 + step):
            to, start = (unsigned((row + margin) * stride), unsigned((_mirrored(row, height) + margin) * stride))
            for index in range(unsigned(stride)):
                padded[to + index] = padded[start + index]


@numba.njit(inline="always")
def _mirrored(index: int, size: int) -> int:
    period = max(1, 2 * size - 2)
    index = abs(index) % period
    return min(index, period - index)
