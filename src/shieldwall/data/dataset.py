"""Samples with their labels, kept as compactly as they came."""

import hashlib
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from shieldwall.data.labels import are_names, indexed, indices_by_name, label_array, numerals
from shieldwall.data.shaping import Form
from shieldwall.data.stream import Stream
from shieldwall.errors import InputError
from shieldwall.randomness import generator
from shieldwall.tensors import ArrayLike, as_inputs, as_tensor, batches

MAX_BYTES = 16 * 2**30
TEST_SHARE = 0.1
DIGEST_BYTES = 6


@dataclass(frozen=True, eq=False)
class Dataset:
    samples: Tensor | Stream
    """uint8, or float32 in [0, 1]. Images are N x C x H x W. `samples[rows]` is always a tensor."""
    labels: Tensor
    classes: tuple[str, ...]
    positions: Tensor
    """Where each sample stands in the data as it came."""
    undivided: bool = False
    """Whether this is from data that has no training and test splits."""
    named: bool = False
    """Whether the labels came as names, which may look like numbers."""
    stretched: bool = False
    """Whether the images came at another size."""

    @classmethod
    def of(cls, samples: ArrayLike, labels: ArrayLike, classes: Sequence[str] | None = None) -> Self:
        """Images may be N x H x W, or have their channels last. Labels are indices, one-hot rows or names."""
        return cls.shaped(samples, labels, classes, Form())

    @classmethod
    def as_given(cls, x: ArrayLike, labels: ArrayLike, classes: Sequence[str] | None = None) -> Self:
        """As `of`, for samples that have their final shape."""
        return cls.shaped(x, labels, classes, Form(signals=True))

    @classmethod
    def shaped(cls, x: ArrayLike, labels: ArrayLike, classes: Sequence[str] | None, form: Form) -> Self:
        x = x if isinstance(x, np.memmap) else as_tensor(x, "images")
        if x.ndim < 2 or 0 in x.shape:
            raise InputError(f"There are no samples in shape {tuple(x.shape)}. Give a batch with at least one image.")
        samples: Tensor | Stream
        if isinstance(x, np.memmap):
            samples = Stream.of(lambda rows: compact(form.arranged(_read_mapped(x, rows))), len(x))
            if not (form.size or form.streams(samples.shape)):
                samples = samples.in_memory()
        else:
            samples = compact(form.arranged(x))
        return cls.labeled(samples, labels, classes).resized(form)

    @classmethod
    def labeled(cls, samples: Tensor | Stream, labels: ArrayLike, classes: Sequence[str] | None) -> Self:
        if not len(samples):
            raise InputError("There are no samples.")
        values = label_array(labels)
        y, names = indexed(values, len(samples), classes)
        return cls(samples, y, names, torch.arange(len(samples)), named=are_names(values))

    def resized(self, form: Form) -> Self:
        if form.size is None:
            return self
        stream = Stream.of(lambda rows: form.resized(self.samples[rows]), len(self))
        if stream.shape == self.samples.shape:
            return self if form.streams(stream.shape) else self.settled(form)
        if self.stretched:
            # The answers would differ from those for the files, and a build's samples would not be recognized.
            raise InputError(
                f"These images were stretched to {self.input_shape[1:]} already, and doing it twice blurs them. "
                f"Load them with size={form.size}, or pass their path."
            )
        if form.streams(stream.shape):
            stream = replace(stream, signature=self.fingerprint)
        return replace(self, samples=stream, stretched=True).settled(form)

    def settled(self, form: Form) -> Self:
        """For samples that are slow to read: in memory if they fit, else read once when first needed."""
        if not isinstance(stream := self.samples, Stream):
            return self
        samples = stream.spooled() if form.streams(stream.shape) else stream.in_memory(form.progress)
        return replace(self, samples=samples)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        samples = self.samples.subset(rows) if isinstance(self.samples, Stream) else self.samples[rows]
        return replace(self, samples=samples, labels=self.labels[rows], positions=self.positions[rows])

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.samples.shape[1:])

    @property
    def streamed(self) -> bool:
        """Whether the samples stay on disk. `samples[rows]` then reads those rows."""
        return not isinstance(self.samples, Tensor)

    @cached_property
    def fingerprint(self) -> str:
        """Recognizes these samples again, as bytes or as floats, and under any labels."""
        digest = hashlib.sha256(repr(tuple(self.samples.shape)).encode())
        if isinstance(self.samples, Stream) and self.samples.signature:
            digest.update(self.samples.signature.encode() + self.samples.rows.numpy().tobytes())
        else:
            for batch in self._canonical():
                digest.update(batch.data)
        return digest.hexdigest()

    def digests(self) -> Iterator[bytes]:
        """A short fingerprint for each sample."""
        for batch in self._canonical():
            yield from (hashlib.sha256(sample.data).digest()[:DIGEST_BYTES] for sample in batch)

    def _canonical(self) -> Iterator[np.ndarray[Any, Any]]:
        return ((batch * 65535).round_().to(torch.uint16).contiguous().numpy() for batch in self.inputs())

    @property
    def labels_fingerprint(self) -> str:
        return hashlib.sha256(repr((self.classes, self.labels.tolist())).encode()).hexdigest()

    def inputs(self, device: torch.device | None = None) -> Iterator[Tensor]:
        """The samples as float batches of a bounded size."""
        return (as_inputs(self.samples[rows].to(device)) for rows in self.batches())

    def batches(self, values: int = 2**20) -> list[slice]:
        return batches(self.samples, values)

    def split(self, share: float, seed: int) -> tuple[Self, Self]:
        """The rest, and a random `share`."""
        order, count = self._order(seed), round(share * len(self))
        return self[order[count:].sort().values], self[order[:count].sort().values]

    def held_out(self) -> tuple[Self, Self]:
        """Training and test parts for undivided data: always the same ones, whatever the build's seed."""
        return self.split(TEST_SHARE, seed=-1)

    def limited(self, limit: int | None) -> Self:
        """At most `limit` samples. They are a fixed random choice, because files are often sorted by class."""
        if limit is not None and limit < 1:
            raise InputError(f"The limit must be at least 1, not {limit}.")
        return self if limit is None or limit >= len(self) else self[self._order(-2)[:limit].sort().values]

    def spare(self, limit: int | None, count: int) -> Self:
        """Up to `count` of the samples that `limited` leaves out."""
        return self[self._order(-2)[limit or len(self) :][:count]]

    def _order(self, seed: int) -> Tensor:
        return torch.randperm(len(self), generator=generator(seed, "split"))

    def numbered_as(self, classes: Sequence[str]) -> Self:
        """With labels that index `classes`. Labels that came as numbers stay as they are."""
        if self.classes == tuple(classes):
            return self
        if self.classes == numerals(len(self.classes)) and not (self.named and set(self.classes) <= set(classes)):
            labels = self.labels
            unknown = [str(label) for label in labels[labels >= len(classes)].unique().tolist()]
        else:
            indices = indices_by_name(classes)
            labels = torch.tensor([indices.get(name, -1) for name in self.classes])[self.labels]
            unknown = [self.classes[label] for label in self.labels[labels < 0].unique().tolist()]
        if unknown:
            raise InputError(f"The data has classes that the defense lacks: {', '.join(unknown[:10])}.")
        return replace(self, labels=labels, classes=tuple(classes))


def compact(x: Tensor) -> Tensor:
    """As a dataset keeps its samples."""
    x = x.detach().cpu()
    return (x if x.dtype == torch.uint8 else as_inputs(x)).contiguous()


def _read_mapped(array: np.memmap[Any, Any], rows: Tensor) -> Tensor:
    values = np.asarray(array[rows.numpy()], array.dtype.newbyteorder("="))
    # Pages that were read would go on counting as this process's memory.
    if array.mode == "r" and isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)
    return as_tensor(values, "images")


def check_size(size: int, source: object) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source} holds {size / 2**30:.0f} GiB; the limit is {MAX_BYTES // 2**30} GiB.")
