"""What to build. The same names serve `sw.build`, a TOML file, the command line and the manifest."""

from collections import Counter
from typing import Any, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from shieldwall.building.presets import PRESETS
from shieldwall.defense import STRATEGIES
from shieldwall.models import Training
from shieldwall.transforms import Transform, get

UNDEFENDED = "undefended"


class BuildSettings(Training):
    preset: str | None = None
    transforms: tuple[str, ...] = ()
    """Members beside the preset's, or all of them if there is no preset."""
    arch: str = "compact"
    strategy: str = "mv"
    validation: float = Field(0.1, ge=0, lt=1)
    """The share of the training data that is kept from training. The paper's is 0.2."""
    limit: PositiveInt | None = None
    """Use at most this many samples."""
    seed: int = 0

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
    def _known_members(self) -> Self:
        if not (self.preset or self.transforms):
            raise ValueError(f"name a preset ({', '.join(PRESETS)}) or some transforms")
        self.pool()
        return self

    def pool(self) -> dict[str, Transform]:
        """Each member's transformation by the member's name."""
        pool, seen = {}, Counter[str]([UNDEFENDED])
        for text in (*(PRESETS[self.preset].transforms if self.preset else ()), *self.transforms):
            transform = get(text)
            name = repr(transform)
            seen[name] += 1
            pool[name if seen[name] == 1 else f"{name}#{seen[name]}"] = transform
        return pool
