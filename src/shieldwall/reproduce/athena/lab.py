"""What the studies share: models trained once, examples crafted once, and members polled once.

Models live on the lab's device. Every tensor that it hands out is on the CPU. Other networks without a transformation
get seeds of their own: under the lab's they would start from the undefended model's weights, and share its weaknesses.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import safetensors.torch
import torch
from torch import Tensor

from shieldwall.attacks import Attack
from shieldwall.building import build, train_member
from shieldwall.data import Dataset
from shieldwall.defense import Defense, Member, load
from shieldwall.files import write_atomically
from shieldwall.progress import note
from shieldwall.randomness import derive_seed, generator
from shieldwall.reproduce.athena.benchmarks import Benchmark, Strength
from shieldwall.reproduce.athena.scales import AthenaScale
from shieldwall.reproduce.athena.scoring import PGD_TRAINING, SMOOTHING, Samples
from shieldwall.reproduce.notebook import Notebook
from shieldwall.tensors import as_inputs

Kind = Literal["model", "second_model"]
T = TypeVar("T")

VALIDATION, CALIBRATION_SAMPLES = 0.2, 500


class Lab:
    def __init__(
        self,
        notebook: Notebook,
        data: tuple[Dataset, Dataset],
        benchmark: Benchmark,
        scale: AthenaScale,
        seed: int,
        device: torch.device,
        shown: bool,
    ) -> None:
        self.notebook, self.benchmark, self.scale, self.seed, self.device = notebook, benchmark, scale, seed, device
        self.training, self.test = data[0].limited(scale.training_samples), data[1]
        self.pool = scale.pool or benchmark.pool
        self.strengths = [each for each in benchmark.attacks if each.rank in self.thinned(range(1, 6))]
        middle = min((each.rank for each in self.strengths), key=lambda rank: abs(rank - 3))
        self.middle_strengths = [each for each in self.strengths if each.rank == middle]
        self._note = partial(note, shown=shown)
        self._loaded: dict[Path, Defense] = {}

    def thinned(self, series: Sequence[T]) -> Sequence[T]:
        return series[:: -self.scale.stride][::-1]

    def seed_for(self, *key: object) -> int:
        return derive_seed(self.seed, *key)

    def shuffled(self, items: Sequence[T], *key: object) -> list[T]:
        return [items[index] for index in torch.randperm(len(items), generator=generator(self.seed, *key)).tolist()]

    def samples(self, count: int | None, kind: Kind = "model") -> Samples:
        """Test samples. A smaller set is part of every larger one."""
        chosen = self.test.limited(count)
        x = as_inputs(chosen.samples[:])
        return Samples(x, chosen.labels, self.undefended(kind).predict(x) == chosen.labels)

    def undefended(self, kind: Kind = "model") -> Defense:
        return self.defense_of(self._members(["identity"], kind))

    def ensemble(self, strategy: str = "mv", pool: Sequence[str] = (), kind: Kind = "model") -> Defense:
        undefended, *members = self._members(["identity", *(pool or self.pool)], kind)
        return Defense(members, self.test.input_shape, self.test.classes, strategy, undefended)

    def guarded(self) -> Defense:
        """The ensemble under MV, with a detector that is calibrated on validation samples."""
        ensemble = self.ensemble("mv")
        ensemble.calibrate(self._split[1].limited(CALIBRATION_SAMPLES).samples[:], seed=self.seed)
        return ensemble

    def baseline(self, name: str) -> Defense:
        own: dict[str, dict[str, Any]] = {
            PGD_TRAINING: {"preset": "pgd-at", "eps": self.benchmark.budgets[0], "seed": self.seed_for(name)},
            SMOOTHING: {"preset": "smoothing", "sigma": self.benchmark.sigma},
        }
        settings = self._settings("model", longer=True) | own[name]
        settings.update(validation=VALIDATION, detector="none")
        path = self.notebook.path("work", "baselines", name)
        return self._defenses({path: lambda output: build(self.training, output=output, overwrite=True, **settings)})[0]

    def substitute(self, x: Tensor, labels: Tensor) -> Defense:
        """A model like the undefended one, trained on these labels for as many steps as a baseline."""
        settings = self._settings("model", longer=True)
        settings["seed"] = self.seed_for("substitute")
        if self.scale.baseline_epochs:
            settings["epochs"] *= max(1, len(self._split[0]) // len(x))
        member = train_member("identity", x, labels, classes=self.test.classes, validation=0, **settings)
        return self.defense_of([member])

    def defense_of(self, members: Sequence[Member]) -> Defense:
        return Defense(members, self.test.input_shape, self.test.classes)

    def craft(self, attack: Attack, plain: Defense, samples: Samples) -> Tensor:
        """`attack` on the network of a defense whose only member transforms nothing."""
        seeded = attack.model_copy(update={"seed": self.seed})
        return seeded.run(plain.members[0].model, *samples.on(self.device), judged=False).adversarial.cpu()

    def examples(self, strength: Strength, kind: Kind = "model") -> Tensor:
        """The zero-knowledge examples: the scale's samples, attacked on the undefended model."""
        samples, attack = self.samples(self.scale.samples, kind), strength.attack
        if attack is None:
            return samples.x
        if steps := self.scale.shortened.get(strength.family):
            attack = attack.model_copy(update={"steps": steps})
        return self._tensor(f"examples of {kind}", strength, lambda: self.craft(attack, self.undefended(kind), samples))

    def logits(self, strength: Strength, kind: Kind = "model") -> Tensor:
        """What the whole pool makes of those examples."""
        return self._tensor(
            f"logits of {kind}", strength, lambda: self.poll(self.ensemble(kind=kind), self.examples(strength, kind))
        )

    @torch.no_grad()
    def poll(self, ensemble: Defense, x: Tensor) -> Tensor:
        """Logits as members x samples x classes."""
        return ensemble.member_logits(x, self.seed_for("poll")).transpose(0, 1).cpu()

    @cached_property
    def _split(self) -> tuple[Dataset, Dataset]:
        return self.training.split(VALIDATION, self.seed)

    def _settings(self, kind: Kind, longer: bool = False) -> dict[str, Any]:
        epochs = {"epochs": self.scale.baseline_epochs} if longer and self.scale.baseline_epochs else {}
        return getattr(self.scale, kind) | epochs | {"seed": self.seed, "device": self.device, "progress": False}

    def _members(self, pool: Sequence[str], kind: Kind) -> list[Member]:
        def train(transform: str, output: Path) -> None:
            member = train_member(transform, self._split[0], validation=0, **self._settings(kind))
            self.defense_of([member]).save(output, overwrite=True)

        builds = {self.notebook.path("work", f"members of {kind}", each): partial(train, each) for each in pool}
        return [defense.members[0] for defense in self._defenses(builds)]

    def _defenses(self, builds: Mapping[Path, Callable[[Path], object]]) -> list[Defense]:
        def make(path: Path) -> None:
            self._note(f"Training {path.parent.name}: {path.name}")
            builds[path](unfinished := path.with_name(f"{path.name}.unfinished"))
            unfinished.rename(path)

        self.notebook.share({path: partial(make, path) for path in builds})
        self._loaded |= {path: load(path, self.device) for path in builds if path not in self._loaded}
        return [self._loaded[path] for path in builds]

    def _tensor(self, group: str, strength: Strength, compute: Callable[[], Tensor]) -> Tensor:
        path = self.notebook.path("work", group, f"{strength}.safetensors")
        self.notebook.share(
            {path: lambda: write_atomically(path, safetensors.torch.save({"": compute().contiguous()}))}
        )
        return safetensors.torch.load(path.read_bytes())[""]
