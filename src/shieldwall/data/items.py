"""A torch Dataset, read once from start to end."""

from collections.abc import Iterator, Mapping, Sized
from itertools import chain, islice
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import IterableDataset

from shieldwall.data.arrays import IMAGE_KEYS, LABEL_KEYS
from shieldwall.data.dataset import Dataset, compact
from shieldwall.data.images import as_batch, plain, stretched
from shieldwall.data.shaping import SURVEYED, Form
from shieldwall.data.stream import Spool, Stream
from shieldwall.errors import InputError
from shieldwall.randomness import isolated_randomness
from shieldwall.tensors import as_tensor


def read_items(source: TorchDataset[Any], form: Form) -> Dataset:
    """Items are pairs, or mappings, of a sample and its label. Random augmentation is drawn once."""
    with isolated_randomness(0, torch.device("cpu")):
        samples, labels = _gathered(_shaped(_pairs(source), form), form)
    classes = getattr(source, "classes", None)
    return Dataset.labeled(samples, labels, classes if isinstance(classes, list | tuple) else None)


def _pairs(source: Any) -> Iterator[tuple[Any, Any]]:
    indexed = isinstance(source, Sized) and not isinstance(source, IterableDataset)
    for item in map(source.__getitem__, range(len(source))) if indexed else source:
        if isinstance(item, Mapping):
            wanted = ((*IMAGE_KEYS, "img", "pixel_values"), LABEL_KEYS)
            item = [item[key] for keys in wanted for key in [each for each in keys if each in item][:1]]
        if not isinstance(item, list | tuple) or len(item) < 2:
            raise InputError("A torch Dataset's items must be (sample, label), or mappings with `image` and `label`.")
        yield item[0], item[1].tolist() if isinstance(item[1], Tensor) else item[1]


def _shaped(pairs: Iterator[tuple[Any, Any]], form: Form) -> Iterator[tuple[Tensor, Any]]:
    surveyed: list[tuple[Any, Any]] = []

    def survey() -> Iterator[Image.Image]:
        for pair in islice(pairs, SURVEYED):
            surveyed.append(pair)
            yield plain(pair[0], "An item")

    first = list(islice(pairs, 1))
    pairs = chain(first, pairs)
    if first and isinstance(first[0][0], Image.Image):
        shape = form.picture_shape(survey())
        return ((as_batch([stretched(plain(x, "An item"), shape)]), y) for x, y in chain(surveyed, pairs))
    return ((form.resized(compact(form.arranged(as_tensor(x, "sample")[None]))), y) for x, y in pairs)


def _gathered(pairs: Iterator[tuple[Tensor, Any]], form: Form) -> tuple[Tensor | Stream, list[Any]]:
    waiting, labels, spool = [], [], None
    for row, (x, y) in enumerate(pairs):
        if row == 0:
            shape, dtype = tuple(x.shape[1:]), x.dtype
        elif (x.shape[1:], x.dtype) != (shape, dtype):
            raise InputError(
                f"Item {row} is {x.dtype} of shape {tuple(x.shape[1:])}, but item 0 is {dtype} of shape {shape}. "
                "Make them alike; for images of mixed sizes, give size=."
            )
        # A dataset may hand out the same buffer again.
        waiting.append(x.clone())
        labels.append(y)
        if form.streams((len(labels), *shape)):
            spool = spool or Spool(shape, dtype)
            for place, each in enumerate(waiting, len(labels) - len(waiting)):
                spool.write(torch.tensor([place]), each)
            waiting.clear()
    if not labels:
        raise InputError("The torch Dataset is empty.")
    return Stream.of(spool.read, len(labels)) if spool else torch.cat(waiting), labels
