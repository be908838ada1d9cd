"""Closed-form tests of the host's model, so that `diagnose` fits no GP to unremarkable data."""

import numpy as np

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.screening import screen_faults
from gpmonitor.alerts.anomaly.series import compute_scale, find_isolated_values
from gpmonitor.alerts.base import RuleInput
from gpmonitor.evaluation.model import ModelEvaluation
from gpmonitor.gp.posteriors.exact import ExactPosterior
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.utils.arrays import Array, compute_std

MIN_GAP_RANGES = 1.0
# This is lower than the detector's threshold, because the host's fit absorbs a part of a change.
MIN_CHANGE_LOG_ODDS = -3.5
MAX_UNMODELED_ROWS = 4  # More could hold a change that the host's model has not seen.


def get_screening_predictions(rule_input: RuleInput) -> ScoredPredictions | None:
    """Return the host's leave-out predictions of the first rows, if a screen may use them."""
    return rule_input.get_cached(_select_predictions)


def is_anomaly_check_due(rule_input: RuleInput) -> bool:
    """Return False only if the host's model shows no sign of an extreme value or of a change."""
    if (scored := get_screening_predictions(rule_input)) is None:
        return True
    data, model = rule_input.observations, rule_input.campaign.screening_models[rule_input.outcome]
    # Extreme values in one region predict each other, so their residuals can be small.
    if (
        not np.isfinite(data.values).all()
        or find_isolated_values(data.values, MIN_GAP_RANGES).any()
    ):
        return True
    imported_count = sum(t.is_imported for t in rule_input.campaign.trials if t.values)
    if min(imported_count, len(data.values) - imported_count) >= thresholds.MIN_SOURCE_COUNT:
        return True
    predictions = [scored]
    if model.posterior is not None and (count := len(scored.z)) < len(data.values):
        forecast = model.posterior.predict(data.inputs[count:])
        predictions.append(forecast.score_observations(data.values[count:]))
    if any(_has_extreme_error(p, data.values) for p in predictions):
        return True
    return rule_input.is_in_order and _may_have_change(model)


def _select_predictions(rule_input: RuleInput) -> ScoredPredictions | None:
    model = rule_input.campaign.screening_models.get(rule_input.outcome)
    if model is None or (scored := model.grouped or model.loo) is None:
        return None
    data, modeled = rule_input.observations, model.surrogate.data
    count = len(modeled.values)
    is_prefix = (
        len(data.values) - count <= MAX_UNMODELED_ROWS
        and modeled.parameters == data.parameters
        and np.array_equal(modeled.trials, data.trials[:count])
        and np.array_equal(modeled.values, data.values[:count])
    )
    return scored if is_prefix and scored.is_finite().all() else None


def _has_extreme_error(scored: ScoredPredictions, values: Array) -> bool:
    """An outlier inflates the host's noise, so a large error counts whatever its z-score."""
    errors = np.abs(scored.observed - scored.mean)
    significant = errors[np.abs(scored.z) >= thresholds.EXTREME_Z].max(initial=0)
    error = max(errors.max() / thresholds.LARGE_EXTREME_SD, significant / thresholds.MIN_EXTREME_SD)
    return not (error < compute_std(values) or error < compute_scale(values))


def _may_have_change(model: ModelEvaluation) -> bool:
    """Score every step, ramp and noise increase under the host's covariance."""
    posterior = model.posterior
    if not isinstance(posterior, ExactPosterior):
        return True
    count, scale = len(posterior.residual), compute_std(posterior.residual)
    if count <= thresholds.BASELINE_COUNT:
        return False
    precision = scale**2 * posterior.factor.compute_precision()
    candidates = screen_faults(precision, precision @ posterior.residual / scale, np.arange(count))
    return any(c.log_odds >= MIN_CHANGE_LOG_ODDS for c in candidates if c.kind != "outlier")
