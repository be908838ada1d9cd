"""The rule `no_signal`."""

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.fit_comparison import get_leave_out_r2, is_fit_degraded_by_anomaly
from gpmonitor.alerts.skill import (
    compute_forecast_skill,
    compute_loo_gain,
    count_training_settings,
    get_leave_out_family,
)
from gpmonitor.alerts.verdict import (
    GAIN_TRUST_NATS,
    LOO_GAIN_TRUST_NATS,
    LOO_MIN_R2,
    assess_predictions,
)
from gpmonitor.records import Severity
from gpmonitor.utils.arrays import compute_mean

# With few forecasts, leave-one-out decides. It is optimistic, so a poor score is reliable.
LOO_MIN_OBSERVATIONS = 20
LOO_MIN_OBSERVATIONS_PER_DIMENSION = 4
LOO_MAX_R2 = 0.1
LOO_MAX_Z_SD = 2
FORECASTS_TO_REPLACE_LOO = 10
REPLICATED_RESULTS_PER_SETTING = 1.5  # Control trials alone stay below this.

MIN_OBSERVATIONS = 40
MIN_OBSERVATIONS_PER_DIMENSION = 8
MIN_FORECASTS = 20
WINDOW_FORECASTS = 30
NOTABLE_NOISE_SHARE = 0.5
RARE_VIOLATION_FRACTION = 0.25


def check_no_signal(rule_input: RuleInput) -> RuleResult:
    """Fire if a model with many observations predicts no better than a constant baseline."""
    if "no_signal" in rule_input.open_alerts and (resolution := _find_resolution(rule_input)):
        return resolution
    evidence = _describe_lack_of_skill(rule_input)
    if evidence is None:
        return None
    current = rule_input.current
    data = rule_input.observations
    setting_count = rule_input.get_cached(count_training_settings)
    settings = f" at {setting_count} settings" if setting_count < current.n_train else ""
    is_objective = data.outcome.minimize is not None
    effect = "the search is no better than random" if is_objective else "its model is uninformative"
    message = (
        f"after {current.n_train} results{settings} in {len(data.parameters)} dimensions, "
        f"{evidence}, so {effect}."
    )
    noise_share = current.metrics.get("noise_share", 0)
    if noise_share > NOTABLE_NOISE_SHARE:
        message += f" The model attributes {noise_share:.0%} of the variance to noise."
    return Finding(
        message,
        "Repeat one trial a few times. If its results scatter as much as all the others do, reduce "
        "the noise or widen the ranges. If not, the function is too rough: narrow the ranges. "
        "gpmonitor.compare() ranks other models on your data.",
        severity=None if is_objective else _get_non_objective_severity(rule_input),
    )


def _find_resolution(rule_input: RuleInput) -> Resolution | None:
    """A model that clearly beats the baseline has signal, even if it is too coarse for `trust`."""
    is_predictive, explanation = rule_input.get_cached(assess_predictions)
    if is_predictive:
        return Resolution(f"the model is predictive now. {explanation}.")
    setting_count = rule_input.get_cached(count_training_settings)
    if setting_count < _get_min_setting_count(rule_input):
        return Resolution(f"its {setting_count} settings are too few to show a lack of signal.")
    gains = rule_input.get_cached(compute_forecast_skill).log_likelihood_ratios[-MIN_FORECASTS:]
    if gains.sum() >= GAIN_TRUST_NATS:
        return Resolution(f"the last {len(gains)} forecasts beat the mean of earlier results.")
    # After a repair, the recent forecasts are those of models of the faulty results.
    r2 = get_leave_out_r2(rule_input.current, default=0)
    if r2 >= LOO_MIN_R2 and (rule_input.get_cached(compute_loo_gain) or 0) >= LOO_GAIN_TRUST_NATS:
        return Resolution(f"the model now predicts left-out settings with an R² of {r2:.2f}.")
    return None


def _get_min_setting_count(rule_input: RuleInput) -> int:
    dimension = len(rule_input.observations.parameters)
    return max(LOO_MIN_OBSERVATIONS, LOO_MIN_OBSERVATIONS_PER_DIMENSION * dimension)


def _get_non_objective_severity(rule_input: RuleInput) -> Severity:
    """Only a constraint that is often violated affects the search."""
    outcome, values = rule_input.observations.outcome, rule_input.finite_values
    is_violated = (values < outcome.lower_bound) | (values > outcome.upper_bound)
    return "warning" if compute_mean(is_violated) > RARE_VIOLATION_FRACTION else "info"


def _describe_lack_of_skill(rule_input: RuleInput) -> str | None:
    current = rule_input.current
    dimension = len(rule_input.observations.parameters)
    setting_count = rule_input.get_cached(count_training_settings)
    if setting_count < _get_min_setting_count(rule_input):
        return None
    gains = rule_input.get_cached(compute_forecast_skill).log_likelihood_ratios[-WINDOW_FORECASTS:]
    loo_gain = rule_input.get_cached(compute_loo_gain) or 0
    family = get_leave_out_family(rule_input)
    # With replicates, enough forecasts of new settings would take several times as many trials.
    is_replicated = current.n_train >= REPLICATED_RESULTS_PER_SETTING * setting_count
    min_forecasts = MIN_FORECASTS if is_replicated else FORECASTS_TO_REPLACE_LOO
    if len(gains) >= min_forecasts:
        min_observations = max(MIN_OBSERVATIONS, MIN_OBSERVATIONS_PER_DIMENSION * dimension)
        if current.n_train < min_observations or len(gains) < MIN_FORECASTS:
            return None
        if max(gains.sum(), gains[-MIN_FORECASTS:].sum(), loo_gain) > 0:
            return None
        return f"the last {len(gains)} forecasts were no better than the mean of earlier results"
    r2 = current.metrics.get(f"{family}_r2")
    if r2 is None or r2 >= LOO_MAX_R2 or loo_gain >= 0:
        return None
    if current.metrics[f"{family}_z_sd"] >= LOO_MAX_Z_SD or is_fit_degraded_by_anomaly(rule_input):
        return None
    return f"leave-one-{'setting-' if family == 'grouped' else ''}out R² is {r2:.2f}"
