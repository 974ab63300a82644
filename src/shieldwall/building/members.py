"""Training one member."""

import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import cycle, pairwise
from statistics import median

import torch
from torch import Tensor, nn

from shieldwall.building import sizes
from shieldwall.building.adversary import Adversary, Recipe
from shieldwall.building.augmentation import mirroring_keeps_classes, shifted
from shieldwall.building.feeding import Feed
from shieldwall.building.settings import BuildSettings, kinds
from shieldwall.data import Dataset
from shieldwall.defense import Member
from shieldwall.errors import InputError
from shieldwall.models import ARCHITECTURES, Blueprint, Training, Weights, fit
from shieldwall.randomness import derive_seed
from shieldwall.transforms import Transform, get
from shieldwall.transforms.bypass import with_gradients

COST_SAMPLES, TIMED_STEPS = 128, 12
# Fine-tuning's learning rate, as a share of the architecture's.
FINE_TUNING = 0.1
# From this many epochs on, shifts are twice as large.
LONG_RUN = 50


class Trainer:
    """Trains members one at a time, so that only one member's transformed data exists."""

    def __init__(self, data: Dataset, settings: BuildSettings, device: torch.device) -> None:
        self.training, self.validation = split_for_build(data, settings.limit, settings.validation, settings.seed)
        self.settings, self.device = settings, device
        self.images, self.color = len(data.input_shape) == 3, sizes.is_color(data.input_shape)
        self._archs = kinds(settings.arch or sizes.usual_arch(data.input_shape, device))
        self.arch = self._archs[0]
        self._arch_of = dict(zip(settings.pool(), cycle(self._archs)))
        self._init = Weights(settings.init) if settings.init else None
        self.seconds_an_epoch = 0.0
        """That of the latest member."""
        if len(self.training.labels.unique()) < 2:
            raise InputError(
                f"Training needs samples of at least 2 classes, but the {len(self.training)} left after "
                "validation and any limit are not."
            )
        if "shift" in settings.augment and not self.images:
            raise InputError(f"augment={settings.augment} is for images. Leave it out.")

    def try_out(self) -> None:
        """Run each architecture and transformation once, so that one that does not suit the data fails now."""
        for arch in self._archs:
            blueprint = self.blueprint(get("identity"), arch)
            blueprint.check(self._create(blueprint, seed=0), self.device)
        for transform in self.settings.pool().values():
            self.blueprint(transform)

    def blueprint(self, transform: Transform, arch: str | None = None) -> Blueprint:
        """The model for this transformation's output."""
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
        epochs: float | None = None,
        seconds: float = math.inf,
    ) -> Member:
        """With a `recipe`, against an attacker. `arch` and `epochs` override the settings."""
        seed, transform = derive_seed(self.settings.seed, name), self.fitted(transform)
        blueprint = self.blueprint(transform, arch or self._arch_of.get(name))
        model = self._create(blueprint, seed)
        self.seconds_an_epoch = self._fit(model, blueprint, transform, recipe, epochs, seed, seconds, advance)
        member = Member(transform, model, name=name, blueprint=blueprint)
        member.cost = member.measure_cost(next(self._batches())[:COST_SAMPLES])
        if len(self.validation):
            batches = enumerate(self.validation.inputs(self.device))
            answers = torch.cat([member.predict(batch, derive_seed(seed, "validation", i)) for i, batch in batches])
            member.validation_accuracy = (answers.cpu() == self.validation.labels).double().mean().item()
        return member

    def time_an_epoch(self, recipe: Recipe, arch: str, seconds: float = math.inf) -> float:
        """The seconds that it would take, from a few steps that take about `seconds` at most."""

        def note_the_time(_: float) -> None:
            if self.device.type == "cuda":
                torch.cuda.synchronize(self.device)
            times.append(time.perf_counter())

        transform, times = self.fitted(get(recipe.transform)), list[float]()
        blueprint = self.blueprint(transform, arch)
        steps = self.how_to_train(blueprint.name, recipe).plan(len(self.training))[1]
        model, epochs = self._create(blueprint, seed=0), TIMED_STEPS / steps
        overall = self._fit(model, blueprint, transform, recipe, epochs, 0, seconds, note_the_time)
        # The first steps include warming up, and the last note follows no step.
        gaps = [later - earlier for earlier, later in pairwise(times[:-1])]
        return steps * median(gaps) if gaps else overall

    def how_to_train(self, arch: str, recipe: Recipe | None = None) -> Training:
        """The settings given, over the architecture's own."""
        architecture = ARCHITECTURES[arch]
        usual = {"label_smoothing": 0} if recipe else sizes.usual_length(arch, len(self.training), self.device)
        usual |= {"learning_rate": FINE_TUNING * architecture.learning_rate} if self._init else {}
        return self.settings.over(architecture.training.model_copy(update=usual))

    @cached_property
    def may_mirror(self) -> bool:
        return self.color and mirroring_keeps_classes(self.training, self.device)

    def _create(self, blueprint: Blueprint, seed: int) -> nn.Module:
        model = blueprint.create(seed)
        return self._init.load_into(model, any_head=True) if self._init else model

    def _fit(
        self,
        model: nn.Module,
        blueprint: Blueprint,
        transform: Transform,
        recipe: Recipe | None,
        epochs: float | None,
        seed: int,
        seconds: float,
        advance: Callable[[float], object],
    ) -> float:
        architecture, training = ARCHITECTURES[blueprint.name], self.how_to_train(blueprint.name, recipe)
        training = training.model_copy(update={"epochs": epochs or training.epochs})
        shift, mirror = self._augmentation(training, recipe)
        share = 8 if self.color and (training.epochs or 0) >= LONG_RUN else 16
        feed, labels = Feed(self.training, self.device, mirror), self.training.labels.to(self.device)
        run = partial(fit, seed=seed, objective=architecture.loss, static=architecture.static, seconds=seconds)

        def moved(x: Tensor, *_: object) -> Tensor:
            return shifted(x, share) if shift and x.ndim == 4 else x

        if not recipe:
            inputs = feed.transformed(transform, blueprint.input_shape, seed)
            return run(model, inputs, labels, training, prepare=moved, advance=advance)
        attacked = with_gradients(transform, next(self._batches())[:8])[0]
        adversary = Adversary(recipe, attacked, model, self.settings, training, architecture.static, self.device)
        return run(
            model,
            feed.untransformed,
            labels,
            training,
            prepare=lambda x, y, fraction: adversary(moved(x), y, fraction),
            advance=advance,
        )

    def _augmentation(self, training: Training, recipe: Recipe | None) -> tuple[bool, bool]:
        """Whether to shift, and whether to mirror."""
        if training.augment == "auto":
            return recipe.shift if recipe else self.color, self.may_mirror
        return "shift" in training.augment, "mirror" in training.augment

    def _batches(self) -> Iterator[Tensor]:
        return self.training.inputs(self.device)


def split_for_build(data: Dataset, limit: int | None, validation: float, seed: int) -> tuple[Dataset, Dataset]:
    """The training and validation samples. Neither has any of an undivided file's held-out test samples."""
    return (data.held_out()[0] if data.undivided else data).limited(limit).split(validation, seed)
