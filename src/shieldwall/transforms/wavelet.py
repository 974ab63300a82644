"""Wavelet denoising, and the estimate of an image's noise that it shares with non-local means."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from shieldwall.transforms.constants import constant
from shieldwall.transforms.definition import define

ROOT_HALF = 0.5**0.5
DAUBECHIES_2_DETAIL = tuple(value / 32**0.5 for value in (-1 - 3**0.5, 3 + 3**0.5, -3 + 3**0.5, 1 - 3**0.5))
# The median absolute value of a standard normal variable.
NORMAL_MEDIAN = 0.6744897501960817


@define({"denoise_wavelet": {}})
def denoise_wavelet(x: Tensor, method: Literal["VisuShrink", "BayesShrink"] = "VisuShrink") -> Tensor:
    """Shrink the Haar details by a threshold set from the noise."""
    levels = max(int(math.log2(min(x.shape[2:]))) - 3, 1)
    coarse, pyramid = x, []
    for _ in range(levels):
        size = coarse.shape[2:]
        coarse, *details = (part for half in _halve(coarse, 2) for part in _halve(half, 3))
        pyramid.append((size, details))
    sigma = _robust_sigma(pyramid[0][1][2])[..., None, None]

    def shrink(detail: Tensor) -> Tensor:
        if method == "VisuShrink":
            threshold = sigma * math.sqrt(2 * math.log(x.shape[2] * x.shape[3]))
        else:
            signal = detail.detach().square().mean((2, 3), keepdim=True) - sigma**2
            threshold = sigma**2 / signal.clamp_min(torch.finfo(x.dtype).eps).sqrt()
        return detail - detail.maximum(-threshold).minimum(threshold)

    for (height, width), details in reversed(pyramid):
        across, down, diagonal = map(shrink, details)
        coarse = _double(_double(coarse, across, 3), _double(down, diagonal, 3), 2)[..., :height, :width]
    return coarse


def noise_level(x: Tensor) -> Tensor:
    """Each image's noise as a standard deviation, from its finest Daubechies details."""
    detail = x.detach()
    for _ in range(2):
        taps = detail.index_select(2, _symmetric_taps(detail.shape[2], x.device)).unflatten(2, (4, -1))
        # Summed in PyWavelets' order: which details round to exactly zero decides the median.
        terms = [tap * weight for tap, weight in zip(taps.unbind(2), DAUBECHIES_2_DETAIL, strict=True)]
        detail = sum(terms[1:], terms[0]).transpose(2, 3).contiguous()
    sigma = _robust_sigma(detail)
    return sigma.mean(1) * (sigma > 0).all(1)


@constant
def _symmetric_taps(size: int, device: torch.device) -> Tensor:
    padded = np.pad(np.arange(size), 3, "symmetric")
    return torch.tensor(padded[np.arange(4, size + 6, 2) - np.arange(4)[:, None]].ravel(), device=device)


def _robust_sigma(details: Tensor) -> Tensor:
    """From the median size of each plane's nonzero details; zero if it has none."""
    sizes = details.detach().flatten(2).abs()
    sizes = sizes.masked_fill_(sizes == 0, math.nan)
    # torch takes the lower of two middle values, so the negated median supplies the upper.
    median = (sizes.nanmedian(2).values - sizes.neg().nanmedian(2).values) / 2
    return median.nan_to_num_(0) / NORMAL_MEDIAN


def _halve(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    if x.shape[dim] % 2:
        x = torch.cat([x, x.narrow(dim, -1, 1)], dim)
    even, odd = (x * ROOT_HALF).unflatten(dim, (-1, 2)).unbind(dim + 1)
    return even + odd, even - odd


def _double(mean: Tensor, detail: Tensor, dim: int) -> Tensor:
    return torch.stack([mean + detail, mean - detail], dim + 1).flatten(dim, dim + 1) * ROOT_HALF
