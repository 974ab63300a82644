"""Random noise, drawn from the seed alone. It is drawn on the host, so that a seed means the same on every device."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from shieldwall.transforms.definition import define, straight_through
from shieldwall.transforms.host import Array, map_in_threads

Share = Annotated[float, Field(ge=0, le=1)]

BLOCK_VALUES = 2**16


@define(
    {"noise_gaussian": {"speckle": False}, "noise_localvar": {"speckle": False}, "noise_speckle": {"speckle": True}},
    channels=None,
)
def gaussian_noise(x: Tensor, seed: int, speckle: bool, variance: NonNegativeFloat = 0.01) -> Tensor:
    """Add Gaussian noise; speckle scales it by the pixel."""
    noise = torch.empty(x.shape, dtype=x.dtype).normal_(0, variance**0.5, generator=_generator(seed)).to(x.device)
    return x.addcmul(x, noise) if speckle else noise.add_(x)


@define({"noise_salt": {"salt": 1}, "noise_pepper": {"salt": 0}, "noise_salt_pepper": {"salt": 0.5}}, channels=None)
def impulse_noise(x: Tensor, seed: int, salt: Share, amount: Share = 0.05) -> Tensor:
    """Turn a share of the values white (salt) or black."""
    # Drawing is most of the cost, so each 64 random bits serve four values.
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None, generator=_generator(seed))
    draw = bits.to(x.device).view(torch.uint16)[: x.numel()].view(x.shape).to(x.dtype).div_(2**16)
    white = torch.lt(draw, amount * salt, out=torch.empty_like(draw))
    return white.addcmul_(x, draw.ge_(amount))


@define({"noise_poisson": {}}, on_host=True, surrogate=straight_through, channels=None)
def poisson_noise(x: Array, seed: int) -> Array:
    """Shot noise, with as many photons as the sample has distinct values, rounded up to a power of 2."""
    flat = x.reshape(len(x), -1)
    size = max(1, BLOCK_VALUES // flat.shape[1])

    def draw(rows: Array) -> Array:
        distinct = 1 + np.count_nonzero(np.diff(np.sort(flat[rows])), axis=1, keepdims=True)
        photons = 2 ** np.ceil(np.log2(distinct))
        stream = np.random.Generator(np.random.PCG64(seed).jumped(int(rows[0]) // size))
        return (stream.poisson(flat[rows] * photons) / photons).astype(x.dtype)

    # Each block of samples has a stream of its own, so the number of threads does not matter.
    blocks = np.split(np.arange(len(x)), range(size, len(x), size))
    return np.concatenate(map_in_threads(draw, blocks)).reshape(x.shape)


def _generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
