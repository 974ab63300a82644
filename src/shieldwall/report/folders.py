"""A report's folder: the page, its JSON, and each table as CSV."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shieldwall.files import write_atomically
from shieldwall.records import Section, Table, tables_in
from shieldwall.report.tables import csv_text


def write_report(
    folder: Path,
    template: str,
    sections: Sequence[Section],
    summary: dict[str, Any],
    unlisted: Sequence[Table] = (),
    **values: Any,
) -> Path:
    """Returns the page's path. `unlisted` tables are too long for the page and the JSON, and get only a CSV file."""
    from shieldwall.report.page import write_page  # matplotlib is slow to import

    earlier, tables = _files_of_earlier_report(folder), tables_in(sections)
    files = write_page(folder / "report.html", template, sections, **values)
    for table in (*tables, *unlisted):
        files.append(f"{table.name}.csv")
        write_atomically(folder / files[-1], csv_text(table))
    content = summary | {"tables": {table.name: table.records() for table in tables}, "files": files}
    write_atomically(folder / "report.json", json.dumps(content, indent=1, allow_nan=False))
    # Tables of a replaced report would pass for the new one's.
    for path in (*folder.glob("*.csv"), *folder.glob("figures/*.pdf")):
        if path.relative_to(folder).as_posix() in earlier - set(files):
            path.unlink()
    return folder / "report.html"


def _files_of_earlier_report(folder: Path) -> set[str]:
    try:
        return set(json.loads((folder / "report.json").read_bytes())["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return set()
