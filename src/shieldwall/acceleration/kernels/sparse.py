"""A dense layer that skips its zero inputs. After a ReLU, most inputs and most gradients are zero."""

import numpy as np

from shieldwall.acceleration.kernels.gating import Array
from shieldwall.acceleration.kernels.simd import LANES, fma, if_at_most, item, kernel, load, prefetch, splat, store

PANEL = 4 * LANES
BLOCK = 96
"""A BLOCK x PANEL piece of the weights stays in the first-level cache while every sample uses it."""


@kernel
def compress(first: int, last: int, x: Array, gate: Array, values: Array, places: Array, ends: Array) -> None:
    """Lists the inputs of blocks `first` to `last` that are nonzero, both in `x` and in `gate`."""
    samples, features = x.shape
    for block in range(first, last):
        count = np.uintp(block * samples * BLOCK)
        for n in range(samples):
            start = n * features + block * BLOCK
            for place in range(min(BLOCK, features - block * BLOCK)):
                value = item(x, start + place)
                values[count], places[count] = value, np.uint8(place)
                count += np.uintp((value != 0) & (item(gate, start + place) != 0))
            ends[block, n] = count


@kernel
def multiply(
    first: int,
    last: int,
    values: Array,
    places: Array,
    ends: Array,
    weights: Array,
    bias: Array,
    relu: bool,
    out: Array,
) -> None:
    """Panels `first` to `last` of the output. `weights` is panels x inputs x PANEL."""
    blocks, samples = ends.shape
    sums = np.empty(samples * PANEL, np.float32)
    # A few samples touch only some rows, and fetching all of the next block would be waste.
    ahead = -(-BLOCK * PANEL // (LANES * samples)) * LANES if samples >= 8 else 0
    for panel in range(first, last):
        for at in range(0, samples * PANEL, LANES):
            store(sums, at, load(bias, panel * PANEL + at % PANEL))
        for block in range(blocks):
            base, begin = (panel * weights.shape[1] + block * BLOCK) * PANEL, block * samples * BLOCK
            for n in range(samples):
                for at in range(n * ahead, (n + 1) * ahead, LANES):
                    prefetch(weights, base + BLOCK * PANEL + at)
                to, end = n * PANEL, item(ends, block * samples + n)
                a, b = load(sums, to), load(sums, to + LANES)
                c, d = load(sums, to + 2 * LANES), load(sums, to + 3 * LANES)
                for entry in range(begin, end):
                    value, row = splat(item(values, entry)), base + item(places, entry) * PANEL
                    a = fma(value, load(weights, row), a)
                    b = fma(value, load(weights, row + LANES), b)
                    c = fma(value, load(weights, row + 2 * LANES), c)
                    d = fma(value, load(weights, row + 3 * LANES), d)
                store(sums, to, a)
                store(sums, to + LANES, b)
                store(sums, to + 2 * LANES, c)
                store(sums, to + 3 * LANES, d)
                begin = end
        for at in range(0, samples * PANEL, LANES):
            total = load(sums, at)
            total = if_at_most(total, splat(0), splat(0), total) if relu else total
            store(out, at // PANEL * out.shape[1] + panel * PANEL + at % PANEL, total)
