"""Measurements as rows of named values, and the ways to pick, tabulate and draw them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from statistics import fmean
from typing import Any

from shieldwall.records import Chart, Table

Row = dict[str, Any]
NO_SUCH_ROWS = "this scale has no such measurement"


class Unmeasured(Exception):
    """What was asked for has not been measured. The message says why."""


class Rows:
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._rows = list(rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __add__(self, other: "Rows") -> "Rows":
        return Rows([*self, *other])

    def __getitem__(self, key: str) -> list[Any]:
        """The values under `key`, of which there is at least one."""
        if values := [row[key] for row in self if row.get(key) is not None]:
            return values
        raise Unmeasured(NO_SUCH_ROWS)

    def where(self, **wanted: Any) -> "Rows":
        """The rows with these values. A tuple allows any of its values, and a function is a test."""
        return Rows(row for row in self if all(_matches(row.get(key), value) for key, value in wanted.items()))

    def by(self, *keys: str) -> dict[Any, "Rows"]:
        """Groups, in the order in which they appear. With several keys, they are named by tuples."""
        groups: dict[Any, Rows] = {}
        for row in self:
            values = tuple(row[key] for key in keys)
            groups.setdefault(values if len(keys) > 1 else values[0], Rows())._rows.append(row)
        return groups

    def mean(self, key: str) -> float:
        return fmean(self[key])

    def table(self, name: str, columns: Mapping[str, str], folded: bool = False) -> Table:
        """A heading is its key, with spaces for underscores."""
        return Table(name, columns, [[row.get(key.replace(" ", "_")) for key in columns] for row in self], folded)

    def chart(
        self, name: str, x: str, y: str, line: str, spread: bool = False, even: bool = False, **options: Any
    ) -> Chart:
        """The mean of `y` against `x`, for each value of `line`.

        `spread` shades from the lowest to the highest. `even` spaces the numbers in `x` evenly, each with a tick.
        """
        places, cells = list(self.by(x)), self.where(**{y: lambda value: value is not None}).by(line, x)

        def traced(label: Any, summarize: Callable[[list[float]], float]) -> list[float | None]:
            return [summarize(cells[label, place][y]) if (label, place) in cells else None for place in places]

        labels = list(self.by(line))
        lines = {str(label): traced(label, fmean) for label in labels}
        bands = {str(label): (traced(label, min), traced(label, max)) for label in labels if spread}
        ticks = [f"{place:g}" for place in places] if even else places
        return Chart(name, x.replace("_", " "), y.replace("_", " "), ticks, lines, bands=bands, **options)


def _matches(value: Any, wanted: Any) -> bool:
    if callable(wanted):
        return bool(wanted(value))
    return value in wanted if isinstance(wanted, tuple) else bool(value == wanted)
