"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3): 36 multiplications for 16 outputs, in place of 144."""

from typing import Any

import numpy as np

from shieldwall.acceleration.kernels.gating import Array, emit_window
from shieldwall.acceleration.kernels.simd import LANES, fma, if_equal, inlined, item, kernel, load, splat, store

FILTER_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
TILE = 4
GROUP = 24
"""Tiles transformed together: few enough to stay in cache, and a multiple of the six rows of `_multiply`."""


@inlined
def _aligned(size: int) -> Array:
    memory = np.zeros(size + LANES, np.float32)
    return memory[np.intp(-(memory.ctypes.data // 4) % LANES) :]


@inlined
def _transform_in(source: Array, at: int, step: int, target: Array, to: int, stride: int) -> None:
    d0, d1, d2 = load(source, at), load(source, at + step), load(source, at + 2 * step)
    d3, d4, d5 = load(source, at + 3 * step), load(source, at + 4 * step), load(source, at + 5 * step)
    even, odd = fma(splat(-4), d2, d4), fma(splat(-4), d1, d3)
    store(target, to + stride, even + odd)
    store(target, to + 2 * stride, even - odd)
    even, odd = d4 - d2, d3 - d1
    store(target, to + 3 * stride, fma(splat(2), odd, even))
    store(target, to + 4 * stride, fma(splat(-2), odd, even))
    store(target, to, fma(splat(4), d0 - d2, even))
    store(target, to + 5 * stride, fma(splat(-4), odd, d5 - d3))


@inlined
def _transform_out(source: Array, at: int, step: int) -> Any:
    m1, m2 = load(source, at + step), load(source, at + 2 * step)
    m3, m4 = load(source, at + 3 * step), load(source, at + 4 * step)
    near_sum, near_gap, far_sum, far_gap = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return (
        load(source, at) + near_sum + far_sum,
        fma(splat(2), far_gap, near_gap),
        fma(splat(4), far_sum, near_sum),
        fma(splat(8), far_gap, near_gap) + load(source, at + 5 * step),
    )


@inlined
def _multiply(rows: Array, at: int, depth: int, weights: Array, tap: int, out: Array, to: int, pitch: int) -> None:
    """Six rows by LANES columns, which fills the vector registers."""
    a = b = c = d = e = f = splat(0)
    for index in range(depth):
        weight = load(weights, tap + index * LANES)
        a = fma(splat(item(rows, at + index)), weight, a)
        b = fma(splat(item(rows, at + depth + index)), weight, b)
        c = fma(splat(item(rows, at + 2 * depth + index)), weight, c)
        d = fma(splat(item(rows, at + 3 * depth + index)), weight, d)
        e = fma(splat(item(rows, at + 4 * depth + index)), weight, e)
        f = fma(splat(item(rows, at + 5 * depth + index)), weight, f)
    sums = (a, b, c, d, e, f)
    for row in range(6):
        store(out, to + row * pitch, sums[row])


@inlined
def _gather(x: Array, routes: Array, pool: int, n: int, top: int, left: int, tile: Array) -> None:
    """Copies 6 x 6 pixels, with zeros outside the image. With `routes`, it undoes pooling and ReLU."""
    _, height, width, channels = x.shape
    shift = pool - 1
    for pixel in range(36):
        row, column, to = top + pixel // 6, left + pixel % 6, pixel * channels
        at = ((n * height + (row >> shift)) * width + (column >> shift)) * channels
        route = splat((row & shift) * 2 + (column & shift))
        inside = 0 <= row < height * pool and 0 <= column < width * pool
        for channel in range(0, channels, LANES):
            value = load(x, at + channel) if inside else splat(0)
            if inside and routes.size:
                value = if_equal(load(routes, at + channel), route, value, splat(0))
            store(tile, to + channel, value)


@kernel
def convolve(
    first: int,
    last: int,
    x: Array,
    x_routes: Array,
    x_pool: int,
    weights: Array,
    bias: Array,
    padding: int,
    relu: bool,
    pool: int,
    out: Array,
    routes: Array,
) -> None:
    """Samples `first` to `last`. `weights` is 36 x filter groups x channels x LANES.

    With flipped filters, and the `x_routes` and `x_pool` of a forward pass, it gives the input gradient.
    """
    channels, filters = x.shape[3], out.shape[3]
    down, across = -(-out.shape[1] * pool // TILE), -(-out.shape[2] * pool // TILE)
    group = min(GROUP, -(-(last - first) * down * across // 6) * 6)
    # The extra line keeps the 36 planes from sharing cache sets.
    in_plane, out_plane = group * channels + LANES, group * filters + LANES
    inputs, products = _aligned(36 * in_plane), _aligned(36 * out_plane)
    tile, half = _aligned(36 * channels), _aligned(36 * LANES)
    for begin in range(first * down * across, last * down * across, group):
        count = min(group, last * down * across - begin)
        for slot in range(count):
            n, place = divmod(begin + slot, down * across)
            _gather(x, x_routes, x_pool, n, place // across * TILE - padding, place % across * TILE - padding, tile)
            for channel in range(0, channels, LANES):
                for column in range(6):
                    _transform_in(tile, column * channels + channel, 6 * channels, half, column * LANES, 6 * LANES)
                for row in range(6):
                    to = 6 * row * in_plane + slot * channels + channel
                    _transform_in(half, 6 * row * LANES, LANES, inputs, to, in_plane)
        for plane in range(36):
            for channel in range(0, filters, LANES):
                tap = (plane * filters + channel) * channels
                for slot in range(0, count, 6):
                    at, to = plane * in_plane + slot * channels, plane * out_plane + slot * filters + channel
                    _multiply(inputs, at, channels, weights, tap, products, to, filters)
        for slot in range(count):
            n, place = divmod(begin + slot, down * across)
            top, left = place // across * TILE, place % across * TILE
            for channel in range(0, filters, LANES):
                for column in range(6):
                    lines = _transform_out(products, column * out_plane + slot * filters + channel, 6 * out_plane)
                    for row in range(TILE):
                        store(half, (6 * row + column) * LANES, lines[row])
                offset = load(bias, channel)
                for row in range(0, TILE, 2):
                    upper = _transform_out(half, 6 * row * LANES, LANES)
                    lower = _transform_out(half, 6 * (row + 1) * LANES, LANES)
                    for column in range(0, TILE, 2):
                        window = (
                            upper[column] + offset,
                            upper[column + 1] + offset,
                            lower[column] + offset,
                            lower[column + 1] + offset,
                        )
                        emit_window(window, out, routes, relu, pool, n, top + row, left + column, channel)
