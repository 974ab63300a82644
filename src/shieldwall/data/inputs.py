"""Unlabeled inputs, as `shieldwall predict` takes them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from shieldwall.data.images import find_images, read_image
from shieldwall.data.npz import read_npz
from shieldwall.errors import InputError
from shieldwall.tensors import as_inputs


def read_inputs(paths: Iterable[Path], shape: Sequence[int]) -> tuple[list[str], Tensor]:
    """A name for each sample, and the samples. An .npz file gives its test split, or all it has."""
    names, parts = [], []
    for path in find_images(paths):
        if path.suffix.lower() == ".npz":
            samples = read_npz(path, "test", labeled=False).samples
            if samples.shape[1:] != tuple(shape):
                raise InputError(f"{path} has samples of shape {tuple(samples.shape[1:])}, not {tuple(shape)}.")
            names += [f"{path}[{index}]" for index in range(len(samples))]
            parts.append(samples)
        else:
            names.append(str(path))
            parts.append(read_image(path, shape)[None])
    if any(part.is_floating_point() for part in parts):
        parts = [as_inputs(part) for part in parts]
    return names, torch.cat(parts)
