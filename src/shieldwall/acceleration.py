"""Faster twins of a model, for when its weights stay as they are."""

import copy

import torch
from torch import Tensor, nn


def accelerate(model: nn.Module, example: Tensor) -> nn.Module:
    """A frozen copy of `model` in eval mode that gives the same scores and input gradients, sooner."""
    twin = copy.deepcopy(model).eval().requires_grad_(False)
    return twin.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
