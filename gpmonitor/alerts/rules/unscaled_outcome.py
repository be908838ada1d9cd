"""The rule `unscaled_outcome`."""

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.fit_comparison import (
    compare_with_fresh_fit,
    find_gross_error_rows,
    get_leave_out_r2,
)
from gpmonitor.alerts.scaling import GOOD_FIT_R2, is_scale_harmless
from gpmonitor.records import Assessment
from gpmonitor.utils.arrays import compute_std

# Priors, initial values and noise floors assume targets with a mean of 0 and an SD of 1.
MAX_TARGET_SD = 5
MIN_TARGET_SD = 0.05
MAX_TARGET_MEAN = 10
# A fresh fit must improve both scores, because a model with free scales can fit unscaled targets.
MIN_GAIN_NATS = 8
MAX_UNEXPLAINED_VARIANCE_RATIO = 0.7
MIN_FRESH_R2 = 0.3

MIN_HOLDOUT_COUNT = 5
MIN_HOLDOUT_KENDALL_TAU = 0.6  # The absolute value, since a negated outcome reverses the ranks.
MAX_HOLDOUT_COVERAGE = 0.3
MAX_HOLDOUT_SD_RATIO = 3
MAX_HOLDOUT_OFFSET_SD = 3


def check_unscaled_outcome(rule_input: RuleInput) -> RuleResult:
    """Fire if unstandardized targets harm the fit, or the hold-out set is in other units."""
    current = rule_input.current
    if finding := _check_holdout_units(rule_input) or _check_targets(rule_input):
        return finding
    if "target_sd" not in current.signs:
        return None
    if not has_unscaled_targets(current):
        return Resolution("the scale of the model's targets and of any hold-out set is right now.")
    if "unscaled_outcome" in rule_input.open_alerts and is_scale_harmless(rule_input):
        return Resolution("the model now fits well despite the scale of its targets.")
    return None


def has_unscaled_targets(step: Assessment) -> bool:
    """Return whether the targets that the GP sees are far from standardized."""
    mean, sd = step.signs.get("target_mean", 0), step.signs.get("target_sd", 1)
    return sd > MAX_TARGET_SD or 0 < sd < MIN_TARGET_SD or abs(mean) > MAX_TARGET_MEAN


def _check_targets(rule_input: RuleInput) -> Finding | None:
    current = rule_input.current
    if not has_unscaled_targets(current) or get_leave_out_r2(current, default=0) > GOOD_FIT_R2:
        return None
    comparison = rule_input.get_cached(compare_with_fresh_fit)
    if (
        comparison is None
        or comparison.gain_nats < MIN_GAIN_NATS
        or comparison.fresh_r2 < MIN_FRESH_R2
        or 1 - comparison.fresh_r2 > MAX_UNEXPLAINED_VARIANCE_RATIO * (1 - comparison.host_r2)
        or _is_inflated_by_outliers(rule_input)
    ):
        return None
    return Finding(
        f"the GP's targets have a mean of {current.signs['target_mean']:.3g} and an SD of "
        f"{current.signs['target_sd']:.3g}, and {comparison}.",
        "Standardize the results for every fit, with the mean and SD of that fit's data.",
    )


def _is_inflated_by_outliers(rule_input: RuleInput) -> bool:
    rows = find_gross_error_rows(rule_input)
    if not rows or "unscaled_outcome" in rule_input.open_alerts:
        return False
    values = np.delete(rule_input.observations.values, rows)
    ratio = compute_std(values[np.isfinite(values)]) / compute_std(rule_input.finite_values)
    return ratio * rule_input.current.signs["target_sd"] <= MAX_TARGET_SD


def _check_holdout_units(rule_input: RuleInput) -> Finding | None:
    """A model that ranks the hold-out set correctly and misses its values implies other units."""
    signs, metrics = rule_input.current.signs, rule_input.current.metrics
    tau = metrics.get("test_kendall_tau", 0)
    if (
        signs.get("holdout_count", 0) < MIN_HOLDOUT_COUNT
        or abs(tau) < MIN_HOLDOUT_KENDALL_TAU
        or metrics.get("test_coverage_95", 1) > MAX_HOLDOUT_COVERAGE
    ):
        return None
    mean, sd = signs["holdout_mean"], signs["holdout_sd"]
    predicted_mean, predicted_sd = signs["holdout_predicted_mean"], signs["holdout_predicted_sd"]
    has_other_scale = max(sd, predicted_sd) > MAX_HOLDOUT_SD_RATIO * min(sd, predicted_sd)
    max_offset = MAX_HOLDOUT_OFFSET_SD * compute_std(rule_input.finite_values)
    if not (tau < 0 or has_other_scale or abs(mean - predicted_mean) > max_offset):
        return None
    return Finding(
        f"the hold-out values have a mean of {mean:.3g} and an SD of {sd:.3g}, but their "
        f"predictions have {predicted_mean:.3g} and {predicted_sd:.3g}, with a Kendall tau of "
        f"{tau:.2f}. The hold-out set seems to have other units or the opposite sign.",
        "Give `test` in the units of the training results. If you scaled those by hand, also "
        "pass the unscaled data as `train=(X, Y)`.",
    )
