"""Gradients for members whose transformation has none, as when a user's function rounds and declares no surrogate."""

import torch
import torch.nn.functional as F
from torch import Tensor

from shieldwall.defense import Defense, Member
from shieldwall.gradients import with_surrogate
from shieldwall.transforms import Transform


class _Bypassed(Transform):
    def run(self, x: Tensor, seed: int | None) -> Tensor:
        exact = super().run(x.detach(), seed)
        return with_surrogate(x, lambda _: exact, lambda x: _resized(x, exact.shape))


def with_useful_gradients(defense: Defense, example: Tensor) -> tuple[Defense, tuple[str, ...]]:
    """A defense with the same answers, and a sentence for each member that had to be mended."""
    members, remedies = [], []
    for member in defense.members:
        if not _has_gradient(member.transform, example):
            remedies.append(f"{member.name} has no usable gradient, so the identity's was used in its place.")
            member = Member(member.transform, member.model, name=member.name, cost=member.cost)
            member.transform = _Bypassed(member.transform.steps)
        members.append(member)
    return Defense(members, defense.input_shape, defense.classes, defense.strategy), tuple(remedies)


def _has_gradient(transform: Transform, example: Tensor) -> bool:
    if all(step.definition.surrogate for step in transform.steps):
        return True
    x = example.clone().requires_grad_()
    try:
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(transform.run(x, seed=0).exp().sum(), x)
    except RuntimeError:  # It left torch, or detached its result.
        return False
    return bool(gradient.isfinite().all() and gradient.any())


def _resized(x: Tensor, shape: torch.Size) -> Tensor:
    if x.shape[1] != shape[1]:
        x = x.mean(1, keepdim=True).expand(-1, shape[1], *x.shape[2:])
    return x if x.shape == shape else F.interpolate(x, shape[2:], mode="area")
