"""Convolution with few channels or a stride, where torch's kernels leave most vector lanes idle.

Filters come in groups of LANES. `weights` has LANES values for each tap, and `taps` has that tap's row and its place
in the row. Group g owns taps `bounds[g]` to `bounds[g + 1]`, so taps that are zero for a whole group cost nothing.
"""

import numpy as np

from shieldwall.acceleration.kernels.gating import BLOCKED, Array, emit, largest
from shieldwall.acceleration.kernels.simd import LANES, fma, inlined, item, kernel, load, splat, store


@inlined
def _offsets(taps: Array, pitch: int) -> Array:
    offsets = np.empty(len(taps), np.intp)
    for tap in range(len(taps)):
        offsets[tap] = taps[tap, 0] * pitch + taps[tap, 1]
    return offsets


@inlined
def _frame(x: Array, routes: Array, n: int, image: Array, origin: int, pitch: int) -> None:
    """Copies sample `n` inside a border of zeros. With `routes`, it leaves out what a ReLU blocked."""
    _, height, width, channels = x.shape
    for row in range(height):
        source, target = (n * height + row) * width * channels, origin + row * pitch
        for offset in range(width * channels):
            value = item(x, source + offset)
            blocked = routes.size and item(routes, source + offset) == BLOCKED
            image[np.uintp(target + offset)] = np.float32(0) if blocked else value


@inlined
def _corners(rows: int, columns: int, pool: int, down: int, right: int) -> Array:
    """Where each output begins to read, a pooling window at a time. Spare ones fill the last four."""
    corners, at = np.zeros(rows * columns * pool * pool + 3, np.intp), 0
    for row in range(rows):
        for column in range(columns):
            for corner in range(pool * pool):
                corners[at] = (row * pool + corner // 2) * down + (column * pool + corner % 2) * right
                at += 1
    return corners


@inlined
def _sweep(
    image: Array,
    corners: Array,
    offsets: Array,
    bounds: Array,
    weights: Array,
    bias: Array,
    relu: bool,
    pool: int,
    out: Array,
    routes: Array,
    start: int,
) -> None:
    """One sample, written from `start`. Four pixels at a time keep both multipliers busy."""
    count, filters = len(corners) - 3, len(bias)
    for group in range(len(bounds) - 1):
        begin, end, base = bounds[group], bounds[group + 1], start + group * LANES
        for pixel in range(0, count, 4):
            p, q = item(corners, pixel), item(corners, pixel + 1)
            r, s = item(corners, pixel + 2), item(corners, pixel + 3)
            a = b = c = d = load(bias, group * LANES)
            for tap in range(begin, end):
                weight, at = load(weights, tap * LANES), item(offsets, tap)
                a = fma(splat(item(image, p + at)), weight, a)
                b = fma(splat(item(image, q + at)), weight, b)
                c = fma(splat(item(image, r + at)), weight, c)
                d = fma(splat(item(image, s + at)), weight, d)
            if pool == 2:
                best, route = largest((a, b, c, d))
                emit(best, route, out, routes, relu, base + pixel // 4 * filters)
            else:
                for index in range(4):
                    if pixel + index < count:
                        emit((a, b, c, d)[index], splat(0), out, routes, relu, base + (pixel + index) * filters)


@kernel
def convolve(
    first: int,
    last: int,
    x: Array,
    weights: Array,
    taps: Array,
    bounds: Array,
    stride: int,
    bias: Array,
    padding: int,
    relu: bool,
    pool: int,
    out: Array,
    routes: Array,
) -> None:
    """Samples `first` to `last`."""
    _, height, width, channels = x.shape
    pitch = (width + 2 * padding) * channels
    image, offsets = np.zeros((height + 2 * padding) * pitch, np.float32), _offsets(taps, pitch)
    corners = _corners(out.shape[1], out.shape[2], pool, stride * pitch, stride * channels)
    for n in range(first, last):
        _frame(x, routes[:0], n, image, padding * (pitch + channels), pitch)
        _sweep(image, corners, offsets, bounds, weights, bias, relu, pool, out, routes, n * out[0].size)


@kernel
def convolve_back(
    first: int,
    last: int,
    gradient: Array,
    routes: Array,
    weights: Array,
    taps: Array,
    bounds: Array,
    block: int,
    step: int,
    lead: int,
    span: int,
    out: Array,
) -> None:
    """The input gradient, as a convolution whose filters are the `block` x `block` x channels values of one tile.

    A tile reads `span` x `span` outputs, from `lead` before its own. The next tile's are `step` further on.
    """
    _, rows, columns, filters = gradient.shape
    _, height, width, channels = out.shape
    down, across, lanes, run = -(-height // block), -(-width // block), (len(bounds) - 1) * LANES, block * channels
    pitch = max(lead + columns, (across - 1) * step + span) * filters
    image = np.zeros(max(lead + rows, (down - 1) * step + span) * pitch, np.float32)
    offsets, corners = _offsets(taps, pitch), _corners(down, across, 1, step * pitch, step * filters)
    tiles, line = np.empty(down * across * lanes + LANES, np.float32), np.empty(across * run + LANES, np.float32)
    no_bias = np.zeros(lanes, np.float32)
    for n in range(first, last):
        _frame(gradient, routes, n, image, lead * (pitch + filters), pitch)
        _sweep(image, corners, offsets, bounds, weights, no_bias, False, 1, tiles, routes[:0], 0)
        for row in range(height):
            source = row // block * across * lanes + row % block * run
            for tile in range(across):  # each overwrites what the one before wrote past its end
                for offset in range(0, run, LANES):
                    store(line, tile * run + offset, load(tiles, source + tile * lanes + offset))
            target = out[n, row].reshape(-1)
            for offset in range(width * channels):
                target[offset] = item(line, offset)
