"""From (user, item, rating, time) entries, in any order and with repeats, to a matrix of levels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from shieldwall.errors import InputError
from shieldwall.privacy.ratings import Array, Ratings
from shieldwall.privacy.tables.cells import Column, number
from shieldwall.privacy.tables.scales import LIKES, Scale, to_levels
from shieldwall.privacy.tables.summary import lookalikes, summarize
from shieldwall.privacy.tables.wording import counted, quoted

MAX_ID_LENGTH = 1000
MAX_SPELLINGS = 100_000
WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

Fault: TypeAlias = Callable[[int, str], InputError]
"""Makes the error for the entry at a position."""


@dataclass(frozen=True)
class Entries:
    users: Column
    items: Column
    ratings: Column | None
    """None if each entry is a like."""
    fault: Fault
    ticks: Array | None = None


def assemble(entries: Entries, given: Scale | None) -> tuple[Ratings, Array | None, list[str]]:
    """The ratings, the time of each stored one, and what was understood."""
    users, items = entries.users, entries.items
    scale, levels, rated = _levels(entries, given)
    if given is None and not rated.any():
        raise entries.fault(0, "this and every other rating is blank. Check the column, or give `none` as its name.")
    notes = []
    if blanks := int((~rated & (items.codes > 0)).sum()):
        notes.append(f"Skipped {counted(blanks, 'row')} with a blank rating.")
    notes += lookalikes(users.texts, "user") + lookalikes(items.texts, "item")
    width = len(items.texts)
    cells = users.codes.astype(np.int64) * width + items.codes
    cells[~rated] = -1
    order = np.argsort(cells)[len(cells) - np.count_nonzero(rated) :]
    cells = cells[order]
    repeated = cells[1:] == cells[:-1]
    del cells
    if repeated.any():
        order = _resolve(order, repeated, levels, entries.ticks)
        rule = "the highest rating" if entries.ticks is None else "the latest rating, and among equal times the highest"
        if entries.ratings is None:
            rule = "one" if entries.ticks is None else "the latest"
        notes.append(f"Dropped {counted(int(repeated.sum()), 'repeat')} of a user and item, keeping {rule}.")
    if zeros := len(order) - int((kept := levels[order] > 0).sum()):
        order = order[kept]
        notes.append(f"Skipped {counted(zeros, 'row')} with rating 0, which among likes means no like.")
    sizes = np.bincount(users.codes[order], minlength=len(users.texts))
    starts = np.cumsum(sizes, dtype=np.int32)  # Code 0 is the blank id, so these start at 0.
    matrix = csr_array((levels[order], items.codes[order] - 1, starts), (len(sizes) - 1, width - 1))
    ratings = Ratings(matrix, scale, pa.concat_arrays([items.texts[1:]]), pa.concat_arrays([users.texts[1:]]))
    return ratings, None if entries.ticks is None else entries.ticks[order], summarize(ratings, given) + notes


def rating_values(column: Column, fault: Fault) -> Array:
    """The number that each distinct cell holds, or NaN."""
    if len(column.texts) > MAX_SPELLINGS:
        raise fault(0, f"this column has {len(column.texts):,} different values, so it holds no ratings. Name another.")
    texts = column.texts.to_pylist()
    values = [number(text) for text in texts]
    # Among stars, a "no" is not a rating of 0.
    if all(value in (None, 0, 1) or value != value for value in values):
        values = [WORDS.get(text.lower(), value) for text, value in zip(texts, values, strict=True)]
    if (bad := np.array([value is None for value in values])).any():
        at = int(bad[column.codes].argmax())
        raise fault(at, f"the rating {quoted(column.text(at))} is not a number. Correct it, or remove the row.")
    return np.array(values)


def _levels(entries: Entries, given: Scale | None) -> tuple[Scale, Array, Array]:
    """The scale, each entry's level, and whether it has a rating at all."""
    if (column := entries.ratings) is None:
        _check_ids(entries, rated := entries.items.codes > 0)
        return LIKES, rated.astype(np.uint8), rated
    values = rating_values(column, entries.fault)
    rated = ~np.isnan(values)[column.codes]
    _check_ids(entries, rated)

    def fault(marked: Array, problem: str) -> InputError:
        at = int(marked[column.codes].argmax())
        return entries.fault(at, f"the rating {column.text(at)} {problem}")

    scale, level_of = to_levels(values, np.bincount(column.codes, minlength=len(values)), given, fault)
    return scale, level_of[column.codes], rated


def _check_ids(entries: Entries, rated: Array) -> None:
    for role, column in (("user", entries.users), ("item", entries.items)):
        if (blank := rated & (column.codes == 0)).any():
            raise entries.fault(int(blank.argmax()), f"the {role} is blank. Fill it in, or remove the row.")
        if (long := pc.utf8_length(column.texts).to_numpy() > MAX_ID_LENGTH).any():
            problem = f"the {role} is longer than the limit of {MAX_ID_LENGTH:,} characters. Is this the right column?"
            raise entries.fault(int(long[column.codes].argmax()), problem)


def _resolve(order: Array, repeated: Array, levels: Array, ticks: Array | None) -> Array:
    """Keeps one entry of each run. The choice must not depend on row order, or two releases could differ."""
    follows, precedes = np.append(False, repeated), np.append(repeated, False)
    places = np.flatnonzero(follows | precedes)
    rivals = order[places]
    merits = [levels[rivals]] if ticks is None else [levels[rivals], ticks[rivals]]
    order[places] = rivals[np.lexsort((*merits, np.cumsum(~follows[places])))]
    return order[~precedes]
