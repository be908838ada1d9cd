"""Detects noise that depends on the settings: a region in which results scatter far more."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpmonitor.alerts.anomalies import get_anomaly_report
from gpmonitor.alerts.base import RuleInput
from gpmonitor.alerts.fit_comparison import get_leave_out_r2
from gpmonitor.alerts.fresh_fit import FreshFit, fit_fresh_gp, round_to_checkpoint
from gpmonitor.alerts.residual_screen import get_screening_predictions
from gpmonitor.alerts.skill import find_new_setting_rows
from gpmonitor.campaign import Observations, scale_to_unit
from gpmonitor.metrics.flags import Flag
from gpmonitor.utils.arrays import Array, Mask, compute_median, compute_std

MIN_OBSERVATIONS = 20
MIN_OBSERVATIONS_PER_DIMENSION = 5
MAX_OBSERVATIONS = 400
MIN_ROWS_PER_SIDE = 5
MIN_ROWS_WITHOUT_BEST = 8  # A few poor results at the end of a range are usually a cliff.
SCREEN_MAX_R2 = 0.9
SCREEN_NEIGHBORS = 3
SCREEN_MIN_GAP_OUTCOME_SD = 0.4
SCREEN_MIN_DISTINCT_FRACTION = 0.75  # The detector merges replicates, which hides their scatter.
NORMAL_MEDIAN_ABSOLUTE_Z = 0.6745
MIN_SD_RATIO = 4
MIN_NOISE_OUTCOME_SD = 0.5
MAX_ERROR_NOISE_SD = 6
MIN_REMAINING_SD_FRACTION = 0.5  # Of the least noise, without the region's largest error.
MIN_GAIN_NATS = 15  # Over one noise level. It is large because the boundary is searched for.
OPEN_LIMIT_FRACTION = 0.5  # Relaxes the limits while the alert is open, which prevents flapping.


class _ScreenLimits(NamedTuple):
    """Lower than the limits above, because a fit of one noise level spreads a region's errors."""

    gain_nats: float  # Of two variances over one.
    noise_outcome_sd: float
    sd_ratio: float


HOST_SCREEN = _ScreenLimits(12, 0.4, 2.5)
DETECTOR_SCREEN = _ScreenLimits(4, 0.3, 1.5)


@dataclass(frozen=True)
class NoisyRegion:
    """The settings on one side of a threshold on one parameter, or with one of its choices."""

    parameter: str
    condition: str  # Such as "x > 0.6".
    mask: Mask  # Which rows of the outcome's observations lie in the region.
    noise_sd: float
    outside_noise_sd: float
    max_error_row: int  # The row with the largest error in the region.
    best_row: int | None  # The best row, if it is in the region and no neighbor confirms it.
    expected_values: Array  # For each fitted row, the prediction from the other rows.


@dataclass(frozen=True)
class _Split:
    column: int
    condition: str
    mask: Mask


def get_noisy_region(rule_input: RuleInput) -> NoisyRegion | None:
    """Return the noisy region, if there is one."""
    return rule_input.get_cached(_find_noisy_region)


def is_region_test_due(rule_input: RuleInput) -> bool:
    """Return whether to search for a region: at each checkpoint, or if a decision depends on it."""
    if not _is_testable(rule_input):
        return False
    count = len(rule_input.observations.values)
    return (
        not rule_input.previous
        or count == round_to_checkpoint(count)
        or is_region_alert_open(rule_input)
        or rule_input.get_cached(_find_unconfirmed_best_row) is not None
    )


def is_region_alert_open(rule_input: RuleInput) -> bool:
    """Return whether `noise_mismatch` is open for a region. Only then it names a parameter."""
    alert = rule_input.open_alerts.get("noise_mismatch")
    return alert is not None and bool(alert.parameters)


def is_explained_by_region(rule_input: RuleInput, rows: Iterable[int]) -> bool:
    """Return whether noise that depends on the settings explains large errors at some of `rows`."""
    region = get_noisy_region(rule_input)
    return region is not None and any(region.mask[row] for row in rows)


