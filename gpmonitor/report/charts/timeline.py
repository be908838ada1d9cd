"""The chart of an outcome's results over time, with its alerts and verdicts."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from gpmonitor.report.charts.axes import Axis
from gpmonitor.report.charts.chart import Chart, Event, Line, Points, Segment, Series, Symbol
from gpmonitor.report.data import OutcomeReportData
from gpmonitor.report.flagged_trials import get_flagging_rules
from gpmonitor.report.formatting import SEVERITY_LABELS, VERDICT_TEXTS, format_value
from gpmonitor.report.summary import VERDICT_LEVELS
from gpmonitor.utils.arrays import Array, Mask

MAX_EVENT_COUNT = 100


def make_progress_chart(outcome: OutcomeReportData) -> Chart:
    if not outcome.steps:
        return Chart("Progress", "No trial has finished yet.")
    rows = [(result.step, result.trial, result.value) for result in outcome.results]
    initial_rows = _get_initial_rows(outcome)
    rows = initial_rows + rows
    steps, trials, values = np.array(rows).reshape(-1, 3).T
    best = outcome.metric_history.get("best_value", np.empty(0))
    best = _replace_outdated_best(outcome, best, steps, trials, values)
    y_axis = Axis.from_observations(np.r_[values, best], outcome.name)
    series: list[Series] = []
    if len(best):
        series.append(Line("best so far", "accent", outcome.step_numbers, best, "steps"))
    is_remaining = np.ones(len(rows), dtype=bool)
    for name, color, symbol, is_member in _iterate_groups(outcome, trials, values, best):
        selected = np.flatnonzero(is_member & is_remaining)
        is_remaining &= ~is_member
        if len(selected):
            tooltips = [f"trial {trials[row]:.0f}: {format_value(values[row])}" for row in selected]
            series.append(Points(name, color, steps[selected], values[selected], tooltips, symbol))
    if missing := [s for s in outcome.steps if s.state != "complete" and s.observed is None]:
        bottom = y_axis.low + (y_axis.high - y_axis.low) / 100
        y = np.full(len(missing), 10**bottom if y_axis.is_log else bottom)
        tooltips = [f"trial {step.trial}: {step.state}" for step in missing]
        has_excluded = any(step.state == "excluded" for step in missing)
        name = "excluded, or no result" if has_excluded else "no result"
        series.append(Points(name, "muted", [s.number for s in missing], y, tooltips, "cross"))
    caption = "Each result, and in the strip below it the verdict at the time."
    if initial_rows:
        caption += " The initial data are at the first step."
    if outcome.alert_intervals:
        caption += " Vertical lines are alerts."
    return Chart(
        "Progress",
        caption,
        series,
        Axis.from_steps(outcome.step_numbers, outcome.step_unit),
        y_axis,
        strip=list(_iterate_verdict_segments(outcome)),
        events=list(_iterate_alert_events(outcome)),
    )


def _replace_outdated_best(
    outcome: OutcomeReportData, best: Array, steps: Array, trials: Array, values: Array
) -> Array:
    """Recompute the entries of `best` that exceed the current best, as after a correction."""
    snapshot, current = outcome.snapshot, outcome.assessment.metrics.get("best_value")
    if snapshot is None or snapshot.minimize is None or current is None:
        return best
    sign = -1 if snapshot.minimize else 1
    ineligible_trials = [*(snapshot.infeasible_trials or ()), *snapshot.off_target_trials]
    is_eligible = ~np.isin(trials, ineligible_trials) & (sign * values <= sign * current)
    best = best.copy()
    for index in np.flatnonzero(sign * best > sign * current):
        candidates = sign * values[is_eligible & (steps <= outcome.step_numbers[index])]
        best[index] = sign * candidates.max() if len(candidates) else np.nan
    return best


def _get_initial_rows(outcome: OutcomeReportData) -> list[tuple[int, int, float]]:
    """Return the step, trial and value of a raw loop's initial data, which no step has scored."""
    if outcome.snapshot is None or outcome.step_unit == "trial":
        return []
    first_scored = min((result.trial for result in outcome.results), default=np.inf)
    loo = outcome.snapshot.loo
    return [
        (outcome.steps[0].number, int(trial), value)
        for trial, value in zip(loo.trials, loo.observed, strict=True)
        if trial < first_scored
    ]


def _iterate_groups(
    outcome: OutcomeReportData, trials: Array, values: Array, best: Array
) -> Iterator[tuple[str, str, Symbol, Mask]]:
    """Yield each group's name, color, symbol and members. A result belongs to its first group."""
    is_flagged = np.isin(trials, list(get_flagging_rules(outcome)))
    yield "flagged by an alert", "critical", "diamond", is_flagged
    if snapshot := outcome.snapshot:
        is_off_target = np.isin(trials, snapshot.off_target_trials)
        yield "other fidelity or task", "muted", "circle", is_off_target
        if snapshot.infeasible_trials is not None:
            yield (
                "breaks a constraint",
                "muted",
                "ring",
                np.isin(trials, snapshot.infeasible_trials),
            )
        elif snapshot.minimize is not None and outcome.step_unit == "trial":
            # Format 1 does not record why a better result is not the best.
            sign = -1 if snapshot.minimize else 1
            is_better = sign * values > np.nanmax(sign * best, initial=-np.inf)
            yield "better, but not eligible as the best", "muted", "ring", is_better
    yield "result", "text", "circle", np.ones(len(trials), dtype=bool)


def _iterate_verdict_segments(outcome: OutcomeReportData) -> Iterator[Segment]:
    for verdict, group in groupby(outcome.steps, lambda step: step.verdict):
        if verdict is not None:
            numbers = [step.number for step in group]
            label = VERDICT_TEXTS[verdict].label.lower()
            tooltip = f"{label}: {outcome.step_unit} {numbers[0]} to {numbers[-1]}"
            color = f"{VERDICT_LEVELS[verdict]}-fill"
            yield Segment(label, color, numbers[0] - 0.5, numbers[-1] + 0.5, tooltip)


def _iterate_alert_events(outcome: OutcomeReportData) -> Iterator[Event]:
    for interval in outcome.alert_intervals[-MAX_EVENT_COUNT:]:
        alert = interval.alert
        step = outcome.steps[-1].number if alert.step is None else alert.step
        name = f"{SEVERITY_LABELS[alert.severity]}: {alert.rule}"
        yield Event(name, alert.severity, step, f"{alert.rule}: {alert.message}")
