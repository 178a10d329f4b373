"""Draw charts with matplotlib. Series and models differ in marker as well as in colour."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D

from depthwall.text import escape_unprintable
from prereg.render.chart_data import ChartData, DataPoint

type Panels = dict[str, dict[str, list[DataPoint]]]
"""The traces of each panel, by the panel's title and the trace's label."""
type Style = dict[str, Any]

COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]  # Okabe and Ito
MARKERS = "os^vPX<>"
PUBLISHED_STYLE: Style = {"color": "#6a737d", "marker": "D", "markerfacecolor": "white"}
RC_PARAMS: dict[Any, Any] = {
    "font.size": 10.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.axisbelow": True,
    "lines.markersize": 5,
    "text.parse_math": False,
    "text.usetex": False,
    "svg.hashsalt": "depthwall",
    "svg.fonttype": "none",  # the browser has fonts for every script
    "pdf.fonttype": 42,
}
UNDATED_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}  # for reproducible files
WIDTH_INCHES = 5.2
CSS_PIXELS_PER_INCH = 96
MAX_TICKS = 12


class ChartImage(NamedTuple):
    data: bytes
    width: int
    height: int


def _wrap_label(text: str, width: int) -> str:
    return "\n".join(textwrap.wrap(escape_unprintable(text), width, max_lines=3, placeholder="…"))


def _split_into_panels(chart: ChartData) -> Panels:
    """Models are overlaid if there are several, and series otherwise."""
    model_count = len({point.model for point in chart.points if not point.is_published})
    overlays_models = model_count > 1 or len(chart.series) == 1
    panels: Panels = {}
    for point in chart.points:
        title, label = (point.series, point.model) if overlays_models else (point.model, point.series)
        panels.setdefault(title, {}).setdefault(label, []).append(point)
    return panels


def _assign_styles(chart: ChartData, panels: Panels) -> dict[str, Style]:
    traces = {label: points[0] for panel in panels.values() for label, points in panel.items()}
    colored_labels = [
        label for label, point in traces.items() if not (point.is_published and label == point.model)
    ]
    order = chart.page_models if set(colored_labels) <= set(chart.page_models) else colored_labels
    styles = {
        label: {"color": color, "marker": marker}
        for label, color, marker in zip(order, cycle(COLORS), cycle(MARKERS))
    }
    return {label: styles[label] if label in colored_labels else PUBLISHED_STYLE for label in traces}


def _replace_non_finite(value: float | None) -> float:
    return value if value is not None and math.isfinite(value) else math.nan


def _draw_trace(
    axes: Axes,
    chart: ChartData,
    points: Sequence[DataPoint],
    offset: float,
    is_horizontal: bool,
    style: Style,
) -> None:
    points = sorted(points, key=lambda point: chart.categories.index(point.category))
    positions = [chart.categories.index(point.category) + offset for point in points]
    values = [_replace_non_finite(point.figure.value) for point in points]
    intervals = [map(_replace_non_finite, point.figure.interval or (None, None)) for point in points]
    lower_bounds, upper_bounds = zip(*intervals, strict=True)
    draw_bars = axes.hlines if is_horizontal else axes.vlines
    draw_bars(positions, lower_bounds, upper_bounds, color=style["color"], linewidth=1.1)
    x, y = (values, positions) if is_horizontal else (positions, values)
    axes.plot(x, y, linestyle="-" if chart.has_lines else "none", linewidth=1.3, zorder=3, **style)


def _configure_axes(axes: Axes, chart: ChartData, is_horizontal: bool) -> None:
    figures = [point.figure for point in chart.points]
    values = [figure.value for figure in figures if figure.value is not None]
    values += [] if chart.threshold is None else [chart.threshold]
    has_counts = any(figure.counts for figure in figures)
    is_signed = any(figure.interval and figure.interval[0] < 0 for figure in figures)
    is_in_unit_range = all(0 <= value <= 1 for value in values) and not is_signed
    step = 1 if is_horizontal else math.ceil(len(chart.categories) / MAX_TICKS)
    category_axis, value_axis = ("y", "x") if is_horizontal else ("x", "y")
    labels = [_wrap_label(category, 18) for category in chart.categories[::step]]
    (axes.yaxis if is_horizontal else axes.xaxis).set_ticks(range(0, len(chart.categories), step), labels)
    limits = (-0.5, len(chart.categories) - 0.5)
    axes.set(**{f"{category_axis}lim": limits[::-1] if is_horizontal else limits})
    if is_in_unit_range and (has_counts or max(values, default=1) >= 0.2):
        axes.set(**{f"{value_axis}lim": (-0.03, 1.03)})
    axes.grid(axis="x" if is_horizontal else "y", color="#e5e5e5")
    if chart.threshold is not None:
        draw_line = axes.axvline if is_horizontal else axes.axhline
        draw_line(chart.threshold, color="black", linestyle="--", linewidth=1)


def _add_legend(canvas: Canvas, styles: dict[str, Style]) -> None:
    """Add a legend above the panels, and extend the canvas to fit it."""
    max_length = max(map(len, styles))
    fits_one_row = sum(len(label) + 6 for label in styles) <= 56
    column_count = len(styles) if fits_one_row else max(1, 46 // (max_length + 6))
    line_count = math.ceil(len(styles) / column_count) * (1 + max_length // 50)
    canvas.set_figheight(canvas.get_figheight() + 0.24 * line_count)
    canvas.legend(
        [Line2D([], [], linestyle="none", **style) for style in styles.values()],
        [_wrap_label(label, 50) for label in styles],
        loc="outside upper center",
        ncols=column_count,
        frameon=False,
        handletextpad=0.1,
        columnspacing=1,
        labelspacing=0.3,
    )


def _build_canvas(chart: ChartData) -> Canvas:
    panels = _split_into_panels(chart)
    styles = _assign_styles(chart, panels)
    label_width = len(chart.categories) * (max(map(len, chart.categories)) + 1)
    labels_overlap = label_width > (44 if len(panels) == 1 else 20)
    is_horizontal = not chart.has_lines and (labels_overlap or chart.is_horizontal)
    has_several_models = len(chart.page_models) > 1
    column_count = min(len(panels), 2)
    row_count = math.ceil(len(panels) / column_count)
    if is_horizontal:
        panel_height = 0.4 + len(chart.categories) * max(0.36, 0.11 * len(styles) + 0.1)
    else:
        panel_height = 2.7 if row_count == 1 else 1.75
    canvas = Canvas(figsize=(WIDTH_INCHES, row_count * panel_height + 0.6), layout="constrained")
    panel_axes = list(canvas.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False).flat)
    spacing = min(0.16, (0.3 if chart.has_lines else 0.7) / len(styles))
    for axes, (title, traces) in zip(panel_axes, panels.items(), strict=False):
        for label, points in traces.items():
            offset = (list(styles).index(label) - (len(styles) - 1) / 2) * spacing
            _draw_trace(axes, chart, points, offset, is_horizontal, styles[label])
        _configure_axes(axes, chart, is_horizontal)
        if len(panels) > 1:
            axes.set_title(_wrap_label(title.replace("/", "/ ") if len(title) > 24 else title, 24))
        elif len(chart.series) == 1 or has_several_models:
            axes.set_title(_wrap_label(title, 44))
    if len(panel_axes) > len(panels):
        panel_axes[-1].remove()
        panel_axes[-1 - column_count].tick_params(labelbottom=True)
    x_label, y_label = (chart.measure, "") if is_horizontal else (chart.axis, chart.measure)
    if len(panels) == 1:
        panel_axes[0].set(xlabel=_wrap_label(x_label, 44), ylabel=_wrap_label(y_label, 32))
    else:
        canvas.supxlabel(_wrap_label(x_label, 50), size="medium")
        canvas.supylabel(_wrap_label(y_label, 32), size="medium")
    if len(styles) > 1 or has_several_models:
        _add_legend(canvas, styles)
    return canvas


def draw_chart(chart: ChartData, *formats: str) -> list[ChartImage]:
    with matplotlib.rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = _build_canvas(chart)
        width, height = (round(inches * CSS_PIXELS_PER_INCH) for inches in canvas.get_size_inches())
        images = []
        for format in formats:
            buffer = io.BytesIO()
            canvas.savefig(buffer, format=format, dpi=200, metadata=UNDATED_METADATA.get(format))
            images.append(ChartImage(buffer.getvalue(), width, height))
    return images
