"""Renders a chart as SVG that resizes without scripts.

Markers have percentage coordinates, and paths are stretched with a constant stroke width. Labels
are HTML, so they keep their size and wrap on a narrow screen.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html import escape

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from gpmonitor.report.charts.axes import Axis
from gpmonitor.report.charts.chart import Chart, Intervals, Line, Points, Region, Series, Symbol
from gpmonitor.utils.arrays import Array, Indices

MAX_LINE_POINT_COUNT = 600
MAX_X_LABEL_CHARACTERS = 30  # of all horizontal tick labels together, to fit a phone
DENSE_POINT_COUNT = 150  # More markers than this are drawn smaller.
_SYMBOL_PATHS: dict[Symbol, str] = {
    "diamond": "M0-6 6 0 0 6-6 0Z",
    "cross": "M-4-3-3-4 0-1 3-4 4-3 1 0 4 3 3 4 0 1-3 4-4 3-1 0Z",
    "dash": "M-4-1H4V1H-4Z",
    "up": "M0-5 5 4H-5Z",
    "down": "M0 5 5-4H-5Z",
}


@dataclass(frozen=True)
class Tick:
    percent: float  # from the left, or from the top
    label: str


@dataclass(frozen=True)
class LegendEntry:
    name: str
    color: str
    marker: Markup


@dataclass(frozen=True)
class RenderedChart:
    chart: Chart
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    plot: Markup
    strip: Markup
    legend: list[LegendEntry]

    @property
    def y_label_characters(self) -> int:
        return max((len(tick.label) for tick in self.y_ticks), default=1)


def render_charts(charts: Iterable[Chart]) -> list[RenderedChart]:
    return [_render_chart(chart) for chart in charts]


def _render_chart(chart: Chart) -> RenderedChart:
    x_ticks = _make_ticks(chart.x_axis, is_vertical=False)
    while len(x_ticks) > 2 and not chart.x_axis.categories:
        if sum(len(tick.label) for tick in x_ticks) <= MAX_X_LABEL_CHARACTERS:
            break
        x_ticks = x_ticks[::2]
    y_ticks = _make_ticks(chart.y_axis, is_vertical=True)
    elements = [
        f'<line class="gridline" x2="100%" y1="{tick.percent}%" y2="{tick.percent}%"/>'
        for tick in y_ticks
    ]
    for event in chart.events:
        x = _to_percent(chart.x_axis, [event.x])[0]
        line = f'<line class="event" x1="{x}%" x2="{x}%" y2="100%"/>'
        elements.append(
            _wrap_in_color(event.color, line + _render_marker("down", x, 0, event.tooltip))
        )
    elements += [
        _wrap_in_color(series.color, _render_series(chart, series)) for series in chart.series
    ]
    segments = []
    for segment in chart.strip:
        start, end = _to_percent(chart.x_axis, [segment.start, segment.end])
        rectangle = (
            f'<rect x="{start}%" width="{end - start:.2f}%" height="100%" '
            f'data-tooltip="{escape(segment.tooltip)}"/>'
        )
        segments.append(_wrap_in_color(segment.color, rectangle))
    legend = {(entry.name, entry.color): entry for entry in _iterate_legend(chart) if entry.name}
    return RenderedChart(
        chart=chart,
        x_ticks=x_ticks,
        y_ticks=y_ticks,
        plot=Markup("".join(elements)),  # All user text in it is escaped.
        strip=Markup("".join(segments)),
        legend=list(legend.values()),
    )


def select_extremes(y: Array) -> Indices:
    """Downsample a long line to the minimum and maximum of each window, which keeps spikes."""
    if len(y) <= MAX_LINE_POINT_COUNT:
        return np.arange(len(y))
    width = int(np.ceil(2 * len(y) / MAX_LINE_POINT_COUNT))
    windows = np.pad(y, (0, -len(y) % width), mode="edge").reshape(-1, width)
    starts = np.arange(len(windows)) * width
    return np.unique(np.r_[0, starts + windows.argmin(1), starts + windows.argmax(1), len(y) - 1])


def _make_ticks(axis: Axis, *, is_vertical: bool) -> list[Tick]:
    labels = axis.compute_ticks()
    positions = _to_percent(axis, list(labels), is_vertical=is_vertical)
    return [Tick(*pair) for pair in zip(positions.tolist(), labels.values(), strict=True)]


def _to_percent(
    axis: Axis, values: ArrayLike, *, is_vertical: bool = False, overshoot: float = 0.0
) -> Array:
    fractions = axis.to_fractions(values).clip(-overshoot, 1 + overshoot)
    return np.asarray(100 * (1 - fractions if is_vertical else fractions)).round(2)


def _to_vertices(chart: Chart, x: ArrayLike, y: ArrayLike) -> Array:
    """Return (n, 2) percentages without NaN. The viewport clips what is off scale."""
    vertices = np.column_stack(
        [
            _to_percent(chart.x_axis, x, overshoot=10),
            _to_percent(chart.y_axis, y, is_vertical=True, overshoot=10),
        ]
    )
    return np.asarray(vertices[~np.isnan(vertices).any(axis=1)])


def _format_path(vertices: Array) -> str:
    return "M" + " ".join(f"{x:g},{y:g}" for x, y in vertices.tolist()) if len(vertices) else ""


def _wrap_in_color(color: str, content: str) -> str:
    return f'<g style="color:var(--{color})">{content}</g>'


def _stretch_path(css_class: str, path: str) -> str:
    viewport = '<svg class="stretched" viewBox="0 0 100 100" preserveAspectRatio="none">'
    return f'{viewport}<path class="{css_class}" d="{path}"/></svg>'


def _render_series(chart: Chart, series: Series) -> str:
    match series:
        case Points():
            return _render_points(chart, series)
        case Line():
            vertices = _to_vertices(chart, series.x, series.y)
            vertices = vertices[select_extremes(vertices[:, 1])]
            if series.style == "steps":
                doubled = vertices.repeat(2, axis=0)
                vertices = np.column_stack([doubled[1:, 0], doubled[:-1, 1]])
            if len(vertices) == 1:
                return _render_marker("circle", vertices[0, 0], vertices[0, 1])
            return _stretch_path(f"line {series.style}", _format_path(vertices))
        case Intervals():
            lower = _to_vertices(chart, series.x, series.lower)
            upper = _to_vertices(chart, series.x, series.upper)
            if series.is_band:
                return _stretch_path("band", _format_path(np.vstack([lower, upper[::-1]])))
            bars = (_format_path(np.array(ends)) for ends in zip(lower, upper, strict=False))
            return _stretch_path("bars", "".join(bars))
        case Region():
            rings = (_to_vertices(chart, ring[:, 0], ring[:, 1]) for ring in series.rings)
            return _stretch_path("region", "".join(map(_format_path, rings)))


def _render_points(chart: Chart, points: Points) -> str:
    x_fractions = chart.x_axis.to_fractions(points.x)
    y_fractions = chart.y_axis.to_fractions(points.y)
    symbols = np.select(
        [(y_fractions > 1) | (x_fractions > 1), (y_fractions < 0) | (x_fractions < 0)],
        ["up", "down"],
        points.symbol,
    )
    x = _to_percent(chart.x_axis, points.x)
    y = _to_percent(chart.y_axis, points.y, is_vertical=True)
    radius = 2 if len(x) > DENSE_POINT_COUNT else 3.5
    return "".join(
        _render_marker(symbols[index], x[index], y[index], points.tooltips[index], radius)
        for index in np.flatnonzero(~np.isnan(x + y)).tolist()
    )


def _render_marker(
    symbol: Symbol, x: float, y: float, tooltip: str = "", radius: float = 3.5
) -> str:
    attributes = f' data-tooltip="{escape(tooltip)}"' if tooltip else ""
    if symbol in _SYMBOL_PATHS:
        return f'<svg x="{x}%" y="{y}%"{attributes}><path d="{_SYMBOL_PATHS[symbol]}"/></svg>'
    if symbol == "ring":
        attributes += ' class="ring"'
    return f'<circle cx="{x}%" cy="{y}%" r="{radius}"{attributes}/>'


def _iterate_legend(chart: Chart) -> Iterator[LegendEntry]:
    swatch = Markup('<rect width="100%" height="100%"/>')
    for series in chart.series:
        match series:
            case Points():
                marker = Markup(_render_marker(series.symbol, 50, 50))
            case Line():
                marker = Markup('<rect y="42%" width="100%" height="2.5"/>')
            case Intervals():
                marker = Markup('<rect class="band" width="100%" height="100%"/>')
            case Region():
                marker = swatch
        yield LegendEntry(series.name, series.color, marker)
    for event in chart.events:
        yield LegendEntry(event.name, event.color, Markup(_render_marker("down", 50, 50)))
    for segment in chart.strip:
        yield LegendEntry(segment.name, segment.color, swatch)
