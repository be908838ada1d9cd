"""Charts that compare predictions with observations."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
from scipy.special import bdtr

from gpmonitor.metrics.registry import FAMILIES
from gpmonitor.metrics.scores import Z_95
from gpmonitor.report.charts.axes import Axis
from gpmonitor.report.charts.chart import FAMILY_COLORS, Chart, Intervals, Line, Points, Series
from gpmonitor.report.data import OutcomeReportData
from gpmonitor.report.formatting import format_interval, format_value, format_z
from gpmonitor.storage.snapshot import LeaveOutPredictions
from gpmonitor.utils.arrays import Array, Mask
from gpmonitor.utils.text import pluralize

MIN_CALIBRATION_COUNT = 3
MAX_ERROR_BAR_COUNT = 300
FORECASTS_PER_BIN = 10
MAX_BIN_COUNT = 10
_CALIBRATION_LEVELS = np.r_[np.arange(0, 0.96, 0.05), 0.99]
_ASYMMETRY_NOTE = " The true intervals are asymmetric; the bars only approximate them."


def make_forecast_chart(outcome: OutcomeReportData) -> Chart:
    title = "Forecast against result"
    if not outcome.forecasts:
        reason = outcome.assessment.unavailable.get("forecast_z", "no new trial has been predicted")
        return Chart(title, f"There are no forecasts: {reason}.")
    rows = [(step, f.trial, f.observed, f.mean, f.sd, f.z) for step, f in outcome.forecasts]
    steps, trials, observed, mean, sd, z = np.array(rows).T
    caption = "Each forecast was made by a model that was not fitted to the trial. "
    series: list[Series]
    if outcome.is_binary:
        y_axis = Axis.from_values([0, 1], outcome.name)
        is_miss = np.abs(observed - mean) > 0.5
        tooltips = [
            f"trial {f.trial}: {f.observed:g}\nforecast probability of 1: {f.mean:.0%}"
            for _, f in outcome.forecasts
        ]
        series = [Points("forecast probability of 1", "accent", steps, mean, tooltips, "dash")]
        caption += f"{np.sum(~is_miss):,} of {len(z):,} results were predicted correctly."
        names = ("predicted correctly", "predicted incorrectly")
    else:
        lower, upper = mean - Z_95 * sd, mean + Z_95 * sd
        y_axis = Axis.from_observations(observed, outcome.name, np.r_[lower, upper])
        is_miss = np.abs(z) > Z_95
        tooltips = _format_tooltips(trials, observed, mean, sd, z)
        series = [
            Intervals("95% interval", "accent", steps, lower, upper),
            Points("forecast", "accent", steps, mean, [""] * len(steps), "dash"),
        ]
        caption += f"{np.sum(~is_miss):,} of {len(z):,} results are inside the 95% interval."
        if not outcome.has_symmetric_intervals:
            caption += _ASYMMETRY_NOTE
        names = ("result inside", "result outside")
    series += _split_points(names, steps, observed, tooltips, is_miss)
    x_axis = Axis.from_steps(outcome.step_numbers, outcome.step_unit)
    return Chart(title, caption, series, x_axis, y_axis)


def make_leave_out_chart(outcome: OutcomeReportData) -> Chart:
    family, points = _select_leave_out_predictions(outcome)
    title = f"{FAMILIES[family].title.capitalize()}: predicted against observed"
    if points is None or not len(points.z):
        reason = outcome.assessment.unavailable.get("loo_r2", "no model is stored")
        return Chart(title, f"It could not be computed: {reason}.")
    axis = Axis.from_observations(points.observed, "observed", points.mean)
    ends = np.array([axis.low, axis.high])
    ends = 10**ends if axis.is_log else ends
    series: list[Series] = [Line("", "muted", ends, ends, "dashed")]
    if len(points.z) <= MAX_ERROR_BAR_COUNT:
        lower, upper = points.mean - Z_95 * points.sd, points.mean + Z_95 * points.sd
        series.append(Intervals("95% interval", "accent", points.observed, lower, upper))
    tooltips = _format_tooltips(points.trials, points.observed, points.mean, points.sd, points.z)
    is_miss = np.abs(points.z) > Z_95
    series += _split_points(("inside", "outside"), points.observed, points.mean, tooltips, is_miss)
    omitted = "it" if family == "loo" else "it or its replicates"
    caption = (
        f"Each of {points.total_count:,} results, predicted without {omitted}. "
        "The points of a good model are near the diagonal."
    )
    if points.total_count > len(points.z):
        caption += " An even sample and the largest errors are drawn."
    if not outcome.has_symmetric_intervals:
        caption += _ASYMMETRY_NOTE
    return Chart(title, caption, series, axis, replace(axis, title="predicted"))


def make_calibration_chart(outcome: OutcomeReportData) -> Chart:
    if outcome.is_binary:
        series = _make_reliability_series(outcome)
        x_title, y_title = "forecast probability of 1", "fraction that were 1"
        caption = "Of the trials with a forecast probability of 70%, about 70% should be 1."
    else:
        series = _make_coverage_series(outcome)
        x_title, y_title = "nominal level of the interval", "results inside it"
        caption = (
            "An 80% interval should contain 80% of the results. Below the diagonal the model is "
            "overconfident, and above it underconfident."
        )
    if not series:
        return Chart("Calibration", f"It needs {MIN_CALIBRATION_COUNT} scored predictions.")
    series.insert(0, Line("", "muted", [0, 1], [0, 1], "dashed"))
    return Chart(
        "Calibration", caption, series, Axis.from_fractions(x_title), Axis.from_fractions(y_title)
    )


def _select_leave_out_predictions(
    outcome: OutcomeReportData,
) -> tuple[str, LeaveOutPredictions | None]:
    """Return the metric family and its points, by groups of replicates if there are any."""
    if outcome.snapshot and outcome.snapshot.grouped:
        return "grouped", outcome.snapshot.grouped
    return "loo", outcome.snapshot.loo if outcome.snapshot else None


def _make_coverage_series(outcome: OutcomeReportData) -> list[Series]:
    z_by_family = {"forecast": np.array([forecast.z for _, forecast in outcome.forecasts])}
    family, points = _select_leave_out_predictions(outcome)
    if points is not None:
        z_by_family[family] = points.z[: points.sample_count]
    z_by_family = {name: z for name, z in z_by_family.items() if len(z) >= MIN_CALIBRATION_COUNT}
    if not z_by_family:
        return []
    series: list[Series] = [_make_confidence_band(min(map(len, z_by_family.values())))]
    limits = np.array([NormalDist().inv_cdf((1 + level) / 2) for level in _CALIBRATION_LEVELS])
    for family, z in z_by_family.items():
        coverage = (np.abs(z)[:, None] <= limits).mean(axis=0)
        name = f"{FAMILIES[family].title} ({len(z):,})"
        series.append(Line(name, FAMILY_COLORS[family], _CALIBRATION_LEVELS, coverage))
    return series


def _make_confidence_band(count: int) -> Intervals:
    """Return the pointwise 95% band of a calibrated model's coverage of `count` results."""
    # This is `scipy.stats.binom.ppf`, whose import would delay `close()` by about a second.
    cdf = bdtr(np.arange(count + 1)[:, None], count, _CALIBRATION_LEVELS)
    lower, upper = ((cdf < tail).sum(axis=0) / count for tail in (0.025, 0.975))
    return Intervals("within chance", "muted", _CALIBRATION_LEVELS, lower, upper, is_band=True)


