"""Reloading beside the requests, and giving back the old defense's memory."""

import ctypes
import gc
import logging
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from shieldwall.errors import InputError
from shieldwall.serve.metrics import Metrics
from shieldwall.serve.model import ServedModel

log = logging.getLogger(__name__)

# How long requests may hold the old defense before its memory is left for the next reload.
RELEASE_SECONDS = 5


class Reloader:
    def __init__(self) -> None:
        # Unlike a lock, this queue is safe in a signal handler. True asks for a reload, and False for the end.
        self._orders: SimpleQueue[bool] = SimpleQueue()

    def order(self) -> None:
        self._orders.put(True)

    @contextmanager
    def running(self, model: ServedModel, metrics: Metrics) -> Iterator[None]:
        _settle_memory()
        thread = threading.Thread(target=self._obey, args=(model, metrics), name="shieldwall-reloading")
        thread.start()
        try:
            yield
        finally:
            self._orders.put(False)
            thread.join()
            gc.unfreeze()

    def _obey(self, model: ServedModel, metrics: Metrics) -> None:
        orders = self._orders
        while all([orders.get(), *(orders.get() for _ in range(orders.qsize()))]):  # One reload serves a burst.
            _reload(model, metrics)
            _settle_memory()


def _reload(model: ServedModel, metrics: Metrics) -> None:
    released = threading.Event()
    weakref.finalize(model.defense, released.set)
    try:
        model.reload()
    except Exception as error:  # Whatever is wrong with the folder, the old defense still works.
        metrics.reloads.labels("failed").inc()
        unexpected = not isinstance(error, InputError | OSError)
        log.error("The reload failed, and the old defense stays. %s", error, exc_info=unexpected)
    else:
        metrics.reloads.labels("ok").inc()
        log.info("Reloaded %s.", repr(model.defense))
        released.wait(RELEASE_SECONDS)


def _settle_memory() -> None:
    """Free what is unused, and spare the collector the rest: a pass over torch's objects stalls requests for 0.1 s."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    # glibc keeps what each thread frees, which would leave the process the size of three defenses.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
