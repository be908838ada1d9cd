"""The test of a model's noise level, for the rule `noise_mismatch`."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtr, chdtrc

from gpmonitor.alerts.anomalies import get_anomaly_report
from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.fresh_fit import fit_fresh_gp
from gpmonitor.alerts.skew import has_constant_sign
from gpmonitor.campaign import Observations
from gpmonitor.metrics.replicates import get_replicate_groups
from gpmonitor.utils.arrays import compute_std

MISMATCH_SD_RATIO = 2.0  # A smaller ratio hardly changes a search.
RESOLVE_SD_RATIO = 1.4
MIN_NOISE_OUTCOME_SD = 0.03
# Fitted noise also absorbs what the kernel cannot represent, so up to this it may be too large.
MAX_FITTED_NOISE_OUTCOME_SD = 0.5
RESOLVE_FITTED_NOISE_OUTCOME_SD = 0.35
# Both are strict, because the test is repeated at every step.
MAX_P_VALUE = 1e-4
MIN_LIKELIHOOD_RATIO_NATS = 5.0
MIN_OBSERVATIONS = 6
MIN_DEGREES_OF_FREEDOM = 3
RESIDUAL_MIN_OBSERVATIONS = 12
RESIDUAL_MIN_OBSERVATIONS_PER_DIMENSION = 3
SUFFICIENT_REPLICATES = 8
UNDERCONFIDENT_Z_SD = 0.75
# The measured SD over the known variance, if an SD was passed as the variance. The same
# limits apply to the measured SD of the logarithms over the known SD.
MATCH_RATIOS = (0.6, 1.6)
MIN_VARIANCE = 1e-300


@dataclass(frozen=True)
class _MeasuredNoise:
    sd: float
    source: str
    is_significant: bool
    trials: tuple[int, ...] = ()


def check_noise_level(rule_input: RuleInput) -> RuleResult:
    """Return a finding if replicates or residuals contradict the model's noise SD."""
    data, current = rule_input.observations, rule_input.current
    model_sd = current.metrics.get("noise_sd", current.signs.get("log_noise_sd"))
    if model_sd is None or len(rule_input.finite_values) < MIN_OBSERVATIONS:
        return None
    is_log = "noise_sd" not in current.metrics
    if is_log:
        if not has_constant_sign(data.values):
            return None
        variances = None if data.variances is None else data.variances / data.values**2
        data = replace(data, values=np.log(np.abs(data.values)), variances=variances)
    is_known = data.variances is not None
    outcome_sd = compute_std(data.values[np.isfinite(data.values)])
    min_sd = MIN_NOISE_OUTCOME_SD * outcome_sd
    measured = _measure_replicate_noise(data, current.n_train, model_sd)
    is_conclusive = measured is not None and (
        measured.is_significant or len(measured.trials) >= SUFFICIENT_REPLICATES
    )
    if is_known and not is_conclusive:
        is_due = _is_residual_test_due(rule_input, model_sd, outcome_sd, is_log)
        measured = _measure_residual_noise(data, bool(rule_input.previous)) if is_due else None
    if measured is None:
        return None if is_known else Resolution("too few repeats remain to measure the noise.")
    prefix = "on the log scale, " if is_log else ""
    evidence = f"{measured.source} scatter with an SD of about {measured.sd:.2g}"
    smaller_sd, larger_sd = sorted([measured.sd, model_sd])
    if larger_sd < RESOLVE_SD_RATIO * smaller_sd or larger_sd < min_sd / 2:
        return Resolution(f"{prefix}{evidence}, which agrees with the model's {model_sd:.2g}.")
    if not is_known and measured.sd < model_sd < RESOLVE_FITTED_NOISE_OUTCOME_SD * outcome_sd:
        return Resolution(f"{prefix}{evidence}, which the model's {model_sd:.2g} covers.")
    if not measured.is_significant or larger_sd < max(MISMATCH_SD_RATIO * smaller_sd, min_sd):
        return None
    if not is_known and measured.sd < model_sd < MAX_FITTED_NOISE_OUTCOME_SD * outcome_sd:
        return None
    if any(extreme.is_gross for extreme in get_anomaly_report(rule_input).extremes):
        return None  # A jump in the function is not noise.
    origin = "stated" if is_known else "fitted"
    return Finding(
        f"{prefix}the {origin} noise has an SD of {model_sd:.2g}, but {evidence}.",
        _select_action(rule_input.observations, measured.sd, model_sd, is_log),
        measured.trials,
    )


