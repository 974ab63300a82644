"""The training loop."""

import math
from collections.abc import Callable
from typing import Literal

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


class Training(Settings):
    """AdamW on the cross-entropy."""

    epochs: PositiveInt | None = None
    """By default 2, or more for small data: enough for 400 steps, up to 30."""
    batch_size: int = Field(128, ge=2)
    learning_rate: PositiveFloat | None = None
    """The peak rate; by default the architecture's."""
    schedule: Literal["one-cycle", "constant"] = "one-cycle"
    weight_decay: NonNegativeFloat = 0.05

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
    learning_rate: float,
    seed: int,
    advance: Callable[[float], object] = lambda _: None,
) -> None:
    """Train `model` in place on `inputs(epoch)`, and leave it in eval mode.

    `learning_rate` applies unless `training` sets one. `advance` is told each step's share of the whole.
    """
    epochs, steps = training.plan(len(labels))
    peak = training.learning_rate or learning_rate
    with isolated_randomness(seed, labels.device), torch.inference_mode(False), torch.enable_grad():
        model.to(labels.device).train()
        if _takes_channels_last(model):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.AdamW(
            model.parameters(), peak, weight_decay=training.weight_decay, fused=True
        )
        for epoch in range(epochs):
            x = inputs(epoch)
            if epoch == 0:
                # Batch norm's initial statistics would otherwise outlast a short run.
                update_bn([x[: training.batch_size]], model)
            # Batches of nearly one size: batch norm cannot take a last batch of one.
            for step, rows in enumerate(torch.randperm(len(labels)).to(labels.device).tensor_split(steps)):
                fraction = (epoch * steps + step + 0.5) / (epochs * steps)
                optimizer.param_groups[0]["lr"] = peak * training.rate_factor(fraction)
                loss = F.cross_entropy(model(x[rows]), labels[rows])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                advance(1 / (epochs * steps))
            if not loss.isfinite():
                raise InputError(
                    f"Training diverged in epoch {epoch + 1}. Lower learning_rate from {peak:g}."
                )
    model.zero_grad()
    model.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def _takes_channels_last(model: nn.Module) -> bool:
    """The faster layout is safe with torch's own layers; a custom one may call `view`, which it breaks."""
    stock = all(type(part).__module__.startswith("torch.nn") for part in model.modules())
    return stock and all(parameter.ndim <= 4 for parameter in model.parameters())
