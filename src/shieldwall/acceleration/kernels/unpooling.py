"""The input gradient of a pooled convolution, where at most a quarter of the outputs have one."""

import numpy as np

from shieldwall.acceleration.kernels.gating import BLOCKED, Array
from shieldwall.acceleration.kernels.simd import LANES, fma, item, kernel, load, splat, store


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
