"""Text files with one id a line."""

import re
from pathlib import Path

import pyarrow as pa

from shieldwall.privacy.tables.cells import clean
from shieldwall.privacy.tables.delimited import QUOTED, TextFile
from shieldwall.privacy.tables.sheets import reading


def read_ids(path: Path) -> list[str]:
    """A spreadsheet puts quotes around an id that holds a comma, and a person does not."""
    with reading(path, "a text file with one id a line"), TextFile.at(path).open() as stream:
        lines = [line.strip() for line in stream]
    cells = [line[1:-1].replace('""', '"') if re.fullmatch(f'"{QUOTED}"', line) else line for line in lines]
    return [cell for cell in clean(pa.array(cells, pa.string())).to_pylist() if cell]
