"""A registered function's parameters, checked against its own signature."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from shieldwall.errors import InputError
from shieldwall.settings import describe


def settable(function: Callable[..., Any], supplied: int) -> list[inspect.Parameter]:
    """The arguments but the first `supplied` and `seed`, which come from the library."""
    arguments = list(inspect.signature(function).parameters.values())[supplied:]
    return [each for each in arguments if each.name != "seed" and each.kind is not each.VAR_KEYWORD]


def check_parameters(
    name: str, function: Callable[..., Any], given: Mapping[str, Any], supplied: int
) -> dict[str, Any]:
    """`given`, validated and completed with defaults."""
    schema = _schema(function, supplied)
    try:
        return dict(schema.model_validate(given))
    except ValidationError as error:
        known = ", ".join(schema.model_fields) or "none"
        raise InputError(f"Invalid {name}: {describe(error)} Its parameters: {known}.") from None


@cache
def _schema(function: Callable[..., Any], supplied: int) -> type[BaseModel]:
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {
        each.name: (hints.get(each.name, Any), ... if each.default is each.empty else each.default)
        for each in settable(function, supplied)
    }
    return create_model("Parameters", __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)
