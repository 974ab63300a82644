"""How to read the data, fit a guard and audit. The same names serve Python and the command line."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, field_validator

from shieldwall.privacy.attriguard import DEFENDERS
from shieldwall.privacy.request import MAX_BUDGET, POLICIES, Policy, spelled
from shieldwall.settings import Settings

MAX_BUDGETS = 30


def _several(value: Any) -> Any:
    return value.replace("+", ",").split(",") if isinstance(value, str) else value


Budget = Annotated[float, Field(gt=0, le=MAX_BUDGET)]
Names = Annotated[tuple[Annotated[str, BeforeValidator(spelled)], ...], BeforeValidator(_several), Field(min_length=1)]


class Layout(Settings):
    """The columns of the ratings, by name or counted from 1. By default they are found by their usual names."""

    user: str | int | None = None
    item: str | int | None = None
    rating: str | int | None = None
    time: str | int | None = None


class FitSettings(Layout):
    attribute: str | int | tuple[str, ...] | None = None
    """The private column. Several are taken as one."""
    user_key: str | int | None = None
    """The column of ids in the table of users."""
    bins: int | str | tuple[float, ...] | None = None
    """For a number such as an age: a count of equally full bins, or their edges."""
    scale: str | tuple[float, ...] | None = None
    """Such as 1-5 or 0.5-5/0.5. By default it is inferred."""
    defender: Names = ("logistic",)
    """AttriGuard's classifier: logistic, neural, or several for an ensemble."""
    budgets: Annotated[tuple[Budget, ...], BeforeValidator(_several), Field(max_length=MAX_BUDGETS)] | None = None
    """Those to measure. By default 1, 2, 4, 10, 20, 40 and 100, up to the mean size of a profile."""
    seed: NonNegativeInt = 0
    """For splits and training. The draws of a release come from the guard's secret."""

    @field_validator("defender")
    @classmethod
    def _known_defenders(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            DEFENDERS[name]
        return names


class AuditSettings(FitSettings):
    budget: Budget = 4
    """The budget of the headline."""
    mechanisms: Names | None = None
    """Those to compare with the default. By default AttriGuard and every baseline."""
    policies: Annotated[tuple[Policy, ...], BeforeValidator(_several), Field(min_length=1)] = POLICIES
    """The first is that of the headline."""
