"""Parts that several architectures share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from shieldwall.errors import InputError

Shape = tuple[int, ...]


class Normalize(nn.Module):
    """Subtracts each channel's mean and divides by its deviation. The defaults suit a typical photo."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: float | Sequence[float] = 0.5, std: float | Sequence[float] = 0.25) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).float().view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).float().view(-1, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std


def image_shape(name: str, shape: Shape) -> Shape:
    if len(shape) != 3:
        raise InputError(f"{name} takes C x H x W images, not samples of shape {shape}. Use --arch mlp.")
    return shape
