"""What to build. The same names serve `sw.build`, a TOML file, the command line and the manifest."""

import hashlib
import math
from collections import Counter
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_serializer, model_validator

from shieldwall.budget import Eps, NormName, check_budget
from shieldwall.building.presets import PRESETS, Preset
from shieldwall.defense import STRATEGIES
from shieldwall.defense.detector import DetectorKind, FalseAlarm
from shieldwall.models import Training
from shieldwall.notation import format_call, parse_calls
from shieldwall.transforms import Transform, get

UNDEFENDED = "undefended"
DEFAULT_EPS = {"linf": 8 / 255, "l2": 0.5}
DEFAULT_MINUTES = 25


class BuildSettings(Training):
    preset: str | None = None
    """`hardened` by default, unless `transforms` are given without `eps`."""
    transforms: tuple[str, ...] = ()
    """Members beside the preset's. Hardening takes them in place of those it would choose."""
    eps: Eps | None = None
    norm: NormName = "linf"
    time_budget: PositiveFloat | None = None
    """The most minutes for adversarial training: 25, unless `epochs` is given."""
    sigma: PositiveFloat = 0.25
    """The standard deviation of the smoothing preset's noise."""
    arch: str | None = None
    """By default `swift` for color images, `compact` for others, and `mlp` for inputs that are not images.
    Members take the kinds in `lenet+svm` in turn."""
    init: Path | None = None
    """A safetensors file of weights for `arch`, which every member starts from."""
    strategy: str = "mv"
    detector: DetectorKind | Literal["none"] | None = None
    """By default disagreement, or squeezing for a single member."""
    false_alarm: FalseAlarm = 0.05
    validation: float = Field(0.1, ge=0, lt=1)
    """The share of the training data that is kept from training. The paper's is 0.2."""
    limit: PositiveInt | None = None
    """Use at most this many samples."""
    seed: int = 0

    @model_validator(mode="before")
    @classmethod
    def _with_the_presets_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = {key: value for key, value in values.items() if value is not None}
        if "preset" not in values and ("eps" in values or not values.get("transforms")):
            values["preset"] = "hardened"
        if "preset" not in values:
            return values
        preset = PRESETS[str(values["preset"])]
        defaults = dict(preset.defaults)
        if preset.training != "plain":
            defaults["eps"] = DEFAULT_EPS.get(str(values.get("norm")).lower(), DEFAULT_EPS["linf"])
            defaults["time_budget"] = None if "epochs" in values else DEFAULT_MINUTES
        return defaults | values

    @field_validator("transforms", mode="before")
    @classmethod
    def _as_text(cls, transforms: Any) -> Any:
        if isinstance(transforms, str | Transform):
            transforms = [transforms]
        if not isinstance(transforms, list | tuple):
            return transforms
        return [repr(each) if isinstance(each, Transform) else each for each in transforms]

    @field_validator("strategy")
    @classmethod
    def _known_strategy(cls, name: str) -> str:
        STRATEGIES[name.lower()]
        return name.lower()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        pool, adversarial = self.pool(), self.kind.training != "plain"
        check_budget(self.eps or 0, self.norm)
        if adversarial and not self.eps:
            raise ValueError("eps must be above 0 to train against an attacker")
        if self.init and len(kinds(self.arch) if self.arch else ()) != 1:
            raise ValueError("init needs arch, to name the one architecture that its weights are for")
        if self.time_budget and not adversarial:
            raise ValueError("time_budget applies to the hardened and pgd-at presets. Set epochs instead")
        if STRATEGIES[self.strategy].draws > 1 and not (pool and all(each.random for each in pool.values())):
            raise ValueError(f"the strategy {self.strategy} needs members that add noise")
        if self.detector == "disagreement" and len(pool) == 1:
            raise ValueError("one member cannot disagree. Use the squeezing detector")
        return self

    @model_serializer(mode="wrap", when_used="json")
    def _as_recorded(self, dump: Any) -> dict[str, Any]:
        """What was left to the architecture is null. Weights are known by their content, so that a build resumes."""
        values = dump(self) | dict.fromkeys(Training.model_fields.keys() - self.model_fields_set)
        if self.init:
            with self.init.open("rb") as file:
                values["init"] = f"{self.init.name}, sha256 {hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
        return values

    @property
    def kind(self) -> Preset:
        return PRESETS[self.preset] if self.preset else Preset("")

    @property
    def seconds(self) -> float:
        """The time budget, which is infinite if there is none."""
        return 60 * (self.time_budget or math.inf)

    def pool(self) -> dict[str, Transform]:
        """Each member's transformation by the member's name."""
        own = [text.format(variance=round(self.sigma**2, 12)) for text in self.kind.transforms]
        transforms = [get(text) for text in (*own, *self.transforms)]
        return dict(zip(distinct([repr(each) for each in transforms]), transforms, strict=True))


def kinds(arch: str) -> list[str]:
    """The architectures that `arch` joins with `+`."""
    return [format_call(*call) for call in parse_calls(arch)]


def distinct(names: list[str]) -> list[str]:
    """`names`, with a number after each repeat."""
    seen, result = Counter[str]([UNDEFENDED]), []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return result
