"""Tables to CSV, TSV or Parquet, a block at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shieldwall.errors import InputError
from shieldwall.files import replacing
from shieldwall.privacy.tables.cells import inert

SEPARATORS = {".csv": ",", ".tsv": "\t", ".parquet": None}


@dataclass(frozen=True)
class Rows:
    """A table in blocks. A column with a vocabulary holds positions in it, so each id is spelled only once."""

    names: list[str]
    vocabularies: list[pa.Array | None]
    blocks: Iterable[list[pa.Array]]

    def tables(self, vocabularies: list[pa.Array | None]) -> Iterable[pa.Table]:
        for block in self.blocks:
            pairs = zip(vocabularies, block, strict=True)
            yield pa.table([cells if words is None else words.take(cells) for words, cells in pairs], self.names)

    def table(self) -> pa.Table:
        return pa.concat_tables(self.tables(self.vocabularies))


def require_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in SEPARATORS:
        raise InputError(f"Cannot tell what to write to {path}. End its name in {', '.join(SEPARATORS)}.")


def holds_types(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def write_rows(rows: Rows, path: Path, private: bool = False) -> None:
    require_table_suffix(path)
    try:
        with replacing(path, private) as temporary:
            if separator := SEPARATORS[path.suffix.lower()]:
                _write_text(rows, temporary, separator)
            else:
                _write_parquet(rows, temporary)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from None


def _write_parquet(rows: Rows, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = iter(rows.tables(rows.vocabularies))
    first = next(tables)
    with pa.OSFile(str(path), "wb") as file, ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _write_text(rows: Rows, path: Path, separator: str) -> None:
    # Arrow's own writer would put quotes around every id.
    vocabularies = [None if words is None else _quoted(inert(words)) for words in rows.vocabularies]
    with path.open("wb") as file:
        file.write(f"{separator.join(_quoted(inert(pa.array(rows.names))).to_pylist())}\n".encode())
        for table in rows.tables(vocabularies):
            columns = [
                _quoted(cells) if words is None and cells.type == pa.string() else cells.cast(pa.string())
                for words, cells in zip(vocabularies, table.columns, strict=True)
            ]
            columns[-1] = pc.binary_join_element_wise(columns[-1], "\n", "", null_handling="replace")
            for lines in pc.binary_join_element_wise(*columns, separator, null_handling="replace").chunks:
                _, offsets, content = lines.buffers()
                file.write(content[: np.frombuffer(offsets, np.int32)[len(lines)]])


def _quoted(texts: pa.Array) -> pa.Array:
    """A spreadsheet may split on semicolons, so they are quoted too."""
    if not pc.any(needed := pc.match_substring_regex(texts, '[",;\t\r\n]')).as_py():
        return texts
    return pc.if_else(needed, pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', ""), texts)
