"""The rule `fit_failed`."""

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.fit_comparison import (
    compare_with_fresh_fit,
    find_gross_error_rows,
    get_leave_out_r2,
    is_fit_degraded_by_anomaly,
)
from gpmonitor.alerts.noisy_region import get_noisy_region
from gpmonitor.alerts.rules.unscaled_outcome import has_unscaled_targets
from gpmonitor.alerts.skill import compute_constant_nlpd, count_hyperparameters
from gpmonitor.metrics.flags import Flag
from gpmonitor.records import Assessment

MIN_OBSERVATIONS = 5
# The log marginal likelihood by which the model trails a constant. Both limits must be exceeded.
DEFICIT_NATS = 20
DEFICIT_NATS_PER_OBSERVATION = 1.5
RESOLVE_DEFICIT_FRACTION = 0.5

# In units of a parameter's range. Beyond these, the kernel is white noise or a constant.
MIN_LENGTHSCALE = 1e-3
MAX_LENGTHSCALE = 100
DEGENERATE_MAX_R2 = 0.1
DEGENERATE_MIN_FRESH_R2 = 0.4
DEGENERATE_RESOLVE_STEPS = 5  # A fit without priors degenerates intermittently.

POOR_FIT_R2 = 0.5
MIN_FRESH_R2 = 0.7
MIN_R2_GAIN = 0.4
# The fresh fit's hyperparameters have seen the left-out rows, so its gain is optimistic.
MIN_GAIN_NATS = 10
MIN_GAIN_NATS_PER_HYPERPARAMETER = 1
MANY_PARAMETERS = 10
NOTABLE_NOISE_SHARE = 0.5


def check_fit_failed(rule_input: RuleInput) -> RuleResult:
    """Fire if the hyperparameters are unfitted or degenerate, or a fresh fit is far better."""
    current = rule_input.current
    if current.n_train < MIN_OBSERVATIONS or "loo_nlpd" not in current.metrics:
        return None
    deficit_ratio = _compute_deficit_ratio(rule_input)
    finding = _check_initial_values(rule_input)
    if finding is None:
        finding = (
            _check_lengthscales(rule_input)
            or _check_local_optimum(rule_input)
            or _check_deficit(rule_input, deficit_ratio)
        )
        if finding is not None and is_fit_degraded_by_anomaly(rule_input):
            return Resolution("the fit was good until results arrived that contradict the others.")
    if finding is not None:
        is_new = "fit_failed" not in rule_input.open_alerts
        return None if is_new and find_gross_error_rows(rule_input) else finding
    if "fit_failed" in rule_input.open_alerts and _has_recovered(rule_input, deficit_ratio):
        return Resolution("the hyperparameters now fit the results.")
    return None


def _check_initial_values(rule_input: RuleInput) -> Finding | None:
    if not Flag.UNFITTED.is_set(rule_input.current):
        return None
    return Finding(
        "every hyperparameter is still at its initial value.",
        "The fit did not run, or it failed: the library's warnings have the reason.",
    )


def _check_lengthscales(rule_input: RuleInput) -> Finding | None:
    """A degenerate length scale is the right fit of pure noise, so a fresh fit must be better."""
    lengthscales = _find_degenerate_lengthscales(rule_input.current)
    comparison = rule_input.get_cached(compare_with_fresh_fit) if lengthscales else None
    if comparison is None or comparison.fresh_r2 < DEGENERATE_MIN_FRESH_R2:
        return None
    name = min(lengthscales, key=lengthscales.__getitem__)
    change = "collapsed" if lengthscales[name] < MIN_LENGTHSCALE else "diverged"
    return Finding(
        f"the length scale of {name} {change} to {lengthscales[name]:.2g} times its range, so the "
        f"model predicts a constant: {comparison}.",
        "Standardize the results, put a prior on the length scales, and fit again.",
        parameters=list(lengthscales),
        cause="prior",
    )


