"""Things looked up by name, so that stored files and command lines never hold import paths."""

import inspect
from collections.abc import Iterator, Mapping
from typing import TypeVar

from shieldwall.errors import InputError, unknown_name

T = TypeVar("T")


class Registry(Mapping[str, T]):
    def __init__(self, kind: str, remedy: str = "") -> None:
        self._kind = kind
        self._remedy = remedy
        self._entries: dict[str, T] = {}

    def add(self, name: str, entry: T) -> T:
        if name in self._entries:
            raise InputError(f"The {self._kind} name {name!r} is taken. Choose another.")
        self._entries[name] = entry
        return entry

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            raise unknown_name(self._kind, name, self._entries, self._remedy)
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def summary(entry: object) -> str:
    """The first line of a docstring, which is how `shieldwall list` describes an entry."""
    return (inspect.getdoc(entry) or "").partition("\n")[0]
