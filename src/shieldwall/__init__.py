"""Shieldwall: build, attack and measure adversarial defenses."""

from collections.abc import Callable, Mapping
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


def lazy_names(package: str, public: list[str], homes: Mapping[str, str]) -> tuple[Callable[[str], Any], Any]:
    """A package's `__getattr__` and `__dir__`. A public name that `homes` puts in no module is a module itself."""

    def find(name: str) -> Any:
        if name not in public:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{homes.get(name, name)}")
        return getattr(module, name) if name in homes else module

    return find, public.copy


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

# Imported on first use, so that `shieldwall --help` does not wait for torch.
if not TYPE_CHECKING:
    __getattr__, __dir__ = lazy_names(__name__, __all__, _HOMES)
