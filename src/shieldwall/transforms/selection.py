"""The k-th smallest value in each pixel's neighborhood, by a network of minimums and maximums."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from shieldwall.gradients import wants_gradient

# Rows and columns from the top left of a window.
Footprint = tuple[tuple[int, int], ...]


def square(size: int) -> Footprint:
    return tuple((row, column) for row in range(size) for column in range(size))


def disk(radius: int) -> Footprint:
    return tuple((r, c) for r, c in square(2 * radius + 1) if (r - radius) ** 2 + (c - radius) ** 2 <= radius**2)


def windows(padded: Tensor, footprint: Footprint) -> list[Tensor]:
    """One view of `padded` for each neighbor."""
    height = padded.shape[-2] - max(row for row, _ in footprint)
    width = padded.shape[-1] - max(column for _, column in footprint)
    return [padded[..., row : row + height, column : column + width] for row, column in footprint]


def select(padded: Tensor, footprint: Footprint, rank: int, biases: Sequence[Tensor] = ()) -> Tensor:
    """The value of that rank, from 0, in each window, after adding one bias image to each neighbor."""
    if wants_gradient(padded):
        return _Select.apply(padded, footprint, rank, biases)
    values = _neighbors(padded, footprint, biases)
    for low, high, keep_low, keep_high in _network(len(footprint), rank):
        a, b = values[low], values[high]
        if keep_low:
            values[low] = torch.minimum(a, b)
        if keep_high:
            values[high] = torch.maximum(a, b)
    return values[rank]


def _neighbors(padded: Tensor, footprint: Footprint, biases: Sequence[Tensor]) -> list[Tensor]:
    views = windows(padded, footprint)
    return [view + bias for view, bias in zip(views, biases, strict=True)] if biases else views


class _Select(torch.autograd.Function):
    """Shares the gradient among the neighbors that tie for the rank, without retracing the network."""

    @staticmethod
    def forward(ctx: Any, padded: Tensor, footprint: Footprint, rank: int, biases: Sequence[Tensor]) -> Tensor:
        chosen = select(padded.detach(), footprint, rank, biases)
        ctx.save_for_backward(padded, chosen)
        ctx.footprint, ctx.biases = footprint, biases
        return chosen

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        padded, chosen = ctx.saved_tensors
        ties = chosen.new_empty(len(ctx.footprint), *chosen.shape)
        for tie, neighbor in zip(ties, _neighbors(padded, ctx.footprint, ctx.biases), strict=True):
            torch.eq(neighbor, chosen, out=tie)
        share = upstream / ties.sum(0).clamp_min_(1)
        gradient = torch.zeros_like(padded)
        for window, tie in zip(windows(gradient, ctx.footprint), ties, strict=True):
            window.addcmul_(tie, share)
        return gradient, None, None, None


@cache
def _network(count: int, rank: int) -> list[tuple[int, int, bool, bool]]:
    """The comparisons of a merge-exchange sort that bear on one rank, and which of their results do."""
    pairs = []
    top = 1 << max(0, (count - 1).bit_length() - 1)
    bit = top
    while bit:
        limit, match, distance = top, 0, bit
        while distance:
            pairs += [(i, i + distance) for i in range(count - distance) if i & bit == match]
            limit, match, distance = limit // 2, bit, limit - bit
        bit //= 2
    needed, network = {rank}, []
    for low, high in reversed(pairs):
        if low in needed or high in needed:
            network.append((low, high, low in needed, high in needed))
            needed |= {low, high}
    return network[::-1]
