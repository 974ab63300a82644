"""Layers with their weights packed for the kernels, and the module that runs a chain of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from shieldwall.acceleration.kernels import direct, sparse, winograd
from shieldwall.acceleration.kernels.gating import BLOCKED, Array
from shieldwall.acceleration.kernels.simd import LANES
from shieldwall.acceleration.threads import share_out

NO_ROUTES = np.empty((0, 0, 0, 0), np.uint8)

FEW_SAMPLES = 16
DENSEST = 0.7 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 0.35
"""Above this share of nonzero inputs, a full product beats skipping the zeros. Wider vectors favor it."""


class Stage(ABC):
    @abstractmethod
    def forward(self, x: Array, remember: bool) -> tuple[Array, Any]:
        """The output, and if `remember` what `backward` will need."""

    @abstractmethod
    def backward(self, gradient: Array, memo: Any) -> Array: ...


class Convolution(Stage):
    """A square convolution of stride 1, then perhaps ReLU, then max pooling by 1 or 2."""

    def __init__(self, weight: Tensor, bias: Tensor, padding: int, relu: bool, pool: int) -> None:
        self.filters, self.channels, self.size, _ = weight.shape
        self.weight = _padded(weight.numpy(), LANES)
        self.bias = _padded(bias.numpy(), LANES)
        self.padding, self.relu, self.pool = padding, relu, pool
        self.by_winograd = self.size == 3 and self.channels % LANES == 0

    def forward(self, x: Array, remember: bool) -> tuple[Array, Any]:
        sides = [(side + 2 * self.padding - self.size + 1) // self.pool for side in x.shape[1:3]]
        if x.ndim != 4 or x.shape[3] != self.channels or min(sides) < 1:
            raise RuntimeError(
                f"A convolution of {self.channels} channels cannot take N x H x W x C {x.shape}."
            )
        out = _empty(len(x), *sides, len(self.bias))
        routes = np.empty(out.shape, np.uint8) if remember else NO_ROUTES
        rest = (self.bias, self.padding, self.relu, self.pool, out, routes)
        work = out.size * self.pool**2 * self.weight[0].size
        if self.by_winograd:
            share_out(winograd.convolve, len(x), work // 2, x, NO_ROUTES, 1, self._transformed, *rest)
        else:
            share_out(direct.convolve, len(x), 2 * work, x, self._taps, *rest)
        return np.ascontiguousarray(out[..., : self.filters]), (x.shape, routes)

    def backward(self, gradient: Array, memo: Any) -> Array:
        shape, routes = memo
        if self.filters % LANES:
            gradient = np.pad(gradient, [(0, 0)] * 3 + [(0, -self.filters % LANES)])
        out = _empty(*shape)
        work = 2 * gradient.size * self.pool**2 * self.weight[0].size
        # Following routes pays for each output that got through, about half of them; Winograd for each tile.
        tiles = math.prod(-(-side // winograd.TILE) for side in shape[1:3])
        if self.by_winograd and math.prod(gradient.shape[1:3]) >= 2 * tiles:
            rest = (np.zeros(self.channels, np.float32), 2 - self.padding, False, 1, out, NO_ROUTES)
            share_out(
                winograd.convolve, len(out), work // 4, gradient, routes, self.pool, self._flipped, *rest
            )
        else:
            rest_ = (self._footprints, self.size + self.pool - 1, self.padding, self.pool, out)
            share_out(direct.spread_back, len(out), work, gradient, routes, *rest_)
        return out

    @cached_property
    def _taps(self) -> Array:
        grouped = self.weight.reshape(-1, LANES, *self.weight.shape[1:]).transpose(0, 3, 4, 2, 1)
        return _packed(grouped).reshape(len(grouped), self.size, -1, LANES)

    @cached_property
    def _footprints(self) -> Array:
        side = self.size + self.pool - 1
        patches = np.zeros((side, side, self.channels, BLOCKED + 1, len(self.weight)), np.float32)
        for route in range(self.pool**2):
            top, left = divmod(route, 2)
            patches[top : top + self.size, left : left + self.size, :, route] = self.weight.transpose(
                2, 3, 1, 0
            )
        runs = _padded(patches.reshape(-1, *patches.shape[3:]), LANES)
        return _packed(runs.reshape(-1, LANES, *runs.shape[1:]).transpose(0, 2, 3, 1))

    @cached_property
    def _transformed(self) -> Array:
        return _winograd_filters(self.weight)

    @cached_property
    def _flipped(self) -> Array:
        return _winograd_filters(self.weight.transpose(1, 0, 2, 3)[..., ::-1, ::-1])


def _winograd_filters(weight: Array) -> Array:
    grouped = weight.reshape(-1, LANES, *weight.shape[1:]).transpose(3, 4, 0, 2, 1)
    transform = torch.from_numpy(np.kron(winograd.FILTER_TRANSFORM, winograd.FILTER_TRANSFORM))
    planes = transform @ torch.from_numpy(grouped.astype(np.float64, order="C")).view(9, -1)
    return planes.float().numpy().reshape(36, *grouped.shape[2:])


class Flattening(Stage):
    def forward(self, x: Array, remember: bool) -> tuple[Array, Any]:
        return np.ascontiguousarray(x.transpose(0, 3, 1, 2)).reshape(len(x), math.prod(x.shape[1:])), x.shape

    def backward(self, gradient: Array, memo: Any) -> Array:
        samples, height, width, channels = memo
        return np.ascontiguousarray(gradient.reshape(samples, channels, height, width).transpose(0, 2, 3, 1))


class Dense(Stage):
    """A linear layer, then perhaps ReLU."""

    def __init__(self, weight: Tensor, bias: Tensor, relu: bool) -> None:
        self.outputs, self.inputs = weight.shape
        self.panels, self.back_panels = _panels(weight.T), _panels(weight)
        self.bias = _padded(bias.numpy(), sparse.PANEL)
        self.no_bias = np.zeros(len(self.back_panels) * sparse.PANEL, np.float32)
        self.relu = relu

    def forward(self, x: Array, remember: bool) -> tuple[Array, Any]:
        if x.shape[1:] != (self.inputs,):
            raise RuntimeError(f"A linear layer of {self.inputs} inputs cannot take shape {x.shape}.")
        out = _product(x, x, self.panels, self.bias, self.relu, self.outputs)
        return out, out if self.relu else None

    def backward(self, gradient: Array, memo: Any) -> Array:
        gate = gradient if memo is None else memo
        return _product(gradient, gate, self.back_panels, self.no_bias, False, self.inputs)


def _product(x: Array, gate: Array, panels: Array, bias: Array, relu: bool, width: int) -> Array:
    if len(x) > FEW_SAMPLES and (len(panels) == 1 or np.mean((x[0] != 0) & (gate[0] != 0)) > DENSEST):
        gated = torch.from_numpy(x if gate is x else x * (gate != 0))
        products = (gated @ torch.from_numpy(panels)).transpose(0, 1).flatten(1)[:, :width]
        products = products + torch.from_numpy(bias[:width])
        return (products.relu_() if relu else products).contiguous().numpy()
    blocks = -(-x.shape[1] // sparse.BLOCK)
    room = blocks * sparse.BLOCK * len(x)
    lists = np.empty(room, np.float32), np.empty(room, np.uint8), np.empty((blocks, len(x)), np.int64)
    share_out(sparse.compress, blocks, 32 * x.size, x, gate, *lists)
    out = _empty(len(x), len(bias))
    # Reading the weights costs about as much as using them on four samples.
    share_out(sparse.multiply, len(panels), (len(x) + 4) * panels.size // 2, *lists, panels, bias, relu, out)
    return np.ascontiguousarray(out[:, :width])


def _panels(matrix: Tensor) -> Array:
    """Inputs x outputs, as panels x inputs x PANEL."""
    whole, rest = divmod(matrix.shape[1], sparse.PANEL)
    panels = _huge(whole + bool(rest), len(matrix), sparse.PANEL)
    target = torch.from_numpy(panels)
    target[:whole] = matrix[:, : whole * sparse.PANEL].unflatten(1, (whole, sparse.PANEL)).transpose(0, 1)
    target[whole:, :, :rest] = matrix[:, whole * sparse.PANEL :]
    return panels


def _huge(*shape: int) -> Array:
    """Zeros on a cache line's boundary, from NumPy because it asks the system for huge pages."""
    memory = np.zeros(math.prod(shape) + LANES, np.float32)
    return memory[-(memory.ctypes.data // 4) % LANES :][: math.prod(shape)].reshape(shape)


def _empty(*shape: int) -> Array:
    """From torch, which aligns memory to cache lines."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def _packed(values: Array) -> Array:
    packed = _empty(*values.shape)
    packed[:] = values
    return packed


def _padded(values: Array, multiple: int) -> Array:
    """A copy with zero rows added to reach a multiple."""
    padded = np.zeros((len(values) + -len(values) % multiple, *values.shape[1:]), np.float32)
    padded[: len(values)] = values
    return padded


class Chain(nn.Module):
    """Consecutive stages as one step of autograd, so that a call costs little beyond its arithmetic."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        super().__init__()
        self.stages = tuple(stages)

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            return _Differentiable.apply(x, self.stages)
        return _forward(self.stages, x, remember=False)[0]


def _forward(stages: Sequence[Stage], x: Tensor, remember: bool) -> tuple[Tensor, list[Any]]:
    values, memos = _to_array(x), []
    for stage in stages:
        values, memo = stage.forward(values, remember)
        memos.append(memo)
    return _to_tensor(values), memos


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, stages: Sequence[Stage]) -> Tensor:
        out, context.memos = _forward(stages, x, remember=True)
        context.stages = stages
        # A dense stage's memo is its output, which the caller may change in place.
        return out.clone() if out.ndim == 2 else out

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        values = _to_array(gradient)
        for stage, memo in zip(context.stages[::-1], context.memos[::-1], strict=True):
            values = stage.backward(values, memo)
        return _to_tensor(values), None


def _to_array(x: Tensor) -> Array:
    if x.dtype != torch.float32:
        raise RuntimeError(f"An accelerated model takes float32, not {x.dtype}.")
    x = x.detach()
    return (x.permute(0, 2, 3, 1) if x.ndim == 4 else x).contiguous().numpy()


def _to_tensor(values: Array) -> Tensor:
    return torch.from_numpy(values.transpose(0, 3, 1, 2) if values.ndim == 4 else values)
