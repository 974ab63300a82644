"""Ratings as they were read, with what it takes to hand protected ones back in the same form."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from shieldwall.errors import InputError
from shieldwall.privacy.draws import keys_of
from shieldwall.privacy.ratings import Array, Ratings
from shieldwall.privacy.tables.added_times import draw_times
from shieldwall.privacy.tables.cells import as_text, canonical_ranks, row_numbers
from shieldwall.privacy.tables.output import Rows, holds_types, write_rows
from shieldwall.privacy.tables.scales import LIKES, TOLERANCE, Scale, spell_scale
from shieldwall.privacy.tables.times import Clock
from shieldwall.privacy.tables.wording import listed

BLOCK = 2**19
ACTIONS = ("add", "change", "remove")


@dataclass(frozen=True)
class Field:
    name: str
    type: pa.DataType | None = None
    """None where the source had no types."""
    label: Any = None
    """A DataFrame's own name for it, which need not be text."""
    dtype: Any = None


@dataclass(frozen=True)
class Times:
    ticks: Array
    """One for each stored rating."""
    latest: Array
    """One for each user, counting rows without a rating."""
    clock: Clock


@dataclass(frozen=True)
class Source:
    ratings: Ratings
    understood: list[str]
    dropped: list[str] = field(default_factory=list)
    """The columns that are never written."""
    fields: dict[str, Field] = field(default_factory=lambda: {role: Field(role) for role in ("user", "item", "rating")})
    """The columns that are written, by role, in the source's order."""
    times: Times | None = None

    def like(self, protected: Ratings, keys: Array) -> Any:
        """A DataFrame for a DataFrame, a matrix for a matrix, and otherwise an Arrow table."""
        table = self._rows(protected, keys, typed=True).table()
        if self.fields["user"].dtype is not None:
            return _as_frame(table, list(self.fields.values()))
        for position, each in enumerate(self.fields.values()):
            if each.type is not None and _holder(each.type) != each.type:
                cells = table[position].dictionary_encode() if pa.types.is_dictionary(each.type) else table[position]
                with suppress(pa.ArrowInvalid):  # Added items may outgrow the type of a dictionary's indices.
                    cells = cells.cast(each.type)
                table = table.set_column(position, each.name, cells)
        return table

    def write(self, protected: Ratings, keys: Array, path: str | os.PathLike[str]) -> None:
        write_rows(self._rows(protected, keys, holds_types(Path(path))), Path(path))

    def edits(self, protected: Ratings) -> pa.Table:
        return self._edits(protected, typed=True).table()

    def write_edits(self, protected: Ratings, path: str | os.PathLike[str]) -> None:
        """The list undoes the protection, so only its owner may read it."""
        write_rows(self._edits(protected, holds_types(Path(path))), Path(path), private=True)

    def _rows(self, protected: Ratings, keys: Array, typed: bool) -> Rows:
        pairing = _Pairing(self.ratings, protected)
        words = self._vocabularies(pairing, typed)
        hashes = keys_of(pairing.items.fill_null("").cast(pa.binary()).to_pylist()) if self.times else None

        def blocks() -> Iterator[list[pa.Array]]:
            for span in pairing.spans():
                cells, order = pairing.cells(protected, span)
                users, items = np.divmod(cells, pairing.width)
                columns = {"user": users, "item": items, "rating": _stored(protected, span)[order] - 1}
                block = {role: pa.array(codes) for role, codes in columns.items()}
                if self.times and hashes is not None:
                    ticks = _ticks(self.times, pairing, span, cells, keys[users] ^ hashes[items])
                    times = self.times.clock.cells(ticks)
                    block["time"] = _cast(times, self.fields["time"].type) if typed else times
                yield [block[role] for role in self.fields]

        return Rows([each.name for each in self.fields.values()], [words.get(role) for role in self.fields], blocks())

    def _edits(self, protected: Ratings, typed: bool) -> Rows:
        pairing = _Pairing(self.ratings, protected)
        words = self._vocabularies(pairing, typed)

        def blocks() -> Iterator[list[pa.Array]]:
            for span in pairing.spans():
                # Both levels in one number, so that one sparse sum pairs them.
                old, new = (pairing.block(side, span, _stored(side, span).astype(np.int32)) for side in pairing.sides)
                both = (old * 256 + new).tocoo()
                before, after = np.divmod(both.data, 256)
                edited = before != after
                before, after = before[edited], after[edited]
                yield [
                    pa.array(both.row[edited] + span.start),
                    pa.array(both.col[edited]),
                    pa.array((before > 0).astype(np.int8) + (after == 0)),
                    *(pa.array(levels - 1, mask=levels == 0) for levels in (before, after)),
                ]

        names = ["user", "item", "action", "old_rating", "new_rating"]
        return Rows(
            names, [words["user"], words["item"], pa.array(ACTIONS), words["rating"], words["rating"]], blocks()
        )

    def _vocabularies(self, pairing: "_Pairing", typed: bool) -> dict[str, pa.Array]:
        users = row_numbers(len(self.ratings)) if self.ratings.users is None else self.ratings.users
        scale = self.ratings.scale
        if not typed:
            return {"user": users, "item": pairing.items, "rating": pa.array(spell_scale(scale))}
        rating = self.fields.get("rating", Field("rating"))
        return {
            "user": _cast(users, self.fields["user"].type),
            "item": _typed_items(pairing.items, self.fields["item"].type),
            "rating": _typed_scale(scale, rating.type),
        }


