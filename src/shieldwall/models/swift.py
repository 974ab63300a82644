"""Shallow residual networks that learn photos in few epochs."""

import math
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from shieldwall.models.architecture import register
from shieldwall.models.layers import Normalize, Shape, image_shape

Width = Annotated[int, Field(ge=2, le=512)]

STAGES = 3
LARGEST_SIDE, SMALLEST_SIDE = 32, 4


@register(static=True, optimizer="muon", learning_rate=1e-2, label_smoothing=0.2)
def swift(
    input_shape: Shape,
    classes: int,
    width: Width = 32,
    stem: str = "pool",
    down: str = "pool",
    head: str = "max",
    act: str = "relu",
    skip: int = 0,
) -> nn.Module:
    """Three residual stages that learn photos in few epochs. The default for color images."""
    channels, *sides = image_shape("swift", input_shape)
    layers: list[nn.Module] = [Normalize()]
    activation = nn.ReLU if act == "relu" else nn.SiLU

    def unit(inputs: int, outputs: int, stride: int = 1, pool: bool = False, size: int = 3) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return [convolution, *([nn.MaxPool2d(2)] if pool else []), nn.BatchNorm2d(outputs), activation()]

    while max(sides) > 1.5 * LARGEST_SIDE:
        layers += unit(channels, width // 2, 2)
        channels, sides = width // 2, [math.ceil(side / 2) for side in sides]
    for stage in range(STAGES):
        features, how = width << stage, down if stage else stem
        if min(sides) < 2 * SMALLEST_SIDE - 2:
            layers += unit(channels, features)
        elif how == "pool":
            layers += unit(channels, features, pool=True)
            sides = [side // 2 for side in sides]
        else:
            layers += unit(channels, features, 2, size=3 if stage else 5)
            sides = [math.ceil(side / 2) for side in sides]
        if stage >= skip:
            layers.append(_Residual(*unit(features, features), *unit(features, features)))
        channels = features
    if head != "flat":
        layers.append(nn.MaxPool2d(tuple(sides)) if head == "max" else nn.AvgPool2d(tuple(sides)))
        sides = [1]
    return nn.Sequential(*layers, nn.Flatten(), _Head(channels * math.prod(sides), classes))


class _Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class _Head(nn.Module):
    """Scaled down, so that it bears the convolutions' learning rate at any width."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes)
        self.scale = 2 / features**0.5

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x) * self.scale
