"""Consecutive stages as one module and one step of autograd, so a call costs little beyond its arithmetic."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from shieldwall.acceleration.kernels.gating import Array
from shieldwall.acceleration.stages import Stage


class Chain(nn.Module):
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
