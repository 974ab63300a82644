"""Training one member."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from shieldwall.building.settings import BuildSettings
from shieldwall.data import Dataset
from shieldwall.defense import Member
from shieldwall.errors import InputError
from shieldwall.models import ARCHITECTURES, Blueprint, fit
from shieldwall.randomness import derive_seed
from shieldwall.transforms import Transform

COST_SAMPLES = 128


class Trainer:
    """Trains members one at a time, so that only one transformed copy of the data exists."""

    def __init__(self, data: Dataset, settings: BuildSettings, device: torch.device) -> None:
        self.training, self.validation = data.limited(settings.limit).split(
            settings.validation, settings.seed
        )
        self._settings = settings
        self._device = device
        if len(self.training.labels.unique()) < 2:
            raise InputError(
                f"Training needs samples of at least 2 classes, but the {len(self.training)} left after "
                "validation and any limit are not."
            )

    def prepare(self, transform: Transform) -> Blueprint:
        """The model for this transformation's output. Settings that do not suit the data fail here, at once."""
        shape = transform(self.training.samples[:1], seed=0).shape[1:]
        return Blueprint.of(self._settings.arch, shape, len(self.training.classes))

    def train(
        self, name: str, transform: Transform, advance: Callable[[float], object] = lambda _: None
    ) -> Member:
        seed = derive_seed(self._settings.seed, name)
        transform = transform.fitted(lambda: self.training.inputs(self._device))
        blueprint = self.prepare(transform)
        model = blueprint.create(seed)
        transformed = torch.empty(len(self.training), *blueprint.input_shape, device=self._device)

        @lru_cache(maxsize=1)
        def drawn(draw: int) -> Tensor:
            start = 0
            for batch in self.training.inputs(self._device):
                with torch.no_grad():
                    transformed[start : start + len(batch)] = transform.run(
                        batch, derive_seed(seed, draw, start)
                    )
                start += len(batch)
            return transformed

        fit(
            model,
            lambda epoch: drawn(epoch if transform.random else 0),
            self.training.labels.to(self._device),
            self._settings,
            learning_rate=ARCHITECTURES[blueprint.name].learning_rate,
            seed=seed,
            advance=advance,
        )
        member = Member(transform, model, name=name, blueprint=blueprint)
        member.cost = member.measure_cost(next(self.training.inputs(self._device))[:COST_SAMPLES])
        if len(self.validation):
            batches = enumerate(self.validation.inputs(self._device))
            answers = torch.cat(
                [member.predict(batch, derive_seed(seed, "validation", i)) for i, batch in batches]
            )
            member.validation_accuracy = (answers.cpu() == self.validation.labels).double().mean().item()
        return member
