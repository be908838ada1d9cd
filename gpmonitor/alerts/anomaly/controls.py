"""Which earlier trial to repeat, and when."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import solve_triangular

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.reference_gp import ReferenceGP
from gpmonitor.alerts.anomaly.results import AnomalyReport, Change, ControlSuggestion
from gpmonitor.alerts.anomaly.series import Series
from gpmonitor.gp.linalg import compute_cholesky
from gpmonitor.utils.arrays import Array, Mask, compute_median


def suggest_control(
    series: Series,
    report: AnomalyReport,
    scale: float,
    can_repeat: Callable[[int], bool],
    is_routine_reduced: bool,
) -> ControlSuggestion | None:
    """Return the observation to repeat next, and whether the budget of controls allows it now.

    The result is None if `can_repeat` rejects the index of every trusted observation.

    Routine controls use the interval of a deterministic objective if `is_routine_reduced`.
    """
    count = int(series.indices[-1]) + 1
    extreme_indices = [extreme.index for extreme in report.extremes]
    lags = series.indices - series.setting_ids
    is_control = lags >= thresholds.CONTROL_LAG_COUNT
    is_retest = (lags > 0) & np.isin(series.setting_ids, extreme_indices)
    budget = (count + 1) * thresholds.CONTROL_FRACTION - np.count_nonzero(is_control | is_retest)
    can_test_suspicion = budget + thresholds.SUSPICION_CONTROL_COUNT >= 1
    can_confirm = budget + thresholds.CONFIRMATION_CONTROL_COUNT >= 1

    references = _rank_references(series, extreme_indices, report.changes)
    if (reference := next(filter(can_repeat, references), None)) is None:
        return None
    change = next((change for change in report.changes if change.status != "ended"), None)
    is_active = change is not None and change.status == "active"
    if not is_active and can_confirm and _has_discordant_control(series, scale):
        return ControlSuggestion(reference, "change", is_due=True)

    unrepeated = [e for e in report.extremes if e.basis == "model" and can_repeat(e.index)]
    if change is not None:  # A repeat of an affected trial would not test the change.
        limit = thresholds.LARGE_EXTREME_SD * scale
        unrepeated = [extreme for extreme in unrepeated if abs(extreme.error) >= limit]
    if unrepeated:
        extreme = max(unrepeated, key=lambda e: (e.is_favorable, e.status == "outlier", e.index))
        is_urgent = extreme.is_favorable or extreme.status == "outlier"
        if can_confirm if is_urgent else budget >= 1 and not report.is_deterministic:
            return ControlSuggestion(extreme.index, "extreme", is_due=True)

    # An active change needs repeats too: they measure its size, and separate drift from noise.
    if change is not None and (not is_active or change.repeat_count < thresholds.MIN_REPEAT_COUNT):
        is_due = can_confirm if is_active or change.repeat_count else can_test_suspicion
        return ControlSuggestion(reference, "change", bool(is_due))

    interval = thresholds.CONTROL_INTERVAL_COUNT
    if is_routine_reduced:
        interval = thresholds.DETERMINISTIC_CONTROL_INTERVAL_COUNT
    elif np.count_nonzero(is_control) < thresholds.INITIAL_CONTROL_COUNT:
        interval = round(1 / thresholds.CONTROL_FRACTION)
    if budget < 1:
        interval += thresholds.OVER_BUDGET_DELAY_COUNT
    verified_index = _find_last_verified_index(series, is_control)
    # A repeat of a later setting would not test the period before that setting was first measured.
    last_index = max(verified_index, thresholds.BASELINE_COUNT - 1)
    verified = set(series.indices[series.setting_ids <= last_index].tolist())
    reference = next((i for i in references if i in verified and can_repeat(i)), reference)
    return ControlSuggestion(reference, "routine", count - verified_index >= interval)


def _find_last_verified_index(series: Series, is_control: Mask) -> int:
    """Return the last control that a chain of overlapping repeats links to the baseline, or 0."""
    index = 0
    for control, original in zip(
        series.indices[is_control].tolist(), series.setting_ids[is_control].tolist(), strict=True
    ):
        if original <= index or original < thresholds.BASELINE_COUNT:
            index = control
    return index


def has_large_forecast_error(model: ReferenceGP, theta: Array) -> bool:
    """Return whether one of the latest rows is far from its forecast from the rows before it."""
    factor = compute_cholesky(model.compute_covariance(theta))
    z_scores = np.abs(solve_triangular(factor, model.targets, lower=True))
    is_large = z_scores > thresholds.FORECAST_ERROR_Z
    is_large &= z_scores * factor.diagonal() > thresholds.MIN_FORECAST_ERROR_SD
    return bool(is_large[-thresholds.FORECAST_ERROR_COUNT :].any())


def _has_discordant_control(series: Series, scale: float) -> bool:
    """Return whether the latest trials are controls, and disagree with earlier repeats.

    This needs no GP. The noise SD is pooled from the repeats before these controls.
    """
    is_control = series.indices - series.setting_ids >= thresholds.CONTROL_LAG_COUNT
    first = int(np.flatnonzero(~is_control).max(initial=-1)) + 1
    if not 0 < len(series) - first <= thresholds.CONFIRMATION_CONTROL_COUNT:
        return False
    settings, groups, counts = np.unique(
        series.setting_ids[:first], return_inverse=True, return_counts=True
    )
    degrees_of_freedom = first - len(settings)
    if degrees_of_freedom < thresholds.MIN_REPEAT_COUNT:
        return False
    limit = thresholds.CLIP_SD * scale
    values = np.clip(series.values - compute_median(series.values), -limit, limit) / scale
    means = np.bincount(groups, values[:first]) / counts
    variance = np.square(values[:first] - means[groups]).sum() / degrees_of_freedom
    is_known = np.isin(series.setting_ids[first:], settings)
    controlled = np.searchsorted(settings, series.setting_ids[first:][is_known])
    errors = values[first:][is_known] - means[controlled]
    expected = variance * (1 + 1 / counts[controlled])
    limits = np.maximum(thresholds.DISCORDANT_Z**2 * expected, thresholds.MIN_CHANGE_SD**2)
    return bool(np.square(errors).sum() > limits.sum())


def _rank_references(
    series: Series, extreme_indices: list[int], changes: Sequence[Change]
) -> list[int]:
    """Return the trusted observations, first those with a good value and the most repeats."""
    latest_index = series.indices[-1] + 1 - thresholds.CONTROL_LAG_COUNT
    is_trusted = ~np.isin(series.indices, extreme_indices) & (series.indices <= latest_index)
    for change in changes:
        is_trusted &= (series.indices < change.start) | (series.indices >= change.stop)
    is_trusted &= ~series.is_imported | series.is_imported.all()
    trusted = series.select_rows(is_trusted) if is_trusted.any() else series
    utilities = trusted.values * trusted.direction
    repeat_counts = np.bincount(trusted.setting_ids)[trusted.setting_ids]
    # A poor value is often a limit of the measurement, such as a yield of 0, which cannot drift.
    is_good = (utilities > utilities.min()) & (
        utilities >= compute_median(utilities[: thresholds.INITIAL_COUNT])
    )
    order = np.lexsort((utilities, repeat_counts, is_good))[::-1]
    return list(trusted.indices[order].tolist())
