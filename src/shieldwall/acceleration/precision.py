"""Switches of the GPU's libraries, which are global, held for a while on behalf of any number of threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class _Switches:
    def __init__(self, *wanted: tuple[object, str, object]) -> None:
        self._wanted = wanted
        self._lock = threading.Lock()
        self._holders = 0
        self._before: list[Any] = []

    @contextmanager
    def __call__(self, device: torch.device) -> Iterator[None]:
        if device.type != "cuda":
            yield
            return
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            if not self._holders:
                self._before = [(owner, name, getattr(owner, name)) for owner, name, _ in self._wanted]
                _assign(self._wanted)
            self._holders += change
            if not self._holders:
                _assign(self._before)


def _assign(switches: Any) -> None:
    for owner, name, value in switches:
        setattr(owner, name, value)


_cudnn: Any = torch.backends.cudnn

# By default a GPU rounds the operands of a convolution to 10 bits, which changes about one answer in a thousand.
full_precision = _Switches(
    *((owner, "fp32_precision", "ieee") for owner in (_cudnn.conv, _cudnn.rnn, torch.backends.cuda.matmul))
)
repeatable = _Switches((_cudnn, "deterministic", True), (_cudnn, "benchmark", False))
