"""Unlabeled inputs, as `shieldwall predict` takes them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import torch
from torch import Tensor

from shieldwall.data.arrays import read_arrays
from shieldwall.data.images import find_images, read_image
from shieldwall.data.shaping import Form, Size, parse_size
from shieldwall.errors import InputError
from shieldwall.tensors import batches

BATCH_VALUES = 2**26


def input_batches(
    paths: Iterable[Path], shape: Sequence[int], size: Size | None = None
) -> Iterator[tuple[list[str], Tensor]]:
    """The samples with a name for each, a bounded part at a time. An .npz file gives its test split, or all it has.

    With `size`, arrays are resized as pictures always are.
    """
    form = Form(parse_size(size), tuple(shape))
    for arrays, group in groupby(find_images(paths), lambda path: path.suffix.lower() in (".npy", ".npz")):
        files = list(group)
        if not arrays:
            for rows in batches(torch.empty(len(files), *shape, device="meta"), BATCH_VALUES):
                yield list(map(str, files[rows])), torch.stack([read_image(path, shape) for path in files[rows]])
            continue
        for path in files:
            data = read_arrays(path, "test", form, labeled=False)
            if data.input_shape != form.shape:
                raise InputError(f"{path} has samples of shape {data.input_shape}, not {form.shape}.")
            for rows in data.batches(BATCH_VALUES):
                yield [f"{path}[{index}]" for index in data.positions[rows].tolist()], data.samples[rows]
