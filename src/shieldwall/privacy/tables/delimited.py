"""Text files of separated cells, gzipped or not, read a block at a time."""

import csv
import gzip
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from shieldwall.errors import InputError
from shieldwall.privacy.tables.wording import counted, quoted

MAX_BYTES = 16 * 2**30
MAX_ROW_LENGTH = 2**24
BLOCK = 2**23
HEAD_ROWS = 60
SEPARATORS = {"\t": "tabs", "::": "'::'", ";": "semicolons", "|": "'|'", ",": "commas", " ": "spaces"}
UNIT_SEPARATOR = "\x1f"
QUOTED = '(?:[^"]++|"")*+'
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    @classmethod
    def at(cls, path: Path) -> "TextFile":
        telling, size = b"", 0
        with _open(path) as stream:
            while block := stream.read(2**20):
                if (size := size + len(block)) > MAX_BYTES:
                    raise InputError(f"{path} holds more than the limit of {MAX_BYTES >> 30} GiB. Split it by user.")
                if not block.isascii() or b"\0" in block:
                    telling = block.rpartition(b"\n")[0] if stream.read(1) else block
                    break
        return cls(path, _encoding(path, telling) if telling else "utf_8")

    def open(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(_open(self.path), "utf_8_sig" if self.encoding == "utf_8" else self.encoding)

    def line(self, stream: io.TextIOWrapper) -> str:
        if len(line := stream.readline(MAX_ROW_LENGTH)) == MAX_ROW_LENGTH:
            raise InputError(f"{self.path} has a row past the limit of {MAX_ROW_LENGTH:,} characters. Is it a table?")
        return line

    def head(self) -> list[str]:
        """The first lines: enough to tell the layout."""
        lines: list[str] = []
        size = 0
        with self.open() as stream:
            while (len(lines) < 3 or size < 2**20) and len(lines) < 10 * HEAD_ROWS and (line := self.line(stream)):
                lines.append(line)
                size += len(line)
        return lines


def _open(path: Path) -> gzip.GzipFile | io.BufferedReader:
    return gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _encoding(path: Path, sample: bytes) -> str:
    from charset_normalizer import from_bytes

    # The first that decodes it: by looks alone, rows of Chinese in UTF-8 can lose to Windows-1252.
    matches = from_bytes(sample, cp_isolation=ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise InputError(f"{path} holds zero bytes, or is not UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8.")
    return match.encoding


@dataclass(frozen=True)
class Delimited:
    file: TextFile
    separator: str
    padded: bool
    """Whether a space follows each separator."""
    rows: list[list[str]]
    """The first rows."""
    lines_before: list[int]
    """For each of those, how many lines precede it."""

    @classmethod
    def of(cls, file: TextFile, lines: list[str]) -> "Delimited":
        """Takes the separator that splits the most rows alike."""
        lines = ["\n" if re.fullmatch(r'"?sep=."?\s*', line) else line for line in lines]
        candidates = [cls._split(file, lines, separator) for separator in SEPARATORS]
        *marks, spaces = candidates
        best = max(marks, key=cls._agreement)
        return spaces if best._agreement() <= 0.3 and spaces._agreement() > 0.9 else best

    @classmethod
    def _split(cls, file: TextFile, lines: list[str], separator: str) -> "Delimited":
        padded = separator != " " and any(f'{separator} "' in line for line in lines)
        padded = padded and all(f"{separator} " in line for line in lines if separator in line)
        self = cls(file, separator, padded, [], [0])
        quote = None if separator == "::" else '"'
        reader = csv.reader(map(self._standard, lines), delimiter=self._delimiter, quotechar=quote)
        limit = csv.field_size_limit(4 * MAX_ROW_LENGTH)
        try:
            for row in islice(reader, HEAD_ROWS):
                self.rows.append(row)
                self.lines_before.append(reader.line_num)
        finally:
            csv.field_size_limit(limit)
        return self

    @property
    def _delimiter(self) -> str:
        return UNIT_SEPARATOR if self.separator == "::" else self.separator

    def _standard(self, text: str) -> str:
        """The parsers know only separators of one character, and quotes that follow them at once."""
        if self.separator == "::":
            return text.replace("::", UNIT_SEPARATOR)
        if self.separator == " ":
            return re.sub(r"(?m)^ +| +$|(?<= ) +", "", text)
        return text.replace(f'{self.separator} "', f'{self.separator}"') if self.padded else text

    def _agreement(self) -> float:
        widths = Counter(len(row) for row in self.rows if "".join(row).strip())
        return max((count for width, count in widths.items() if width > 1), default=0) / max(widths.total(), 1)

    def batches(self, start: int, width: int, columns: list[int]) -> Iterator[list[pa.Array]]:
        """These columns, as text, from row `start` on. An empty row stays, so that rows keep their numbers."""
        with self.file.open() as stream:
            for _ in range(self.lines_before[start]):
                stream.readline()
            while text := self._block(stream):
                table = self._parse(text, start, width, columns)
                if len(table) < text.count("\n"):
                    self._check_quotes(text)
                start += len(table)
                yield [column.combine_chunks() for column in table.columns]

    def _block(self, stream: io.TextIOWrapper) -> str:
        """Whole rows: a block never ends inside quotes."""
        text = self._standard(stream.read(BLOCK) + self.file.line(stream))
        if self.separator == "::" or (len(text) >= BLOCK and text.count('"') % 2 == 0):
            return text
        parts, size = [text], 0
        first = rest = self._from_quote(text, f'"{QUOTED}"')
        while rest:
            parts.append(self._standard(self.file.line(stream)))
            if not parts[-1] or (size := size + len(parts[-1])) > MAX_ROW_LENGTH:
                raise self._open_quote(first)
            rest = self._from_quote(f'"{parts[-1]}', f'"{QUOTED}"')
        return "".join(parts)

    def _check_quotes(self, text: str) -> None:
        """Two stray quotes would make one cell of all the rows between them. A real cell ends at its quote."""
        if rest := self._from_quote(text, f'"(?:[^"\n]++|"")*+"|"{QUOTED}"(?!{self._inside})'):
            raise self._open_quote(rest)

    @property
    def _inside(self) -> str:
        return f"[^{re.escape(self.separator)}\n]"

    def _from_quote(self, text: str, cell: str) -> str:
        """The text from the first cell on that starts with a quote and does not match the pattern `cell`."""
        sound = re.match(f'(?:[^"]++|(?<={self._inside})"|{cell})*+', text)
        return text[sound.end() :] if sound else text

    def _open_quote(self, rest: str) -> InputError:
        start = quoted(rest.partition("\n")[0])
        return InputError(f"{self.file.path}: the quote that opens {start} never closes. Close or remove it.")

    def _parse(self, text: str, start: int, width: int, columns: list[int]) -> pa.Table:
        names = [str(position) for position in range(width)]
        wanted = [names[position] for position in columns]
        uneven = []

        def stop(row: pyarrow.csv.InvalidRow) -> str:
            uneven.append(row)
            return "error"

        content = text.encode()
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    quote_char=False if self.separator == "::" else '"',
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=stop,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted),
            )
        except pa.ArrowInvalid:
            if not uneven:
                raise
        row = uneven[0]
        empty = re.compile(f"(?m)^(?:[^\\S\n]|{re.escape(self._delimiter)})+$")
        if empty.fullmatch(row.text):
            return self._parse(empty.sub("", text), start, width, columns)
        raise InputError(
            f"{self.file.path}, row {start + row.number}: {quoted(row.text.replace(UNIT_SEPARATOR, '::'))} has "
            f"{counted(row.actual_columns, 'cell')} where the table has {width}. "
            "Complete or remove the row, or put quotes around a cell that holds the separator."
        )
