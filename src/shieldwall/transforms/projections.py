"""The geometry of tomography, one angle at a time, as sparse matrices over a square's pixels."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from shieldwall.transforms.host import Array, f32, kernel

RELAXATION = 0.15
HAMMING = 0.46164


class View(NamedTuple):
    """One angle's update: estimate += spread @ (measure @ image - predict @ estimate)."""

    measure: Any
    spread: Any
    predict: Any | None = None


def views(method: str, side: int, first: float, last: float, backward: bool) -> Iterator[View]:
    degrees = np.linspace(first, last, side, endpoint=False)
    if method == "filtered":
        return _filtered_back_projection(side, degrees)
    return _algebraic_reconstruction(side, np.array(_golden_order(degrees))[:: -1 if backward else 1])


def _filtered_back_projection(side: int, degrees: Array) -> Iterator[View]:
    # Two spare bins let the pixels on the circle's edge interpolate.
    gap = np.arange(side + 2)[:, None] - np.arange(side)
    ramp = np.where(gap == 0, 0.5, -2 * (gap % 2) / (np.pi * np.maximum(np.abs(gap), 1)) ** 2)
    ramp = aslinearoperator((ramp * np.pi / (2 * len(degrees))).astype(f32))
    rows, columns = (np.indices((side, side)).reshape(2, -1, 1) - side // 2).astype(f32)
    inside = (rows**2 + columns**2 <= (side // 2) ** 2).astype(f32)
    for angle in np.radians(degrees):
        bins = columns * math.cos(angle) - rows * math.sin(angle) + side // 2
        spread = _sampler(np.zeros_like(bins), bins, inside, (1, side + 2))
        yield View(_radon(side, angle), aslinearoperator(spread) @ ramp)


def _algebraic_reconstruction(side: int, degrees: Array) -> Iterator[View]:
    """One sweep of SART. Rays are sampled about twice a pixel, inside the inscribed circle."""
    across = np.arange(side)[:, None] - side // 2
    half = np.sqrt(np.maximum(max(side // 2 - 1, 0) ** 2 - across**2, 0))
    intervals = 2 * np.ceil(2 * half)
    k = np.arange(intervals.max() + 1)
    spacing = 2 * half / np.maximum(intervals, 1)
    along, across = (half - k * spacing).astype(f32), across.astype(f32)
    lengths = (spacing * (k <= intervals)).astype(f32)
    taper = (1 - HAMMING - HAMMING * np.cos(2 * np.pi * k / np.maximum(intervals - 1, 1))).astype(f32)
    taper = taper.repeat(4, axis=1)
    for angle in np.radians(degrees):
        cos, sin = math.cos(angle), math.sin(angle)
        rows, columns = along * cos - across * sin, along * sin + across * cos
        predict = _sampler(rows + side // 2, columns + side // 2, lengths, (side, side))
        weights = predict.data.reshape(side, -1)
        norms = np.einsum("ij,ij->i", weights, weights)[:, None]
        update = weights * taper * (RELAXATION / np.maximum(norms, 1e-20))
        spread = sparse.csr_array((update.ravel(), predict.indices, predict.indptr), predict.shape)
        yield View(_radon(side, angle), spread.T, predict)


def _radon(side: int, angle: float) -> Any:
    across = np.arange(side, dtype=f32)[:, None] - side // 2
    along, cos, sin = across.T, math.cos(angle), math.sin(angle)
    rows, columns = along * cos - across * sin, along * sin + across * cos
    return _sampler(rows + side // 2, columns + side // 2, np.ones_like(rows), (side, side))


def _golden_order(degrees: Array) -> list[float]:
    """Successive angles far apart, in the order that scikit-image picks."""
    remaining = sorted(degrees.astype(f32))
    order = [remaining.pop(0)]
    aim = order[0]
    while remaining:
        aim = (aim + 180 / ((1 + 5**0.5) / 2) ** 2) % 180
        above = int(np.searchsorted(remaining, aim))
        nearest = min(above % len(remaining), above - 1, key=lambda i: abs(aim - remaining[i]) % -180)
        order.append(remaining.pop(nearest))
    return order


def _sampler(rows: Array, columns: Array, weights: Array, shape: tuple[int, int]) -> Any:
    """A matrix whose i-th row sums an image at the points `rows[i], columns[i]`, bilinearly."""
    data, indices = _bilinear_taps(rows.ravel(), columns.ravel(), weights.ravel(), *shape)
    starts = np.arange(0, len(data) + 1, 4 * rows.shape[1], dtype=np.int32)
    return sparse.csr_array((data, indices, starts), (len(rows), shape[0] * shape[1]))


@kernel
def _bilinear_taps(rows: Array, columns: Array, weights: Array, height: int, width: int) -> tuple[Array, Array]:
    data, indices = np.empty(4 * len(rows), f32), np.empty(4 * len(rows), np.int32)
    for i in range(len(rows)):
        top, left = np.floor(rows[i]), np.floor(columns[i])
        for tap in range(4):
            row, column = top + f32(tap // 2), left + f32(tap % 2)
            inside = (row >= 0) & (row < f32(height)) & (column >= 0) & (column < f32(width))
            share = (f32(1) - abs(rows[i] - row)) * (f32(1) - abs(columns[i] - column))
            data[4 * i + tap] = weights[i] * share * f32(inside)
            indices[4 * i + tap] = (np.int32(row) * width + np.int32(column)) * inside
    return data, indices
