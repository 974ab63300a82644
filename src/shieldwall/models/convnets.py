"""Small convolutional networks."""

import math
from typing import Annotated

from pydantic import Field
from torch import nn

from shieldwall.errors import InputError
from shieldwall.models.architecture import register
from shieldwall.models.layers import Shape, image_shape

LENET_SIDES = range(10, 129)


@register(learning_rate=1e-2, static=True)
def compact(
    input_shape: Shape,
    classes: int,
    width: Annotated[int, Field(ge=1, le=256)] = 16,
    depth: Annotated[int, Field(ge=1, le=8)] = 1,
) -> nn.Module:
    """Strided convolutions with batch norm, down to 4 x 4 or less, and one hidden layer.

    `depth` is the number of convolutions in each stage but the first and the last.
    """
    channels, *sides = image_shape("compact", input_shape)
    layers: list[nn.Module] = []
    stage = 0
    while stage < 3 or max(sides) > 4:
        # Tiny images keep their resolution until the last stages.
        stride = 2 if max(sides) > max(4, 16 >> stage) else 1
        features = width << min(stage, 3)
        layers += _convolution(channels, features, 3 if stage else 5, stride)
        channels, sides, stage = features, [math.ceil(side / stride) for side in sides], stage + 1
        for _ in range(depth - 1 if stage == 2 or (stage > 2 and max(sides) > 4) else 0):
            layers += _convolution(channels, channels, 3, 1)
    hidden = 8 * width
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(channels * math.prod(sides), hidden, bias=False),
        nn.BatchNorm1d(hidden),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, classes),
    )


@register(learning_rate=2e-3, static=True)
def lenet(input_shape: Shape, classes: int) -> nn.Module:
    """The paper's network: two convolutions and a dense layer of 4,096."""
    channels, *sides = image_shape("lenet", input_shape)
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


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]
