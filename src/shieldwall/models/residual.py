"""The paper's networks for color images: Wide ResNet and Shake-Shake."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from shieldwall.errors import InputError
from shieldwall.models.architecture import register
from shieldwall.models.layers import Normalize, Shape, image_shape

STEM = 16


@register(learning_rate=5e-3, static=True)
def wide_resnet(
    input_shape: Shape,
    classes: int,
    depth: Annotated[int, Field(ge=10, le=202)] = 28,
    width: Annotated[int, Field(ge=1, le=32)] = 10,
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
) -> nn.Module:
    """Wide ResNet (Zagoruyko and Komodakis 2016). The paper uses 28 x 10 and 28 x 2."""
    layers: list[nn.Module] = [Normalize(), _convolution(image_shape("wide_resnet", input_shape)[0], STEM)]
    plan = _plan("wide_resnet", depth, 4, STEM * width)
    layers += [_WideBlock(*block, dropout) for block in plan]
    return nn.Sequential(*layers, nn.BatchNorm2d(plan[-1][1]), *_head(plan[-1][1], classes))


@register(learning_rate=5e-3, static=True)
def shake_shake(
    input_shape: Shape,
    classes: int,
    depth: Annotated[int, Field(ge=8, le=110)] = 26,
    width: Annotated[int, Field(ge=2, le=256, multiple_of=2)] = 32,
) -> nn.Module:
    """A ResNet whose two branches are mixed at random in training (Gastaldi 2017). The paper uses 26 2x32d."""
    channels = image_shape("shake_shake", input_shape)[0]
    plan = _plan("shake_shake", depth, 2, width)
    stem = [Normalize(), _convolution(channels, STEM), nn.BatchNorm2d(STEM)]
    return nn.Sequential(*stem, *(_ShakenBlock(*block) for block in plan), *_head(plan[-1][1], classes))


def _plan(name: str, depth: int, outside: int, width: int) -> list[tuple[int, int, int]]:
    """Each block's inputs, outputs and stride, in three stages. `outside` layers of the depth are in no block."""
    blocks, rest = divmod(depth - outside, 6)
    if rest:
        raise InputError(f"The depth of {name} is 6 n + {outside}, such as {depth - rest}, not {depth}.")
    outputs = [width << stage for stage in range(3) for _ in range(blocks)]
    strides = [2 if index in (blocks, 2 * blocks) else 1 for index in range(len(outputs))]
    return list(zip([STEM, *outputs], outputs, strides, strict=False))


def _convolution(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def _head(features: int, classes: int) -> list[nn.Module]:
    return [nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, classes)]


class _WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.activation = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.branch = nn.Sequential(
            _convolution(inputs, outputs, stride),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            _convolution(outputs, outputs),
        )
        self.shortcut = _convolution(inputs, outputs, stride, 1) if (inputs, stride) != (outputs, 1) else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activation(x)
        return self.branch(activated) + (x if self.shortcut is None else self.shortcut(activated))


class _ShakenBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.left, self.right = (
            nn.Sequential(
                _convolution(inputs, outputs, stride),
                nn.BatchNorm2d(outputs),
                nn.ReLU(inplace=True),
                _convolution(outputs, outputs),
                nn.BatchNorm2d(outputs),
            )
            for _ in range(2)
        )
        self.shortcut = _Reduction(inputs, outputs, stride) if (inputs, stride) != (outputs, 1) else None

    def forward(self, x: Tensor) -> Tensor:
        activated = x.relu()
        left, right = self.left(activated), self.right(activated)
        skipped = x if self.shortcut is None else self.shortcut(activated)
        if not self.training:
            return skipped + (left + right) / 2
        # Each image mixes the branches in one proportion, and shares its gradient out in another.
        forward, backward = torch.rand(2, len(x), 1, 1, 1, device=x.device).to(left.dtype)
        return skipped + left.lerp(right, backward) + ((forward - backward) * (right - left)).detach()


class _Reduction(nn.Module):
    """Half of the outputs read a grid of pixels, and half the grid one pixel further along the diagonal."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.near, self.far = (_convolution(inputs, outputs // 2, stride, 1) for _ in range(2))
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(torch.cat([self.near(x), self.far(F.pad(x, (-1, 1, -1, 1)))], 1))
