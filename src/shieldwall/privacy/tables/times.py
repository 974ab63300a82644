"""A time column as whole ticks, and back. Every row is written anew, so real and added times are spelled alike."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shieldwall.privacy.ratings import Array
from shieldwall.privacy.tables.cells import BLANKS, is_number, plain
from shieldwall.privacy.tables.wording import quoted

NO_TIME = np.iinfo(np.int64).min
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
DAY = 86_400
GROUPING = "[,. \u00a0\u202f]"
GROUPED = rf"\d{{1,3}}({GROUPING}\d{{3}}){{2,}}"
DATES = [f"{order}{year}" for order in ("%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d.%m.") for year in ("%y", "%Y")]
DATES += ["%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y", "%m %d, %Y"]
HOURS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


class UnreadableTimes(Exception):
    """Says why."""


@dataclass(frozen=True)
class Clock:
    per_unit: int
    """Ticks in a second, or for plain numbers in 1."""
    dated: bool
    """False for plain numbers, whose unit is not stated."""
    spell: Callable[[pa.Array], pa.Array]

    def cells(self, ticks: Array) -> pa.Array:
        return self.spell(pa.array(ticks, mask=ticks == NO_TIME))


def parse_times(parts: list[pa.Array]) -> tuple[Array, Clock]:
    cells = pa.chunked_array([plain(part) for part in parts])
    kind = cells.type
    if pa.types.is_timestamp(kind):
        return _ticks(cells), Clock(PER_SECOND[kind.unit], True, lambda ticks: ticks.cast(kind))
    if pa.types.is_date(kind):
        return _ticks(cells.cast(pa.timestamp("s"))), Clock(1, True, lambda t: t.cast(pa.timestamp("s")).cast(kind))
    if pa.types.is_nested(kind):
        raise UnreadableTimes(f"its type is {kind}")
    if not is_number(kind):
        cells = pa.chunked_array([_trimmed(chunk) for chunk in cells.chunks], pa.string())
    first = next((chunk.drop_null()[0] for chunk in cells.chunks if chunk.null_count < len(chunk)), None)
    if first is None:
        raise UnreadableTimes("it is empty")
    example = str(first.as_py()).removesuffix(".0")
    for reader in _readers(example):
        try:
            return reader(cells)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            continue
    raise UnreadableTimes(f"its cells, such as {quoted(example)}, are not all numbers or all dates of one form")


def _trimmed(cells: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(BLANKS)), None, texts)


def _ticks(cells: pa.ChunkedArray) -> Array:
    return np.concatenate([chunk.cast(pa.int64()).fill_null(NO_TIME).to_numpy() for chunk in cells.chunks])


def _readers(example: str) -> Iterator[Callable[[pa.ChunkedArray], tuple[Array, Clock]]]:
    if re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d(\d{6})?", example):
        yield partial(_patterned, ["%Y%m%d" if len(example) == 8 else "%Y%m%d%H%M%S"])
    if re.match(r"\d{4}-\d\d-\d\d", example):
        yield lambda cells: (_ticks(cells.cast(pa.date32()).cast(pa.timestamp("s"))), Clock(1, True, _spell_date))
        for zone in (None, "UTC"):
            for unit in PER_SECOND:
                yield partial(_iso, pa.timestamp(unit, zone), "T" in example)
    if re.fullmatch(GROUPED, example):
        yield lambda cells: _whole(pc.replace_substring_regex(cells, GROUPING, ""))
    yield _whole
    yield _decimal
    yield partial(_patterned, [date + hour for date in DATES for hour in HOURS])


def _whole(cells: pa.ChunkedArray) -> tuple[Array, Clock]:
    return _ticks(cells), Clock(1, False, lambda ticks: ticks)


def _spell_date(ticks: pa.Array) -> pa.Array:
    return ticks.cast(pa.timestamp("s")).cast(pa.date32())


def _iso(kind: pa.TimestampType, with_t: bool, cells: pa.ChunkedArray) -> tuple[Array, Clock]:
    def spell(ticks: pa.Array) -> pa.Array:
        texts = ticks.cast(pa.timestamp(kind.unit)).cast(pa.string())
        texts = pc.binary_replace_slice(texts, 10, 11, "T") if with_t else texts
        return pc.binary_join_element_wise(texts, "Z", "") if kind.tz else texts

    return _ticks(cells.cast(kind)), Clock(PER_SECOND[kind.unit], True, spell)


def _decimal(cells: pa.ChunkedArray) -> tuple[Array, Clock]:
    values = cells.cast(pa.float64()).to_numpy()
    known = np.isfinite(values)
    values = np.where(known, values, 0)
    places = next((places for places in range(6) if (values.round(places) == values).all()), 6)
    if np.abs(values).max() * 10**places >= 2**62:
        raise UnreadableTimes("its numbers are too large")

    def spell(ticks: pa.Array) -> pa.Array:
        return ticks.cast(pa.decimal128(38, 0)).view(pa.decimal128(38, places)) if places else ticks

    return np.where(known, np.rint(values * 10**places).astype(np.int64), NO_TIME), Clock(10**places, False, spell)


def _patterned(patterns: list[str], cells: pa.ChunkedArray) -> tuple[Array, Clock]:
    texts = cells.cast(pa.string())
    distinct = texts.unique().drop_null()

    def fits(pattern: str) -> bool:
        return not any(pc.strptime(some, pattern, "s", True).null_count for some in (distinct[:100], distinct))

    if not (fitting := [pattern for pattern in patterns if fits(pattern)]):
        raise pa.ArrowInvalid
    if len({pattern[:2] for pattern in fitting} & {"%d", "%m"}) > 1:
        raise UnreadableTimes(f"dates such as {quoted(distinct[0].as_py())} may have the day or the month first")

    def spell(ticks: pa.Array) -> pa.Array:
        encoded = ticks.dictionary_encode()
        return pc.strftime(encoded.dictionary.cast(pa.timestamp("s")), fitting[0]).take(encoded.indices)

    return _ticks(pc.strptime(distinct, fitting[0], "s").take(pc.index_in(texts, distinct))), Clock(1, True, spell)
