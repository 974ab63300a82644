"""Linear filters along one axis, as products with band matrices that have the border folded in.

On small images this is several times faster than a convolution, forward and backward.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from shieldwall.transforms.constants import constant

Border = Literal["symmetric", "edge"]

# Outputs for each matrix. Cutting the band into blocks keeps the cost linear in the image's size.
BLOCK = 64


def correlate(x: Tensor, down: Sequence[float], across: Sequence[float], border: Border = "symmetric") -> Tensor:
    """Filter with the outer product of two kernels, each centered on index `(len - 1) // 2`."""
    blocks = _blocks(x.shape[-1], tuple(across), border, x.device)
    x = _join([x[..., inputs] @ matrix.T for inputs, matrix in blocks], -1)
    blocks = _blocks(x.shape[-2], tuple(down), border, x.device)
    return _join([matrix @ x[..., inputs, :] for inputs, matrix in blocks], -2)


def gaussian(sigma: float) -> list[float]:
    reach = int(4 * sigma + 0.5)
    weights = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-reach, reach + 1)]
    total = sum(weights)
    return [weight / total for weight in weights]


def blur(x: Tensor, sigma: float) -> Tensor:
    kernel = gaussian(sigma)
    return correlate(x, kernel, kernel)


def blur_flat_areas(x: Tensor, sigma: float, noise: Tensor | float) -> Tensor:
    """Lee's filter: blur where the local variance is below `noise`, and keep edges."""
    mean = blur(x, sigma)
    variance = (blur(x * x, sigma) - mean * mean).clamp_min(0)
    return torch.lerp(mean, x, (variance + 1e-8) / (variance + noise + 1e-8))


def _join(parts: list[Tensor], dim: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


@constant
def _blocks(size: int, kernel: tuple[float, ...], border: Border, device: torch.device) -> list[tuple[slice, Tensor]]:
    padded = np.pad(np.arange(size), ((len(kernel) - 1) // 2, len(kernel) // 2), border)
    taps = np.lib.stride_tricks.sliding_window_view(padded, len(kernel))
    blocks = []
    for block in np.array_split(taps, math.ceil(size / BLOCK)):
        first, last = block.min(), block.max()
        matrix = np.zeros((len(block), last - first + 1))
        np.add.at(matrix, (np.arange(len(block))[:, None], block - first), np.array(kernel))
        blocks.append((slice(first, last + 1), torch.tensor(matrix, dtype=torch.float32, device=device)))
    return blocks
