"""Reading the private attribute, and matching it to the users of the ratings."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shieldwall.errors import InputError
from shieldwall.privacy.ratings import Array, Attribute, Ratings
from shieldwall.privacy.tables.cells import Column, ColumnBuilder, as_arrow, column_of, row_numbers
from shieldwall.privacy.tables.headers import PERSONAL, USUAL_NAMES, simplified
from shieldwall.privacy.tables.labels import Bins, Labels, joined, parse_bins
from shieldwall.privacy.tables.long_tables import header_note
from shieldwall.privacy.tables.roles import missing
from shieldwall.privacy.tables.sheets import Name, Sheet, is_table, open_sheet, reading
from shieldwall.privacy.tables.wide_tables import WideRatings
from shieldwall.privacy.tables.wording import counted, listed, quoted

MAX_VALUES = 1000
BEYOND_CHANCE = 10
"""With this many users outside the commonest value, no item matches the attribute by chance."""
MOVIELENS = {2: ["user", "age", "gender", "occupation", "zip"], 1: ["user", "gender", "age", "occupation", "zip"]}
"""The columns of u.user and of users.dat, by the position of the gender."""


def read_attribute(
    source: Any,
    ratings: Ratings,
    attribute: Name | Sequence[Name] | None = None,
    *,
    user: Name | None = None,
    bins: Bins | None = None,
) -> tuple[Attribute, list[str]]:
    """Reads a file or table of users, a mapping from user id to label, or one label for each row of a matrix.

    Raters who are not listed count as undisclosed, and listed users who rated nothing are left out.
    `bins` is a count of quantile bins, their edges, or "none" to take each number as a class.
    """
    names = [] if attribute is None else [attribute] if isinstance(attribute, str | int) else list(attribute)
    if isinstance(source, str | os.PathLike):
        with reading(path := Path(source)):
            ids, columns, understood = _from_table(path, ratings, names, user)
    elif is_table(source):
        ids, columns, understood = _from_table(source, ratings, names, user)
    else:
        ids, column = _from_values(source, ratings)
        name = names[0] if names else getattr(source, "name", None) or "attribute"
        columns, understood = [Labels.of(str(name), column)], []
    if ids is None:
        _check_positions(len(columns[0].codes), ratings)
        parts, unlisted = [labels.at(np.arange(len(ratings))) for labels in columns], 0
    else:
        matches = _match(ids, ratings)
        parts, unlisted = [_by_user(labels, ids).at(matches) for labels in columns], int((matches < 0).sum())
        if unlisted:
            understood.append(f"{counted(unlisted, 'rater')} not listed among the users: counted as undisclosed.")
        if idle := len(ids.texts) - 1 - (len(ratings) - unlisted):
            understood.append(f"{counted(idle, 'listed user')} without ratings: left out.")
    if isinstance(ratings, WideRatings):
        for part in parts:
            _refuse_attribute_as_item(part, ratings)
    result = joined(_binned(parts, bins))
    _check_values(result)
    counts = np.bincount(result.labels + 1)
    shown = [f"{quoted(value)} ({count:,})" for value, count in zip(result.values[:8], counts[1:], strict=False)]
    shown += ["..."] * (len(result.values) > len(shown))
    understood.append(f"{quoted(result.name)} has {len(result.values)} values: {', '.join(shown)}.")
    if silent := int(counts[0]) - unlisted:
        understood.append(f"{counted(silent, 'user')} left it undisclosed.")
    return result, understood


def _from_table(
    source: Any, ratings: Ratings, names: list[Name], user: Name | None
) -> tuple[Column | None, list[Labels], list[str]]:
    asked = {simplified(name) for name in [*names, user] if isinstance(name, str) and not name.isdecimal()}
    sheet = open_sheet(source, {*USUAL_NAMES["user"], *PERSONAL, *asked} - {""})
    note = header_note(sheet)
    if not sheet.headed and (known := _known_columns(sheet, names)):
        sheet = replace(sheet, names=known)
    if len(names) == 1 and isinstance(names[0], str) and not sheet.matches(names[0]):
        names = [name.strip() for name in names[0].split(",")]
    wanted = [sheet.column(name) for name in names]
    key = sheet.usual(USUAL_NAMES["user"], wanted) if user is None else sheet.column(user)
    if key is None and len(sheet.used) > 1 and not sheet.names[sheet.used[0]] and sheet.used[0] not in wanted:
        key = sheet.used[0]
    if key is None and ratings.users is not None:
        raise missing(sheet, "user")
    if not wanted and len(wanted := [column for column in sheet.used if column != key]) != 1:
        raise missing(sheet, "attribute")
    if key in wanted or len(set(wanted)) < len(wanted):
        raise InputError(f"{sheet.origin}: a column is named twice. Name the user and each attribute once.")

    positions = wanted if key is None else [*wanted, key]
    builders = [ColumnBuilder(sheet.typed) for _ in positions]
    for batch in sheet.read(positions):
        for builder, cells in zip(builders, batch, strict=True):
            builder.add(cells)
    columns = [builder.finish() for builder in builders]
    if key is None and not sheet.typed:  # Empty lines at the end are not users.
        end = max(len(ratings), *(len(np.trim_zeros(column.codes, "b")) for column in columns))
        columns = [replace(column, codes=column.codes[:end]) for column in columns]
    labels = [Labels.of(_title(sheet, at), column) for at, column in zip(wanted, columns, strict=False)]
    whose = "one user a row" if key is None else f"the user in {sheet.label(key)}"
    sentence = f"Read {sheet.form}{note}: {whose}, the attribute in {' and '.join(map(sheet.label, wanted))}."
    return None if key is None else columns[-1], labels, [sentence]


def _title(sheet: Sheet, column: int) -> str:
    return sheet.names[column].removesuffix(":token").removesuffix(":float") or sheet.label(column)


def _known_columns(sheet: Sheet, names: list[Name]) -> list[str] | None:
    """Names for a table without a header."""
    width = len(sheet.names)
    if width == 5:
        genders = (at for at in MOVIELENS if {"M", "F"} & set(sheet.cells(at)))
        return MOVIELENS.get(next(genders, 0))
    if width <= 2 and len(names) <= 1 and not any(str(name).isdecimal() for name in names):
        return ["user", str(names[0]) if names else "attribute"][-width:]
    return None


def _refuse_attribute_as_item(attribute: Labels, ratings: WideRatings) -> None:
    items = ratings.items.to_pylist()
    namesakes = (column for column, item in enumerate(items) if simplified(item) == simplified(attribute.name))
    for column in chain(namesakes, _copies(attribute, ratings)):
        raise InputError(
            f"The ratings' column {quoted(items[column])} holds the attribute but was read as an item, so it would be "
            "published. Give its name with --attribute (attribute= in Python), or remove it from the ratings."
        )


def _copies(attribute: Labels, ratings: Ratings) -> Iterator[int]:
    """The items that divide the users exactly as the attribute does, whatever they are named."""
    rows = np.flatnonzero(attribute.codes >= 0)
    codes, levels = attribute.codes[rows], ratings.levels[rows].tocsc()
    holders = np.bincount(codes)
    if len(rows) - holders.max(initial=0) < BEYOND_CHANCE:
        return
    # One value may be written as 0, which reads as unrated.
    for column in np.flatnonzero(np.isin(len(rows) - np.diff(levels.indptr), [0, *holders])):
        cells = levels[:, [column]].toarray()[:, 0]
        if len(np.unique(cells)) == len(holders) == len(np.unique(codes * 256 + cells)):
            yield int(column)


def _from_values(source: Any, ratings: Ratings) -> tuple[Column | None, Column]:
    if isinstance(source, Mapping):
        return column_of(as_arrow(list(source))), column_of(as_arrow(list(source.values())))
    if isinstance(source, pa.Array | pa.ChunkedArray):
        source = source.to_pylist()
    if not hasattr(source, "__len__") or isinstance(source, set | bytes) or getattr(source, "ndim", 1) != 1:
        raise InputError(
            "Give the attribute as a path, a table of users, a mapping from user id to label, "
            "or a flat sequence with one label for each row of a matrix."
        )
    ids = None
    if hasattr(source, "iloc") and ratings.users is not None:
        ids = column_of(as_arrow(source.index))
        # The default index counts rows, which may be anything but users.
        if source.index.name is None and hasattr(source.index, "step") and not ids.texts[1:].equals(ratings.users):
            ids = None
    return ids, column_of(as_arrow(source.numpy() if hasattr(source, "detach") else source))


def _check_positions(count: int, ratings: Ratings) -> None:
    if ratings.users is not None:
        raise InputError(
            "These ratings have user ids, so labels in a row cannot be matched to them. "
            "Give a table of users, or a mapping or Series indexed by user id."
        )
    if count != len(ratings):
        raise InputError(f"Got {counted(count, 'label')} for {counted(len(ratings), 'user')}. Give one for each.")


def _match(ids: Column, ratings: Ratings) -> Array:
    """For each rater, a position in `ids.texts`, or -1."""
    raters = row_numbers(len(ratings)) if ratings.users is None else ratings.users
    matches = pc.index_in(raters, ids.texts).fill_null(-1).to_numpy()
    if (matches < 0).all():
        raise InputError(
            f"No user of the ratings ({listed(raters[:4].to_pylist(), 3)}) is among the listed users "
            f"({listed(ids.texts[1:5].to_pylist(), 3)}). Ids are compared as text: spell them alike, or name the "
            "right columns."
        )
    if ratings.users is None and ((matches < 0).any() and len(ids.texts) - 1 >= len(ratings)):
        raise InputError(
            f"The rows of a matrix are the users 0 to {len(ratings) - 1}, but the listed users are "
            f"{listed(ids.texts[1:5].to_pylist(), 3)}. Number them from 0, or give only the labels, in row order."
        )
    return matches


def _by_user(labels: Labels, ids: Column) -> Labels:
    """One label for each distinct id. A user may come many times, as in a ratings file, but with one value."""
    disclosed = (labels.codes >= 0) & (ids.codes > 0)
    codes = np.full(len(ids.texts), -1)
    codes[ids.codes[disclosed]] = labels.codes[disclosed]
    if (conflict := disclosed & (codes[ids.codes] != labels.codes)).any():
        row = int(conflict.argmax())
        both = " and ".join(quoted(labels.values[code]) for code in (labels.codes[row], codes[ids.codes[row]]))
        raise InputError(f"The user {quoted(ids.text(row))} has both {both} as {quoted(labels.name)}. Keep one.")
    return replace(labels, codes=codes)


def _binned(parts: list[Labels], bins: Bins | None) -> list[Labels]:
    if isinstance(bins, str) and bins == "none":
        return parts
    quantities = [part.name for part in parts if part.needs_bins]
    if bins is None:
        if part := next((part for part in parts if part.name in quantities), None):
            raise InputError(
                f"{quoted(part.name)} has {len(part.values):,} different numbers, from {part.values[0]} to "
                f"{part.values[-1]}. Group them with --bins (bins= in Python): a count such as 3, or edges such as "
                "18,35,50. If each number is the code of a class, give `none` there."
            )
        return parts
    cuts = parse_bins(bins)
    numeric = [part.name for part in parts if part.numeric]
    if not (chosen := quantities or [part.name for part in parts if part.numeric and len(part.values) > 2] or numeric):
        raise InputError(f"Bins need an attribute of numbers, not {listed(parts[0].values, 3)}. Leave them out.")
    return [part.binned(cuts) if part.name in chosen else part for part in parts]


def _check_values(attribute: Attribute) -> None:
    name, count = quoted(attribute.name), len(attribute.values)
    if count < 2:
        found = f"only the value {listed(attribute.values)}" if count else "no disclosed value"
        raise InputError(f"Among the raters, {name} has {found}. At least two are needed: check the column.")
    if count > MAX_VALUES:
        raise InputError(f"{name} has {count:,} values; the limit is {MAX_VALUES:,}. Group them into fewer.")
