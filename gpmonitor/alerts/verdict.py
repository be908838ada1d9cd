"""The verdict on one outcome's model, and its reason."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpmonitor.alerts.base import RuleInput
from gpmonitor.alerts.coverage import compute_coverage, is_best_in_lowest_decades
from gpmonitor.alerts.skill import (
    compute_constant_nlpd,
    compute_forecast_skill,
    compute_loo_gain,
    compute_median_to_best_range,
    count_hyperparameters,
    count_training_settings,
    find_dropped_parameters,
    get_leave_out_family,
)
from gpmonitor.metrics.registry import get_metric_spec
from gpmonitor.records import SEVERITIES, Alert, Verdict
from gpmonitor.utils.arrays import Array, compute_mean
from gpmonitor.utils.text import format_list, pluralize

MIN_FORECASTS = 8
WINDOW_FORECASTS = 20
GAIN_TRUST_NATS = 6.0  # A probability of 1 in 400 on pure noise, and an R² of about 0.45.
KEEP_TRUST_NATS = 3.0
# The mean absolute error of the latest forecasts, as a fraction of `compute_median_to_best_range`.
PRECISION_FORECASTS = 12
GAIN_TRUST_ERROR_FRACTION = 0.3
KEEP_TRUST_ERROR_FRACTION = 0.4
MIN_FORECAST_GAIN_NATS = -3.0  # Below this, even a few forecasts overrule leave-one-out.
# Leave-one-out is optimistic, so its limits are stricter.
LOO_GAIN_TRUST_NATS = 10.0
LOO_MIN_R2 = 0.7
LOO_MAX_RMSE_FRACTION = 0.5
CV_MIN_R2 = 0.5  # Below this, refitted cross-validation overrules leave-one-out.
HOLDOUT_MIN_SCORES = {"test_r2": 0.5, "test_auc": 0.7, "test_accuracy": 0.7}
# The number of distinct settings that trust without forecasts requires.
MIN_OBSERVATIONS = 12
MIN_OBSERVATIONS_PER_HYPERPARAMETER = 2
# The number of results from which a model that is not predictive gets `caution`.
CAUTION_OBSERVATIONS = 20
CAUTION_OBSERVATIONS_PER_DIMENSION = 5

format_rmse = get_metric_spec("forecast_rmse").format_value


class PredictionQuality(NamedTuple):
    is_predictive: bool
    explanation: str  # Empty if there is no evidence.


def decide_verdict(
    rule_input: RuleInput, open_alerts: Sequence[Alert], repeating_alert: Alert | None = None
) -> tuple[Verdict | None, str]:
    """Return the verdict and its reason. None excludes the outcome from the campaign's verdict.

    Args:
        rule_input: The outcome's state at this step.
        open_alerts: The open alerts about this outcome's data and model.
        repeating_alert: The campaign's `repeating` alert, if it is open after this step's rules.
    """
    if rule_input.is_constant_non_objective:
        value = rule_input.observations.values[0]
        return None, f"It is not an objective and is always {value:.6g}, so it is not evaluated."
    worst = max(open_alerts, key=lambda alert: SEVERITIES.index(alert.severity), default=None)
    if worst is not None and worst.severity != "info":
        verdict: Verdict = "distrust" if worst.severity == "critical" else "caution"
        return verdict, f"The {worst.rule} alert is open. {worst.message}"
    is_predictive, explanation = rule_input.get_cached(assess_predictions)
    if is_predictive and (
        alert := _find_untested_region_alert(rule_input, open_alerts) or repeating_alert
    ):
        return "caution", f"The {alert.rule} alert is open. {alert.message}"
    if is_predictive:
        return "trust", f"{explanation}; this holds {_describe_coverage(rule_input)}."
    n_train = rule_input.current.n_train
    dimension = len(rule_input.observations.parameters)
    caution_count = max(CAUTION_OBSERVATIONS, CAUTION_OBSERVATIONS_PER_DIMENSION * dimension)
    if explanation and n_train >= caution_count:
        return "caution", f"{explanation}."
    results = "1 result" if n_train == 1 else f"{n_train} results"
    size = f"{results} in 1 dimension" if dimension == 1 else f"{results} in {dimension} dimensions"
    reason = f"With {size}, the model has not yet shown that it can predict."
    return "too_early", f"{reason} {explanation}." if explanation else reason


def assess_predictions(rule_input: RuleInput) -> PredictionQuality:
    """Assess the model by forecasts if there are enough, else by hold-out or cross-validation."""
    if dropped := find_dropped_parameters(rule_input, rule_input.current):
        explanation = f"The host's next model will not have {format_list(dropped)} as an input"
        return PredictionQuality(False, explanation)
    holdout = _assess_holdout(rule_input)
    if holdout is not None and not holdout.is_predictive:
        return holdout
    if len(rule_input.get_cached(compute_forecast_skill).forecasts) >= MIN_FORECASTS:
        return _assess_forecasts(rule_input)
    quality = holdout or _assess_cross_validation(rule_input)
    setting_count = rule_input.get_cached(count_training_settings)
    min_count = max(
        MIN_OBSERVATIONS, MIN_OBSERVATIONS_PER_HYPERPARAMETER * count_hyperparameters(rule_input)
    )
    if setting_count < min_count and quality.explanation:
        explanation = f"It has {setting_count} distinct settings, and trust needs {min_count}"
        return PredictionQuality(False, explanation)
    return quality


def _find_untested_region_alert(
    rule_input: RuleInput, open_alerts: Sequence[Alert]
) -> Alert | None:
    """Return an alert that shows that forecasts are not testing the model where it matters."""
    data = rule_input.observations
    skewed = (
        alert
        for alert in open_alerts
        if alert.rule == "skewed_parameter"
        for column, parameter in enumerate(data.parameters)
        if parameter.name in alert.parameters and is_best_in_lowest_decades(data, column)
    )
    return next(skewed, None)


def _assess_holdout(rule_input: RuleInput) -> PredictionQuality | None:
    for name, min_score in HOLDOUT_MIN_SCORES.items():
        if (score := rule_input.current.metrics.get(name)) is not None:
            explanation = f"On the hold-out set, {name} is {score:.2f} (trust needs {min_score})"
            return PredictionQuality(score >= min_score, explanation)
    return None


def _assess_forecasts(rule_input: RuleInput) -> PredictionQuality:
    skill = rule_input.get_cached(compute_forecast_skill)
    # A label is less informative than a measurement, so all forecasts of labels are used.
    is_measurement = rule_input.observations.kind == "measurement"
    window = slice(-WINDOW_FORECASTS if is_measurement else None, None)
    observed = np.array([forecast.observed for forecast in skill.forecasts[window]])
    errors = observed - [forecast.mean for forecast in skill.forecasts[window]]
    baseline_rmse = _compute_rms(observed - skill.baseline_means[window])
    was_trusted = bool(rule_input.previous) and rule_input.previous[-1].verdict == "trust"
    gain = float(skill.log_likelihood_ratios[window].sum())
    min_gain = KEEP_TRUST_NATS if was_trusted else GAIN_TRUST_NATS
    explanation = (
        f"At new settings, {_describe_rmse(rule_input, errors)}, against "
        f"{format_rmse(baseline_rmse)} for the mean of earlier results: a gain in log likelihood "
        f"of {gain:.1f} (trust needs {min_gain:g})"
    )
    if gain >= min_gain and is_measurement:
        fraction = KEEP_TRUST_ERROR_FRACTION if was_trusted else GAIN_TRUST_ERROR_FRACTION
        max_error = fraction * rule_input.get_cached(compute_median_to_best_range)
        if (error := compute_mean(np.abs(errors := errors[-PRECISION_FORECASTS:]))) > max_error:
            return PredictionQuality(
                False,
                f"At new settings, the mean absolute error of its last {len(errors)} forecasts is "
                f"{error:.2g}, {_describe_imprecision(max_error)}",
            )
    return PredictionQuality(gain >= min_gain, explanation)


def _assess_cross_validation(rule_input: RuleInput) -> PredictionQuality:
    """Require every check to pass. The explanation is that of the first one that fails."""
    metrics = rule_input.current.metrics
    family = get_leave_out_family(rule_input)
    gain = rule_input.get_cached(compute_loo_gain)
    r2, rmse = metrics.get(f"{family}_r2"), metrics.get(f"{family}_rmse")
    if gain is None or r2 is None or rmse is None:
        return PredictionQuality(False, "")
    setting_count = rule_input.get_cached(count_training_settings)
    summary = f"Leave-one-out R² is {r2:.2f} on {setting_count} results"
    if family == "grouped":
        summary = f"With replicates left out together, R² is {r2:.2f} on {setting_count} settings"
    passed = f"{summary} (trust needs {LOO_MIN_R2})"
    if (failure := _explain_refit_failure(rule_input)) is not None:
        return PredictionQuality(False, f"{summary}, but {failure}")
    if r2 < LOO_MIN_R2:
        return PredictionQuality(False, passed)
    max_rmse = LOO_MAX_RMSE_FRACTION * rule_input.get_cached(compute_median_to_best_range)
    skill = rule_input.get_cached(compute_forecast_skill)
    forecast_gain = skill.log_likelihood_ratios.sum()
    errors = np.array([forecast.observed - forecast.mean for forecast in skill.forecasts])
    if gain < LOO_GAIN_TRUST_NATS:
        failure = (
            f"its penalized gain in log likelihood over a constant is {gain:.1f} "
            f"(trust needs {LOO_GAIN_TRUST_NATS:g})"
        )
    elif rmse > max_rmse:
        failure = f"its RMSE is {rmse:.2g}, {_describe_imprecision(max_rmse)}"
    elif "cv_r2" in metrics:
        return PredictionQuality(
            True, f"{passed}. Refitted in each fold, R² is {metrics['cv_r2']:.2f}"
        )
    elif forecast_gain < MIN_FORECAST_GAIN_NATS:
        failure = (
            f"its forecasts have a gain in log likelihood over a constant of {forecast_gain:.1f} "
            f"(trust needs {MIN_FORECAST_GAIN_NATS:g})"
        )
    elif forecast_gain < 0 and _compute_rms(errors) > max_rmse:
        # One forecast cannot reach `MIN_FORECAST_GAIN_NATS`, however large its error is.
        failure = f"{_describe_rmse(rule_input, errors)}, {_describe_imprecision(max_rmse)}"
    else:
        return PredictionQuality(True, f"{passed}, with too few forecasts yet to confirm it")
    return PredictionQuality(False, f"{summary}, but {failure}")


def _explain_refit_failure(rule_input: RuleInput) -> str | None:
    metrics = rule_input.current.metrics
    if (r2 := metrics.get("cv_r2")) is None:
        return None
    if r2 < CV_MIN_R2:
        return f"refitted in each fold, R² is {r2:.2f} (trust needs {CV_MIN_R2})"
    baseline_nlpd = rule_input.get_cached(compute_constant_nlpd)
    if baseline_nlpd is not None and metrics.get("cv_nlpd", baseline_nlpd) > baseline_nlpd:
        return "refitted in each fold, its log density is below that of a constant"
    return None


def _compute_rms(errors: Array) -> float:
    return math.hypot(*errors) / math.sqrt(len(errors))


def _describe_rmse(rule_input: RuleInput, errors: Array) -> str:
    """Also give `forecast_rmse`, which summaries display, if it covers other forecasts."""
    rmse = format_rmse(_compute_rms(errors))
    text = f"its last {pluralize(len(errors), 'forecast')} had an RMSE of {rmse}"
    overall = rule_input.current.metrics.get("forecast_rmse")
    if overall is None or format_rmse(overall) == rmse:
        return text
    return f"{text} ({format_rmse(overall)} over all recent forecasts)"


def _describe_imprecision(max_error: float) -> str:
    return f"which is too coarse to rank the good results (the limit is {max_error:.2g})"


def _describe_coverage(rule_input: RuleInput) -> str:
    fraction = rule_input.get_cached(compute_coverage)
    if fraction is None:
        return "only near the trials so far"
    amount = "under 1%" if fraction < 0.01 else f"about {fraction:.0%}"
    is_bounded = all(parameter.bounded for parameter in rule_input.observations.parameters)
    region = "space" if is_bounded else "range of the data"
    return f"near the trials so far, {amount} of the {region}"
