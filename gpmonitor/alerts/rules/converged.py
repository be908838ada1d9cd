"""The rule `converged`."""

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.coverage import compute_coverage
from gpmonitor.alerts.formatting import format_point
from gpmonitor.alerts.optimum import estimate_optimum
from gpmonitor.alerts.rules.unmodeled_parameter import find_unmodeled_parameters
from gpmonitor.alerts.skill import (
    SPACE_FILLING_SETTINGS,
    compute_median_to_best_range,
    find_new_setting_rows,
)
from gpmonitor.alerts.verdict import assess_predictions
from gpmonitor.utils.arrays import compute_std

# In SDs of the outcome over the search space. docs/benchmarks.md has the resulting error rates.
CONVERGED_GAIN_SD = 0.05
# With nearly all of the space covered, the bound reflects noise and not an unseen optimum.
FULL_COVERAGE_GAIN_SD = 0.08
RESOLVE_GAIN_SD = 0.25
STAGNATION_GAIN_SD = 0.06
NOTABLE_NOISE_SD = 0.03

MIN_OBSERVATIONS = 20
STAGNATION_OBSERVATIONS = 8
MAX_SD_TO_SPREAD_RATIO = 1.5
MIN_COVERAGE_FRACTION = 0.5  # A search that covers less may be in a local optimum.
FULL_COVERAGE_FRACTION = 0.85
RESOLVE_COVERAGE_FRACTION = 0.3
INTERVAL_OBSERVATIONS = 3
OPEN_INTERVAL_OBSERVATIONS = 6


def is_convergence_check_due(rule_input: RuleInput) -> bool:
    """Return whether to run the rule. It is never urgent, so sequential campaigns skip steps."""
    if not rule_input.previous or len(rule_input.current.forecasts) != 1:
        return True
    is_open = "converged" in rule_input.open_alerts
    interval = OPEN_INTERVAL_OBSERVATIONS if is_open else INTERVAL_OBSERVATIONS
    return len(rule_input.observations.values) % interval == 0


def check_converged(rule_input: RuleInput) -> RuleResult:
    """Fire if a trusted model that covers most of the space predicts little improvement."""
    data = rule_input.observations
    if len(data.values) < MIN_OBSERVATIONS:
        return Resolution(f"only {len(data.values)} results remain.")
    if not rule_input.is_sole_objective:
        return Resolution("it is no longer the only objective.")
    is_open = "converged" in rule_input.open_alerts
    if not is_open and not rule_input.is_in_order:
        return None
    if unmodeled := rule_input.get_cached(find_unmodeled_parameters):
        return Resolution(f"the model does not cover the range of {unmodeled[0].name}.")
    if not is_open and not _meets_preconditions(rule_input):
        return None
    if data.find_best_row() is None:
        return Resolution("no result is feasible any longer.")
    coverage = rule_input.get_cached(compute_coverage) or 0
    if is_open and coverage < RESOLVE_COVERAGE_FRACTION:
        return Resolution(f"the trials now cover only {coverage:.0%} of the space.")
    optimum = estimate_optimum(rule_input)
    if optimum is None:
        return None
    outcome_sd = rule_input.get_cached(_estimate_outcome_sd)
    if optimum.max_improvement > RESOLVE_GAIN_SD * outcome_sd:
        return Resolution(f"the model now allows an improvement of {optimum.max_improvement:.2g}.")
    max_gain_sd = FULL_COVERAGE_GAIN_SD if coverage >= FULL_COVERAGE_FRACTION else CONVERGED_GAIN_SD
    if not is_open and optimum.max_improvement > max_gain_sd * outcome_sd:
        return None
    caveat = "The best result is not due to noise."
    if optimum.noise_residual > NOTABLE_NOISE_SD * outcome_sd:
        caveat = (
            f"The best result, {optimum.best_observed_value:.4g} in trial "
            f"{optimum.best_observed_trial}, may include noise of about "
            f"{optimum.noise_residual:.2g}: repeat trial {optimum.trial} before you report a value."
        )
    point = format_point(data.parameters, data.inputs[data.trials == optimum.trial][0])
    return Finding(
        f"the search has converged. Trial {optimum.trial} ({point}) is expected to give "
        f"{optimum.expected_value:.4g}, and no setting in these ranges is likely to beat it by "
        f"more than {optimum.max_improvement:.2g}. The trials cover {coverage:.0%} of the space.",
        f"You can stop. {caveat}",
        [optimum.trial],
    )


def _meets_preconditions(rule_input: RuleInput) -> bool:
    """Check the cheap conditions. A search that has only stalled fails one of the last two."""
    data = rule_input.observations
    losses = np.nan_to_num(data.compute_losses(), nan=np.inf)
    noise_sd = rule_input.current.metrics.get("noise_sd", 0)
    return bool(
        np.isfinite(data.values).all()
        and np.isfinite(losses).any()
        and all(parameter.bounded for parameter in data.parameters)
        and losses[:-STAGNATION_OBSERVATIONS].min() - losses.min()
        <= STAGNATION_GAIN_SD * rule_input.get_cached(_estimate_outcome_sd) + noise_sd
        and rule_input.get_cached(assess_predictions).is_predictive
        and (rule_input.get_cached(compute_coverage) or 0) >= MIN_COVERAGE_FRACTION
    )


def _estimate_outcome_sd(rule_input: RuleInput) -> float:
    """Estimate the outcome's SD over the search space, discounting a few very bad results."""
    values = rule_input.observations.values[rule_input.get_cached(find_new_setting_rows)]
    count = SPACE_FILLING_SETTINGS
    bessel_correction: float = (count / (count - 1)) ** 0.5
    return min(
        compute_std(values[:count]) * bessel_correction,
        compute_std(values),
        MAX_SD_TO_SPREAD_RATIO * rule_input.get_cached(compute_median_to_best_range),
    )
