"""Results on stdout. Users' text is printed as it is, never read as markup or terminal codes."""

import json
from collections.abc import Iterable, Sequence
from typing import Any


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=1, allow_nan=False))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Columns aligned with spaces and never wrapped, so that `grep` and `awk` work on them."""
    cells = [[_printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(_printable(line))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def _printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