def _is_testable(rule_input: RuleInput) -> bool:
    data, current = rule_input.observations, rule_input.current
    min_count = max(MIN_OBSERVATIONS, MIN_OBSERVATIONS_PER_DIMENSION * len(data.parameters))
    return bool(
        min_count <= len(data.values) <= MAX_OBSERVATIONS
        and Flag.FITTED_NOISE.is_set(current)
        and not Flag.NONLINEAR_TRANSFORM.is_set(current)
        and get_leave_out_r2(current) <= SCREEN_MAX_R2
        and np.isfinite(data.values).all()
        and np.isfinite(data.inputs).all()
    )


def _has_uniform_errors(rule_input: RuleInput) -> bool:
    """Return whether errors that need no fresh fit show that no side has clearly larger ones."""
    data = rule_input.observations
    if (scored := get_screening_predictions(rule_input)) is not None:
        errors = scores = np.abs(scored.observed - scored.mean)
        limits = HOST_SCREEN
    else:
        table = get_anomaly_report(rule_input).errors
        setting_count = len(rule_input.get_cached(find_new_setting_rows))
        if (
            table is None
            or table.shape[1] < len(data.values)
            or setting_count < SCREEN_MIN_DISTINCT_FRACTION * len(data.values)
            or is_region_alert_open(rule_input)
        ):
            return False
        # Errors are also large where trials are sparse, but their z-scores are not.
        (errors, scores), limits = table, DETECTOR_SCREEN
    if (mean_square := np.square(scores).mean()) == 0:
        return True
    min_score = limits.gain_nats - 0.5 * len(scores) * math.log(mean_square)
    min_error = limits.noise_outcome_sd * NORMAL_MEDIAN_ABSOLUTE_Z * compute_std(data.values)
    splits = _iterate_splits(data, np.square(scores))
    masks = (split.mask[: len(scores)] for score, split in splits if score >= min_score)
    return all(
        compute_median(errors[mask]) < min_error
        or compute_median(scores[mask]) < limits.sd_ratio * compute_median(scores[~mask])
        for mask in masks
    )


def _find_noisy_region(rule_input: RuleInput) -> NoisyRegion | None:
    if not _is_testable(rule_input) or _has_uniform_errors(rule_input):
        return None
    data = rule_input.observations
    best_row = rule_input.get_cached(_find_unconfirmed_best_row)
    # Consecutive steps share all cached fits, unless the best row is newer than the checkpoint.
    fit_count = round_to_checkpoint(len(data.values)) if rule_input.previous else len(data.values)
    fit_count = max(fit_count, (best_row or 0) + 1)
    fit_data = data.select_rows(slice(fit_count))
    uniform_fit = fit_fresh_gp(fit_data)
    if uniform_fit is None or len(uniform_fit.gp.y) < fit_count:
        return None
    squared_errors = np.square(uniform_fit.left_out.observed - uniform_fit.left_out.mean)
    splits = list(_iterate_splits(data, squared_errors))
    if not splits:
        return None
    split = max(splits, key=lambda scored: scored[0])[1]
    mask = split.mask[:fit_count]
    is_open = is_region_alert_open(rule_input)
    if best_row is None or not mask[best_row]:
        best_row = None
        if mask.sum() < MIN_ROWS_WITHOUT_BEST:
            return None
    fraction = OPEN_LIMIT_FRACTION if is_open else 1
    fit = _fit_two_levels(fit_data, mask, squared_errors)
    if fit is None or fit.log_likelihood < uniform_fit.log_likelihood + fraction * MIN_GAIN_NATS:
        return None
    # The median is insensitive to a few outliers or to a cliff at the edge of the region.
    errors = np.abs(fit.left_out.observed - fit.left_out.mean)
    min_sd = max(MIN_SD_RATIO * fit.noise_sd, MIN_NOISE_OUTCOME_SD * compute_std(data.values))
    if compute_median(errors[mask]) / NORMAL_MEDIAN_ABSOLUTE_Z < fraction * min_sd:
        return None
    *other_errors, max_error = np.sort(errors[mask])
    if max_error > MAX_ERROR_NOISE_SD * math.sqrt(np.square(other_errors).mean()):
        return None  # That error is an outlier even for this region.
    max_error_row = int((errors * mask).argmax())
    if _is_explained_by_row(fit_data, mask, max_error_row, fraction * min_sd):
        return None
    if rule_input.is_in_order:
        margin = (1 - fraction) * MIN_GAIN_NATS
        if _is_explained_by_time(fit_data, squared_errors, fit.log_likelihood + margin):
            return None
    if any(extreme.is_gross for extreme in get_anomaly_report(rule_input).extremes):
        return None  # One such value makes any region around it look noisy.
    return NoisyRegion(
        parameter=data.parameters[split.column].name,
        condition=split.condition,
        mask=split.mask,
        noise_sd=math.sqrt(np.square(errors[mask]).mean()),
        outside_noise_sd=fit.noise_sd,
        max_error_row=max_error_row,
        best_row=best_row,
        expected_values=fit.left_out.mean,
    )


