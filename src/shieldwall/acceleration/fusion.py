"""Rewrites a run of layers into fewer and faster ones."""

import copy
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from torch import Tensor, nn

if TYPE_CHECKING:
    from shieldwall.acceleration.stages import Stage

IDLE = (nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d)
NORMS: dict[type[nn.Module], type[nn.Module]] = {nn.Conv2d: nn.BatchNorm2d, nn.Linear: nn.BatchNorm1d}
FUSIBLE = (*IDLE, *NORMS, *NORMS.values(), nn.ReLU, nn.MaxPool2d, nn.Flatten)


def fuse(layers: Sequence[nn.Module], kernels: bool) -> nn.Module:
    """What `layers`, all of FUSIBLE types, compute in eval mode. It shares no memory with them."""
    steps: list[_Block | nn.Module] = []
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            steps.append(_Block(layer))
        elif not (isinstance(layer, IDLE) or (steps and isinstance(steps[-1], _Block) and steps[-1].absorb(layer))):
            steps.append(layer)
    suited = [kernels and _has_kernel(step, before) for before, step in zip([None, *steps], steps, strict=False)]
    fused: list[nn.Module] = []
    for has_kernel, run in groupby(zip(suited, steps, strict=True), key=lambda pair: pair[0]):
        if has_kernel:
            from shieldwall.acceleration.chain import Chain  # importing Numba takes a while
            from shieldwall.acceleration.stages import Flattening

            fused.append(Chain([step.stage() if isinstance(step, _Block) else Flattening() for _, step in run]))
        else:
            for _, step in run:
                fused += step.in_torch() if isinstance(step, _Block) else [copy.deepcopy(step)]
    return fused[0] if len(fused) == 1 else nn.Sequential(*fused)


class Bias(nn.Module):
    def __init__(self, values: Tensor) -> None:
        super().__init__()
        self.values = nn.Parameter(values.view(-1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.values


class _Block:
    """A convolution or a linear layer, with the batch norm, ReLU and 2 x 2 max pooling that follow it."""

    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        self.layer = layer
        self.weight = layer.weight.detach()
        self.bias = self.weight.new_zeros(len(self.weight)) if layer.bias is None else layer.bias.detach()
        self.relu = self.pool = False

    def absorb(self, layer: nn.Module) -> bool:
        if isinstance(layer, nn.ReLU):
            self.relu = True
        elif _halves(layer) and isinstance(self.layer, nn.Conv2d) and not self.pool:
            self.pool = True
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and not self.relu:
            return type(layer) is NORMS[type(self.layer)] and self._fold(layer)
        else:
            return False
        return True

    def _fold(self, norm: nn.BatchNorm1d | nn.BatchNorm2d) -> bool:
        if norm.running_mean is None or norm.running_var is None or norm.num_features != len(self.weight):
            return False
        scale = (norm.running_var + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight.detach())
        if self.pool and (scale < 0).any():  # it would turn the maximum into the minimum
            return False
        self.weight = self.weight * scale.view(-1, *[1] * (self.weight.ndim - 1))
        self.bias = (self.bias - norm.running_mean) * scale + (0 if norm.bias is None else norm.bias.detach())
        return True

    def in_torch(self) -> Iterator[nn.Module]:
        layer = copy.deepcopy(self.layer)
        layer.weight, layer.bias = nn.Parameter(self.weight.clone()), nn.Parameter(self.bias.clone())
        late_bias = self.pool and self.weight.is_cuda  # there, adding it is a pass of its own
        if late_bias:
            layer.bias = None
        yield layer
        if self.pool:  # first, so that what follows has a quarter of the work
            yield nn.MaxPool2d(2)
        if late_bias:
            yield Bias(self.bias.clone())
        if self.relu:
            yield nn.ReLU()

    def stage(self) -> "Stage":
        from shieldwall.acceleration.stages import Convolution, Dense

        if isinstance(self.layer, nn.Linear):
            return Dense(self.weight, self.bias, self.relu)
        stride, padding = self.layer.stride[0], _padding(self.layer) or 0
        return Convolution(self.weight, self.bias, stride, padding, self.relu, 1 + self.pool)


def _has_kernel(step: _Block | nn.Module, before: _Block | nn.Module | None) -> bool:
    if not isinstance(step, _Block):
        follows_convolution = isinstance(before, _Block) and isinstance(before.layer, nn.Conv2d)
        return follows_convolution and isinstance(step, nn.Flatten) and (step.start_dim, step.end_dim) == (1, -1)
    layer = step.layer
    if isinstance(layer, nn.Linear):
        return True
    size, stride, channels = layer.kernel_size[0], layer.stride[0], layer.in_channels
    plain = layer.dilation == (1, 1) and layer.groups == 1 and layer.padding_mode == "zeros"
    if not plain or (*layer.kernel_size, *layer.stride) != (size, size, stride, stride) or _padding(layer) is None:
        return False
    if (size, stride, channels % 16) == (3, 1, 0):
        return channels * layer.out_channels <= 256 * 256  # Winograd's filters are four times as large
    return channels <= (32 if step.pool or stride > 1 else 4)


def _padding(layer: nn.Conv2d) -> int | None:
    """The padding, if it is the same on all four sides."""
    size = layer.kernel_size[0]
    if layer.padding == "same":
        return size // 2 if size % 2 else None
    if isinstance(layer.padding, str):
        return 0
    return layer.padding[0] if layer.padding[0] == layer.padding[1] else None


def _halves(layer: nn.Module) -> bool:
    if not isinstance(layer, nn.MaxPool2d) or layer.ceil_mode or layer.return_indices:
        return False
    settings = zip((layer.kernel_size, layer.stride, layer.padding, layer.dilation), (2, 2, 0, 1), strict=True)
    return all(given in (wanted, (wanted, wanted)) for given, wanted in settings)
