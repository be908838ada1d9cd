"""Charts of a model's predictions as a function of its parameters."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
from contourpy import contour_generator

from gpmonitor.evaluation.response_surface import Contour, ResponseSurface, Slice
from gpmonitor.report.charts.axes import Axis
from gpmonitor.report.charts.chart import Chart, Intervals, Line, Points, Region, Series
from gpmonitor.report.formatting import format_value
from gpmonitor.utils.arrays import Array

CONTOUR_COLOR_COUNT = 8  # --contour-0 to --contour-7 in report.css
MAX_CATEGORY_LABEL_COUNT = 6


def make_slice_charts(
    outcome_name: str, surface: ResponseSurface, colors: Mapping[str, str]
) -> list[Chart]:
    """Return a chart for each slice. They share the vertical axis, so effects are comparable."""
    predictions = np.concatenate([np.r_[s.lower, s.center, s.upper] for s in surface.slices])
    y_axis = Axis.from_observations(surface.values, outcome_name, predictions)
    charts = []
    for item in surface.slices:
        color = colors.get(item.parameter, "muted")
        series: list[Series] = []
        if np.isfinite(item.lower).any():
            is_band = item.choices is None
            series.append(
                Intervals("95% interval", color, item.grid, item.lower, item.upper, is_band)
            )
        series += _make_trial_points(surface, item.inputs, surface.values, [item], "muted")
        if item.choices is None:
            series.append(Line("prediction", color, item.grid, item.center))
        else:
            tooltips = [
                f"{choice}: predicted {center:.4g}"
                for choice, center in zip(item.choices, item.center, strict=True)
            ]
            series.append(Points("prediction", color, item.grid, item.center, tooltips, "diamond"))
        title = f"Effect of {item.parameter}"
        charts.append(Chart(title, "", series, _make_parameter_axis(item), y_axis))
    return charts


def make_contour_chart(outcome_name: str, surface: ResponseSurface, contour: Contour) -> Chart:
    title = f"Predicted {outcome_name}"
    finite = contour.center[np.isfinite(contour.center)]
    if not len(finite) or finite.min() == finite.max():
        return Chart(title, "The prediction does not vary with these parameters.")
    slices = {item.parameter: item for item in surface.slices}
    x_slice, y_slice = slices[contour.x_parameter], slices[contour.y_parameter]
    value_axis = Axis(float(finite.min()), float(finite.max()))
    labels = value_axis.compute_ticks()
    levels = [-np.inf, *(v for v in labels if value_axis.low < v < value_axis.high), np.inf]
    generator = contour_generator(contour.x_grid, contour.y_grid, contour.center)
    shades = np.linspace(0, CONTOUR_COLOR_COUNT - 1, len(levels) - 1).round().astype(int)
    series: list[Series] = []
    for shade, (lower, upper) in zip(shades, pairwise(levels), strict=True):
        polygons, offsets = generator.filled(lower, upper)[:2]
        rings = [
            np.asarray(ring)
            for polygon, starts in zip(polygons, offsets, strict=True)
            for ring in np.split(np.asarray(polygon), np.asarray(starts)[1:-1])
        ]
        label = _format_band(labels.get(lower), labels.get(upper))
        series.append(Region(label, f"contour-{shade}", rings))
    series += _make_trial_points(
        surface, x_slice.inputs, y_slice.inputs, [x_slice, y_slice], "text"
    )
    caption = (
        f"The two most important numeric parameters, with any others as in trial "
        f"{surface.anchor_trial}. The prediction is uncertain far from the trials."
    )
    x_axis, y_axis = _make_parameter_axis(x_slice), _make_parameter_axis(y_slice)
    return Chart(title, caption, series, x_axis, y_axis)


def _format_band(lower: str | None, upper: str | None) -> str:
    if lower and upper:
        return f"{lower} to {upper}"
    return f"above {lower}" if lower else f"below {upper}" if upper else ""


def _make_parameter_axis(item: Slice) -> Axis:
    if item.choices is None:
        return Axis.from_values(np.r_[item.grid, item.inputs], item.parameter, is_log=item.is_log)
    axis = Axis(-0.5, len(item.choices) - 0.5, item.parameter, categories=item.choices)
    if len(item.choices) > MAX_CATEGORY_LABEL_COUNT:
        title = f"{item.parameter} (index of the choice)"
        return replace(axis, title=title, categories=(), is_integer=True)
    return axis


def _make_trial_points(
    surface: ResponseSurface, x: Array, y: Array, slices: list[Slice], color: str
) -> list[Points]:
    tooltips = np.array(
        [
            "\n".join(
                [f"trial {trial:.0f}: {format_value(surface.values[row])}"]
                + [f"{item.parameter} {_format_input(item, row)}" for item in slices]
            )
            for row, trial in enumerate(surface.trials)
        ]
    )
    is_anchor = surface.trials == surface.anchor_trial
    anchor_name = f"trial {surface.anchor_trial}"
    return [
        Points(
            "trials", color, x[~is_anchor], y[~is_anchor], tooltips[~is_anchor].tolist(), "ring"
        ),
        Points(anchor_name, "text", x[is_anchor], y[is_anchor], tooltips[is_anchor].tolist()),
    ]


def _format_input(item: Slice, row: int) -> str:
    value = item.inputs[row]
    if item.choices is None or np.isnan(value):
        return format_value(value)
    return item.choices[int(value)]