class _Pairing:
    """Original and protected ratings over one order of items, in which an added item has no special place."""

    def __init__(self, original: Ratings, protected: Ratings) -> None:
        if len(original) != len(protected) or original.scale != protected.scale:
            raise ValueError("Protected ratings must have the source's users and scale.")
        self.sides = original, protected
        self.width = max(1, len(protected.items))
        items = protected.items.cast(pa.string())
        self.ranks = canonical_ranks(items)
        used = np.zeros(len(items), bool)
        used[: len(original.items)] = used[protected.levels.indices] = True
        order = np.argsort(self.ranks)
        self.items = items.take(pa.array(order, mask=~used[order]))

    def spans(self) -> Iterator[slice]:
        """Runs of users with about BLOCK ratings. There is always one."""
        ends = np.cumsum(np.maximum(*(side.sizes for side in self.sides)), dtype=np.int64)
        cuts = np.unique(np.searchsorted(ends, np.arange(BLOCK, ends[-1] if len(ends) else 0, BLOCK))).tolist()
        return (slice(start, stop) for start, stop in zip([0, *cuts], [*cuts, len(ends)], strict=True))

    def block(self, side: Ratings, span: slice, values: Array) -> csr_array:
        starts = side.levels.indptr[span.start : span.stop + 1]
        columns = self.ranks[side.levels.indices[starts[0] : starts[-1]]]
        block = csr_array((values, columns, starts - starts[0]), (len(starts) - 1, self.width))
        block.sort_indices()
        return block

    def cells(self, side: Ratings, span: slice) -> tuple[Array, Array]:
        """user x width + item for each rating, rising, and where each is among the span's stored values."""
        block = self.block(side, span, np.arange(len(_stored(side, span))))
        users = np.repeat(np.arange(span.start, span.stop), np.diff(block.indptr))
        return users * self.width + block.indices, block.data


def _stored(ratings: Ratings, span: slice, values: Array | None = None) -> Array:
    starts = ratings.levels.indptr
    return (ratings.levels.data if values is None else values)[starts[span.start] : starts[span.stop]]


def _ticks(times: Times, pairing: _Pairing, span: slice, cells: Array, seeds: Array) -> Array:
    """Kept and changed ratings keep their times. Added ones draw theirs."""
    original = pairing.sides[0]
    real, order = pairing.cells(original, span)
    ticks = _stored(original, span, times.ticks)[order]
    found = np.searchsorted(real, cells)
    result = np.append(ticks, 0)[found]
    if (added := np.append(real, -1)[found] != cells).any():
        idle = span.start + np.flatnonzero(np.diff(original.levels.indptr[span.start : span.stop + 1]) == 0)
        ticks, owners = np.append(ticks, times.latest[idle]), np.append(real // pairing.width, idle)
        result[added] = draw_times(ticks, owners, cells[added] // pairing.width, seeds[added], times.clock)
    return result


def _cast(cells: pa.Array, kind: pa.DataType | None) -> pa.Array:
    if kind is None:
        return cells
    if pa.types.is_decimal(cells.type):  # Through text, since the direct cast to floats is inexact.
        cells = cells.cast(pa.string())
    return cells.cast(_holder(kind), safe=False)


def _holder(kind: pa.DataType) -> pa.DataType:
    """The plain type in which a column is put together."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if pa.types.is_string_view(kind) else kind


def _typed_items(items: pa.Array, kind: pa.DataType | None) -> pa.Array:
    try:
        typed = _cast(items, kind)
        if pc.all(pc.equal(as_text(typed), items), min_count=0).as_py():
            return typed
    except pa.ArrowInvalid:
        pass
    raise InputError(
        f"The item column has type {kind}, which cannot hold all the guard's items, such as "
        f"{listed(items.drop_null()[::-1][:3].to_pylist())}. Give the ids as text, spelled as the guard has them."
    )


def _typed_scale(scale: Scale, kind: pa.DataType | None) -> pa.Array:
    """In the source's type, if that can hold the whole scale."""
    if kind is not None:
        try:
            typed = _cast(pa.array(spell_scale(scale)), kind)
            if scale == LIKES or np.allclose(typed.cast(pa.float64()).to_numpy(), scale, 0, TOLERANCE):
                return typed
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return pa.array([int(value) for value in scale] if all(value % 1 == 0 for value in scale) else scale)


def _as_frame(table: pa.Table, fields: list[Field]) -> Any:
    frame = table.to_pandas(integer_object_nulls=True)
    for position, each in enumerate(fields):
        # The old categories would show which items were removed, and their order which were added.
        if each.dtype is not None and str(each.dtype) == "category":
            frame.isetitem(position, frame.iloc[:, position].astype("category"))
        elif each.dtype is not None and table[position].type == each.type:
            frame.isetitem(position, frame.iloc[:, position].astype(each.dtype))
    frame.columns = [each.name if each.label is None else each.label for each in fields]
    return frame
