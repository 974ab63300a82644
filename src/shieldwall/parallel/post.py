"""Packing values for workers that have neither the files nor the registered parts of this process."""

import io
import logging
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module
from typing import Any, NamedTuple

import ray
from ray import cloudpickle

from shieldwall.errors import InputError
from shieldwall.registry import Registry

log = logging.getLogger(__name__)

_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


class Parcel(NamedTuple):
    content: bytes
    references: list[Any]
    """Ray's references that `content` uses. Ray keeps their objects only while it can see them."""


class Post:
    """Pickles that name registered and shared values, and carry the code of modules that are not installed."""

    def __init__(self, homes: list[tuple[str, str]]) -> None:
        self.registries: list[Registry[Any]] = [getattr(import_module(module), name) for module, name in homes]
        self.shared: dict[int, tuple[object, Any]] = {}
        self._received: dict[Any, object] = {}

    def packed_entries(self) -> dict[tuple[int, str], Parcel]:
        packed = {}
        for key, entry in self._entries():
            try:
                packed[key] = self.pack(entry, by_name=False)
            except InputError as error:
                # It may well be one that these jobs do not use.
                log.warning("The workers will not know %s. %s", key[1], error)
        return packed

    def register(self, entries: dict[tuple[int, str], Parcel]) -> None:
        for (index, name), parcel in entries.items():
            if name not in (registry := self.registries[index]):
                entry = self.unpack(parcel)
                # Unpacking imports an installed plugin, which then registers itself.
                if name not in registry:
                    registry.add(name, entry)

    def pack(self, value: object, by_name: bool = True) -> Parcel:
        named = {id(entry): key for key, entry in self._entries()} if by_name else {}
        file, references, shared = io.BytesIO(), [], self.shared

        class Pickler(cloudpickle.CloudPickler):
            def persistent_id(self, value: object) -> str | None:
                if id(value) in named:
                    return "entry {} {}".format(*named[id(value)])
                if id(value) in shared or isinstance(value, ray.ObjectRef):
                    references.append(shared[id(value)][1] if id(value) in shared else value)
                    return f"{'shared' if id(value) in shared else 'reference'} {len(references) - 1} "
                return None

            def reducer_override(self, value: Any) -> Any:
                module = value if isinstance(value, type(sys)) else sys.modules.get(getattr(value, "__module__", ""))
                if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value() and _is_own(module):
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
                return super().reducer_override(value)

        try:
            with ExitStack() as stack:
                Pickler(file).dump(value)
        except (pickle.PicklingError, TypeError, RuntimeError, ValueError) as error:
            raise InputError(f"Your model or plugin cannot be sent to a cluster: {error}. Run without one.") from None
        return Parcel(file.getvalue(), references)

    def unpack(self, parcel: Parcel) -> Any:
        def resolve(key: str) -> object:
            kind, index, name = key.split(" ", 2)
            if kind == "entry":
                return self.registries[int(index)][name]
            reference = parcel.references[int(index)]
            if kind == "shared" and reference not in self._received:
                self._received[reference] = self.unpack(ray.get(reference))()
            return self._received[reference] if kind == "shared" else reference

        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(resolve)

        return Unpickler(io.BytesIO(parcel.content)).load()

    def _entries(self) -> Iterator[tuple[tuple[int, str], object]]:
        return (((i, name), entry) for i, registry in enumerate(self.registries) for name, entry in registry.items())


def registry_homes() -> list[tuple[str, str]]:
    homes: dict[int, tuple[str, str]] = {}
    # Modules are listed as their imports finish, so the first that has a registry is the one that made it.
    for module in [name for name in sys.modules if name.startswith("shieldwall.")]:
        for name, value in vars(sys.modules[module]).items():
            if type(value) is Registry:
                homes.setdefault(id(value), (module, name))
    return list(homes.values())


def _is_own(module: Any) -> bool:
    """Whether this is a user's Python file, which the workers cannot be expected to have."""
    path = str(vars(module).get("__file__"))
    library = module.__name__.partition(".")[0] in ("shieldwall", "torch", "numpy")
    return path.endswith(".py") and not library and not path.startswith(_INSTALLED) and module.__name__ in sys.modules
