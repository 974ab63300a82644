"""Finished pieces of an evaluation on disk, so that an interrupted one replays them instead of attacking again."""

import shutil
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
from torch import Tensor

from shieldwall.files import write_atomically

Tensors = dict[str, Tensor]


class Journal:
    """An evaluation is a fixed sequence of steps for given inputs, so a step's number is its key."""

    def __init__(self, output: Path | None, fingerprint: str) -> None:
        self._folder = None if output is None else output / ".progress" / fingerprint[:32]
        self._steps = 0

    def remember(self, compute: Callable[[], Tensors]) -> Tensors:
        self._steps += 1
        path = self._folder and self._folder / f"{self._steps}.safetensors"
        if path and path.is_file():
            return safetensors.torch.load(path.read_bytes())
        result = {key: value.detach().cpu().contiguous() for key, value in compute().items()}
        if path:
            write_atomically(path, safetensors.torch.save(result))
        return result


def discard_journals(output: Path) -> None:
    shutil.rmtree(output / ".progress", ignore_errors=True)
