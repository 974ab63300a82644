"""Convolution with few channels or a stride, where torch's kernels leave most vector lanes idle."""

import numpy as np

from shieldwall.acceleration.kernels.gating import BLOCKED, Array, emit_window
from shieldwall.acceleration.kernels.simd import LANES, fma, item, kernel, load, splat, store


@kernel
def convolve(
    first: int,
    last: int,
    x: Array,
    weights: Array,
    stride: int,
    bias: Array,
    padding: int,
    relu: bool,
    pool: int,
    out: Array,
    routes: Array,
) -> None:
    """Samples `first` to `last`. `weights` is filter groups x kernel rows x (columns x channels) x LANES."""
    _, height, width, channels = x.shape
    groups, size, run, _ = weights.shape
    # The last window of an odd side reaches one stride beyond the padding.
    pitch = (width + 2 * padding + stride) * channels
    image = np.zeros((height + 2 * padding + stride) * pitch, np.float32)
    right, down = stride * channels, stride * pitch
    for n in range(first, last):
        for row in range(height):
            source, target = ((n * height + row) * width * channels, (row + padding) * pitch + padding * channels)
            for offset in range(width * channels):
                image[np.uintp(target + offset)] = item(x, source + offset)
        for row in range(0, out.shape[1] * pool, 2):
            for column in range(0, out.shape[2] * pool, 2):
                for group in range(groups):
                    a = b = c = d = load(bias, group * LANES)
                    tap = group * size * run * LANES
                    for line in range(size):
                        start = row * down + column * right + line * pitch
                        for at in range(start, start + run):
                            weight = load(weights, tap)
                            tap += LANES
                            a = fma(splat(item(image, at)), weight, a)
                            b = fma(splat(item(image, at + right)), weight, b)
                            c = fma(splat(item(image, at + down)), weight, c)
                            d = fma(splat(item(image, at + down + right)), weight, d)
                    emit_window((a, b, c, d), out, routes, relu, pool, n, row, column, group * LANES)


@kernel
def spread_back(
    first: int,
    last: int,
    gradient: Array,
    routes: Array,
    footprints: Array,
    side: int,
    spacing: int,
    padding: int,
    out: Array,
) -> None:
    """The input gradient, from only those outputs that pooling and ReLU let through.

    `footprints[:, route, filter]` is, in runs of LANES, the side x side x channels patch of the input that
    one unit of gradient reaches. Neighboring patches lie `spacing` pixels apart.
    """
    _, rows, columns, filters = gradient.shape
    _, height, width, channels = out.shape
    runs, span = len(footprints), side * channels
    pitch = (width + 2 * padding) * channels
    image = np.empty((height + 2 * padding) * pitch, np.float32)
    patch = np.empty(runs * LANES, np.float32)
    values, places = np.zeros(filters + 4, np.float32), np.zeros(filters + 4, np.int64)
    for n in range(first, last):
        image[:] = 0
        for pixel in range(rows * columns):
            start, count = (n * rows * columns + pixel) * filters, np.uintp(0)
            for index in range(filters):
                route = item(routes, start + index)
                values[count], places[count] = (item(gradient, start + index), (route * filters + index) * LANES)
                count += np.uintp(route != BLOCKED)
            for spare in range(3):
                values[count + np.uintp(spare)] = places[count + np.uintp(spare)] = 0
            for run in range(runs):
                base = run * footprints[0].size
                a = b = c = d = splat(0)
                for at in range(0, np.intp(count), 4):
                    a = fma(splat(item(values, at)), load(footprints, base + item(places, at)), a)
                    b = fma(splat(item(values, at + 1)), load(footprints, base + item(places, at + 1)), b)
                    c = fma(splat(item(values, at + 2)), load(footprints, base + item(places, at + 2)), c)
                    d = fma(splat(item(values, at + 3)), load(footprints, base + item(places, at + 3)), d)
                store(patch, run * LANES, (a + b) + (c + d))
            corner = spacing * (pixel // columns * pitch + pixel % columns * channels)
            for line in range(side):
                for offset in range(span):
                    image[np.uintp(corner + line * pitch + offset)] += item(patch, line * span + offset)
        for row in range(height):
            target = out[n, row].reshape(-1)
            for offset in range(width * channels):
                target[offset] = item(image, (row + padding) * pitch + padding * channels + offset)
