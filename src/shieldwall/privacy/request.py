"""What someone asks of a guard. The same names serve Python and the command line."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_args

import numpy as np
from pydantic import BeforeValidator, NonNegativeFloat, NonNegativeInt, field_validator

from shieldwall.errors import InputError, unknown_name
from shieldwall.privacy.ratings import Array
from shieldwall.privacy.tables.cells import as_arrow, as_text
from shieldwall.settings import Settings

PolicyName = Literal["modify-add", "modify-exist", "add-new"]
POLICIES: tuple[PolicyName, ...] = get_args(PolicyName)
MAX_BUDGET = 10_000


def spelled(name: Any) -> Any:
    """The paper writes Modify_Add."""
    return name.strip().lower().replace("_", "-") if isinstance(name, str) else name


Policy = Annotated[PolicyName, BeforeValidator(spelled)]


class Request(Settings):
    budget: float | str = 4.0
    """Edits a user on average, or a share of each profile, such as "10%"."""
    mechanism: Annotated[Literal["hardened", "attriguard"], BeforeValidator(spelled)] = "hardened"
    policy: Policy = "modify-add"
    max_edits: NonNegativeInt | None = None
    """No user gets more, whatever the draw."""
    locked: tuple[str, ...] = ()
    """Ids of items that are never added, changed or removed."""
    target: Literal["uniform", "prior"] | dict[str, NonNegativeFloat] | tuple[NonNegativeFloat, ...] | None = None
    """How often AttriGuard should make its classifier give each value. By default the prior."""

    @field_validator("budget")
    @classmethod
    def _a_count_or_a_share(cls, budget: float | str) -> float | str:
        text = str(budget).strip()
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            number = -1
        if not 0 <= number <= MAX_BUDGET:
            raise ValueError(f"give 0 to {MAX_BUDGET:,} edits a user, or a share such as 10%, not {text!r}")
        return f"{number:g}%" if text.endswith("%") else number

    @field_validator("locked", mode="before")
    @classmethod
    def _as_ids(cls, items: Any) -> Any:
        items = () if items is None else [items] if np.isscalar(items) else items
        if not isinstance(items, Iterable):
            raise ValueError(f"give the ids of items, not a {type(items).__name__}")
        # As the ratings' own ids are read, so that 7.0 locks the item 7.
        return as_text(as_arrow(items.tolist() if hasattr(items, "tolist") else list(items))).to_pylist()

    @field_validator("target", mode="before")
    @classmethod
    def _plain(cls, target: Any) -> Any:
        if isinstance(target, str | None) and spelled(target) in (None, "uniform", "prior"):
            return spelled(target)
        try:
            weights = np.array(list(target.values() if isinstance(target, dict) else target), float)
        except (TypeError, ValueError):
            weights = np.array([-1.0])
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("give prior, uniform, or a finite weight of 0 or more for each value")
        return dict(zip(map(str, target), weights, strict=True)) if isinstance(target, dict) else weights.tolist()

    def model_post_init(self, _: Any) -> None:
        if self.target is not None and self.mechanism != "attriguard":
            raise ValueError("target applies to the attriguard mechanism only")

    @property
    def modifies(self) -> bool:
        return self.policy != "add-new"

    @property
    def adds(self) -> bool:
        return self.policy != "modify-exist"

    def budgets(self, sizes: Array) -> Array:
        if isinstance(self.budget, str):
            return sizes * (float(self.budget[:-1]) / 100)
        return np.full(len(sizes), self.budget)

    def distribution(self, values: tuple[str, ...], prior: Array) -> Array:
        if self.target in (None, "prior"):
            weights = prior
        elif self.target == "uniform":
            weights = np.ones(len(values))
        elif isinstance(self.target, dict):
            for unknown in sorted(self.target.keys() - set(values)):
                raise unknown_name("target value", unknown, values)
            weights = np.array([self.target.get(value, 0.0) for value in values])
        else:
            weights = np.array(self.target)
        if len(weights) != len(values) or not weights.any():
            raise InputError(f"The target needs a weight for each of the {len(values)} values, and one above 0.")
        return weights / weights.sum()
