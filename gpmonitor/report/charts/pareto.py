"""The Pareto front of a campaign with several objectives."""

from collections.abc import Mapping, Sequence
from itertools import combinations, islice

import numpy as np

from gpmonitor.metrics.progress import find_pareto_rows
from gpmonitor.report.charts.axes import Axis
from gpmonitor.report.charts.chart import Chart, Points, Symbol
from gpmonitor.report.data import OutcomeReportData
from gpmonitor.report.formatting import format_value
from gpmonitor.report.trial_table import TrialRow

MAX_CHART_COUNT = 6


def get_objective_directions(outcomes: Sequence[OutcomeReportData]) -> dict[str, bool]:
    """Return whether each objective is minimized."""
    return {
        outcome.name: outcome.snapshot.minimize
        for outcome in outcomes
        if outcome.snapshot and outcome.snapshot.minimize is not None and not outcome.is_binary
    }


def find_pareto_trials(
    outcomes: Sequence[OutcomeReportData], rows: Mapping[int, TrialRow]
) -> list[int]:
    """Return the nondominated feasible trials at the target fidelity, given two objectives."""
    directions = get_objective_directions(outcomes)
    if len(directions) < 2:
        return []
    off_target = {t for o in outcomes if o.snapshot for t in o.snapshot.off_target_trials}
    points = {
        number: values
        for number, values in _get_objective_values(directions, rows).items()
        if rows[number].is_feasible and number not in off_target
    }
    if not points:
        return []
    signs = np.where(list(directions.values()), 1.0, -1.0)
    is_optimal = find_pareto_rows(signs * np.array(list(points.values())))
    return [number for number, keep in zip(points, is_optimal, strict=True) if keep]


def make_pareto_charts(
    outcomes: Sequence[OutcomeReportData], rows: Mapping[int, TrialRow], front: Sequence[int]
) -> list[Chart]:
    """Return a scatter chart for each pair of objectives."""
    directions = get_objective_directions(outcomes)
    points = _get_objective_values(directions, rows)
    if len(directions) < 2 or not points:
        return []
    values = dict(zip(directions, np.array(list(points.values())).T, strict=True))
    tooltips = np.array(
        [
            "\n".join(
                [f"trial {number}"]
                + [f"{name} {format_value(rows[number].values[name])}" for name in directions]
            )
            for number in points
        ]
    )
    is_optimal = np.isin(list(points), front)
    is_feasible = np.array([rows[number].is_feasible for number in points])
    groups: list[tuple[str, str, Symbol, np.ndarray]] = [
        ("breaks a constraint", "muted", "ring", ~is_feasible),
        ("other trials", "muted", "circle", is_feasible & ~is_optimal),
        ("Pareto front", "accent", "diamond", is_optimal),
    ]
    axes = {
        name: Axis.from_observations(
            values[name], f"{name} ({'lower' if minimize else 'higher'} is better)"
        )
        for name, minimize in directions.items()
    }
    caption = "No feasible trial is better in all objectives than a trial on the front."
    return [
        Chart(
            "Pareto front",
            caption,
            [
                Points(name, color, values[x][mask], values[y][mask], list(tooltips[mask]), symbol)
                for name, color, symbol, mask in groups
                if mask.any()
            ],
            axes[x],
            axes[y],
        )
        for x, y in islice(combinations(directions, 2), MAX_CHART_COUNT)
    ]


def _get_objective_values(
    directions: Mapping[str, bool], rows: Mapping[int, TrialRow]
) -> dict[int, list[float]]:
    """Return the objective values of each complete trial for which all of them are finite."""
    points = {
        number: [row.values.get(name, np.nan) for name in directions]
        for number, row in rows.items()
        if row.state == "complete"
    }
    return {number: values for number, values in points.items() if np.isfinite(values).all()}
