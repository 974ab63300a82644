"""Tables with a row for each user and a column for each item."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shieldwall.errors import InputError
from shieldwall.privacy.ratings import Array, Ratings
from shieldwall.privacy.tables.cells import ColumnBuilder, all_numbers, as_text, column_of, is_number, number
from shieldwall.privacy.tables.entries import WORDS, Entries, assemble, rating_values
from shieldwall.privacy.tables.headers import PERSONAL, simplified
from shieldwall.privacy.tables.long_tables import field_of, header_note, unwritten
from shieldwall.privacy.tables.roles import missing
from shieldwall.privacy.tables.scales import Scale
from shieldwall.privacy.tables.sheets import Sheet, check_count
from shieldwall.privacy.tables.source import Field, Source
from shieldwall.privacy.tables.wording import quoted

TOTALS = {"total", "totals", "grandtotal", "sum", "average", "mean", "count"}


class WideRatings(Ratings):
    """Each item was a column, so one of them may really be the attribute."""


def read_wide(sheet: Sheet, roles: dict[str, int], private: Collection[int], given: Scale | None) -> Source:
    others = [column for column in sheet.used if column not in roles.values() and column not in private]
    # Beside numbers, a column of yes and no says something about the user. Without any, it holds likes.
    words = () if any(all_numbers(sheet.cells(column)) for column in others) else WORDS
    items = [column for column in others if _holds_ratings(sheet, column, words)]
    if len(items) < 2:
        raise missing(sheet, "item")
    names = [sheet.names[column] for column in items]
    if (twice := Counter(names).most_common(1)[0])[1] > 1:
        raise InputError(f"{sheet.origin} has two columns named {quoted(twice[0])}. Merge or rename them.")

    zero_is_rating = 0 in given if given else _blanks_outnumber_zeros(sheet, items)
    user_cells, rating_cells = ColumnBuilder(sheet.typed), ColumnBuilder(sheet.typed)
    places: list[Array] = []
    height = total = 0
    for ids, *batch in sheet.read([roles["user"], *items]):
        user_cells.add(ids)
        by_type = defaultdict(list)
        for item, cells in enumerate(batch):
            by_type[cells.type].append(item)
        for group in by_type.values():
            filled, texts = _filled(pa.concat_arrays([batch[item] for item in group]), zero_is_rating)
            rating_cells.add(texts)
            places.append((height + filled % len(ids)) * len(items) + np.array(group)[filled // len(ids)])
            check_count(total := total + len(filled), f"{sheet.origin}, with one rating a row,")
        height += len(ids)
    rows, columns = np.divmod(np.concatenate(places), len(items))
    users, ratings, headings = user_cells.finish(), rating_cells.finish(), column_of(pa.array(names))
    if (counts := np.bincount(users.codes)[1:]).max(initial=0) > 1:
        user = quoted(users.texts[counts.argmax() + 1].as_py())
        raise InputError(f"{missing(sheet, 'item')} If each column is an item, merge the rows of the user {user}.")

    if (last := np.flatnonzero(users.codes)[-1:]).size and simplified(users.text(last[0])) in TOTALS:
        raise sheet.fault(last[0], f"{quoted(users.text(last[0]))} looks like a summary, not a user. Remove the row.")

    def fault(at: int, problem: str) -> InputError:
        return sheet.fault(rows[at], f"under {sheet.label(items[columns[at]])}, {problem}")

    values = rating_values(ratings, fault)
    rated = ~np.isnan(values[ratings.codes]) & (zero_is_rating | (values[ratings.codes] != 0))
    if given is None and not rated.any():
        raise missing(sheet, "item")
    rows, columns = rows[rated], columns[rated]
    entries = Entries(
        replace(users, codes=users.codes[rows]),
        replace(headings, codes=headings.codes[columns]),
        replace(ratings, codes=ratings.codes[rated]),
        fault,
    )
    matrix, _, understood = assemble(entries, given)
    layout = (
        f"Read {sheet.form}{header_note(sheet)}: the user in {sheet.label(roles['user'])}, and a column for each item. "
        f"{'A blank' if zero_is_rating else 'A blank or 0'} means unrated. Output has one rating a row."
    )
    user_field = field_of(sheet, "user", roles["user"], users.type)
    fields = {"user": user_field, "item": Field("item"), "rating": Field("rating")}
    return Source(WideRatings(**vars(matrix)), [layout, *understood], unwritten(sheet, {roles["user"], *items}), fields)


def _holds_ratings(sheet: Sheet, column: int, words: Collection[str]) -> bool:
    cells = Counter(sheet.cells(column))
    values = [(1 if text.lower() in words else number(text), count) for text, count in cells.items()]
    strays = sum(count for value, count in values if value is None)
    numbers = sum(count for value, count in values if value is not None and value == value)
    return strays <= numbers and simplified(sheet.names[column]) not in {"", *PERSONAL, *TOTALS}


def _blanks_outnumber_zeros(sheet: Sheet, items: list[int]) -> bool:
    cells = Counter(row[column] for row in sheet.sample for column in items)
    values = [(number(text), count) for text, count in cells.items()]
    return sum(count for value, count in values if value != value) > sum(count for value, count in values if value == 0)


def _filled(cells: pa.Array, zero_is_rating: bool) -> tuple[Array, pa.Array]:
    """The positions that may hold a rating, and their text. Most cells go here, so that memory follows the ratings."""
    if is_number(cells.type):
        empty = pc.is_null(cells, nan_is_null=True) if zero_is_rating else pc.equal(cells, 0).fill_null(True)
    else:
        cells = as_text(cells)
        empty = pc.is_in(cells, pa.array([""] if zero_is_rating else ["", "0", "0.0", "false", "False", "FALSE"]))
    rows = np.flatnonzero(~empty.to_numpy(zero_copy_only=False))
    return rows, as_text(cells.take(rows))
