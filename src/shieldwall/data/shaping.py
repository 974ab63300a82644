"""Giving pictures and arrays the one shape that a model takes."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageChops
from torch import Tensor

from shieldwall.data.images import as_batch, require_image_shape, stretched
from shieldwall.errors import InputError
from shieldwall.tensors import as_inputs

Size = int | str | Sequence[int]

MAX_SIDE = 4096
# Pictures that share a size keep it up to the first of these. Others shrink to the second.
KEPT_SIDE, DEFAULT_SIDE = 256, 64
SURVEYED = 500
# More values than this are streamed. It does not depend on the machine, so that results do not either.
MAX_VALUES_IN_MEMORY = 2**29


@dataclass(frozen=True)
class Form:
    """What is asked of the samples. The data decides the rest."""

    size: tuple[int, int] | None = None
    """Height and width, for pictures and arrays alike."""
    shape: tuple[int, ...] | None = None
    """A model's input shape, which pictures are fitted to."""
    signals: bool = False
    stream: bool | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.signals and self.size:
            raise InputError("A size applies to images, not to signals. Leave one of the two out.")

    def streams(self, shape: Sequence[int]) -> bool:
        return math.prod(shape) > MAX_VALUES_IN_MEMORY if self.stream is None else self.stream

    def picture_shape(self, survey: Iterable[Image.Image]) -> tuple[int, ...]:
        """`survey` has some of the pictures, and is read no further than needed."""
        if self.shape:
            require_image_shape(self.shape)
            return self.shape
        if self.signals:
            raise InputError("Image files cannot be read as signals. Leave that option out.")
        color, sizes, longest = False, set(), 0
        for image in survey:
            color, longest = color or _has_color(image), max(longest, *image.size)
            sizes.add((image.height, image.width))
            if color and (self.size or longest > KEPT_SIDE or (len(sizes) > 1 and longest >= DEFAULT_SIDE)):
                break
        own = sizes.pop() if len(sizes) == 1 and longest <= KEPT_SIDE else (min(longest or 1, DEFAULT_SIDE),) * 2
        return 3 if color else 1, *(self.size or own)

    def arranged(self, x: Tensor) -> Tensor:
        """A batch with its channels first."""
        if self.signals or (self.shape and x.shape[1:] == self.shape):
            return x
        if x.ndim == 3:
            return x[:, None]
        return x.permute(0, 3, 1, 2) if x.ndim == 4 and x.shape[3] <= 4 and x.shape[1] not in (1, 3) else x

    def resized(self, x: Tensor) -> Tensor:
        """A batch of images at this size, with the pixels that the same pictures would give from files."""
        if self.size is None or (x.ndim == 4 and x.shape[2:] == self.size):
            return x
        if x.ndim != 4:
            raise InputError(f"A size applies to images, not to samples of shape {tuple(x.shape[1:])}.")
        if x.dtype != torch.uint8:
            return F.interpolate(as_inputs(x), self.size, mode="bicubic", antialias=True).clamp_(0, 1)
        planes = [stretched(Image.fromarray(plane), (1, *self.size)) for plane in x.flatten(0, 1).numpy()]
        return as_batch(planes).reshape(*x.shape[:2], *self.size)


def parse_size(size: Size | None) -> tuple[int, int] | None:
    """Height and width, from `224`, `"96x128"` or `(96, 128)`."""
    if size is None:
        return None
    text = "x".join(str(side) for side in np.ravel(size))
    match = re.fullmatch(r"([0-9]{1,9})(?: ?[x,] ?([0-9]{1,9}))?", text.strip().lower())
    sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= min(sides) <= max(sides) <= MAX_SIDE:
        raise InputError(f"The size must be like 224, or 96x128 for height and width, up to {MAX_SIDE}; not {text}.")
    return sides


def _has_color(image: Image.Image) -> bool:
    """By its pixels: gray pictures are often saved as RGB."""
    first, *others = image.split()
    return any(ImageChops.difference(first, other).getbbox() for other in others)
