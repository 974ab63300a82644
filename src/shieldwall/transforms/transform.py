"""A transformation ready to run: one or more steps, each with its parameters."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from shieldwall.acceleration.precision import full_precision
from shieldwall.errors import InputError
from shieldwall.gradients import wants_gradient, with_surrogate
from shieldwall.notation import format_call, parse_calls
from shieldwall.randomness import derive_seed
from shieldwall.tensors import ROUNDING_SLACK, ArrayLike, as_inputs, as_tensor, batches
from shieldwall.transforms.definition import TRANSFORMS

BATCH_VALUES = 2**21


class Step:
    """One registered function with its parameters, clipped to [0, 1]."""

    def __init__(self, name: str, given: Mapping[str, Any]) -> None:
        self.name = name
        self.definition = TRANSFORMS[name]
        self.parameters = self.definition.resolve(given)
        self.given = {key: self.parameters[key] for key in given}
        self.random = self.definition.random
        self.computation = (self.definition.family, repr(self.parameters))

    def __str__(self) -> str:
        return format_call(self.name, self.given)

    def __call__(self, x: Tensor, seed: int | None) -> Tensor:
        self._check(x)
        parameters = self.parameters
        if self.random:
            parameters = {**parameters, "seed": derive_seed(seed, self.computation)}
        exact = partial(self._exact, parameters)
        if self.definition.surrogate is None:
            return _clip(exact(x))
        return _clip(with_surrogate(x, exact, partial(self.definition.surrogate, **parameters)))

    def _exact(self, parameters: dict[str, Any], x: Tensor) -> Tensor:
        if not self.definition.on_host:
            return self.definition.function(x, **parameters)
        result = self.definition.function(x.detach().contiguous().cpu().numpy(), **parameters)
        return as_tensor(result, f"result of {self.name}").to(x)

    def _check(self, x: Tensor) -> None:
        channels = self.definition.channels
        if channels is not None and (x.ndim != 4 or (channels and x.shape[1] not in channels)):
            allowed = f" with {' or '.join(map(str, channels))} channels" if channels else ""
            raise InputError(f"{self.name} takes N x C x H x W images{allowed}; got shape {tuple(x.shape)}.")


class Transform(nn.Module):
    """Maps a batch in [0, 1] to another, through each step in turn."""

    def __init__(self, steps: Iterable[Step]) -> None:
        super().__init__()
        self.steps = tuple(steps)
        self.name = "+".join(step.name for step in self.steps)
        self.random = any(step.random for step in self.steps)
        # Equal for transformations that work alike under different names, which then share a result.
        self.computation = tuple(step.computation for step in self.steps)

    def __repr__(self) -> str:
        return "+".join(map(str, self.steps))

    def forward(self, x: ArrayLike, seed: int | None = None) -> Tensor:
        """The transformed batch. Noise is fresh unless `seed` is given."""
        x = as_inputs(x)
        if len(x) == 0:
            return x.clone()
        parts = [self.run(x[rows], derive_seed(seed, rows.start)) for rows in batches(x, BATCH_VALUES)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def run(self, x: Tensor, seed: int | None) -> Tensor:
        """`forward` for one batch that has been checked already."""
        with full_precision(x.device):
            for position, step in enumerate(self.steps):
                x = step(x, None if seed is None else seed + position)
        return x

    def fitted(self, training: Callable[[], Iterable[Tensor]]) -> "Transform":
        """A copy with the parameters that depend on data, such as a mean, taken from training batches."""
        steps: list[Step] = []
        for step in self.steps:
            if step.definition.fit:
                before = Transform(steps)
                learned = step.definition.fit(before.run(batch, seed=0) for batch in training())
                step = Step(step.name, {**learned, **step.given})
            steps.append(step)
        return Transform(steps)


def get(text: str, /, **parameters: Any) -> Transform:
    """The transformation that `text` names, with any `parameters` changed.

    `rotate(degrees=30)+filter_median` rotates, and then filters.
    """
    calls = parse_calls(text)
    if parameters and len(calls) > 1:
        raise InputError(f"In a composition, give each step its own parameters: {text!r}.")
    return Transform(Step(name, given | parameters) for name, given in calls)


def compose(*transforms: Transform | str) -> Transform:
    """One transformation that applies each of `transforms` in the order given."""
    parts = [get(each) if isinstance(each, str) else each for each in transforms or ["identity"]]
    return Transform(step for part in parts for step in part.steps)


def _clip(x: Tensor) -> Tensor:
    return _Clip.apply(x) if wants_gradient(x) else x.clamp(0, 1)


class _Clip(torch.autograd.Function):
    """Unlike `clamp`, keeps the gradient of a white pixel that rounding pushed to 1.0000001."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.clamp(0, 1)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return torch.ops.aten.hardtanh_backward(upstream, ctx.saved_tensors[0], -ROUNDING_SLACK, 1 + ROUNDING_SLACK)
