"""Charts of metrics over time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from gpmonitor.metrics.forecasts import FORECAST_WINDOW
from gpmonitor.metrics.registry import (
    CAMPAIGN_METRICS,
    FAMILIES,
    METRIC_SPECS,
    PER_PARAMETER_SPECS,
    SCORE_SPECS,
    MetricSpec,
    get_metric_spec,
    is_built_in_metric,
    select_display_metric,
)
from gpmonitor.report.charts.axes import Axis
from gpmonitor.report.charts.chart import FAMILY_COLORS, PALETTE, Chart, Line
from gpmonitor.report.data import OutcomeReportData
from gpmonitor.report.formatting import get_parameter_values

LOG_MIN_SPAN_RATIO = 100
_PER_PARAMETER_HINTS = {
    "importance": "it stabilizes once the model has enough data",
    "lengthscale": "as a fraction of the parameter's range; far above 1, it has little effect",
}


def assign_parameter_colors(outcomes: Iterable[OutcomeReportData]) -> dict[str, str]:
    """Return one color for all charts to each of the parameters with the shortest length scales."""
    lengthscales = [
        (value, name)
        for outcome in outcomes
        for name, value in get_parameter_values(outcome.assessment.metrics, "lengthscale").items()
    ]
    names = dict.fromkeys(name for _, name in sorted(lengthscales))
    return dict(zip(names, PALETTE, strict=False))


def iterate_parameter_charts(
    outcome: OutcomeReportData, colors: Mapping[str, str]
) -> Iterator[Chart]:
    """Yield the history of each per-parameter metric, for the parameters that have `colors`."""
    for prefix, spec in PER_PARAMETER_SPECS.items():
        hint = _PER_PARAMETER_HINTS.get(prefix, spec.hint)
        count = len(get_parameter_values(outcome.assessment.metrics, prefix))
        if count > len(colors):
            hint += f". The {len(colors)} most important of {count} parameters"
        curves = {f"{prefix}/{name}": (name, color) for name, color in colors.items()}
        yield from _make_chart(
            outcome, replace(spec, title=f"{spec.title} over time", hint=hint), curves
        )


def iterate_metric_charts(outcome: OutcomeReportData) -> Iterator[Chart]:
    """Yield the history of each score, and of each property of the model."""
    available = outcome.assessment.metrics
    for score, spec in SCORE_SPECS.items():
        curves = {}
        for prefix, family in FAMILIES.items():
            metric = f"{prefix}_{score}"
            label = f"last {FORECAST_WINDOW} forecasts" if prefix == "forecast" else family.title
            # Leave-one-out remains for the steps before the first replicate.
            if select_display_metric(metric, available) != metric:
                curves[metric] = (f"{label} (optimistic with replicates)", "muted")
            else:
                curves[metric] = (label, FAMILY_COLORS[prefix])
        yield from _make_chart(outcome, spec, curves)
    for name, spec in METRIC_SPECS.items():
        if spec.has_model_chart:
            yield from _make_chart(outcome, spec, {name: ("", "text")})


def iterate_user_metric_charts(outcome: OutcomeReportData) -> Iterator[Chart]:
    for name in outcome.metric_history:
        if not is_built_in_metric(name):
            yield from _make_chart(outcome, get_metric_spec(name), {name: ("", "text")})


def iterate_campaign_charts(outcomes: Iterable[OutcomeReportData]) -> Iterator[Chart]:
    sources = {name: o for o in outcomes for name in CAMPAIGN_METRICS if name in o.metric_history}
    for name, outcome in sources.items():
        yield from _make_chart(outcome, get_metric_spec(name), {name: ("", "accent")})


def _make_chart(
    outcome: OutcomeReportData, spec: MetricSpec, curves: Mapping[str, tuple[str, str]]
) -> list[Chart]:
    """Return one chart, or none if there are no data. `curves` maps metrics to label and color."""
    lines = [
        Line(label, color, outcome.step_numbers, outcome.metric_history[metric])
        for metric, (label, color) in curves.items()
        if metric in outcome.metric_history
    ]
    values = np.array([line.y for line in lines], dtype=float)
    values = values[np.isfinite(values)]
    if not len(values):
        return []
    caption = f"{spec.hint[0].upper()}{spec.hint[1:]}." if spec.hint else ""
    x_axis = Axis.from_steps(outcome.step_numbers, outcome.step_unit)
    if spec.ideal is not None:
        values = np.r_[values, spec.ideal]
        lines.insert(0, Line("", "muted", [x_axis.low, x_axis.high], [spec.ideal] * 2, "dashed"))
    if spec.floor is not None and values.min() < spec.floor:
        values = np.r_[values.clip(spec.floor), 1.0]
        caption += f" The axis ends at {spec.floor:g}."
    if spec.format == "percent":
        y_axis = Axis.from_fractions()
    else:
        is_log = spec.allows_log_scale and 0 < values.min() < values.max() / LOG_MIN_SPAN_RATIO
        y_axis = Axis.from_values(values, is_log=bool(is_log))
    return [Chart(spec.title, caption, lines, x_axis, y_axis)]
