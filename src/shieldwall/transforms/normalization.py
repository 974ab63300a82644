"""Standardization, by each image's own statistics or by the training set's.

Clipping the result to [0, 1] flattens most values, so the true gradient would hide them from an attacker
who can in fact move them. A sigmoid stands in for the clip in the backward pass.
"""

from collections.abc import Iterable
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from shieldwall.errors import InputError
from shieldwall.transforms.definition import define

FLOOR = 1e-6


def soft_samples(x: Tensor) -> Tensor:
    """the true one, with a sigmoid for the clip"""
    return _soft_clip(_by_sample(x))


@define({"sample_std_norm": {}}, surrogate=soft_samples, channels=None)
def standardize_samples(x: Tensor) -> Tensor:
    """Subtract the sample's mean and divide by its standard deviation."""
    return _by_sample(x).clamp_(0, 1)


def channel_statistics(training: Iterable[Tensor]) -> dict[str, Any]:
    sums, count = torch.zeros((), dtype=torch.float64), 0
    for batch in training:
        values = batch.cpu().transpose(0, 1).flatten(1).double()
        sums = sums + torch.stack([values.sum(1), values.square().sum(1)])
        count += values.shape[1]
    mean, square = sums / count
    std = (square - mean**2).clamp_min(0).sqrt()
    return {"mean": mean.round(decimals=6).tolist(), "std": std.round(decimals=6).tolist()}


def soft_channels(x: Tensor, mean: Any, std: Any) -> Tensor:
    """the true one, with a sigmoid for the clip"""
    return _soft_clip(_by_channel(x, mean, std))


@define({"feature_std_norm": {}}, surrogate=soft_channels, fit=channel_statistics)
def standardize_channels(
    x: Tensor, mean: float | tuple[float, ...] = 0.1307, std: NonNegativeFloat | tuple[NonNegativeFloat, ...] = 0.3081
) -> Tensor:
    """Standardize each channel by the training set's statistics (MNIST's until it is fitted)."""
    return _by_channel(x, mean, std).clamp_(0, 1)


def _by_sample(x: Tensor) -> Tensor:
    flat = x.flatten(1)
    centered = flat - flat.mean(1, keepdim=True)
    std = torch.linalg.vector_norm(centered, dim=1, keepdim=True) / flat.shape[1] ** 0.5
    return (centered / (std + FLOOR)).view(x.shape)


def _by_channel(x: Tensor, mean: Any, std: Any) -> Tensor:
    center, spread = (x.new_tensor(value).view(-1, 1, 1) for value in (mean, std))
    if not {len(center), len(spread)} <= {1, x.shape[1]}:
        raise InputError(f"feature_std_norm needs one mean and std, or one for each of {x.shape[1]} channels.")
    return (x - center).div_(spread + FLOOR)


def _soft_clip(values: Tensor) -> Tensor:
    return torch.sigmoid(4 * (values - 0.5))
