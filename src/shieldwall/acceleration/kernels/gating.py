"""ReLU and 2 x 2 max pooling, applied while a convolution's outputs are still in registers.

`routes` records, for each output, which pixel of its window the gradient goes back to: 0 to 3, or BLOCKED.
"""

from typing import Any, TypeAlias

import numpy as np

from shieldwall.acceleration.kernels.simd import if_at_most, if_greater, inlined, splat, store

Array: TypeAlias = np.ndarray[Any, Any]

BLOCKED = 4


@inlined
def emit(value: Any, route: Any, out: Array, routes: Array, relu: bool, at: int) -> None:
    if relu:
        zero = splat(0)
        route = if_at_most(value, zero, splat(BLOCKED), route)
        value = if_at_most(value, zero, zero, value)
    store(out, at, value)
    if routes.size:
        store(routes, at, route)


@inlined
def largest(window: Any) -> tuple[Any, Any]:
    """The maximum of four vectors, and which of them it came from."""
    best, route = window[0], splat(0)
    for corner in range(1, 4):
        route = if_greater(window[corner], best, splat(corner), route)
        best = if_greater(window[corner], best, window[corner], best)
    return best, route


@inlined
def _emit_pixel(
    value: Any, route: Any, out: Array, routes: Array, relu: bool, n: int, row: int, column: int, channel: int
) -> None:
    _, height, width, channels = out.shape
    if row < height and column < width:
        emit(value, route, out, routes, relu, ((n * height + row) * width + column) * channels + channel)


@inlined
def emit_window(
    window: Any, out: Array, routes: Array, relu: bool, pool: int, n: int, row: int, column: int, channel: int
) -> None:
    """Writes the four vectors of the 2 x 2 window whose corner is at `row`, `column` before pooling."""
    if pool == 2:
        best, route = largest(window)
        _emit_pixel(best, route, out, routes, relu, n, row // 2, column // 2, channel)
    else:
        for corner in range(4):
            place = (n, row + corner // 2, column + corner % 2, channel)
            _emit_pixel(window[corner], splat(0), out, routes, relu, *place)
