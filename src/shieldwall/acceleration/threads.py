"""Runs kernels on torch's own OpenMP threads.

A second pool would compete with torch's threads, which spin between operations, and Numba's default pool
aborts when two callers use it at once.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

WORK_PER_THREAD = 3_000_000
"""Multiply-adds below which starting another thread costs more than it saves."""

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def openmp() -> Callable[..., None] | None:
    """The function that runs a callback on every thread, if this build of torch has it."""
    launch = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if launch is not None:
        launch.argtypes, launch.restype = [_Callback, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return launch


def share_out(kernel: Callable[..., None], count: int, work: int, *args: Any) -> None:
    """Calls `kernel(first, last, *args)` on ranges that cover `count` items, `work` multiply-adds in all."""
    if not count:
        return
    threads = min(torch.get_num_threads(), count, work // WORK_PER_THREAD)
    launch = openmp()
    if threads <= 1 or launch is None:
        kernel(0, count, *args)
        return
    parts = iter(range(threads))
    errors: list[BaseException] = []

    def take_parts(_: object) -> None:
        try:
            for part in parts:
                kernel(count * part // threads, count * (part + 1) // threads, *args)
        except BaseException as error:  # ctypes would print it and carry on
            errors.append(error)

    # A smaller team would make the runtime end its spare threads, and start new ones for torch.
    launch(_Callback(take_parts), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
