"""The base of every group of settings: declared once, for Python, TOML, the CLI and manifests."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from shieldwall.errors import InputError


class Settings(BaseModel):
    """Immutable, refuses unknown keys, and lists every problem in one `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(f"Invalid {_spoken(type(self).__name__)}: {describe(error)}") from None


def describe(error: ValidationError) -> str:
    """Every problem that pydantic found, on one line."""
    problems = []
    for problem in error.errors():
        where = ".".join(str(part) for part in problem["loc"])
        unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        what = "no such setting" if unknown else problem["msg"].removeprefix("Value error, ").rstrip(".")
        problems.append(f"{where}: {what}" if where else what)
    text = "; ".join(problems)
    return text if text.endswith("?") else f"{text}."


def _spoken(name: str) -> str:
    return "settings" if name.endswith("Settings") else name
