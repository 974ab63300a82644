"""How much of a paper's work to do."""

from collections.abc import Mapping
from typing import Any, TypeVar

from shieldwall.errors import unknown_name
from shieldwall.settings import Settings


class Scale(Settings):
    """Each paper adds its own sizes."""

    name: str
    """`quick` takes up to 10 minutes on 2 cores, `standard` up to 2 hours, and `paper` has the paper's sizes."""

    def with_seed(self, seed: int) -> dict[str, Any]:
        """A run's settings, as its folder and its report record them."""
        return {"scale": self.name, "seed": seed} | self.model_dump(mode="json", exclude={"name"})


S = TypeVar("S", bound=Scale)


def choose_scale(scale: str | S, named: Mapping[str, S]) -> S:
    if not isinstance(scale, str):
        return scale
    if scale not in named:
        raise unknown_name("scale", scale, named)
    return named[scale]
