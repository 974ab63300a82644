"""Local entropy."""

from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor

from shieldwall.transforms.definition import define
from shieldwall.transforms.host import Array, f32, in_threads, kernel, unsigned
from shieldwall.transforms.selection import disk
from shieldwall.transforms.separable import blur


def soft_entropy(x: Tensor, radius: int) -> Tensor:
    """the local contrast, less the share of pixels that tie at black or white"""
    centered = x - blur(x, radius / 2)
    contrast = (blur(centered * centered, radius / 2) + 1e-6).sqrt()
    tied = (-x / 0.1).exp() + ((x - 1) / 0.1).exp()
    return contrast - 0.5 * blur(tied, radius / 2)


@define({"filter_entropy": {}}, on_host=True, surrogate=soft_entropy)
def entropy(x: Array, radius: Annotated[int, Field(ge=1, le=3)] = 2) -> Array:
    """The entropy of the 8-bit values in a disk, as a share of the most it can be."""
    height, width = x.shape[2:]
    planes = np.full((x.size // (height * width), height + 2 * radius + 1, width + 2 * radius), -1, np.int16)
    planes[:, radius : radius + height, radius : radius + width] = np.rint(x * 255).reshape(-1, height, width)
    offsets = np.array([row * planes.shape[2] + column for row, column in disk(radius)], unsigned)
    inside = _inside(planes[0].ravel(), offsets, height * planes.shape[2])

    def measure(part: Array) -> Array:
        # With n neighbors, each sharing its value with c others, the entropy is log n - mean(log c).
        products = _tie_products(part.reshape(len(part), -1), offsets, len(inside))
        return (np.log(inside) - np.log(products).astype(f32) / inside) / f32(np.log(len(offsets)))

    return in_threads(measure, planes).reshape(*x.shape[:3], -1)[..., :width]


def _inside(plane: Array, offsets: Array, count: int) -> Array:
    """How many neighbors of each pixel lie in the image."""
    return np.sum([plane[offset : offset + count] >= 0 for offset in offsets], 0).clip(1).astype(f32)


@kernel
def _tie_products(planes: Array, offsets: Array, count: int) -> Array:
    products = np.ones((len(planes), count))
    ties = np.empty(count, np.int16)
    for n in range(len(planes)):
        for one in offsets:
            ties[:] = 0
            for other in offsets:
                for i in range(unsigned(count)):
                    ties[i] += np.int16(planes[n, one + i] == planes[n, other + i])
            for i in range(unsigned(count)):
                products[n, i] *= ties[i] if planes[n, one + i] >= 0 else 1
    return products