def _make_reliability_series(outcome: OutcomeReportData) -> list[Series]:
    if len(outcome.forecasts) < MIN_CALIBRATION_COUNT:
        return []
    observed, probability = np.array([(f.observed, f.mean) for _, f in outcome.forecasts]).T
    bin_count = int(np.clip(len(observed) // FORECASTS_PER_BIN, 1, MAX_BIN_COUNT))
    bins = np.array_split(np.argsort(probability), bin_count)
    x = [probability[rows].mean() for rows in bins]
    y = [observed[rows].mean() for rows in bins]
    tooltips = [pluralize(len(rows), "forecast") for rows in bins]
    return [Line("", "accent", x, y), Points("binned forecasts", "accent", x, y, tooltips)]


def _split_points(
    names: tuple[str, str], x: Array, y: Array, tooltips: list[str], is_miss: Mask
) -> list[Points]:
    return [
        Points(name, color, x[rows], y[rows], np.array(tooltips)[rows].tolist())
        for name, color, rows in zip(names, ("text", "highlight"), (~is_miss, is_miss), strict=True)
        if rows.any()
    ]


def _format_tooltips(trials: Array, observed: Array, mean: Array, sd: Array, z: Array) -> list[str]:
    return [
        f"trial {trials[row]:.0f}: {format_value(observed[row])}\n"
        f"predicted {format_interval(mean[row], Z_95 * sd[row])} (95% interval)\n"
        f"error {format_z(z[row])} SD"
        for row in range(len(trials))
    ]
