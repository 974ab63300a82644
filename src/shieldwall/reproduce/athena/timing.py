"""Timing work on any device."""

import time
from collections.abc import Callable

from torch import Tensor


def timed(compute: Callable[[], Tensor]) -> tuple[Tensor, float]:
    """The result on the CPU, and the seconds it took. Fetching it waits for a GPU to finish."""
    start = time.perf_counter()
    return compute().cpu(), time.perf_counter() - start


def best_seconds(compute: Callable[[], Tensor], runs: int = 3) -> float:
    """The fastest run: the first also warms up, and other processes slow some down."""
    return min(timed(lambda: compute().flatten()[:1])[1] for _ in range(runs))
