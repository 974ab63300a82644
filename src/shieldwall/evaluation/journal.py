"""Finished pieces of an evaluation on disk, so that an interrupted one replays them instead of attacking again."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import safetensors.torch
from torch import Tensor

from shieldwall.files import write_atomically
from shieldwall.parallel import Pool

T = TypeVar("T")
Tensors = dict[str, Tensor]


class Journal:
    """An evaluation is a fixed sequence of steps for given inputs, so a step's number is its key."""

    def __init__(self, output: Path | None, fingerprint: str) -> None:
        self._folder = None if output is None else output / ".progress" / fingerprint[:32]
        self._steps = 0

    def remember(self, compute: Callable[[], Tensors]) -> Tensors:
        return next(self.remember_each(lambda _: compute(), [None], Pool()))[1]

    def remember_each(
        self, compute: Callable[[T], Tensors], items: Sequence[T], pool: Pool
    ) -> Iterator[tuple[int, Tensors]]:
        """A step for each item: its index and result, as they finish."""
        first, self._steps = self._steps + 1, self._steps + len(items)
        paths = [self._folder and self._folder / f"{first + index}.safetensors" for index in range(len(items))]
        waiting = []
        for index, path in enumerate(paths):
            if path and path.is_file():
                yield index, safetensors.torch.load(path.read_bytes())
            else:
                waiting.append(index)
        for place, result in pool.map(partial(_storable, compute), [items[index] for index in waiting]):
            if path := paths[waiting[place]]:
                write_atomically(path, safetensors.torch.save(result))
            yield waiting[place], result


def _storable(compute: Callable[[T], Tensors], item: T) -> Tensors:
    return {key: value.detach().cpu().contiguous() for key, value in compute(item).items()}


def discard_journals(output: Path) -> None:
    shutil.rmtree(output / ".progress", ignore_errors=True)
