"""Faster twins of a model, for when its weights stay as they are."""

import copy
import logging

import torch
from torch import Tensor, nn

from shieldwall.acceleration.allocator import keep_freed_memory
from shieldwall.acceleration.precision import full_precision
from shieldwall.acceleration.rewriting import rewrite
from shieldwall.acceleration.threads import openmp

__all__ = ["accelerate"]

log = logging.getLogger(__name__)

FEWEST_WEIGHTS = 2048
"""A smaller model is not worth loading the kernels for."""
SCORE_TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 0.05
"""Loose, because rounding may tip a ReLU or a pooling window the other way, which is no error."""


def accelerate(model: nn.Module, example: Tensor) -> nn.Module:
    """A frozen copy of `model` in eval mode that gives the same scores and input gradients, sooner.

    The copy is checked against `model` on the first samples of `example`, and is meant for inputs of that
    type and device. A rewrite that fails the check is logged, and a plainer one takes its place.
    """
    keep_freed_memory()
    with torch.inference_mode(False), full_precision(example.device):
        plain = _shallow_twin(model)
        probe = _dithered(example[:2])
        if has_hooks(model):  # fusing would skip them
            return copy.deepcopy(plain)
        for kernels in (True, False) if _kernels_suit(model, example) else (False,):
            twin = rewrite(plain, kernels).eval().requires_grad_(False)
            if probe.ndim == 4 and probe.is_cpu:  # in float32, a GPU gains nothing by it
                _to_channels_last(twin)
            if (problem := _disagreement(plain, twin, probe)) is None:
                return twin
            log.info("A faster twin of %s was set aside: %s", type(model).__name__, problem)
        return copy.deepcopy(plain)


def _shallow_twin(model: nn.Module) -> nn.Module:
    """Frozen and in eval mode, but on the model's own weights."""
    shared = {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in model.parameters()}
    return copy.deepcopy(model, shared).eval()


def has_hooks(model: nn.Module) -> bool:
    return any(part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in model.modules())


def same_scores(scores: Tensor, twin_scores: Tensor) -> bool:
    return scores.shape == twin_scores.shape and bool((scores - twin_scores).norm() <= SCORE_TOLERANCE * scores.norm())


def _kernels_suit(model: nn.Module, example: Tensor) -> bool:
    weights = list(model.parameters())
    return (
        all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in (example, *weights))
        and sum(weight.numel() for weight in weights) >= FEWEST_WEIGHTS
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and openmp() is not None
    )


def _to_channels_last(model: nn.Module) -> None:
    for part in model.modules():
        if isinstance(part, nn.Conv2d):
            part.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def _dithered(example: Tensor) -> Tensor:
    """A flat background ties whole pooling windows, and then several gradients are equally right."""
    noise = torch.rand(example.shape, generator=torch.Generator().manual_seed(0))
    return example.detach().lerp(noise.to(example), 0.1)


def _disagreement(model: nn.Module, twin: nn.Module, probe: Tensor) -> str | None:
    try:
        (scores, gradient), (twin_scores, twin_gradient) = _respond(model, probe), _respond(twin, probe)
    except Exception as error:  # if the model itself is at fault, its caller will hear of it
        return f"{type(error).__name__}: {error}"
    if not same_scores(scores, twin_scores):
        return "its scores differ."
    if not (gradient - twin_gradient).norm() <= GRADIENT_TOLERANCE * gradient.norm():
        return "its gradients differ."
    return None


def _respond(model: nn.Module, probe: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        x = probe.clone().requires_grad_()
        scores = model(x.clone())
        if not scores.requires_grad:
            return scores, torch.zeros_like(x)
        mixture = torch.arange(scores.numel(), device=x.device).cos().view(scores.shape)
        (gradient,) = torch.autograd.grad((scores * mixture).sum(), x, materialize_grads=True)
    return scores.detach(), gradient.nan_to_num(0, 0, 0)
