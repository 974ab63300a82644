"""Samples that stay on disk, and are read a few rows at a time."""

import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

import torch
from torch import Tensor

from shieldwall.errors import InputError
from shieldwall.progress import Progress
from shieldwall.tensors import batches

CHUNK_VALUES = 2**22

Reader = Callable[[Tensor], Tensor]
"""From distinct row numbers, in rising order, to those samples."""


@dataclass(frozen=True, eq=False)
class Stream:
    """Indexed by rows like a tensor, and gives tensors."""

    read: Reader
    rows: Tensor
    sample_shape: tuple[int, ...]
    dtype: torch.dtype
    signature: str = ""
    """Tells these samples from others, where reading them all for that would be slow."""

    @classmethod
    def of(cls, read: Reader, count: int, signature: str = "") -> Self:
        first = read(torch.zeros(1, dtype=torch.long))
        return cls(read, torch.arange(count), tuple(first.shape[1:]), first.dtype, signature)

    @property
    def shape(self) -> torch.Size:
        return torch.Size((len(self), *self.sample_shape))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: int | slice | Tensor) -> Tensor:
        distinct, order = self.subset(rows).rows.unique(return_inverse=True)
        return self.read(distinct)[order] if len(distinct) else torch.empty(0, *self.sample_shape, dtype=self.dtype)

    def subset(self, rows: int | slice | Tensor) -> Self:
        return replace(self, rows=self.rows[rows.cpu() if isinstance(rows, Tensor) else rows])

    def chunks(self) -> list[slice]:
        return batches(self, CHUNK_VALUES)

    def spooled(self) -> Self:
        """For a slow reader: each sample is read once, and then comes from a scratch file."""
        spool = Spool(self.sample_shape, self.dtype)
        held = torch.zeros(int(self.rows.max()) + 1, dtype=torch.bool)

        def read(rows: Tensor) -> Tensor:
            if len(missing := rows[~held[rows]]):
                spool.write(missing, self.read(missing))
                held[missing] = True
            return spool.read(rows)

        return replace(self, read=read)

    def in_memory(self, progress: bool = False) -> Tensor:
        samples = torch.empty(self.shape, dtype=self.dtype)
        self.read_through(samples.__setitem__, progress)
        return samples

    def read_through(self, take: Callable[[slice, Tensor], None], progress: bool) -> None:
        """Hand each chunk to `take`, and then name all the samples that could not be read."""
        problems = []
        with Progress("Reading", len(self), progress) as bar:
            for rows in self.chunks():
                try:
                    take(rows, self[rows])
                except Unreadable as error:
                    problems += error.problems
                bar.reach(min(rows.stop, len(self)))
        if problems:
            raise Unreadable(problems)


class Unreadable(InputError):
    """Names many bad samples at once, so that they need not be found one run at a time."""

    def __init__(self, problems: Sequence[str]) -> None:
        self.problems = list(problems)
        more = [f"And {len(problems) - 20:,} more."] * (len(problems) > 20)
        super().__init__("\n".join([*problems[:20], *more, f"Replace or remove {'them' if problems[1:] else 'it'}."]))


class Spool:
    """Samples of one shape in a scratch file."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        self._shape, self._dtype, self._bytes = shape, dtype, math.prod(shape) * dtype.itemsize
        self._file, self._lock = scratch_file(self), threading.Lock()

    def write(self, rows: Tensor, samples: Tensor) -> None:
        require_room(samples.nbytes)
        with self._lock:
            for values in self._seeking(rows, samples.contiguous()):
                self._file.write(values)

    def read(self, rows: Tensor) -> Tensor:
        samples = torch.empty(len(rows), *self._shape, dtype=self._dtype)
        with self._lock:
            for values in self._seeking(rows, samples):
                self._file.readinto(values)  # type: ignore[attr-defined]
        return samples

    def _seeking(self, rows: Tensor, samples: Tensor) -> Iterator[memoryview]:
        for row, values in zip(rows.tolist(), samples.numpy(), strict=True):
            self._file.seek(row * self._bytes)
            yield values.data


def cache_folder() -> Path:
    import pooch  # Slow to import.

    return Path(os.environ.get("SHIELDWALL_CACHE") or pooch.os_cache("shieldwall")).expanduser()


def scratch_file(owner: object) -> IO[bytes]:
    """A nameless file that lasts as long as `owner`. It is not in /tmp, which is often memory."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


def require_room(size: int) -> None:
    if size > shutil.disk_usage(cache_folder()).free:
        raise InputError(f"{cache_folder()} has no room for the unpacked data. Set SHIELDWALL_CACHE to a larger disk.")
