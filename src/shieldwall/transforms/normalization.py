"""Standardization, by each image's own statistics or by the training set's."""

from collections.abc import Iterable
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from shieldwall.errors import InputError
from shieldwall.transforms.definition import define

FLOOR = 1e-6


@define({"sample_std_norm": {}}, channels=None)
def standardize_samples(x: Tensor) -> Tensor:
    """Subtract the sample's mean and divide by its standard deviation."""
    flat = x.flatten(1)
    centered = flat - flat.mean(1, keepdim=True)
    std = torch.linalg.vector_norm(centered, dim=1, keepdim=True) / flat.shape[1] ** 0.5
    return (centered / (std + FLOOR)).view(x.shape)


def channel_statistics(training: Iterable[Tensor]) -> dict[str, Any]:
    sums, count = torch.zeros((), dtype=torch.float64), 0
    for batch in training:
        values = batch.cpu().transpose(0, 1).flatten(1).double()
        sums = sums + torch.stack([values.sum(1), values.square().sum(1)])
        count += values.shape[1]
    mean, square = sums / count
    std = (square - mean**2).clamp_min(0).sqrt()
    return {"mean": mean.round(decimals=6).tolist(), "std": std.round(decimals=6).tolist()}


@define({"feature_std_norm": {}}, fit=channel_statistics)
def standardize_channels(
    x: Tensor, mean: float | tuple[float, ...] = 0.1307, std: NonNegativeFloat | tuple[NonNegativeFloat, ...] = 0.3081
) -> Tensor:
    """Standardize each channel by the training set's statistics (MNIST's until it is fitted)."""
    center, spread = (x.new_tensor(value).view(-1, 1, 1) for value in (mean, std))
    if not {len(center), len(spread)} <= {1, x.shape[1]}:
        raise InputError(f"feature_std_norm needs one mean and std, or one for each of {x.shape[1]} channels.")
    return (x - center).div_(spread + FLOOR)
