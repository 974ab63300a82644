"""Tables as CSV."""

import csv
import io

from shieldwall.records import Table

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def csv_text(table: Table) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerows([_inert(cell) for cell in row] for row in (table.columns, *table.rows))
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(cell, str) and cell.startswith(FORMULA_STARTS):
        return f"'{cell}"
    return float(f"{cell:.6g}") if isinstance(cell, float) else cell
