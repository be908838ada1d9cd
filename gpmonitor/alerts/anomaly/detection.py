"""The detector's entry point, and the order in which it tests its hypotheses.

A report is a function of the data alone. It builds on the analysis of a slightly shorter prefix of
the same data, a checkpoint, which provides hyperparameters that the latest observations have not
influenced. Checkpoints are cached by content, so a step usually fits no GP, and a restart or a
correction recomputes them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.bursts import find_burst_outliers
from gpmonitor.alerts.anomaly.changes import ChangeTest, find_change
from gpmonitor.alerts.anomaly.controls import has_large_forecast_error, suggest_control
from gpmonitor.alerts.anomaly.extremes import classify_extremes, find_infinite_values
from gpmonitor.alerts.anomaly.reference_gp import (
    Hyperparameters,
    get_prior,
    get_reference_gp,
)
from gpmonitor.alerts.anomaly.residuals import find_residuals
from gpmonitor.alerts.anomaly.results import AnomalyReport, Change, Extreme
from gpmonitor.alerts.anomaly.scatter import find_scatter_increase
from gpmonitor.alerts.anomaly.series import (
    Series,
    build_series,
    compute_scale,
    find_far_values,
    find_gross_values,
    infer_determinism,
    select_sample,
)
from gpmonitor.alerts.anomaly.sources import find_inconsistency
from gpmonitor.utils.arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class _Checkpoint:
    """What the analysis of a prefix contributes to the analysis of a longer series.

    Attributes:
        fits: The hyperparameters of this checkpoint and of the two before it, latest first.
        excluded: Indices of the large extremes, which no fit or scale includes.
    """

    fits: tuple[Hyperparameters, ...] = ()
    changes: tuple[Change, ...] = ()
    excluded: tuple[int, ...] = ()


_NO_CHECKPOINT = _Checkpoint()


@dataclass(frozen=True, eq=False)
class _Analysis:
    """A report, with the fault-free `sample` and the covariance `added` to it by a change.

    `theta` holds the hyperparameters of the previous checkpoint, in units of `scale`.
    """

    report: AnomalyReport
    scale: float
    excluded: tuple[int, ...]
    sample: Series
    added: Array | float
    theta: Array


def detect_anomalies(
    inputs: Array,
    values: Array,
    *,
    categorical: Sequence[int] = (),
    minimize: bool | None = None,
    noise_variances: Array | None = None,
    is_imported: Mask | None = None,
    is_ordered: bool = True,
    can_repeat: Callable[[int], bool] = lambda index: True,
    fit_once: bool = False,
    needs_routine_control: bool = True,
) -> AnomalyReport:
    """Find the outliers, discontinuities, drifts and noise increases in one outcome.

    Args:
        inputs: (n, d) Every parameter, scaled to the unit cube. A categorical column holds the
            category's index, and NaN marks an inactive parameter. Nearly equal rows are repeats.
        values: (n,) The observations, in the order of measurement. NaN values are ignored.
        categorical: The positions of the categorical columns.
        minimize: The direction of the objective, or None for an outcome that has none.
        noise_variances: (n,) Known noise variances, with NaN where unknown.
        is_imported: (n,) Rows that the campaign did not measure itself.
        is_ordered: False if the row order is not the order of measurement. No change is then
            reported.
        can_repeat: Whether the row with this index may be suggested as a control.
        fit_once: Whether one fit to all rows replaces the checkpoints. It would absorb a change,
            so this is for rows without an order.
        needs_routine_control: If False, a report without any suspicion may have no control.

    Raises:
        ValueError: If the shapes disagree, an input is infinite or a variance is negative.
    """
    complete = build_series(
        inputs, values, categorical, minimize, noise_variances, is_imported, is_ordered
    )
    series = complete.select_rows(np.isfinite(complete.values))
    infinite = find_infinite_values(complete)
    has_repeats = (series.setting_ids != series.indices).any()
    needs_control = needs_routine_control or has_repeats or bool(infinite)
    if len(series) < thresholds.MIN_COUNT or not (needs_control or _may_have_anomaly(series)):
        return AnomalyReport(extremes=tuple(infinite))
    checkpoint = _fit_checkpoint(series, _NO_CHECKPOINT) if fit_once else _get_checkpoint(series)
    if not (analysis := _analyze_series(series, checkpoint)):
        return AnomalyReport(extremes=tuple(infinite))
    if not (needs_control or analysis.report.extremes or analysis.report.changes):
        return analysis.report
    report = replace(analysis.report, is_deterministic=infer_determinism(series, analysis.scale))
    if has_repeats and series.is_ordered:
        report = _add_scatter_increase(report, series, analysis)
    is_routine_reduced = bool(report.is_deterministic) and not has_large_forecast_error(
        get_reference_gp(analysis.sample, analysis.scale), analysis.theta
    )
    hyperparameters = Hyperparameters(analysis.theta, analysis.scale)
    burst_outliers = find_burst_outliers(series, report.changes, hyperparameters)
    extremes = {e.index: e for e in (*report.extremes, *burst_outliers, *infinite)}
    return replace(
        report,
        extremes=tuple(extremes[index] for index in sorted(extremes)),
        control=suggest_control(series, report, analysis.scale, can_repeat, is_routine_reduced),
    )


def clear_detector_cache() -> None:
    """Discard everything that earlier calls have computed, as a restart does."""
    for function in (_compute_checkpoint, _fit_fault_free_theta, _analyze_series, get_reference_gp):
        function.cache_clear()


def _may_have_anomaly(series: Series) -> bool:
    """Before there is a baseline, only gross values and imported rows are tested."""
    has_baseline = len(series) >= thresholds.BASELINE_COUNT
    return bool(has_baseline or series.is_imported.any() or find_gross_values(series.values).any())


def _get_checkpoint(series: Series) -> _Checkpoint:
    """Return the checkpoint of the longest scheduled prefix that is shorter than `series`."""
    period = thresholds.CHECKPOINT_COUNT
    while 2 * period * thresholds.CHECKPOINTS_PER_DOUBLING < len(series):
        period *= 2
    count = (len(series) - 1) // period * period
    if count < thresholds.MIN_COUNT:
        return _NO_CHECKPOINT
    return _compute_checkpoint(series.select_rows(slice(count)))


@lru_cache(maxsize=64)
def _compute_checkpoint(series: Series) -> _Checkpoint:
    return _fit_checkpoint(series, _get_checkpoint(series))


def _fit_checkpoint(series: Series, earlier: _Checkpoint) -> _Checkpoint:
    if not (analysis := _analyze_series(series, earlier)):
        return earlier
    # Small outliers remain in the sample, but must not be fitted as roughness or noise.
    extremes, sample = analysis.report.extremes, analysis.sample
    is_outlier = np.isin(sample.indices, [e.index for e in extremes if e.status == "outlier"])
    model = get_reference_gp(sample, analysis.scale)
    error_sds = is_outlier * thresholds.OUTLIER_ERROR_SD
    if not analysis.report.changes:
        # An early far value is not classified yet. If it were fitted as noise, it never would be.
        error_sds = np.where(find_far_values(sample.values), np.abs(model.targets), error_sds)
    if analysis.report.changes or error_sds.any():
        theta = model.fit_theta(added=analysis.added + np.diag(error_sds**2))
    else:
        theta = _fit_fault_free_theta(replace(sample, is_ordered=True), analysis.scale)
    fits = (Hyperparameters(theta, analysis.scale), *earlier.fits[:2])
    return _Checkpoint(fits, analysis.report.changes, analysis.excluded)


@lru_cache(maxsize=64)
def _fit_fault_free_theta(sample: Series, scale: float) -> Array:
    """The cache serves a raw loop's second step, which is the first that knows the row order."""
    return get_reference_gp(sample, scale).fit_theta()


