"""From the cells of one attribute to its values: merging spellings, and binning numbers."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from shieldwall.errors import InputError
from shieldwall.privacy.ratings import Array, Attribute
from shieldwall.privacy.tables.cells import BLANKS, Column, canonical_ranks, number
from shieldwall.privacy.tables.wording import listed, quoted

UNDISCLOSED = {*BLANKS, "unknown", "undisclosed", "not disclosed", "unspecified", "missing", "prefer not to say"}
MAX_NUMBERS = 12
MAX_BINS = 20
QUANTITIES = r"(?<![a-z])(age|years?|income|salary)(?![a-z])"

Bins: TypeAlias = int | str | Sequence[float]


@dataclass(frozen=True)
class Labels:
    """One attribute, for each row of a table."""

    name: str
    values: list[str]
    codes: Array
    """Positions in `values`, or -1."""

    @classmethod
    def of(cls, name: str, column: Column) -> "Labels":
        """Spellings that differ in case or spacing are one value, named by the commonest of them."""
        texts = [" ".join(unicodedata.normalize("NFC", text).split()) for text in column.texts.to_pylist()]
        texts = [re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", text) for text in texts]
        names: dict[str, str] = {}
        for position in np.argsort(-np.bincount(column.codes, minlength=len(texts)), kind="stable"):
            if (key := texts[position].casefold()) not in UNDISCLOSED:
                names.setdefault(key, texts[position])
        values = sorted(names.values(), key=str.casefold)
        if all(number(value) is not None for value in values):
            values.sort(key=lambda value: number(value) or 0)
        elif all(re.search(r"\d", value) for value in values):
            values = [values[at] for at in np.argsort(canonical_ranks(pa.array(values, pa.string())))]
        positions = {value.casefold(): position for position, value in enumerate(values)}
        return cls(name, values, np.array([positions.get(text.casefold(), -1) for text in texts])[column.codes])

    def at(self, rows: Array) -> "Labels":
        """These rows, where -1 is no row, with only the values that occur in them."""
        codes = np.append(self.codes, -1)[rows]
        used = np.unique(codes[codes >= 0])
        return Labels(
            self.name, [self.values[at] for at in used], np.where(codes < 0, -1, np.searchsorted(used, codes))
        )

    @property
    def numeric(self) -> bool:
        return sum(number(value) is not None for value in self.values) > 0.8 * len(self.values)

    @property
    def needs_bins(self) -> bool:
        """Many numbers are a quantity, unless they count up from 0 or 1 as the codes of classes do."""
        if len(self.values) <= MAX_NUMBERS or not self.numeric:
            return False
        whole = [int(value) for value in self.values if value.isdecimal() and len(value) < 10]
        codes = len(whole) == len(self.values) and min(whole) <= 1 and max(whole) <= 1.2 * len(whole)
        return not codes or re.search(QUANTITIES, self.name.lower()) is not None

    def binned(self, bins: int | list[float]) -> "Labels":
        parsed = [number(value) for value in self.values]
        if words := [value for value, each in zip(self.values, parsed, strict=True) if each is None]:
            raise InputError(
                f"Cannot bin {quoted(self.name)}: it holds {listed(words, 3)}. Make those numbers or blank."
            )
        if unclear := [value for value in self.values if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", value)]:
            raise InputError(
                f"In {quoted(unclear[0])}, the comma may mark thousands or decimals. Write numbers without it."
            )
        numbers = np.array(parsed, float)
        edges = np.array(bins) if isinstance(bins, list) else _quantiles(numbers[self.codes[self.codes >= 0]], bins)
        whole = not (numbers % 1).any() and not (edges % 1).any()
        spans = [f"{a:.10g} to {b - 1:.10g}" if whole else f"{a:.10g} to under {b:.10g}" for a, b in pairwise(edges)]
        names = [f"under {edges[0]:.10g}", *spans, f"{edges[-1]:.10g} and over"]
        codes = np.append(np.searchsorted(edges, numbers, "right"), -1)[self.codes]
        return Labels(self.name, names, codes).at(np.arange(len(codes)))


def _quantiles(numbers: Array, count: int) -> Array:
    """The values at which to cut for shares that are as equal as ties allow."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) < 2:
        return distinct
    below = np.cumsum(counts)[:-1] / len(numbers)
    return np.unique([distinct[1 + np.abs(below - part / count).argmin()] for part in range(1, count)])


def parse_bins(bins: Bins) -> int | list[float]:
    """A count of quantile bins, or the edges."""
    if isinstance(bins, int | np.integer) or (isinstance(bins, str) and bins.strip().isdecimal()):
        if 2 <= int(bins) <= MAX_BINS:
            return int(bins)
    else:
        try:
            edges = [float(edge) for edge in (bins.strip(", ").split(",") if isinstance(bins, str) else bins)]
        except (ValueError, TypeError):
            edges = []
        if edges and np.isfinite(edges).all() and (np.diff(edges) > 0).all():
            return edges
    raise InputError(
        f"Cannot use the bins {bins!r}. Give a count from 2 to {MAX_BINS}, or rising edges such as 18,35,50. "
        "End a single edge with a comma."
    )


def joined(parts: list[Labels]) -> Attribute:
    """Several attributes as one. It is undisclosed where any of them is."""
    disclosed = np.all([part.codes >= 0 for part in parts], axis=0)
    combined = np.zeros(np.count_nonzero(disclosed), np.int64)
    for part in parts:
        _, first, combined = np.unique(combined * len(part.values) + part.codes[disclosed], True, True)
    labels = np.full(len(disclosed), -1)
    labels[disclosed] = combined
    examples = np.flatnonzero(disclosed)[first]
    values = tuple(", ".join(part.values[part.codes[row]] for part in parts) for row in examples)
    return Attribute(", ".join(part.name for part in parts), values, labels)
