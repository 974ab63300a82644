"""What a stored guard's manifest holds."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from shieldwall.privacy.expectations import Expectations
from shieldwall.privacy.ratings import MAX_LEVELS
from shieldwall.settings import Settings

FORMAT_VERSION = 1
SECRET_BYTES = 32
SHA256 = "^[0-9a-f]{64}$"


class Description(Settings):
    attribute: str
    values: tuple[str, ...] = Field(min_length=2)
    scale: tuple[float, ...] = Field(min_length=1, max_length=MAX_LEVELS)
    columns: PositiveInt | None
    """The width of the matrix, if it was fitted on one."""
    ignored: tuple[Literal["rating", "time"], ...]
    """Columns that `fit` was told to leave out. `protect` does so too."""
    users: PositiveInt
    defender: tuple[str, ...]
    expectations: Expectations | None


class Manifest(Settings):
    kind: Literal["guard"]
    format_version: Literal[1]
    description: Description
    guided_budget: NonNegativeFloat
    folds: int = Field(ge=1, le=64)
    tables_sha256: str = Field(pattern=SHA256)
    secret_sha256: str = Field(pattern=SHA256)
    items: tuple[str, ...]
