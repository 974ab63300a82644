"""Tables with one rating a row."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shieldwall.errors import InputError
from shieldwall.privacy.tables.cells import Column, ColumnBuilder
from shieldwall.privacy.tables.entries import Entries, assemble
from shieldwall.privacy.tables.scales import LIKES, Scale, describe_scale
from shieldwall.privacy.tables.sheets import Sheet
from shieldwall.privacy.tables.source import Field, Source, Times
from shieldwall.privacy.tables.times import NO_TIME, UnreadableTimes, parse_times

DEFAULT_NAMES = {"user": "user", "item": "item", "rating": "rating", "time": "timestamp"}


def read_long(sheet: Sheet, roles: dict[str, int], given: Scale | None, time_required: bool) -> Source:
    if "rating" not in roles and given not in (None, LIKES):
        raise InputError(
            f"{sheet.origin} has no rating column, but the scale is {describe_scale(given or LIKES)}. "
            f"{sheet.choices()} Name it with --rating (rating= in Python)."
        )
    builders = {role: ColumnBuilder(sheet.typed) for role in roles if role != "time"}
    moments: list[pa.Array] = []
    for batch in sheet.read(list(roles.values())):
        for role, cells in zip(roles, batch, strict=True):
            (moments.append if role == "time" else builders[role].add)(cells)
    ticks, clock, notes, types = None, None, [], {}
    if moments:
        types["time"] = moments[0].type
        try:
            ticks, clock = parse_times(moments)
        except UnreadableTimes as reason:
            problem = f"{sheet.label(roles.pop('time'))} cannot be read as times: {reason}"
            remedy = "Write them as 2024-01-31, 2024-01-31 18:30:00 or Unix time"
            if time_required:
                raise InputError(f"{sheet.origin}: {problem}. {remedy}.") from None
            notes.append(f"{problem}. It is left out. {remedy} to keep them.")
        moments.clear()
    columns = {role: builder.finish() for role, builder in builders.items()}
    types |= {role: column.type for role, column in columns.items()}
    pa.default_memory_pool().release_unused()
    _refuse_second_header(sheet, roles, columns)
    entries = Entries(columns["user"], columns["item"], columns.get("rating"), sheet.fault, ticks)
    ratings, stored, understood = assemble(entries, given)
    times = None
    if ticks is not None and stored is not None and clock:
        latest = np.full(len(ratings) + 1, NO_TIME)
        np.maximum.at(latest, entries.users.codes, ticks)
        times = Times(stored, latest[1:], clock)
    found = ", ".join(f"the {role} in {sheet.label(column)}" for role, column in roles.items())
    return Source(
        ratings,
        [f"Read {sheet.form}{header_note(sheet)}: {found}.", *understood, *notes],
        unwritten(sheet, set(roles.values())),
        {role: field_of(sheet, role, roles[role], types[role]) for role in sorted(roles, key=roles.__getitem__)},
        times,
    )


def header_note(sheet: Sheet) -> str:
    if not sheet.headed:
        return " without a header" + (f", from row {sheet.first_row} on" if sheet.first_row > 1 else "")
    return f" with its header in row {sheet.first_row - 1}" if sheet.first_row > 2 else ""


def unwritten(sheet: Sheet, written: set[int]) -> list[str]:
    return [sheet.names[column] or sheet.label(column) for column in sheet.used if column not in written]


def field_of(sheet: Sheet, role: str, column: int, kind: pa.DataType) -> Field:
    name = sheet.names[column] or DEFAULT_NAMES[role]
    if sheet.frame is None:
        return Field(name, kind if sheet.typed else None)
    label = sheet.frame.columns[column]
    return Field(name, kind, None if label == "" else label, sheet.frame.dtypes.iloc[column])


def _refuse_second_header(sheet: Sheet, roles: Mapping[str, int], columns: Mapping[str, Column]) -> None:
    codes = [columns[role].texts.index(sheet.names[roles[role]]).as_py() for role in ("user", "item")]
    if min(codes) > 0 and (again := (columns["user"].codes == codes[0]) & (columns["item"].codes == codes[1])).any():
        raise sheet.fault(int(again.argmax()), "the header comes again, as when files are joined. Remove the row.")
