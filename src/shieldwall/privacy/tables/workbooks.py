"""The cells of spreadsheet files."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shieldwall.errors import InputError
from shieldwall.privacy.tables.cells import object_text

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_BYTES = 2**29
MAX_CELLS = 50_000_000


def read_best_sheet(path: Path, head: int, merit: Callable[[list[str]], int]) -> tuple[str, list[list[Any]]]:
    """The title and rows of the first visible sheet whose first `head` rows hold the one of most merit."""
    from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

    def best_row(sheet: CalamineSheet) -> int:
        _check_cells(path, *(last + 1 for last in sheet.end or (0, 0)))
        rows = sheet.to_python(skip_empty_area=False, nrows=head)
        return max((merit(list(map(object_text, row))) for row in rows), default=-1)

    try:
        if zipfile.is_zipfile(path):
            _check_size(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        visible = (each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible)
        best = max(
            (book.get_sheet_by_name(name, load_merged_cells=False) for name in visible), key=best_row, default=None
        )
        return ("", []) if best is None else (best.name, best.to_python(skip_empty_area=False))
    except (CalamineError, zipfile.BadZipFile) as error:
        # The library refuses an oversized .ods as it does a file that is no workbook.
        stray = f", or has a sheet past the limit of {MAX_CELLS:,} cells" * (path.suffix.lower() == ".ods")
        raise InputError(f"{path} is not a readable workbook ({error}){stray}. Save it again, or as CSV.") from None


def _check_size(path: Path) -> None:
    """A sheet is held as a full rectangle, so one cell in a far corner would take all memory."""
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 20} MiB. Save it as CSV.")
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                content = archive.read(name)
                rows = max(map(int, re.findall(rb'<row r="(\d{1,9})"[^>/]*>', content)), default=0)
                letters = set(re.findall(rb'<c r="([A-Z]{1,3})\d+"[^>/]*>', content))
                columns = max((sum((c - 64) * 26**i for i, c in enumerate(each[::-1])) for each in letters), default=0)
                _check_cells(path, rows, columns)


def _check_cells(path: Path, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{path} has a sheet of {rows:,} x {columns:,} cells, past the limit of {MAX_CELLS:,}. "
            "Clear stray cells, or save it as CSV."
        )
