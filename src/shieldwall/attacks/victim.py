"""The thing attacked: a function from inputs to scores, and a judge of what it really answers."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Protocol, Self, TypeAlias, runtime_checkable

import torch
from torch import Tensor, nn

from shieldwall.acceleration.reuse import twin_of
from shieldwall.acceleration.static import is_static
from shieldwall.attacks.estimators import Estimator, is_estimator
from shieldwall.attacks.norms import TINY
from shieldwall.attacks.unmasking import Unmasking, are_probabilities
from shieldwall.errors import InputError
from shieldwall.randomness import isolated_randomness

log = logging.getLogger(__name__)

Function: TypeAlias = Callable[[Tensor], Tensor]

# A GPU's convolutions round their operands to 10 bits, unless they are told not to.
ROUNDING, GPU_ROUNDING = 2e-5, 1e-3


@runtime_checkable
class Defended(Protocol):
    """A model that decides through `predict`, and sees to its own speed and gradients."""

    @property
    def is_random(self) -> bool:
        """Whether two calls on one input may differ."""

    def predict(self, x: Tensor) -> Tensor: ...

    def __call__(self, x: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Victim:
    """Pass one to an attack in place of a model to choose what it follows and who judges it."""

    scores: Function
    """Inputs to logit-like scores, one column a class. Differentiable, for the attacks that need it."""
    judge: Function | None = None
    """Inputs to labels; by default the argmax of `scores`. It gives the verdict on the final points.
    Before that only `stop_early` and HopSkipJump ask it, so a transfer attack learns nothing from it."""
    cheap_scores: Function | None = None
    """Used in place of `scores` by the attacks that take no gradients."""
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    """Inputs and classes to one value a sample, higher the further it is from being given that class.
    FGSM, BIM, PGD, MIM and APGD follow it in place of their own loss."""
    random: bool = False
    """Whether calls on one input differ. If so, attacks within a budget never stop early."""
    draws: int = 1
    """Losses, scores and gradients are averaged over this many calls."""
    faithful: bool = False
    """Promises that `judge` is the argmax of `scores` up to rounding, which spares asking it early."""
    batch_size: int | None = None
    """The most samples in one call; by default chosen from their size."""
    remedies: tuple[str, ...] = ()
    """What was done to the model to make its gradients useful."""
    rounding: float = ROUNDING
    """A lead below this share of the scores' size may vanish on the real model, or in another batch."""
    static: bool = False
    """Promises that `scores` launches the same kernels on every call, so that a GPU can replay an attack's steps."""

    def averaged(self, draws: int) -> Self:
        """Expectation over transformation: the same victim, with every query averaged over `draws` calls."""
        if draws < 1:
            raise InputError(f"draws must be at least 1, not {draws}.")
        return replace(self, draws=draws, random=True)

    def labels(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            return self.judge(x) if self.judge else (self.cheap_scores or self.scores)(x).argmax(1)

    @staticmethod
    def of(model: "Victim | Function", example: Tensor, *, accelerated: bool = True) -> "Victim":
        """The victim for any classifier, fitted on a few inputs. Build it once to run several attacks.

        A plain module is followed through a faster twin with its gradients unmasked, and judged as it is.
        """
        if isinstance(model, Victim):
            return model
        if is_estimator(model):
            estimator = Estimator(model, example)
            return Victim(estimator.scores, estimator.labels)
        if not callable(model):
            raise InputError(
                f"Expected a torch module, a scikit-learn classifier or a Victim, not a {type(model).__name__}."
            )
        if isinstance(model, Defended):
            return Victim(partial(_call, model), judge=model.predict, random=model.is_random)
        with isolated_randomness(0, example.device), torch.inference_mode(False):
            return _plain_victim(model, example[:2].detach().clone(), accelerated)


def _plain_victim(model: Function, example: Tensor, accelerated: bool) -> Victim:
    original: Function = partial(_call, model)
    state = torch.get_rng_state()
    output = _checked_output(model, example)
    differentiable = True
    try:
        unmasked, undone = _unmasked(original, example, differentiable)
    except RuntimeError:  # it leaves torch, but the attacks without gradients can still query it
        differentiable = False
        unmasked, undone = _unmasked(original, example, differentiable)
    with torch.no_grad():
        random = not (torch.equal(state, torch.get_rng_state()) and torch.allclose(output, original(example)))

    followed, twin = original, None
    if accelerated and not random and isinstance(model, nn.Module) and _dtype(model) == torch.float32:
        twin = _twin(model, example, output)
        followed = original if twin is None else lambda x: twin(x.clone())
    remedies = list(dict.fromkeys(undone))
    lone = output.numel() == len(example)
    take_log = not lone and are_probabilities(unmasked)
    if take_log:
        remedies.append("The model gives probabilities, so their logarithms were attacked.")

    def scores(x: Tensor) -> Tensor:
        x = x if differentiable else x.detach()
        values = _columns(Unmasking().logits(followed, x) if undone else followed(x))
        return (values + TINY).log() if take_log else values

    def judge(x: Tensor) -> Tensor:
        # A lone output is a probability if a sigmoid made it, and otherwise a logit.
        return _columns(Unmasking().logits(original, x) if lone else original(x)).argmax(1)

    victim = Victim(scores, judge, random=random, faithful=True, remedies=tuple(remedies))
    if not example.is_cuda:
        return victim
    return replace(victim, rounding=GPU_ROUNDING, static=twin is not None and is_static(twin))


def _twin(model: nn.Module, example: Tensor, scores: Tensor) -> nn.Module | None:
    try:
        return twin_of(model, example, scores)
    except (TypeError, RuntimeError) as error:
        log.info("%s cannot be copied (%s), so it is attacked as it is.", type(model).__name__, error)
        return None


def _checked_output(model: Function, example: Tensor) -> Tensor:
    try:
        with torch.no_grad():
            output = _call(model, example)
    except (RuntimeError, ValueError, IndexError) as error:
        shape = tuple(example.shape[1:])
        hint = ""
        if len(shape) == 3 and shape[2] <= 4 < shape[0]:
            hint = f" If channels come last, pass x.permute(0, 3, 1, 2), of shape {(shape[2], *shape[:2])}."
        elif len(shape) == 2:
            hint = " If x is one image, pass x[None]. If it holds gray images without a channel, pass x[:, None]."
        raise InputError(f"The model failed on samples of shape {shape}: {error}.{hint}") from error
    if not isinstance(output, Tensor) or output.ndim not in (1, 2) or len(output) != len(example):
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(f"The model must return one row of scores a sample, but returned {got}. Wrap it.")
    if not output.is_floating_point():
        raise InputError("The model must return scores, not labels. Wrap it to give one-hot floats.")
    if output.isnan().any():
        raise InputError("The model gives NaN scores for clean inputs. Check its weights and its preprocessing.")
    return output


def _unmasked(model: Function, example: Tensor, differentiable: bool) -> tuple[Tensor, list[str]]:
    """The logits, and what had to be undone to reach them."""
    probe = Unmasking()
    with torch.set_grad_enabled(differentiable):
        return probe.logits(model, example.clone().requires_grad_(differentiable)).detach(), probe.remedies


def _columns(output: Tensor) -> Tensor:
    """Scores with one column a class: a single logit becomes two."""
    scores = output.reshape(len(output), -1).float()
    return nn.functional.pad(scores, (1, 0)) if scores.shape[1] == 1 else scores


def _dtype(model: nn.Module) -> torch.dtype:
    tensors = chain(model.parameters(), model.buffers())
    return next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)


def _call(model: Function, x: Tensor) -> Tensor:
    """Runs `model` in eval mode, on a copy of `x` in case it works in place, and puts every mode back."""
    if not isinstance(model, nn.Module):
        return model(x.clone())
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        return model(x.to(_dtype(model), copy=True))
    finally:
        for module in training:
            module.training = True
