"""Parts that several architectures share."""

from torch import Tensor, nn

from shieldwall.errors import InputError

Shape = tuple[int, ...]


class Standardize(nn.Module):
    """Brings the pixels of a typical photo to a mean of 0 and a deviation of 1."""

    def forward(self, x: Tensor) -> Tensor:
        return (x - 0.5) * 4


def image_shape(name: str, shape: Shape) -> Shape:
    if len(shape) != 3:
        raise InputError(f"{name} takes C x H x W images, not samples of shape {shape}.")
    return shape
