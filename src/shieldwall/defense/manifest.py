"""The JSON that describes a stored defense. It holds registry names, never import paths."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from shieldwall.defense.detector import Detector
from shieldwall.models import Blueprint
from shieldwall.settings import Settings

FORMAT_VERSION = 1
MAX_MEMBERS = 4096
WEIGHTS_NAME = r"[\w-]+-[0-9a-f]{12}\.safetensors"


class StepEntry(Settings):
    name: str
    parameters: dict[str, Any]


class MemberEntry(Settings):
    name: str
    transform: Annotated[tuple[StepEntry, ...], Field(min_length=1)]
    model: Blueprint
    weights: Annotated[str, Field(pattern=f"^weights/{WEIGHTS_NAME}$")]
    sha256: str
    validation_accuracy: float | None
    cost: float | None
    """Seconds a sample on the machine that trained it."""


class Manifest(Settings):
    format: Literal["shieldwall-defense"] = "shieldwall-defense"
    format_version: int = FORMAT_VERSION
    input_shape: tuple[PositiveInt, ...]
    classes: Annotated[tuple[str, ...], Field(min_length=2)]
    strategy: str
    settings: dict[str, Any]
    members: Annotated[tuple[MemberEntry, ...], Field(min_length=1, max_length=MAX_MEMBERS)]
    undefended: MemberEntry | None
    detector: Detector | None = None


class Unfinished(Settings):
    """The members of an interrupted build."""

    settings: dict[str, Any]
    members: tuple[MemberEntry, ...] = ()
    findings: dict[str, Any] = Field(default_factory=dict)