def _check_local_optimum(rule_input: RuleInput) -> Finding | None:
    current = rule_input.current
    if not rule_input.holds_for_last_steps(_is_poor_fit) or has_unscaled_targets(current):
        return None
    if "skewed_parameter" in rule_input.open_alerts:  # No fit on that scale is reliable.
        return None
    comparison = rule_input.get_cached(compare_with_fresh_fit)
    min_gain = MIN_GAIN_NATS + MIN_GAIN_NATS_PER_HYPERPARAMETER * count_hyperparameters(rule_input)
    if (
        comparison is None
        or comparison.fresh_r2 < max(MIN_FRESH_R2, comparison.host_r2 + MIN_R2_GAIN)
        or comparison.gain_nats < min_gain
        or get_noisy_region(rule_input)  # A short length scale can interpolate its noise.
    ):
        return None
    dimension = len(rule_input.observations.parameters)
    message = f"{comparison}, so the cause is the fit and not the data."
    if (noise_share := current.metrics.get("noise_share", 0)) > NOTABLE_NOISE_SHARE:
        message += f" The model attributes {noise_share:.0%} of the variance to noise."
    if dimension >= MANY_PARAMETERS:
        action = (
            f"The length scales' prior or initial value may not suit {dimension} parameters. Use "
            "one length scale per parameter, with a prior that grows with the square root of "
            "their number."
        )
    else:
        action = (
            "The fit stopped at a poor local optimum, or its priors do not suit the data. Fit from "
            "several initial values, including a shorter length scale and less noise."
        )
    return Finding(
        message,
        f"{action} gpmonitor.compare() ranks other models on your data.",
        cause="prior" if dimension >= MANY_PARAMETERS else "local_optimum",
    )


def _check_deficit(rule_input: RuleInput, deficit_ratio: float) -> Finding | None:
    if deficit_ratio <= 1:
        return None
    deficit = deficit_ratio * _get_deficit_limit(rule_input)
    return Finding(
        f"the fitted model's log marginal likelihood is {deficit:.0f} below that of a "
        "constant with noise.",
        "The fit stopped far from a good optimum. Standardize the results and fit again.",
        cause="prior",
    )


def _has_recovered(rule_input: RuleInput, deficit_ratio: float) -> bool:
    if deficit_ratio > RESOLVE_DEFICIT_FRACTION or not (
        rule_input.holds_for_last_steps(lambda step: not Flag.UNFITTED.is_set(step))
        and rule_input.holds_for_last_steps(
            lambda step: not _find_degenerate_lengthscales(step), DEGENERATE_RESOLVE_STEPS
        )
    ):
        return False
    if rule_input.holds_for_last_steps(lambda step: not _is_poor_fit(step)):
        return True
    comparison = rule_input.get_cached(compare_with_fresh_fit)
    return comparison is None or comparison.fresh_r2 < comparison.host_r2 + MIN_R2_GAIN / 2


def _is_poor_fit(step: Assessment) -> bool:
    return get_leave_out_r2(step) < POOR_FIT_R2


def _find_degenerate_lengthscales(step: Assessment) -> dict[str, float]:
    """One collapsed length scale decorrelates all points. Divergence has to affect all of them."""
    if get_leave_out_r2(step) >= DEGENERATE_MAX_R2:
        return {}
    lengthscales = {
        key.removeprefix("lengthscale/"): value
        for key, value in step.metrics.items()
        if key.startswith("lengthscale/")
    }
    if all(value > MAX_LENGTHSCALE for value in lengthscales.values()):
        return lengthscales
    return {name: value for name, value in lengthscales.items() if value < MIN_LENGTHSCALE}


def _get_deficit_limit(rule_input: RuleInput) -> float:
    return max(DEFICIT_NATS, DEFICIT_NATS_PER_OBSERVATION * rule_input.current.n_train)


def _compute_deficit_ratio(rule_input: RuleInput) -> float:
    """Return 0 unless the model fits its noise to unclipped data, as the constant does."""
    current = rule_input.current
    if not Flag.FITTED_NOISE.is_set(current) or current.metrics.get("n_clipped"):
        return 0
    baseline_nlpd = rule_input.get_cached(compute_constant_nlpd)
    log_likelihood = current.metrics.get("log_marginal_likelihood")
    if baseline_nlpd is None or log_likelihood is None:
        return 0
    return (-log_likelihood - current.n_train * baseline_nlpd) / _get_deficit_limit(rule_input)
