"""Cells as text, as numbers, and as codes into their distinct values."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shieldwall.errors import InputError
from shieldwall.privacy.ratings import Array

BLANKS = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "none", "null", "\\n", "-", "--", "?")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
FORMULA = r"^'*[=+\-@\t\r]"
SIGNED_NUMBER = r"^[+-]\d+(\.\d+)?$"


@dataclass(frozen=True)
class Column:
    texts: pa.Array
    """The distinct cells in canonical order. The first is always the empty one."""
    codes: Array
    """For each row, a position in `texts`."""
    type: pa.DataType

    def text(self, row: int) -> str:
        return self.texts[self.codes[row]].as_py()


class ColumnBuilder:
    """Gathers a column batch by batch, so that its text is never held once for each row."""

    def __init__(self, typed: bool) -> None:
        self._typed = typed
        self._type = pa.string()
        self._values: list[pa.Array] = [pa.array([""])]
        self._codes: list[Array] = []

    def add(self, cells: pa.Array) -> None:
        if cells.type == pa.uuid():
            cells = pa.array([object_text(value) for value in cells.to_pylist()])
        self._type = cells.type
        cells = plain(cells)
        encoded = (cells if is_number(cells.type) else as_text(cells)).dictionary_encode(null_encoding="encode")
        self._values.append(as_text(encoded.dictionary))
        self._codes.append(encoded.indices.to_numpy())

    def finish(self) -> Column:
        merged = pa.chunked_array(self._values).dictionary_encode().combine_chunks()
        cleaned = (merged.dictionary if self._typed else clean(merged.dictionary)).dictionary_encode()
        ranks = canonical_ranks(cleaned.dictionary)
        final = ranks[cleaned.indices.to_numpy()][merged.indices.to_numpy()]
        starts = np.cumsum([len(values) for values in self._values])
        codes = [final[start:][codes] for start, codes in zip(starts, self._codes, strict=False)]
        self._values, self._codes = [], []
        texts = cleaned.dictionary.take(np.argsort(ranks))
        return Column(texts, np.concatenate([np.empty(0, np.int32), *codes]), self._type)


def column_of(cells: pa.Array) -> Column:
    builder = ColumnBuilder(typed=True)
    builder.add(cells)
    return builder.finish()


def canonical_ranks(texts: pa.Array) -> Array:
    """Shorter first, then by character, which puts 9 before 10 and u9 before u10."""
    table = pa.table({"length": pc.binary_length(texts), "text": texts})
    order = pc.sort_indices(table, [("length", "ascending"), ("text", "ascending")]).to_numpy()
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return ranks


def row_numbers(count: int) -> pa.Array:
    """The ids of a matrix's rows or columns."""
    return pa.array(np.arange(count)).cast(pa.string())


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())


def plain(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def as_arrow(values: Any) -> pa.Array:
    """A list, array or pandas column as one Arrow array."""
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # Python objects of several types.
        cells = pa.array([object_text(value) for value in values], pa.string())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def object_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or (not isinstance(value, str) and str(value).lower() in BLANKS) else str(value)


def as_text(cells: pa.Array) -> pa.Array:
    """Missing cells are empty, and the number 7.0 is the id 7."""
    cells = plain(cells)
    if cells.type == pa.float64():
        encoded = cells.dictionary_encode(null_encoding="encode")
        return pa.array([object_text(value) for value in encoded.dictionary.to_pylist()], "string").take(
            encoded.indices
        )
    if pa.types.is_floating(cells.type):
        return as_text(cells.cast(pa.string()).cast(pa.float64()))
    try:
        return cells.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"A column of type {cells.type} is neither text nor numbers. Convert it to text.") from None


def number(text: str) -> float | None:
    """NaN for a blank cell, None for one that holds no number. A decimal comma is as good as a point."""
    text = unicodedata.normalize("NFKC", text).strip().lower()
    if text in BLANKS:
        return math.nan
    if NUMBER.fullmatch(text) and math.isfinite(value := float(text.replace(",", "."))):
        return value
    return None


def all_numbers(texts: Iterable[str]) -> bool:
    """Whether there are numbers here, and nothing else but blanks."""
    values = [number(text) for text in texts]
    return None not in values and any(value == value for value in values)


def inert(texts: pa.Array) -> pa.Array:
    """An apostrophe keeps a spreadsheet from running text that starts like a formula."""
    return pc.if_else(_needs_apostrophe(texts), pc.binary_join_element_wise("'", texts, ""), texts)


def clean(texts: pa.Array) -> pa.Array:
    """A file's cells without the spaces around them, or the apostrophe that `inert` put."""
    texts = pc.utf8_trim_whitespace(texts)
    if not pc.any(marked := pc.starts_with(texts, "'")).as_py():
        return texts
    rest = pc.utf8_slice_codeunits(texts, 1)
    return pc.if_else(pc.and_(marked, _needs_apostrophe(rest)), rest, texts)


def _needs_apostrophe(texts: pa.Array) -> pa.Array:
    return pc.and_not(pc.match_substring_regex(texts, FORMULA), pc.match_substring_regex(texts, SIGNED_NUMBER))