def _find_unconfirmed_best_row(rule_input: RuleInput) -> int | None:
    """Return the best row if the results nearest to it differ, unlike in a converged search."""
    data = rule_input.observations
    if not _is_testable(rule_input) or (row := data.find_best_row()) is None:
        return None
    x = scale_to_unit(data.parameters, data.inputs)
    neighbors = np.square(x - x[row]).sum(axis=1).argsort(kind="stable")[: SCREEN_NEIGHBORS + 1]
    gap = abs(data.values[row] - compute_median(data.values[neighbors[neighbors != row]]))
    return row if gap > SCREEN_MIN_GAP_OUTCOME_SD * compute_std(data.values) else None


def _iterate_splits(data: Observations, squared_errors: Array) -> Iterator[tuple[float, _Split]]:
    """Yield the score and the best split of each side of each parameter."""
    for column, parameter in enumerate(data.parameters):
        values = data.inputs[:, column]
        if parameter.choices is not None:
            for index, choice in enumerate(parameter.choices):
                if found := _find_threshold((values == index).astype(float), squared_errors):
                    condition = f"{parameter.name} = {choice}"
                    yield found[0], _Split(column, condition, values == index)
            continue
        for sign, operator in ((1, ">"), (-1, "<")):
            if found := _find_threshold(sign * values, squared_errors):
                score, threshold = found
                condition = f"{parameter.name} {operator} {sign * threshold:.3g}"
                yield score, _Split(column, condition, sign * values > threshold)


def _find_threshold(keys: Array, squared_errors: Array) -> tuple[float, float] | None:
    """Return the best log likelihood of a larger variance above a threshold, and that threshold."""
    count = len(squared_errors)
    order = keys[:count].argsort(kind="stable")
    keys, sums = keys[order], squared_errors[order].cumsum()
    sizes = np.arange(MIN_ROWS_PER_SIDE, count - MIN_ROWS_PER_SIDE + 1)
    below, above = sums[sizes - 1] / sizes, (sums[-1] - sums[sizes - 1]) / (count - sizes)
    is_valid = (keys[sizes] > keys[sizes - 1]) & (above > below) & (below > 0)
    if not is_valid.any():
        return None
    sizes, below, above = sizes[is_valid], below[is_valid], above[is_valid]
    scores = -0.5 * (sizes * np.log(below) + (count - sizes) * np.log(above))
    size = sizes[scores.argmax()]
    below_key, above_key = keys[size - 1 : size + 1].tolist()
    # The midpoint of adjacent floats can round up to `above_key`.
    return float(scores.max()), min(
        (below_key + above_key) / 2, math.nextafter(above_key, -math.inf)
    )


def _fit_two_levels(data: Observations, mask: Mask, squared_errors: Array) -> FreshFit | None:
    return fit_fresh_gp(replace(data, variances=mask * squared_errors[mask].mean()))


def _is_explained_by_row(data: Observations, mask: Mask, row: int, min_sd: float) -> bool:
    """Return whether the region is predictable without `row`, whose error spreads to neighbors."""
    others = np.delete(np.arange(len(mask)), row)
    if (fit := fit_fresh_gp(data.select_rows(others))) is None:
        return False
    errors = np.abs(fit.left_out.observed - fit.left_out.mean)[mask[others]]
    return compute_median(errors) / NORMAL_MEDIAN_ABSOLUTE_Z < MIN_REMAINING_SD_FRACTION * min_sd


def _is_explained_by_time(data: Observations, squared_errors: Array, log_likelihood: float) -> bool:
    """Return whether noise that increased at some trial reaches `log_likelihood`."""
    rows = np.arange(len(squared_errors), dtype=float)
    found = _find_threshold(rows, squared_errors)
    fit = None if found is None else _fit_two_levels(data, rows > found[1], squared_errors)
    return fit is not None and fit.log_likelihood >= log_likelihood
