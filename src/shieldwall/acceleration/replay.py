"""CUDA graphs. A small network's step takes longer to launch, kernel by kernel, than to compute."""

import gc
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor | None


class _Studio(threading.local):
    """For each device, a stream to record on, and the latest graph, whose memory the next one reuses."""

    def __init__(self) -> None:
        self.streams: dict[torch.device, torch.cuda.Stream] = {}
        self.latest: dict[torch.device, torch.cuda.CUDAGraph] = {}


_studio = _Studio()


class Replay:
    """`function`, which on a GPU is recorded once it has been called with the same shapes before, and then replayed.

    It must launch the same kernels each time, never wait for a value, and keep its state in tensors that it
    changes in place. Arguments that are not tensors select a recording of their own. It serves one thread.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device, enabled: bool = True) -> None:
        self._function, self._device = function, device
        self.enabled = enabled and device.type == "cuda"
        self._recordings: dict[Hashable, _Recording | None] = {}

    def __call__(self, *arguments: Tensor | Hashable) -> Any:
        if not self.enabled:
            return self._function(*arguments)
        key = tuple(each.shape if isinstance(each, Tensor) else each for each in arguments)
        with torch.cuda.device(self._device):
            if key not in self._recordings:
                self._recordings[key] = None
                return self._aside(lambda: self._function(*arguments))
            recording = self._recordings[key] = self._recordings[key] or self._record(arguments)
            tensors = (each for each in arguments if isinstance(each, Tensor))
            for slot, tensor in zip(recording.inputs, tensors, strict=True):
                slot.copy_(tensor)
            recording.graph.replay()
        # Another graph may use the output's memory for its own work.
        return None if recording.output is None else recording.output.clone()

    def _record(self, arguments: tuple[Tensor | Hashable, ...]) -> _Recording:
        slots = [each.clone() if isinstance(each, Tensor) else each for each in arguments]
        graph, latest = torch.cuda.CUDAGraph(), _studio.latest.get(self._device)

        def record() -> Tensor | None:
            # `torch.cuda.graph` would also empty the allocator's cache, which takes longer than a short attack.
            collecting = gc.isenabled()
            gc.disable()  # Freeing an old graph would spoil the recording.
            graph.capture_begin(latest.pool() if latest else None, capture_error_mode="thread_local")
            try:
                return self._function(*slots)
            finally:
                if collecting:
                    gc.enable()
                graph.capture_end()

        output = self._aside(record)
        _studio.latest[self._device] = graph
        return _Recording(graph, [each for each in slots if isinstance(each, Tensor)], output)

    def _aside(self, work: Callable[[], Tensor | None]) -> Tensor | None:
        """The default stream cannot record, and the libraries must have met the one that does."""
        if self._device not in _studio.streams:
            _studio.streams[self._device] = torch.cuda.Stream()
        usual, stream = torch.cuda.current_stream(), _studio.streams[self._device]
        stream.wait_stream(usual)
        try:
            with torch.cuda.stream(stream):
                return work()
        finally:
            usual.wait_stream(stream)
