"""Hiding a private attribute from classifiers that read someone's ratings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shieldwall.privacy.auditing import Audit, audit
    from shieldwall.privacy.fitting import fit
    from shieldwall.privacy.guard import Guard, load
    from shieldwall.privacy.measuring import register_attacker
    from shieldwall.privacy.release import Release
    from shieldwall.privacy.synthetic import synthetic_ratings

__all__ = ["Audit", "Guard", "Release", "audit", "fit", "load", "register_attacker", "synthetic_ratings"]

_HOMES = {
    "Audit": "auditing",
    "audit": "auditing",
    "fit": "fitting",
    "Guard": "guard",
    "load": "guard",
    "register_attacker": "measuring",
    "Release": "release",
    "synthetic_ratings": "synthetic",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that protecting does not wait for what only training needs.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
