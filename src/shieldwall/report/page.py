"""One self-contained HTML page: no scripts, and nothing to fetch."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from shieldwall.files import write_atomically
from shieldwall.records import Chart, Section, Tile
from shieldwall.report.charts import draw
from shieldwall.report.sheets import png_bytes, to_picture

THUMBNAIL = 224


def write_page(path: Path, template: str, sections: Sequence[Section], **values: Any) -> list[str]:
    """Write the page, and its charts as PDF beside it. Returns the charts' relative paths."""
    environment = Environment(
        loader=PackageLoader("shieldwall.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"kind": lambda part: type(part).__name__, "svg": _svg, "png": _png}
    write_atomically(path, environment.get_template(template).render(sections=sections, **values))
    figures = {f"figures/{part.name}.pdf": part for each in sections for part in each.parts if isinstance(part, Chart)}
    for name, chart in figures.items():
        write_atomically(path.parent / name, draw(chart, "pdf"))
    return list(figures)


def _svg(chart: Chart) -> str:
    return f"data:image/svg+xml;base64,{b64encode(draw(chart, 'svg')).decode()}"


def _png(tile: Tile) -> str:
    picture = to_picture(tile.image)
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    return f"data:image/png;base64,{b64encode(png_bytes(picture)).decode()}"
