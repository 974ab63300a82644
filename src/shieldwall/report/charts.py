"""Charts, drawn without pyplot's global state."""

import io
import math

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from shieldwall.records import Chart

# Okabe and Ito's palette, which color-blind readers can tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#56b4e9", "#000000", "#cc79a7")
MARKERS = "osD^vXP"


def draw(chart: Chart, file_format: str) -> bytes:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    named = isinstance(chart.x[0], str)
    x = list(range(len(chart.x))) if named else [float(value) for value in chart.x]
    handles, labels = [], []
    if chart.cloud:
        points = [(position, value) for position, values in zip(x, chart.cloud, strict=True) for value in values]
        handles.append(axes.scatter(*zip(*points, strict=True), marker="+", color="#cc79a7", alpha=0.5))
        labels.append("each member")
    for index, (label, values) in enumerate(chart.lines.items()):
        y = [math.nan if value is None else value for value in values]
        style = {"color": COLORS[index % len(COLORS)], "marker": MARKERS[index % len(MARKERS)]}
        handles += axes.plot(x, y, markersize=4, linewidth=1.4, clip_on=False, **style)  # type: ignore[arg-type]
        labels.append(label.replace("$", r"\$"))
    if chart.marked is not None:
        axes.axvline(chart.marked, color="gray", linestyle=":", linewidth=1)
    if named:
        axes.set_xticks(x, [str(name).replace(" ", "\n", 1) for name in chart.x], fontsize=8)
    if chart.percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(top=min(1, axes.get_ylim()[1]))
    axes.set_ylim(bottom=0)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    if len(handles) > 1:
        figure.legend(handles, labels, loc="outside right upper", frameon=False, fontsize=9)
    figure.savefig(content := io.BytesIO(), format=file_format)
    return content.getvalue()