@lru_cache(maxsize=16)  # A checkpoint and the choice of a control reuse a step's analysis.
def _analyze_series(series: Series, checkpoint: _Checkpoint) -> _Analysis | None:
    """Test for extremes, then for inconsistent imports, then for a change. None without a scale."""
    changes = [change for change in checkpoint.changes if change.status == "ended"]
    series = series.drop_indices(
        [i for change in changes for i in range(change.start, change.stop)]
    )
    if not (scale := compute_scale(series.drop_indices(checkpoint.excluded).values)):
        return None
    thetas = [fit.rescale_theta(scale) for fit in checkpoint.fits[::2]]
    thetas = thetas or [get_prior(series.inputs.shape[1])[0]]
    hyperparameters = Hyperparameters(thetas[0], scale)

    residuals, errors = find_residuals(series, hyperparameters)
    extremes = _defer_to_source_test(series, classify_extremes(series, residuals, scale))
    excluded = _select_excluded(series, extremes, scale)
    remaining = series.drop_indices(excluded)
    if inconsistency := find_inconsistency(remaining, hyperparameters):
        remaining = remaining.select_rows(~remaining.is_imported)
        extremes = [extreme for extreme in extremes if extreme.is_gross]

    onset = next((change.start for change in checkpoint.changes if change.status == "active"), None)
    sample = select_sample(remaining, onset)
    test = ChangeTest()
    if series.is_ordered:
        test = find_change(get_reference_gp(sample, scale), thetas)
    if change := test.change:
        # The sample may lack the last rows, as extremes. A ramp's size refers to the sample's end.
        if change.status == "active" and change.kind != "ramp":
            change = replace(change, stop=int(series.indices[-1]) + 1)
        changes.append(change)
        extremes = _reconcile_extremes(extremes, change, scale)
    report = AnomalyReport(tuple(extremes), tuple(changes), inconsistency, errors=errors)
    return _Analysis(report, scale, excluded, sample, test.added, thetas[0])


