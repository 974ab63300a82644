"""Exact values with a gradient borrowed from a smoother function."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]


def wants_gradient(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def with_surrogate(x: Tensor, exact: Function, surrogate: Function) -> Tensor:
    """`exact(x)`, differentiated as `surrogate(x)`, which runs only during the backward pass."""
    return _Surrogate.apply(x, exact, surrogate) if wants_gradient(x) else exact(x)


class _Surrogate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, exact: Function, surrogate: Function) -> Tensor:
        ctx.save_for_backward(x)
        ctx.surrogate = surrogate
        return exact(x.detach())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad(ctx.surrogate(x), x, upstream)[0], None, None
