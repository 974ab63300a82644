"""Threads for independent pieces of work. The kernels and sparse products release the GIL."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

MAX_THREADS = 8


@contextmanager
def workers() -> Iterator[ThreadPoolExecutor]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(min(cores, MAX_THREADS))
    # The matrices are too narrow to gain from BLAS's own threads, which would only fight these.
    with threadpool_limits(1, "blas"), warnings.catch_warnings():
        # Solvers are stopped early on purpose.
        warnings.filterwarnings("ignore", "lbfgs failed to converge|The number of unique classes|Stochastic Optimizer")
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
