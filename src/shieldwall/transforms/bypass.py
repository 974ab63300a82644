"""Gradients for steps that have none, as when a user's function rounds and declares no surrogate."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from shieldwall.transforms.transform import Step, Transform


def with_gradients(transform: Transform, example: Tensor) -> tuple[Transform, list[str]]:
    """An equal transformation, with the identity's gradient for each step that lacks one, and a sentence on each."""
    steps, remedies = [], []
    for step in transform.steps:
        result = step(example, seed=0)
        if not (step.definition.surrogate or _has_gradient(step, example)):
            remedies.append(f"{step.name} has no usable gradient, so the identity's was used in its place.")
            step = copy.copy(step)
            step.definition = replace(step.definition, surrogate=partial(_resized, result.shape[1:]))
        steps.append(step)
        example = result
    return Transform(steps), remedies


def _has_gradient(step: Step, example: Tensor) -> bool:
    # Dithered, because an edge filter has no gradient on a flat image.
    noise = torch.rand(example.shape, generator=torch.Generator().manual_seed(0)).to(example)
    x = example.detach().lerp(noise, 0.1).requires_grad_()
    try:
        with torch.enable_grad():
            return bool(torch.autograd.grad(step(x, seed=0).exp().sum(), x)[0].any())
    except RuntimeError:  # It left torch, or detached its result.
        return False


def _resized(shape: torch.Size, x: Tensor, /, **_: Any) -> Tensor:
    if x.shape[1] != shape[0]:
        x = x.mean(1, keepdim=True).expand(-1, shape[0], *x.shape[2:])
    return x if x.shape[1:] == shape else F.interpolate(x, shape[1:], mode="area")