def _add_scatter_increase(
    report: AnomalyReport, series: Series, analysis: _Analysis
) -> AnomalyReport:
    """Test the repeats alone, unless the GP has found a change or other data explain them."""
    if report.inconsistency or any(change.status != "suspected" for change in report.changes):
        return report
    change = find_scatter_increase(series.drop_indices(analysis.excluded), analysis.scale)
    if change is None:
        return report
    change = replace(change, stop=int(series.indices[-1]) + 1)
    extremes = _reconcile_extremes(report.extremes, change, analysis.scale)
    return replace(report, extremes=tuple(extremes), changes=(change,))


def _defer_to_source_test(series: Series, extremes: Sequence[Extreme]) -> list[Extreme]:
    """Leave the first own rows undecided if all of them contradict the imported rows."""
    own = set(series.indices[~series.is_imported].tolist())
    is_pending = len(own) < thresholds.MIN_SOURCE_COUNT <= len(series) - len(own)
    if not is_pending or not own <= {extreme.index for extreme in extremes}:
        return list(extremes)
    return [
        replace(e, status="suspected")
        if e.index in own and e.basis == "model" and not e.is_gross
        else e
        for e in extremes
    ]


def _reconcile_extremes(extremes: Sequence[Extreme], change: Change, scale: float) -> list[Extreme]:
    """Drop the extremes that a detected change explains. A suspected one makes them undecided."""
    limit = thresholds.EXPLAINED_ERROR_RATIO[change.kind] * abs(change.size)
    if change.status != "suspected":
        return [extreme for extreme in extremes if abs(extreme.error) > limit]
    limit = min(limit, thresholds.LARGE_EXTREME_SD * scale)
    return [replace(e, status="suspected") if abs(e.error) <= limit else e for e in extremes]


def _select_excluded(series: Series, extremes: Sequence[Extreme], scale: float) -> tuple[int, ...]:
    """Return the large extremes' indices, except consecutive ones that can be a large step."""
    large = [e for e in extremes if abs(e.error) >= thresholds.LARGE_EXTREME_SD * scale]
    rows = np.searchsorted(series.indices, [extreme.index for extreme in large])
    runs = np.split(np.arange(len(large)), np.flatnonzero(np.diff(rows) > 1) + 1)
    return tuple(
        large[position].index
        for run in runs
        for position in run
        if len(run) < thresholds.MIN_CHANGE_COUNT["step"]
        or large[position].is_gross
        or (large[position].basis == "repeat" and large[position].status == "discontinuity")
    )
