"""Shallow residual networks that learn photos in few epochs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from shieldwall.models.architecture import register
from shieldwall.models.layers import Normalize, Shape, image_shape

Width = Annotated[int, Field(ge=2, le=512)]

STAGES = 3
# Larger images are halved before the first stage, and smaller ones are halved no further.
LARGEST_SIDE, SMALLEST_SIDE = 48, 6


@register(static=True, optimizer="muon", learning_rate=1e-2, weight_decay=0.3, label_smoothing=0.2)
def swift(input_shape: Shape, classes: int, width: Width = 32) -> nn.Module:
    """Three residual stages that learn photos in few epochs. The default for color images."""
    stack = _Stack(image_shape("swift", input_shape), width, partial(nn.ReLU, inplace=True))
    for stage in range(STAGES):
        stack.pooled(width << stage)
        stack.residual()
    return nn.Sequential(*stack.layers, nn.MaxPool2d(stack.sides), nn.Flatten(), _Head(stack.channels, classes))


@register(static=True, optimizer="muon", learning_rate=5e-3)
def sturdy(input_shape: Shape, classes: int, width: Width = 32) -> nn.Module:
    """Strided residual stages with a smooth activation. The default for hardening color images."""
    stack = _Stack(image_shape("sturdy", input_shape), width, nn.SiLU)
    stack.strided(width, size=5)
    for stage in range(1, STAGES):
        stack.strided(width << stage)
        stack.residual()
    return nn.Sequential(*stack.layers, nn.Flatten(), _Head(stack.channels * math.prod(stack.sides), classes))


class _Stack:
    """Layers, and the shape of what they give."""

    def __init__(self, shape: Shape, width: int, activation: Callable[[], nn.Module]) -> None:
        self.channels, self.sides, self._activation = shape[0], (shape[1], shape[2]), activation
        self.layers: list[nn.Module] = [Normalize()]
        while max(self.sides) > LARGEST_SIDE:
            self._halve(width // 2, 3)

    def strided(self, features: int, size: int = 3) -> None:
        if min(self.sides) < SMALLEST_SIDE:
            self.layers += self._unit(features)
        else:
            self._halve(features, size)

    def pooled(self, features: int) -> None:
        convolution, *rest = self._unit(features)
        if min(self.sides) >= SMALLEST_SIDE:
            # Before the batch norm, which then has a quarter of the work.
            rest.insert(0, nn.MaxPool2d(2))
            self.sides = self.sides[0] // 2, self.sides[1] // 2
        self.layers += [convolution, *rest]

    def residual(self) -> None:
        self.layers.append(_Residual(*self._unit(self.channels), *self._unit(self.channels)))

    def _halve(self, features: int, size: int) -> None:
        self.layers += self._unit(features, size, stride=2)
        self.sides = math.ceil(self.sides[0] / 2), math.ceil(self.sides[1] / 2)

    def _unit(self, features: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(self.channels, features, size, stride, size // 2, bias=False)
        self.channels = features
        return [convolution, nn.BatchNorm2d(features), self._activation()]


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
