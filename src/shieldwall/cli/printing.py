"""Results on stdout. Users' text is printed as it is, never read as markup or terminal codes."""

import json
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any, TextIO

_reserved: ContextVar[TextIO | None] = ContextVar("reserved", default=None)


@contextmanager
def only_json() -> Iterator[None]:
    """Keep stdout for `print_json`. What a plugin prints goes to stderr."""
    token = _reserved.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _reserved.reset(token)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=1, allow_nan=False), file=_reserved.get())


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Columns aligned with spaces and never wrapped, so that `grep` and `awk` work on them."""
    cells = [[_printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_lines(lines: Iterable[str], file: TextIO | None = None) -> None:
    for line in lines:
        print(_printable(line), file=file)


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    # Python counts only the plain space as printable, but others are common in the names of screenshots.
    return "".join(each if unicodedata.category(each) == "Zs" else _escaped(each) for each in text)


def _escaped(character: str) -> str:
    return character if character.isprintable() else repr(character)[1:-1]
