"""Shieldwall: build, attack and measure adversarial defenses."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shieldwall.errors import InputError

if TYPE_CHECKING:
    from shieldwall import attacks, data, models, privacy, transforms
    from shieldwall.building import build, select, train_member
    from shieldwall.defense import Defense, Member, load
    from shieldwall.evaluation import evaluate
    from shieldwall.report import Report

__all__ = [
    "Defense",
    "InputError",
    "Member",
    "Report",
    "attacks",
    "build",
    "data",
    "evaluate",
    "load",
    "models",
    "privacy",
    "select",
    "train_member",
    "transforms",
]

_HOMES = {
    "Defense": "defense",
    "Member": "defense",
    "load": "defense",
    "evaluate": "evaluation",
    "Report": "report",
    "build": "building",
    "select": "building",
    "train_member": "building",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `shieldwall --help` does not wait for torch.
    if name in _HOMES:
        return getattr(import_module(f"shieldwall.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"shieldwall.{name}")
    raise AttributeError(f"module 'shieldwall' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
