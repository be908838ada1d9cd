"""Classification of extreme observations as measurement errors or features of the function.

Three hypotheses compete for each one. The function is smooth, and the error is in the tail of the
GP's prediction. The function is rough: a cliff or a narrow optimum lies between this trial and its
neighbors, and the value is a new draw from the function's values. Or the measurement is wrong.
"""

import math
from collections.abc import Sequence

import numpy as np
lazy from scipy.optimize import nnls

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.residuals import Residual
from gpmonitor.alerts.anomaly.results import Extreme, ExtremeBasis, ExtremeStatus
from gpmonitor.alerts.anomaly.screening import compute_prior_decay
from gpmonitor.alerts.anomaly.series import Series, compute_plateau_fraction, infer_determinism
from gpmonitor.utils.arrays import Array, Indices, compute_median


def find_infinite_values(series: Series) -> list[Extreme]:
    """Return each infinite value as an outlier, or as a discontinuity if a repeat gave it too."""
    finite = series.values[np.isfinite(series.values)]
    extremes = []
    for row in np.flatnonzero(np.isinf(series.values) & (len(finite) > 1)):
        is_same = (series.setting_ids == series.setting_ids[row]) & (
            series.values == series.values[row]
        )
        is_same[row] = False
        extremes.append(
            Extreme(
                index=int(series.indices[row]),
                status="discontinuity" if is_same.any() else "outlier",
                basis="infinite",
                related_indices=tuple(series.indices[is_same].tolist()),
                value=float(series.values[row]),
                expected=compute_median(finite),
                expected_sd=math.nan,
                is_favorable=bool(np.sign(series.values[row]) == series.direction),
                is_gross=True,
                log_odds=-math.inf if is_same.any() else math.inf,
            )
        )
    return extremes


def classify_extremes(
    series: Series, residuals: Sequence[Residual], scale: float, *, is_known_faulty: bool = False
) -> list[Extreme]:
    """Classify the residuals, and omit those that ordinary misfit of the GP explains.

    With `is_known_faulty`, another test has found a fault in these rows, so that only a repeat
    overrules it.
    """
    if not residuals:
        return []
    classifier = _Classifier(series, residuals, scale, is_known_faulty)
    return [extreme for r in residuals if (extreme := classifier.classify_residual(r))]


