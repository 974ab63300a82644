"""Training one member."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import torch
from torch import Tensor

from shieldwall.building.adversary import Adversary, Recipe
from shieldwall.building.settings import BuildSettings
from shieldwall.data import Dataset
from shieldwall.defense import Member
from shieldwall.errors import InputError
from shieldwall.models import ARCHITECTURES, Blueprint, fit
from shieldwall.randomness import derive_seed
from shieldwall.transforms import Transform
from shieldwall.transforms.bypass import with_gradients

COST_SAMPLES = 128


class Trainer:
    """Trains members one at a time, so that only one transformed copy of the data exists."""

    def __init__(self, data: Dataset, settings: BuildSettings, device: torch.device) -> None:
        self.training, self.validation = split_for_build(data, settings.limit, settings.validation, settings.seed)
        self.settings, self.device = settings, device
        self.images = len(data.input_shape) == 3
        self.arch = settings.arch or ("compact" if self.images else "mlp")
        self.seconds_an_epoch = 0.0
        """That of the latest member."""
        if len(self.training.labels.unique()) < 2:
            raise InputError(
                f"Training needs samples of at least 2 classes, but the {len(self.training)} left after "
                "validation and any limit are not."
            )

    def blueprint(self, transform: Transform, arch: str | None = None) -> Blueprint:
        """The model for this transformation's output. Settings that do not suit the data fail here, at once."""
        shape = transform(self.training.samples[:1], seed=0).shape[1:]
        return Blueprint.of(arch or self.arch, shape, len(self.training.classes))

    def fitted(self, transform: Transform) -> Transform:
        return transform.fitted(self._batches)

    def train(
        self,
        name: str,
        transform: Transform,
        advance: Callable[[float], object] = lambda _: None,
        *,
        recipe: Recipe | None = None,
        arch: str | None = None,
        epochs: int | None = None,
        seconds: float = math.inf,
    ) -> Member:
        """With a `recipe`, against an attacker. `arch` and `epochs` override the settings."""
        settings, seed = self.settings, derive_seed(self.settings.seed, name)
        transform = self.fitted(transform)
        blueprint = self.blueprint(transform, arch)
        model = blueprint.create(seed)
        architecture = ARCHITECTURES[blueprint.name]
        run = partial(
            fit,
            model,
            labels=self.training.labels.to(self.device),
            training=settings.model_copy(update={"epochs": epochs or settings.epochs}).over(architecture.training),
            objective=architecture.loss,
            seed=seed,
            seconds=seconds,
            advance=advance,
        )
        if recipe:
            samples = self.training.samples.to(self.device)
            attacked = with_gradients(transform, next(self._batches())[:8])[0]
            adversary = Adversary(recipe, attacked, model, settings.eps or 0, settings.norm)
            self.seconds_an_epoch = run(lambda _: samples, prepare=adversary)
        else:
            self.seconds_an_epoch = run(self._transformed(transform, blueprint, seed))
        member = Member(transform, model, name=name, blueprint=blueprint)
        member.cost = member.measure_cost(next(self._batches())[:COST_SAMPLES])
        if len(self.validation):
            batches = enumerate(self.validation.inputs(self.device))
            answers = torch.cat([member.predict(batch, derive_seed(seed, "validation", i)) for i, batch in batches])
            member.validation_accuracy = (answers.cpu() == self.validation.labels).double().mean().item()
        return member

    def _batches(self) -> Iterator[Tensor]:
        return self.training.inputs(self.device)

    def _transformed(self, transform: Transform, blueprint: Blueprint, seed: int) -> Callable[[int], Tensor]:
        """The training inputs for an epoch: computed once, or with fresh noise each time."""
        transformed = torch.empty(len(self.training), *blueprint.input_shape, device=self.device)

        @lru_cache(maxsize=1)
        @torch.no_grad()
        def drawn(draw: int) -> Tensor:
            start = 0
            for batch in self._batches():
                transformed[start : start + len(batch)] = transform.run(batch, derive_seed(seed, draw, start))
                start += len(batch)
            return transformed

        return lambda epoch: drawn(epoch if transform.random else 0)


def split_for_build(data: Dataset, limit: int | None, validation: float, seed: int) -> tuple[Dataset, Dataset]:
    """The training and validation samples. Neither has any of an undivided file's held-out test samples."""
    return (data.held_out()[0] if data.undivided else data).limited(limit).split(validation, seed)
