"""Outliers that are close together in time, which the change test explains as a brief change.

A change that has ended has no open alert, but its wrong values are still in the data.
"""

from collections.abc import Sequence

from gpmonitor.alerts.anomaly.extremes import classify_extremes
from gpmonitor.alerts.anomaly.reference_gp import Hyperparameters
from gpmonitor.alerts.anomaly.residuals import find_residuals
from gpmonitor.alerts.anomaly.results import Change, Extreme
from gpmonitor.alerts.anomaly.series import Series

MAX_BURST_COUNT = 8  # A longer offset is a drift, and its results are not outliers.
MARGIN_COUNT = 5  # Rows on each side of a burst, whose estimated ends are imprecise.


def find_burst_outliers(
    series: Series, changes: Sequence[Change], hyperparameters: Hyperparameters
) -> list[Extreme]:
    """Return the extreme observations in the ended `changes`, except those of a long offset."""
    bursts = [
        change
        for change in changes
        if change.status == "ended"
        and (change.kind == "noise" or change.stop - change.start <= MAX_BURST_COUNT)
    ]
    if not bursts:
        return []
    series = series.drop_indices(
        [i for change in changes if change not in bursts for i in range(change.start, change.stop)]
    )
    indices = {i for c in bursts for i in range(c.start - MARGIN_COUNT, c.stop + MARGIN_COUNT)}
    residuals, _ = find_residuals(series, hyperparameters)
    residuals = [r for r in residuals if series.indices[r.row] in indices]
    extremes = classify_extremes(series, residuals, hyperparameters.scale, is_known_faulty=True)
    return [extreme for extreme in extremes if extreme.status == "outlier"]
