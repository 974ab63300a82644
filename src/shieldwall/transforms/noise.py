"""Random noise, drawn from the seed alone."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from shieldwall.transforms.definition import define, straight_through
from shieldwall.transforms.host import Array

Share = Annotated[float, Field(ge=0, le=1)]


@define(
    {"noise_gaussian": {"speckle": False}, "noise_localvar": {"speckle": False}, "noise_speckle": {"speckle": True}},
    channels=None,
)
def gaussian_noise(x: Tensor, seed: int, speckle: bool, variance: NonNegativeFloat = 0.01) -> Tensor:
    """Add Gaussian noise; speckle scales it by the pixel."""
    noise = x.new_empty(x.shape).normal_(0, variance**0.5, generator=_generator(x, seed))
    return x.addcmul(x, noise) if speckle else noise.add_(x)


@define({"noise_salt": {"salt": 1}, "noise_pepper": {"salt": 0}, "noise_salt_pepper": {"salt": 0.5}}, channels=None)
def impulse_noise(x: Tensor, seed: int, salt: Share, amount: Share = 0.05) -> Tensor:
    """Turn a share of the values white (salt) or black."""
    # Drawing is most of the cost, so each 64 random bits serve four values.
    bits = x.new_empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None, generator=_generator(x, seed))
    draw = bits.view(torch.uint16)[: x.numel()].view(x.shape).to(x.dtype).div_(2**16)
    white = torch.lt(draw, amount * salt, out=torch.empty_like(draw))
    return white.addcmul_(x, draw.ge_(amount))


@define({"noise_poisson": {}}, on_host=True, surrogate=straight_through, channels=None)
def poisson_noise(x: Array, seed: int) -> Array:
    """Shot noise, with as many photons as the sample has distinct values, rounded up to a power of 2."""
    flat = x.reshape(len(x), -1)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(flat)), axis=1, keepdims=True)
    photons = 2 ** np.ceil(np.log2(distinct))
    return (np.random.default_rng(seed).poisson(flat * photons) / photons).reshape(x.shape)


def _generator(x: Tensor, seed: int) -> torch.Generator:
    return torch.Generator(x.device).manual_seed(seed)
