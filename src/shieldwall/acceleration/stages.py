"""Layers with their weights packed for the kernels."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shieldwall.acceleration.kernels import direct, sparse, unpooling, winograd
from shieldwall.acceleration.kernels.gating import Array
from shieldwall.acceleration.kernels.simd import LANES
from shieldwall.acceleration.memory import empty, huge, packed, padded
from shieldwall.acceleration.threads import share_out

NO_ROUTES = np.empty((0, 0, 0, 0), np.uint8)

FEW_SAMPLES = 16
FEW_PANELS = 2
"""With so few outputs, listing the nonzero inputs costs more than it saves."""
DENSEST = 0.7 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 0.35
"""Above this share of nonzero inputs, a full product beats skipping the zeros. Wider vectors favor it."""


class Stage(ABC):
    @abstractmethod
    def forward(self, x: Array, remember: bool) -> tuple[Array, Any]:
        """The output, and if `remember` what `backward` will need."""

    @abstractmethod
    def backward(self, gradient: Array, memo: Any) -> Array: ...


class Convolution(Stage):
    """A square convolution, then perhaps ReLU, then max pooling by 1 or 2."""

    def __init__(self, weight: Tensor, bias: Tensor, stride: int, padding: int, relu: bool, pool: int) -> None:
        self.filters, self.channels, self.size, _ = weight.shape
        self.weight = padded(weight.numpy(), LANES)
        self.bias = padded(bias.numpy(), LANES)
        self.stride, self.padding, self.relu, self.pool = stride, padding, relu, pool
        self.by_winograd = (self.size, stride, self.channels % LANES) == (3, 1, 0)
        self.reach = self.size + stride * (pool - 1)
        self.work = pool**2 * self.weight[0].size

    def forward(self, x: Array, remember: bool) -> tuple[Array, Any]:
        sides = [(side + 2 * self.padding - self.reach) // (self.stride * self.pool) + 1 for side in x.shape[1:3]]
        if x.ndim != 4 or x.shape[3] != self.channels or min(sides) < 1:
            shape = (x.shape[-1], *x.shape[1:-1])
            raise RuntimeError(f"A convolution of {self.channels} channels cannot take samples of {shape}.")
        out = empty(len(x), *sides, len(self.bias))
        routes = np.empty(out.shape, np.uint8) if remember else NO_ROUTES
        rest, work = (self.bias, self.padding, self.relu, self.pool, out, routes), out.size * self.work
        if self.by_winograd:
            share_out(winograd.convolve, len(x), work // 2, x, NO_ROUTES, 1, self._transformed, *rest)
        else:
            share_out(direct.convolve, len(x), 2 * work, x, *self._taps, self.stride, *rest)
        return np.ascontiguousarray(out[..., : self.filters]), (x.shape, routes)

    def backward(self, gradient: Array, memo: Any) -> Array:
        shape, routes = memo
        if self.filters % LANES:
            gradient = np.pad(gradient, [(0, 0)] * 3 + [(0, -self.filters % LANES)])
        out, work = empty(*shape), gradient.size * self.work
        # Following routes pays for each output that got through, about half of them; Winograd for each tile.
        tiles = math.prod(-(-side // winograd.TILE) for side in shape[1:3])
        if self.by_winograd and math.prod(gradient.shape[1:3]) >= 2 * tiles:
            layer = (self._flipped, np.zeros(self.channels, np.float32), 2 - self.padding, False, 1)
            share_out(winograd.convolve, len(out), work // 2, gradient, routes, self.pool, *layer, out, NO_ROUTES)
        elif self.pool == 1:
            share_out(direct.convolve_back, len(out), 2 * work, gradient, routes, *self._taps_back, out)
        else:
            patches = (self._footprints, self.reach, self.stride * self.pool, self.padding)
            share_out(unpooling.spread_back, len(out), 2 * work, gradient, routes, *patches, out)
        return out

    @cached_property
    def _taps(self) -> tuple[Array, Array, Array]:
        return _listed(self.weight.transpose(0, 2, 3, 1))

    @cached_property
    def _taps_back(self) -> tuple[Array, Array, Array, int, int, int, int]:
        # With few channels, a larger tile fills the lanes.
        step = max(1, math.isqrt(LANES // self.channels) // self.stride)
        block, lead = step * self.stride, max(0, (self.size - 1 - self.padding) // self.stride)
        span = lead + (block - 1 + self.padding) // self.stride + 1
        # The place in the filter that joins each pixel of a tile to each output, or else a place that holds zero.
        places = np.arange(block)[:, None] + self.padding - self.stride * (np.arange(span) - lead)
        places = np.where((places >= 0) & (places < self.size), places, self.size)
        weight = np.pad(self.weight.transpose(2, 3, 1, 0), [(0, 1), (0, 1), (0, 0), (0, 0)])
        filters = weight[places[:, None, :, None], places[None, :, None, :]].transpose(0, 1, 4, 2, 3, 5)
        return *_listed(padded(filters.reshape(-1, *filters.shape[3:]), LANES)), block, step, lead, span

    @cached_property
    def _footprints(self) -> Array:
        patches = np.zeros((self.reach, self.reach, self.channels, self.pool**2, len(self.weight)), np.float32)
        for route in range(self.pool**2):
            corner = patches[route // 2 * self.stride :, route % 2 * self.stride :]
            corner[: self.size, : self.size, :, route] = self.weight.transpose(2, 3, 1, 0)
        runs = padded(patches.reshape(-1, *patches.shape[3:]), LANES)
        return packed(runs.reshape(-1, LANES, *runs.shape[1:]).transpose(0, 2, 3, 1))

    @cached_property
    def _transformed(self) -> Array:
        return _winograd_filters(self.weight)

    @cached_property
    def _flipped(self) -> Array:
        return _winograd_filters(self.weight.transpose(1, 0, 2, 3)[..., ::-1, ::-1])


def _listed(filters: Array) -> tuple[Array, Array, Array]:
    """Filters x rows x columns x channels, as the weights, taps and bounds of `direct`."""
    grouped = filters.reshape(-1, LANES, filters.shape[1], filters[0, 0].size).transpose(0, 2, 3, 1)
    used = grouped.any(3)
    taps = np.ascontiguousarray(np.argwhere(used)[:, 1:])
    return packed(grouped[used]), taps, np.append(0, used.sum((1, 2)).cumsum())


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
        self.bias = padded(bias.numpy(), sparse.PANEL)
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
    if len(x) > FEW_SAMPLES and (len(panels) <= FEW_PANELS or np.mean((x[0] != 0) & (gate[0] != 0)) > DENSEST):
        gated = torch.from_numpy(x if gate is x else x * (gate != 0))
        products = (gated @ torch.from_numpy(panels[..., :width])).transpose(0, 1).flatten(1)[:, :width]
        products = products + torch.from_numpy(bias[:width])
        return (products.relu_() if relu else products).contiguous().numpy()
    blocks = -(-x.shape[1] // sparse.BLOCK)
    room = blocks * sparse.BLOCK * len(x)
    lists = np.empty(room, np.float32), np.empty(room, np.uint8), np.empty((blocks, len(x)), np.int64)
    share_out(sparse.compress, blocks, 32 * x.size, x, gate, *lists)
    out = empty(len(x), len(bias))
    # Reading the weights costs about as much as using them on four samples.
    share_out(sparse.multiply, len(panels), (len(x) + 4) * panels.size // 2, *lists, panels, bias, relu, out)
    return np.ascontiguousarray(out[:, :width])


def _panels(matrix: Tensor) -> Array:
    """Inputs x outputs, as panels x inputs x PANEL."""
    whole, rest = divmod(matrix.shape[1], sparse.PANEL)
    panels = huge(whole + bool(rest), len(matrix), sparse.PANEL)
    target = torch.from_numpy(panels)
    target[:whole] = matrix[:, : whole * sparse.PANEL].unflatten(1, (whole, sparse.PANEL)).transpose(0, 1)
    target[whole:, :, :rest] = matrix[:, whole * sparse.PANEL :]
    return panels
