"""Small convolutional networks."""

import math
from typing import Annotated

from pydantic import Field
from torch import nn

from shieldwall.errors import InputError
from shieldwall.models.architecture import register

Shape = tuple[int, ...]

LENET_SIDES = range(10, 129)


@register(learning_rate=1e-2)
def compact(input_shape: Shape, classes: int, width: Annotated[int, Field(ge=1, le=256)] = 16) -> nn.Module:
    """Strided convolutions with batch norm, down to 4 x 4 or less, and one hidden layer."""
    channels, *sides = _image_shape("compact", input_shape)
    layers: list[nn.Module] = []
    depth = 0
    while depth < 3 or max(sides) > 4:
        size = 3 if depth else 5
        # Tiny images keep their resolution until the last layers.
        stride = 2 if max(sides) > max(4, 16 >> depth) else 1
        features = width << min(depth, 3)
        convolution = nn.Conv2d(channels, features, size, stride, size // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(features), nn.ReLU(inplace=True)]
        channels, sides, depth = features, [math.ceil(side / stride) for side in sides], depth + 1
    hidden = 8 * width
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(channels * math.prod(sides), hidden, bias=False),
        nn.BatchNorm1d(hidden),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, classes),
    )


@register(learning_rate=2e-3)
def lenet(input_shape: Shape, classes: int) -> nn.Module:
    """The paper's network: two convolutions and a dense layer of 4,096."""
    channels, *sides = _image_shape("lenet", input_shape)
    if any(side not in LENET_SIDES for side in sides):
        raise InputError(
            f"lenet takes sides of {LENET_SIDES[0]} to {LENET_SIDES[-1]} pixels, not {sides}. Use compact."
        )
    return nn.Sequential(
        nn.Conv2d(channels, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * math.prod(((side - 2) // 2 - 2) // 2 for side in sides), 4096),
        nn.ReLU(),
        nn.Dropout(0.4),
        nn.Linear(4096, classes),
    )


def _image_shape(name: str, shape: Shape) -> Shape:
    if len(shape) != 3:
        raise InputError(f"{name} takes C x H x W images, not samples of shape {shape}.")
    return shape
