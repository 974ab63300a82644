"""The cells of spreadsheet files, as text."""

import re
import zipfile
from pathlib import Path

from shieldwall.errors import InputError
from shieldwall.privacy.tables.cells import object_text

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_BYTES = 2**29
MAX_CELLS = 50_000_000


def read_workbook(path: Path) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet, from its first cell on."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            _check_size(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        return {
            sheet.name: [
                [object_text(cell) for cell in row]
                for row in book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(skip_empty_area=False)
            ]
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again, or as CSV.") from None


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
                if rows * columns > MAX_CELLS:
                    raise InputError(
                        f"{path} has a sheet of {rows:,} x {columns:,} cells, past the limit of {MAX_CELLS:,}. "
                        "Clear stray cells, or save it as CSV."
                    )
