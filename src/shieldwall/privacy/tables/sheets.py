"""One view of a table, whether it is a text file, a workbook, Parquet, an Arrow table or a DataFrame."""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from shieldwall.errors import InputError
from shieldwall.privacy.tables import workbooks
from shieldwall.privacy.tables.cells import as_arrow, clean, object_text
from shieldwall.privacy.tables.delimited import HEAD_ROWS, SEPARATORS, Delimited, TextFile
from shieldwall.privacy.tables.headers import find_header, known_cells, simplified
from shieldwall.privacy.tables.wording import counted, listed, quoted

MAX_ROWS = 200_000_000
MAX_COLUMNS = 100_000
BATCH_CELLS = 2**22

Name: TypeAlias = str | int
Batches: TypeAlias = Callable[[list[int]], Iterable[list[pa.Array]]]


@dataclass(frozen=True)
class Sheet:
    origin: str
    """What messages call it."""
    form: str
    names: list[str]
    """Each column's name. All are empty if there is no header."""
    sample: list[list[str]]
    """The first rows of data."""
    batches: Batches
    first_row: int = 1
    """The number of the first row of data, as a spreadsheet would show it."""
    typed: bool = True
    """Whether columns have types of their own. If not, all is text as someone entered it."""
    frame: Any = None
    """The DataFrame, if it is one."""

    @property
    def headed(self) -> bool:
        return any(self.names)

    @property
    def used(self) -> list[int]:
        """The columns that have a name or content."""
        return [column for column, name in enumerate(self.names) if name or any(self.cells(column))]

    def cells(self, column: int) -> list[str]:
        return [row[column] for row in self.sample]

    def label(self, column: int) -> str:
        return quoted(self.names[column]) if self.names[column] else f"column {column + 1}"

    def read(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        rows = 0
        for batch in self.batches(columns):
            check_count(rows := rows + len(batch[0]), self.origin)
            yield batch

    def fault(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.origin}, row {self.first_row + row}: {problem}")

    def matches(self, name: str) -> list[int]:
        exact = [column for column, each in enumerate(self.names) if each == name]
        return exact or [
            column for column, each in enumerate(self.names) if each and simplified(each) == simplified(name)
        ]

    def column(self, name: Name) -> int:
        """The column of this name, or else at this position, counted from 1."""
        if self.frame is not None and name in (labels := list(self.frame.columns)) and labels.count(name) == 1:
            return labels.index(name)
        found = self.matches(name) if isinstance(name, str) else []
        if len(found) > 1:
            raise self.ambiguous(found)
        if found:
            return found[0]
        if str(name).isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        raise InputError(f"{self.origin} has no column {name!r}. {self.choices()}")

    def usual(self, names: Iterable[str], taken: Collection[int]) -> int | None:
        """The column with the first of these names that occurs."""
        free = [(simplified(name), column) for column, name in enumerate(self.names) if column not in taken]
        present = {name for name, _ in free}
        if (name := next((name for name in names if name in present), None)) is None:
            return None
        if len(found := [column for each, column in free if each == name]) > 1:
            raise self.ambiguous(found)
        return found[0]

    def ambiguous(self, columns: list[int]) -> InputError:
        positions = " and ".join(str(column + 1) for column in columns[:2])
        return InputError(
            f"{self.origin}: columns {positions} are both named {self.label(columns[0])}. "
            "Rename one, or give the position of the right one."
        )

    def choices(self) -> str:
        if self.headed:
            return f"Its columns are {listed([name for name in self.names if name], 12)}."
        return f"It has {counted(len(self.names), 'column')} and no header, so give positions, counted from 1."


def check_count(rows: int, origin: str) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{origin} has more than the limit of {MAX_ROWS:,} rows. Split it by user.")


def is_frame(source: object) -> bool:
    return hasattr(source, "iloc") and hasattr(source, "columns")


def is_table(source: object) -> bool:
    return isinstance(source, pa.Table) or is_frame(source)


@contextmanager
def reading(path: Path, wanted: str = "a CSV, TSV, Excel or Parquet file") -> Iterator[None]:
    """Turns what a missing or damaged file raises into a message."""
    try:
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Name {wanted}.")
        yield
    except UnicodeError:
        raise InputError(f"{path} mixes encodings, or is not text. Save it as CSV in UTF-8.") from None
    except (OSError, EOFError, zlib.error, pa.ArrowInvalid) as error:
        raise InputError(
            f"Cannot read {path}: {str(error).rstrip('.')}. Check that it is whole and readable."
        ) from None


def is_text(path: Path) -> bool:
    return path.suffix.lower() not in (".parquet", ".pq", *workbooks.SUFFIXES)


def open_sheet(source: Any, known: Collection[str]) -> Sheet:
    """`known` holds simplified column names, by which the header is told from titles and data."""
    if is_frame(source):
        sheet = _frame(source)
    elif isinstance(source, pa.Table):
        sheet = _arrow(source)
    elif isinstance(source, TextFile) or is_text(source):
        sheet = _text(source if isinstance(source, TextFile) else TextFile.at(source), known)
    elif source.suffix.lower() in workbooks.SUFFIXES:
        sheet = _workbook(source, known)
    else:
        sheet = _parquet(source)
    if not sheet.sample:
        raise InputError(f"{sheet.origin} has no rows of data. Export it again.")
    return sheet


def _check_width(width: int, origin: object) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{origin} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Write one rating a row.")


def _sample(columns: Iterable[Iterable[object]]) -> list[list[str]]:
    return [[object_text(cell) for cell in row] for row in zip(*columns, strict=True)]


def _spans(rows: int, columns: list[int]) -> Iterator[slice]:
    step = max(1000, BATCH_CELLS // len(columns))
    return (slice(start, start + step) for start in range(0, rows, step))


def _frame(frame: Any) -> Sheet:
    _check_width(frame.shape[1], "The DataFrame")
    if frame.columns.nlevels == 2 and frame.columns.get_level_values(0).nunique() == 1:
        frame = frame.droplevel(0, axis=1)  # What `pivot` leaves when it is not given `values`.
    index = frame.index
    if any(name is not None and name not in frame.columns for name in index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif index.names == [None] and index.dtype.kind not in "iu":
        frame = frame.reset_index(names="", allow_duplicates=True)

    def batches(columns: list[int]) -> Iterator[list[pa.Array]]:
        whole = [as_arrow(frame.iloc[:, column]) for column in columns]
        return ([cells[span] for cells in whole] for span in _spans(len(frame), columns))

    numbered = list(frame.columns) == list(range(frame.shape[1]))
    names = ["" if numbered else str(name) for name in frame.columns]
    sample = _sample(cells for _, cells in frame.head(HEAD_ROWS).items())
    return Sheet("The DataFrame", "a DataFrame", names, sample, batches, frame=frame)


def _arrow(table: pa.Table) -> Sheet:
    _check_width(table.num_columns, "The table")

    def batches(columns: list[int]) -> Iterator[list[pa.Array]]:
        return ([table[column][span].combine_chunks() for column in columns] for span in _spans(len(table), columns))

    return Sheet("The table", "an Arrow table", table.column_names, _arrow_sample(table), batches)


def _arrow_sample(table: pa.Table | pa.RecordBatch) -> list[list[str]]:
    # Python's datetime cannot hold nanoseconds.
    heads = (cells[:HEAD_ROWS] for cells in table.columns)
    return _sample((each.cast(pa.string()) if pa.types.is_temporal(each.type) else each).to_pylist() for each in heads)


def _parquet(path: Path) -> Sheet:
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as stream, ParquetFile(stream) as file:
        names = file.schema_arrow.names
        check_count(file.metadata.num_rows, str(path))
        _check_width(len(names), path)
        head = next(file.iter_batches(HEAD_ROWS), None)

    def batches(columns: list[int]) -> Iterator[list[pa.Array]]:
        wanted = [names[column] for column in columns]
        with pa.OSFile(str(path)) as stream, ParquetFile(stream) as file:
            for batch in file.iter_batches(max(1000, BATCH_CELLS // len(columns)), columns=wanted):
                yield [batch[name] for name in wanted]

    return Sheet(str(path), "Parquet", names, [] if head is None else _arrow_sample(head), batches)


def _workbook(path: Path, known: Collection[str]) -> Sheet:
    title, rows = workbooks.read_best_sheet(path, HEAD_ROWS, lambda row: known_cells(row, known))
    names, sample, start = _layout(path, [list(map(object_text, row)) for row in rows[:HEAD_ROWS]], known)

    def batches(columns: list[int]) -> Iterator[list[pa.Array]]:
        yield [pa.array([object_text(row[column]) for row in rows[start:]], pa.string()) for column in columns]

    return Sheet(str(path), f"the sheet {quoted(title)}", names, sample, batches, start + 1, typed=False)


def _text(file: TextFile, known: Collection[str]) -> Sheet:
    path, lines = file.path, file.head()
    if lines and lines[0].lstrip().lower().startswith(("<!doctype", "<html", "<?xml", '{"', "[{", "[\n", "{\n")):
        raise InputError(f"{path} holds a web page, XML or JSON, not a table. Export it as CSV.")
    text = Delimited.of(file, lines)
    names, sample, start = _layout(path, text.rows, known)
    form = f"text split by {SEPARATORS[text.separator]}" if len(names) > 1 else "text"
    return Sheet(str(path), form, names, sample, lambda each: text.batches(start, len(names), each), start + 1, False)


def _layout(path: Path, rows: list[list[str]], known: Collection[str]) -> tuple[list[str], list[list[str]], int]:
    """The names, the first rows of data, and the position of the first of them."""
    _check_width(max(map(len, rows), default=0), path)
    rows = [clean(pa.array(row, pa.string())).to_pylist() for row in rows]
    if not any(map(any, rows)):
        raise InputError(f"{path} is empty. Export it again.")
    header, start = find_header(rows, known)
    names = [] if header is None else rows[header]
    data = [row for row in rows[start:] if any(row)]
    widths = Counter(map(len, data))
    # Rows may end in a separator that the header lacks, or the reverse.
    named = max((column + 1 for column, name in enumerate(names) if name), default=0)
    width = widths.most_common(1)[0][0] if data else named
    if width < named or (names and any(any(row[len(names) :]) for row in data)):
        width = len(names)
    names, *sample = [(row + [""] * width)[:width] for row in (names, *data)]
    return names, sample, start