class _Classifier:
    def __init__(
        self, series: Series, residuals: Sequence[Residual], scale: float, is_known_faulty: bool
    ) -> None:
        self._series = series
        self._is_known_faulty = is_known_faulty
        self._scale = scale
        self._errors = np.zeros(len(series))
        self._errors[[residual.row for residual in residuals]] = [r.error for r in residuals]
        limit = thresholds.CLIP_SD * scale
        self._deviations = (
            np.clip(series.values - compute_median(series.values), -limit, limit) / scale
        )
        self._plateau_fraction = compute_plateau_fraction(series)
        self._log_prior = math.log(thresholds.OUTLIER_PROBABILITY)
        if infer_determinism(series, scale):
            self._log_prior -= thresholds.DETERMINISTIC_LOG_ODDS

    def classify_residual(self, residual: Residual) -> Extreme | None:
        series, row = self._series, residual.row
        distances = series.compute_distances(np.array([row]))[0]
        nearest_rows = np.argsort(distances, kind="stable")
        nearest_rows = nearest_rows[nearest_rows != row]
        is_favorable = bool(residual.error * series.direction > 0)
        log_odds = self._compute_log_odds(
            residual, nearest_rows, distances[nearest_rows[0]], is_favorable
        )
        if self._is_known_faulty:
            log_odds = max(log_odds, thresholds.SMALL_OUTLIER_LOG_ODDS)
        log_cost = is_favorable * math.log(thresholds.FAVORABLE_COST_RATIO)
        if not (decision := self._decide_status(residual, nearest_rows, log_odds, log_cost)):
            return None
        status, basis, related_rows = decision
        return Extreme(
            index=int(series.indices[row]),
            status=status,
            basis=basis,
            related_indices=tuple(sorted(series.indices[related_rows].tolist())),
            value=float(series.values[row]),
            expected=residual.expected,
            expected_sd=residual.sd * self._scale,
            is_favorable=is_favorable,
            is_gross=residual.is_gross,
            log_odds=-math.inf if (status, basis) == ("discontinuity", "repeat") else log_odds,
        )

    def _decide_status(
        self, residual: Residual, nearest_rows: Indices, log_odds: float, log_cost: float
    ) -> tuple[ExtremeStatus, ExtremeBasis, Indices] | None:
        """Return the status, its basis and the related rows, or None if nothing is notable."""
        series, row = self._series, residual.row
        if len(series) < thresholds.BASELINE_COUNT and not residual.is_gross:
            return None
        is_large = abs(residual.error) >= thresholds.LARGE_EXTREME_SD
        differences = np.abs(self._deviations[nearest_rows] - self._deviations[row])
        agrees = differences < thresholds.AGREEMENT_FRACTION * abs(residual.error)
        is_repeat = series.setting_ids[nearest_rows] == series.setting_ids[row]
        # A value that a repeat confirms is not an outlier, whatever the GP predicts.
        if (is_repeat & agrees).any():
            # Replicates add rows, but no evidence on how smooth the function is.
            has_baseline = len(np.unique(series.setting_ids)) >= thresholds.BASELINE_COUNT
            is_reproduced = is_large and np.mean(agrees[is_repeat]) >= 0.5
            is_reproduced = is_reproduced and (has_baseline or residual.is_gross)
            related_rows = nearest_rows[is_repeat & agrees]
            return ("discontinuity", "repeat", related_rows) if is_reproduced else None

        is_equal = series.values[nearest_rows] == series.values[row]
        is_near = np.arange(len(nearest_rows)) < thresholds.NEIGHBOR_COUNT
        is_region = (self._errors[nearest_rows] != 0) & (is_equal | is_near & agrees)
        later_count = len(series) - 1 - row if series.is_ordered else len(series)
        if is_large and is_region.any() and not is_repeat.any() and not self._is_known_faulty:
            # Until the next fit, a smooth feature that the search has just found looks the same.
            is_settled = residual.is_gross or later_count >= thresholds.CHECKPOINT_COUNT
            is_settled |= bool(is_equal.any())
            if is_settled:
                return "discontinuity", "region", nearest_rows[is_region]

        basis: ExtremeBasis = "repeat" if is_repeat.any() else "model"
        can_be_change = not is_large and later_count < thresholds.FOLLOW_UP_COUNT
        min_log_odds = (
            thresholds.OUTLIER_LOG_ODDS if is_large else thresholds.SMALL_OUTLIER_LOG_ODDS
        )
        is_sentinel = residual.is_gross and _is_round(float(series.values[row]))
        # A search soon samples beside a good result, which withdraws a false alert. In a fixed
        # sample, a narrow optimum stays isolated.
        if series.is_ordered or residual.is_gross:
            min_log_odds -= log_cost
        if is_sentinel or log_odds >= min_log_odds:
            return "suspected" if can_be_change else "outlier", basis, nearest_rows[is_repeat]
        is_suspect = log_odds + log_cost >= thresholds.SUSPECTED_OUTLIER_LOG_ODDS
        if residual.is_gross or (is_large and is_suspect):
            return "suspected", basis, nearest_rows[is_repeat]
        return None

    def _is_enclosed(self, row: int) -> bool:
        """Return whether `row` is in the convex hull of the ordinary rows with its categories.

        No plane then separates it from them, as a threshold on the parameters would.
        """
        offsets = self._series.inputs[self._errors == 0] - self._series.inputs[row]
        offsets = offsets[~offsets[:, list(self._series.categorical)].any(axis=1)]
        if not len(offsets):
            return False
        # Non-negative weights with a sum of 1 under which the mean offset is 0.
        system = np.vstack([np.ones(len(offsets)), offsets.T])
        return bool(nnls(system, np.eye(len(system))[0])[1] < thresholds.EXACT_DISTANCE)

    def _compute_log_odds(
        self, residual: Residual, nearest_rows: Indices, nearest_distance: float, is_favorable: bool
    ) -> float:
        """Return the log posterior odds of a measurement error against the function."""
        error, series = residual.error, self._series
        smooth = _compute_student_density(
            error, residual.sd * residual.misfit, thresholds.SMOOTH_DEGREES_OF_FREEDOM
        )

        if is_favorable:
            probability = thresholds.FAVORABLE_JUMP_PROBABILITY
            degrees_of_freedom = thresholds.FAVORABLE_JUMP_DEGREES_OF_FREEDOM
        else:
            probability = thresholds.ADVERSE_JUMP_PROBABILITY
            probability += thresholds.PLATEAU_ADVERSE_JUMP_PROBABILITY * self._plateau_fraction
            # A value that the function takes elsewhere can also occur in an enclosed region.
            is_new_value = series.values[residual.row] not in series.values[nearest_rows]
            if is_new_value and self._is_enclosed(residual.row):
                probability *= thresholds.ENCLOSED_ADVERSE_JUMP_FRACTION
            degrees_of_freedom = 1.0
        # Early trials are the most likely to meet a feature of the function for the first time.
        position = int(series.indices[residual.row]) + 1 if series.is_ordered else len(series)
        probability *= (thresholds.REFERENCE_COUNT / position) ** thresholds.PRIOR_DECAY_EXPONENT
        probability *= residual.misfit**2 * min(nearest_distance / thresholds.JUMP_DISTANCE, 1)
        others = self._deviations[nearest_rows]
        densities = _compute_student_density(
            self._deviations[residual.row] - others,
            np.maximum(thresholds.BANDWIDTH_FRACTION * np.abs(others), thresholds.MIN_BANDWIDTH_SD),
            degrees_of_freedom,
        )
        weights = 1 / (np.arange(len(others)) + thresholds.NEIGHBOR_COUNT)
        rough = min(probability, 1) * np.average(densities, weights=weights)

        sd, cauchy_share = thresholds.OUTLIER_ERROR_SD, thresholds.OUTLIER_CAUCHY_PROBABILITY
        normal = math.exp(-0.5 * (error / sd) ** 2) / (sd * math.sqrt(2 * math.pi))
        wrong = (1 - cauchy_share) * normal + cauchy_share * _compute_student_density(error, sd, 1)
        log_prior = self._log_prior + float(compute_prior_decay(position))
        return log_prior + math.log(wrong / (smooth + rough))


def _is_round(value: float) -> bool:
    """Return whether `value` looks typed, like 1e6 or -9999, which a diverging function is not."""
    digits = thresholds.SENTINEL_DIGIT_COUNT
    return any(float(f"{size:.{digits}g}") == size for size in (abs(value), abs(value) + 1))


def _compute_student_density(
    deviation: Array | float, scale: Array | float, degrees_of_freedom: float
) -> Array:
    """Return the Student-t density, at a hundredth of the cost of `scipy.stats.t.pdf`."""
    exponent = (degrees_of_freedom + 1) / 2
    constant = math.gamma(exponent) / math.gamma(degrees_of_freedom / 2)
    constant /= math.sqrt(degrees_of_freedom * math.pi)
    base = 1 + np.square(deviation / scale) / degrees_of_freedom
    return np.asarray(constant / scale * base**-exponent)
