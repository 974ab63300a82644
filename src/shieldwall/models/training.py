"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from shieldwall.errors import InputError
from shieldwall.randomness import isolated_randomness
from shieldwall.settings import Settings

MIN_EPOCHS, MAX_EPOCHS, MIN_STEPS = 2, 30, 400
WARM_UP = 0.2
LEARNING_RATE = 3e-3

Loss = Callable[[Any, Tensor, Tensor, int], Tensor]
"""From a model, a batch, its labels and the number of training samples to the value to minimize."""


class Diverged(InputError):
    """The loss stopped being finite."""


class Training(Settings):
    """AdamW on the cross-entropy."""

    epochs: PositiveInt | None = None
    """By default 2, or more for small data: enough for 400 steps, up to 30."""
    batch_size: int = Field(128, ge=2)
    learning_rate: PositiveFloat | None = None
    """The peak rate; by default the architecture's."""
    schedule: Literal["one-cycle", "constant"] = "one-cycle"
    weight_decay: NonNegativeFloat = 0.05
    augment: Literal["auto", "none"] = "auto"

    def over(self, usual: "Training") -> "Training":
        """`usual`, with the settings that were given here."""
        given = self.model_fields_set & Training.model_fields.keys()
        return usual.model_copy(update={key: value for key in given if (value := getattr(self, key)) is not None})

    def plan(self, samples: int) -> tuple[int, int]:
        """The epochs, and the steps in each."""
        steps = max(1, samples // self.batch_size)
        return self.epochs or min(max(MIN_EPOCHS, math.ceil(MIN_STEPS / steps)), MAX_EPOCHS), steps

    def rate_factor(self, fraction: float) -> float:
        if self.schedule == "constant":
            return 1.0
        return min(fraction / WARM_UP, (1 - fraction) / (1 - WARM_UP))


def fit(
    model: nn.Module,
    inputs: Callable[[int], Tensor],
    labels: Tensor,
    training: Training,
    *,
    learning_rate: float = LEARNING_RATE,
    seed: int,
    objective: Loss | None = None,
    prepare: Callable[[Tensor, Tensor, float], Tensor] = lambda x, y, fraction: x,
    seconds: float = math.inf,
    advance: Callable[[float], object] = lambda _: None,
) -> float:
    """Train `model` in place on `inputs(epoch)`, leave it in eval mode, and return the seconds that an epoch took.

    `learning_rate` applies unless `training` sets one. `prepare` turns a batch, its labels and the fraction
    of the run that is done into the model's input. The schedule speeds up as needed to end within `seconds`.
    `advance` is told each step's share of the run.
    """
    epochs, steps = training.plan(len(labels))
    peak = training.learning_rate or learning_rate
    with isolated_randomness(seed, labels.device), torch.inference_mode(False), torch.enable_grad():
        model.to(labels.device)
        if _takes_channels_last(model):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.AdamW(model.parameters(), peak, weight_decay=training.weight_decay, fused=True)
        done = 0.0
        for step, (x, y) in enumerate(_batches(inputs, labels, epochs, steps)):
            if step == 0:
                start = time.perf_counter()
            fraction = max((step + 0.5) / (epochs * steps), (time.perf_counter() - start) / seconds)
            x = prepare(x, y, fraction)
            if step == 0:
                # Batch norm's initial statistics would otherwise outlast a short run.
                update_bn([x], model)
                model.train()
            elif fraction >= 1:
                break
            optimizer.param_groups[0]["lr"] = peak * training.rate_factor(min(fraction, 1))
            loss = objective(model, x, y, len(labels)) if objective else F.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            advance(min(fraction, 1) - done)
            done = min(fraction, 1)
    advance(1 - done)
    model.zero_grad()
    model.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    if not loss.isfinite():
        raise Diverged(f"Training diverged. Lower learning_rate from {peak:g}.")
    return (time.perf_counter() - start) * steps / (step + 1)


def _batches(
    inputs: Callable[[int], Tensor], labels: Tensor, epochs: int, steps: int
) -> Iterator[tuple[Tensor, Tensor]]:
    for epoch in range(epochs):
        x = inputs(epoch)
        # Batches of nearly one size: batch norm cannot take a last batch of one.
        for rows in torch.randperm(len(labels)).to(labels.device).tensor_split(steps):
            yield x[rows], labels[rows]


def _takes_channels_last(model: nn.Module) -> bool:
    """The faster layout is safe with torch's own layers; a custom one may call `view`, which it breaks."""
    stock = all(type(part).__module__.startswith("torch.nn") for part in model.modules())
    return stock and all(parameter.ndim <= 4 for parameter in model.parameters())
