"""An attacker's budget, as users write it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from shieldwall.errors import InputError


def parse_eps(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        top, _, bottom = value.partition("/")
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"Cannot read the budget {value!r}. Write it like 0.3 or 8/255.") from None


def check_budget(eps: float, norm: str) -> None:
    if norm == "linf" and eps > 1:
        raise InputError(f"A Linf budget is at most 1, since inputs lie in [0, 1]. Did you mean {eps:g}/255?")


Eps = Annotated[float, BeforeValidator(parse_eps), Field(ge=0)]
NormName = Annotated[Literal["linf", "l2"], BeforeValidator(lambda name: str(name).lower())]