def _select_action(data: Observations, measured_sd: float, model_sd: float, is_log: bool) -> str:
    if data.variances is None:
        return "If the library accepts known noise, state the measured noise for every result."
    low, high = MATCH_RATIOS
    if is_log:
        action = (
            "State each variance on the raw scale, as (result times SD of its log) squared: the "
            "log transform divides it by the squared result."
        )
        if low < measured_sd / math.sqrt(max(data.variances.mean(), MIN_VARIANCE)) < high:
            return f"It looks as if the variances of the logarithms were passed. {action}"
        return action
    if low * model_sd**2 < measured_sd < high * model_sd**2:
        return f"It looks as if an SD ({model_sd**2:.2g}) was passed where a variance is due."
    return "Correct the stated noise, or omit it so that the model fits it."


def _measure_replicate_noise(
    data: Observations, row_count: int, model_sd: float
) -> _MeasuredNoise | None:
    """Return the pooled SD of replicates in the first `row_count` rows, with a chi-squared test."""
    rows = np.flatnonzero(np.isfinite(data.values[:row_count]))
    groups = get_replicate_groups(data)[rows]
    sizes = np.bincount(groups)
    degrees_of_freedom = len(rows) - np.count_nonzero(sizes)
    if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
        return None
    is_repeated = sizes[groups] > 1
    replicate_rows, groups = rows[is_repeated], groups[is_repeated]
    values, sizes = data.values[replicate_rows], sizes[groups]
    squares = np.square(values - np.bincount(groups, values)[groups] / sizes)
    total = squares.sum()
    # One deviating observation is an outlier or the onset of a drift, so the largest is excluded.
    trimmed = total - (squares * sizes / (sizes - 1)).max()
    variance = model_sd**2
    if data.variances is not None:
        variance = max(data.variances[replicate_rows].mean(), MIN_VARIANCE)
    p_value = min(
        chdtr(degrees_of_freedom, total / variance),
        chdtrc(degrees_of_freedom - 1, max(trimmed, 0) / variance),
    )
    return _MeasuredNoise(
        sd=float(np.sqrt(total / degrees_of_freedom)),
        source="repeated trials",
        is_significant=bool(p_value < MAX_P_VALUE),
        trials=tuple(data.trials[replicate_rows].tolist()),
    )


def _is_residual_test_due(
    rule_input: RuleInput, model_sd: float, outcome_sd: float, is_log: bool
) -> bool:
    """Return whether the leave-one-out errors justify the cost of a fit."""
    metrics = rule_input.current.metrics
    dimension = len(rule_input.observations.parameters)
    min_count = max(RESIDUAL_MIN_OBSERVATIONS, RESIDUAL_MIN_OBSERVATIONS_PER_DIMENSION * dimension)
    if len(rule_input.finite_values) < min_count:
        return False
    min_sd = MIN_NOISE_OUTCOME_SD * outcome_sd
    rmse = metrics.get("loo_rmse", 0)
    if is_log:  # An approximation of the RMSE of the logarithms.
        rmse *= outcome_sd / compute_std(rule_input.finite_values)
    is_too_wide = metrics.get("loo_z_sd", 1) < UNDERCONFIDENT_Z_SD and model_sd > min_sd
    is_too_narrow = rmse > max(MISMATCH_SD_RATIO * model_sd, min_sd)
    return is_too_wide or is_too_narrow or "noise_mismatch" in rule_input.open_alerts


def _measure_residual_noise(data: Observations, is_campaign: bool) -> _MeasuredNoise | None:
    """Return a fresh fit's noise, with a likelihood ratio test against the known noise."""
    free_fit = fit_fresh_gp(data, noise="fitted", reuse_hyperparameters=is_campaign)
    known_fit = fit_fresh_gp(data, noise="known", reuse_hyperparameters=is_campaign)
    if free_fit is None or known_fit is None:
        return None
    is_significant = free_fit.log_likelihood - known_fit.log_likelihood > MIN_LIKELIHOOD_RATIO_NATS
    return _MeasuredNoise(free_fit.noise_sd, "results at similar settings", is_significant)
