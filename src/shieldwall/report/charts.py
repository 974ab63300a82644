"""Charts, drawn without pyplot's global state."""

import io
import math
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from shieldwall.records import Chart

# Okabe and Ito's palette, which color-blind readers can tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#56b4e9", "#000000", "#cc79a7", "#8c8c8c")
MARKERS = "osD^vXP"
PANELS_IN_ROW = 3


def draw(chart: Chart, file_format: str) -> bytes:
    figure = _panels(chart.panels) if chart.panels else _matrix(chart) if chart.correlations else _single(chart)
    figure.savefig(content := io.BytesIO(), format=file_format)
    return content.getvalue()


def _single(chart: Chart) -> Figure:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    legend = _plot(figure.subplots(), chart, list(chart.lines))
    if len(legend) > 1:
        figure.legend(legend.values(), legend, loc="outside right upper", frameon=False, fontsize=9)
    return figure


def _panels(panels: Sequence[Chart]) -> Figure:
    columns = 2 if len(panels) == 4 else min(PANELS_IN_ROW, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(9, 0.6 + 2.5 * rows), layout="constrained")
    labels = list(dict.fromkeys(label for panel in panels for label in panel.lines))
    legend: dict[str, Artist] = {}
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        legend |= _plot(axes, panel, labels)
        axes.set_title(_literal(panel.name), fontsize=10)
        axes.tick_params(labelsize=7.5)
        repeated = index % columns and panel.y_label == panels[index - 1].y_label
        axes.set_ylabel("" if repeated else panel.y_label, fontsize=9)
        axes.set_xlabel(panel.x_label, fontsize=9)
    if len(legend) > 1:
        figure.legend(legend.values(), legend, loc="outside upper center", frameon=False, fontsize=9, ncols=5)
    return figure


def _matrix(chart: Chart) -> Figure:
    figure = Figure(figsize=(9, 2 + 0.24 * len(chart.lines)), layout="constrained")
    axes = figure.subplots()
    cells = axes.pcolormesh([_gapped(row) for row in chart.lines.values()], cmap="RdBu", vmin=-1, vmax=1)
    figure.colorbar(cells, label=chart.y_label)
    axes.set_xticks([i + 0.5 for i in range(len(chart.x))], [_literal(str(each)) for each in chart.x], rotation=90)
    axes.set_yticks([i + 0.5 for i in range(len(chart.lines))], [_literal(label) for label in chart.lines])
    axes.tick_params(labelsize=7.5, length=0)
    axes.invert_yaxis()
    axes.set_xlabel(chart.x_label)
    return figure


def _plot(axes: Axes, chart: Chart, labels: Sequence[str]) -> dict[str, Artist]:
    """Returns the legend's entries. A line's place in `labels` decides its color."""
    named = isinstance(chart.x[0], str)
    x = list(range(len(chart.x))) if named else [float(value) for value in chart.x]
    legend: dict[str, Artist] = {}
    if chart.cloud:
        points = [(position, value) for position, values in zip(x, chart.cloud, strict=True) for value in values]
        legend["each member"] = axes.scatter(*zip(*points, strict=True), marker="+", color="#cc79a7", alpha=0.5)
    for label, values in chart.lines.items():
        color, marker = COLORS[labels.index(label) % len(COLORS)], MARKERS[labels.index(label) % len(MARKERS)]
        (legend[_literal(label)],) = axes.plot(
            x, _gapped(values), markersize=4, linewidth=1.4, clip_on=False, color=color, marker=marker
        )
        if label in chart.bands:
            low, high = chart.bands[label]
            axes.fill_between(x, _gapped(low), _gapped(high), color=color, alpha=0.15, linewidth=0)
    if chart.level:
        legend[chart.level[0]] = axes.axhline(chart.level[1], color="gray", linestyle="--", linewidth=1)
    if chart.marked is not None:
        axes.axvline(chart.marked, color="gray", linestyle=":", linewidth=1)
    if named:
        axes.set_xticks(x, [str(name).replace(" ", "\n", 1) for name in chart.x], fontsize=8)
    if chart.percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(top=min(1, axes.get_ylim()[1]))
    if all(value >= 0 for values in chart.lines.values() for value in values if value is not None):
        axes.set_ylim(bottom=0)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    return legend


def _gapped(values: Sequence[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in values]


def _literal(text: str) -> str:
    return text.replace("$", r"\$")
