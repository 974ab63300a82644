"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, Protocol

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from shieldwall.acceleration.allocator import keep_freed_memory
from shieldwall.acceleration.precision import full_precision, repeatable
from shieldwall.acceleration.replay import Replay
from shieldwall.errors import InputError
from shieldwall.models.optimizers import Kind, Optimizers
from shieldwall.randomness import isolated_randomness
from shieldwall.settings import Settings

MIN_EPOCHS, MAX_EPOCHS, MIN_STEPS = 2, 30, 400
WARM_UP = 0.2
LEARNING_RATE = 3e-3
# The floats in a vector: AVX-512 has 16, and AVX2 has 8.
VECTOR_LANES = 16

Loss = Callable[[Any, Tensor, Tensor, int], Tensor]
"""From a model, a batch, its labels and the number of training samples to the value to minimize."""


class Rows(Protocol):
    """A tensor of samples, or something that fetches them when they are asked for."""

    def __getitem__(self, rows: Tensor, /) -> Tensor: ...


class Diverged(InputError):
    """The loss stopped being finite."""


class Training(Settings):
    """How a model is trained. What is not given follows the architecture, and failing that these defaults."""

    epochs: PositiveInt | PositiveFloat | None = None
    """By default 2, or more for small data: enough for 400 steps, up to 30."""
    batch_size: int = Field(128, ge=2)
    optimizer: Kind = "adamw"
    learning_rate: PositiveFloat | None = None
    """The peak rate."""
    schedule: Literal["one-cycle", "cosine", "constant"] = "one-cycle"
    weight_decay: NonNegativeFloat = 0.05
    label_smoothing: float = Field(0, ge=0, lt=1)
    augment: Literal["auto", "none", "shift", "shift+mirror"] = "auto"
    """By default color images are shifted, and mirrored if that keeps their classes."""
    precision: Literal["auto", "float32"] = "auto"
    """By default a GPU trains in bfloat16. The weights, and all answers, are float32."""

    def over(self, usual: "Training") -> "Training":
        """`usual`, with the settings that were given here."""
        given = self.model_fields_set & Training.model_fields.keys()
        return usual.model_copy(update={key: value for key in given if (value := getattr(self, key)) is not None})

    def plan(self, samples: int) -> tuple[float, int]:
        """The epochs, and the steps in each."""
        steps = max(1, samples // self.batch_size)
        return self.epochs or min(max(MIN_EPOCHS, math.ceil(MIN_STEPS / steps)), MAX_EPOCHS), steps

    def rate_factor(self, fraction: float) -> float:
        match self.schedule:
            case "one-cycle":
                return min(fraction / WARM_UP, (1 - fraction) / (1 - WARM_UP))
            case "cosine":
                return (1 + math.cos(math.pi * fraction)) / 2
            case "constant":
                return 1.0

    def in_half(self, device: torch.device) -> bool:
        return self.precision == "auto" and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8

    def arithmetic(self, device: torch.device) -> AbstractContextManager[Any]:
        """The context for a forward pass."""
        # A recorded step must convert the weights anew each time.
        return torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if self.in_half(device) else nullcontext()


def fit(
    model: nn.Module,
    inputs: Callable[[int], Rows],
    labels: Tensor,
    training: Training,
    *,
    learning_rate: float = LEARNING_RATE,
    seed: int,
    objective: Loss | None = None,
    static: bool = False,
    prepare: Callable[[Tensor, Tensor, float], Tensor] = lambda x, y, fraction: x,
    seconds: float = math.inf,
    advance: Callable[[float], object] = lambda _: None,
) -> float:
    """Train `model` in place on `inputs(epoch)`, leave it in eval mode, and return the seconds that an epoch took.

    `learning_rate` applies unless `training` sets one, and `objective` replaces the cross-entropy. `prepare` turns
    a batch, its labels and the fraction of the run that is done into the model's input. The schedule speeds up as
    needed to end within `seconds`. `advance` is told each step's share of the run.
    """
    keep_freed_memory()
    epochs, steps = training.plan(len(labels))
    peak, device = training.learning_rate or learning_rate, labels.device

    def learn(x: Tensor, y: Tensor) -> Tensor:
        with training.arithmetic(device):
            if objective:
                loss = objective(model, x, y, len(labels))
            else:
                loss = F.cross_entropy(model(x).float(), y, label_smoothing=training.label_smoothing)
        optimizers.descend(loss)
        return loss.detach()

    with (
        isolated_randomness(seed, device),
        torch.inference_mode(False),
        torch.enable_grad(),
        repeatable(device),
        full_precision(device),
    ):
        model.to(device).zero_grad()
        if _takes_channels_last(model, static):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizers = Optimizers(model, training.optimizer, training.weight_decay, device, training.in_half(device))
        replay, done = Replay(learn, device, static), 0.0
        for step, (x, y) in enumerate(_batches(inputs, labels, math.ceil(epochs), steps)):
            if step == 0:
                start = time.perf_counter()
            fraction = max((step + 0.5) / (epochs * steps), (time.perf_counter() - start) / seconds)
            if step and fraction >= 1:
                break
            x = prepare(x, y, fraction)
            if step == 0:
                # Batch norm's initial statistics would otherwise outlast a short run.
                with training.arithmetic(device):
                    update_bn([x], model)
                model.train()
            optimizers.set_rate(peak * training.rate_factor(min(fraction, 1)))
            loss = replay(x, y)
            advance(min(fraction, 1) - done)
            done = min(fraction, 1)
    advance(1 - done)
    model.eval().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    if not loss.isfinite():
        raise Diverged(f"Training diverged. Lower learning_rate from {peak:g}.")
    return (time.perf_counter() - start) * steps / (step + 1)


def _batches(inputs: Callable[[int], Rows], labels: Tensor, epochs: int, steps: int) -> Iterator[tuple[Tensor, Tensor]]:
    for epoch in range(epochs):
        x = inputs(epoch)
        # Batches of nearly one size: batch norm cannot take a last batch of one.
        for rows in torch.randperm(len(labels)).to(labels.device).tensor_split(steps):
            yield x[rows], labels[rows]


def _takes_channels_last(model: nn.Module, static: bool) -> bool:
    """The faster layout is safe with torch's own layers; a custom one may call `view`, which it breaks."""
    stock = all(type(part).__module__.startswith("torch.nn") for part in model.modules())
    flat = all(parameter.ndim <= 4 for parameter in model.parameters())
    return (static or stock) and flat and not any(map(_crashes_channels_last, model.modules()))


def _crashes_channels_last(layer: nn.Module) -> bool:
    """On a CPU, torch 2.13 corrupts memory in the weight gradient of a narrow, strided 1 x 1 convolution."""
    if not isinstance(layer, nn.Conv2d) or not layer.weight.is_cpu:
        return False
    return layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.in_channels < VECTOR_LANES
