"""Predictive skill at new settings, against a baseline that ignores the parameters.

The baseline is the predictive distribution given the mean and SD of the earlier settings' results.
R² is unsuitable: once a search has converged, recent observations differ only by noise, however
good the model is.
"""

import math
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.special import gammaln

from gpmonitor.alerts.base import RuleInput
from gpmonitor.metrics.replicates import find_first_rows, get_distinct_rows, get_replicate_groups
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.records import Assessment, Forecast
from gpmonitor.utils.arrays import Array, Indices, compute_mean, compute_median, compute_std

BASELINE_MIN_OBSERVATIONS = 5
# The baseline is mixed into the model, so that one forecast costs at most the log of this weight.
BASELINE_MIXTURE_WEIGHT = 0.1
PENALTY_NATS_PER_HYPERPARAMETER = 2
SCALAR_HYPERPARAMETERS = 2  # In addition to one length scale per parameter.
# A factor on the SD of the training values. Beyond it, the results were converted or corrected.
MAX_SCALE_CHANGE = 2
SPACE_FILLING_SETTINGS = 10
SPREAD_QUANTILES = (0.1, 0.9)


@dataclass(frozen=True)
class ForecastSkill:
    """The forecasts that have a baseline, and their scores against it."""

    forecasts: list[Forecast]
    # On pure noise, the probability that their cumulative sum ever reaches s is at most exp(-s),
    # however often it is checked (Ville's inequality).
    log_likelihood_ratios: Array
    baseline_means: Array


_NO_SKILL = ForecastSkill([], np.empty(0), np.empty(0))


def compute_forecast_skill(rule_input: RuleInput) -> ForecastSkill:
    """Score the recent forecasts of new settings against the baseline."""
    data = rule_input.observations
    forecasts = rule_input.get_cached(select_valid_forecasts)
    if not forecasts:
        return _NO_SKILL
    if data.kind == "preference":
        probabilities = np.full(len(forecasts), 0.5)
        return _score_forecasts(forecasts, probabilities, np.log(probabilities))
    new_rows = rule_input.get_cached(find_new_setting_rows)
    values = data.values[new_rows]
    rows = {trial: row for row, trial in enumerate(data.trials[new_rows].tolist())}
    forecasts = [f for f in forecasts if rows.get(f.trial, 0) >= BASELINE_MIN_OBSERVATIONS]
    if not forecasts:
        return _NO_SKILL
    counts = np.array([rows[forecast.trial] for forecast in forecasts])
    observed = np.array([forecast.observed for forecast in forecasts])
    if data.kind == "label":
        rates = (np.cumsum(values)[counts - 1] + 1) / (counts + 2)
        return _score_forecasts(forecasts, rates, np.log(np.where(observed == 1, rates, 1 - rates)))
    with np.errstate(all="ignore"):
        centered = values - values[0]
        means = np.cumsum(centered)[counts - 1] / counts
        sums_of_squares = np.cumsum(centered**2)[counts - 1] - counts * means**2
        # Student's t: the degrees of freedom times the squared scale.
        widths = sums_of_squares * (1 + 1 / counts)
        log_densities = gammaln(counts / 2) - gammaln((counts - 1) / 2)
        log_densities -= 0.5 * np.log(math.pi * widths)
        log_densities -= counts / 2 * np.log1p((observed - values[0] - means) ** 2 / widths)
    return _score_forecasts(forecasts, means + values[0], log_densities)


def select_valid_forecasts(rule_input: RuleInput) -> list[Forecast]:
    """Return the recent forecasts of models with the current parameters and units."""
    return [
        forecast
        for assessment in (*rule_input.previous, rule_input.current)
        if assessment.forecasts
        and not find_dropped_parameters(rule_input, assessment)
        and not _has_other_scale(rule_input, assessment)
        for forecast in assessment.forecasts
    ]


def find_dropped_parameters(rule_input: RuleInput, assessment: Assessment) -> list[str]:
    """Return the inputs of the model of `assessment` that the host no longer models."""
    modeled = rule_input.get_cached(_get_parameter_names)
    return [name for name in assessment.input_names if name not in modeled]


def find_new_setting_rows(rule_input: RuleInput) -> Indices:
    """Return the index of the first finite result at each distinct setting, in order."""
    data = rule_input.observations
    rows = np.flatnonzero(np.isfinite(data.values))
    if data.kind == "preference":
        return rows
    if len(rows) == len(data.values):
        return get_distinct_rows(data)
    return rows[find_first_rows(get_replicate_groups(data)[rows])]


def count_training_settings(rule_input: RuleInput) -> int:
    """Return the size of the model's training set, with each group of replicates counted once."""
    n_train = rule_input.current.n_train
    is_finite = np.isfinite(rule_input.observations.values[:n_train])
    new_rows = rule_input.get_cached(find_new_setting_rows)
    return n_train - int(is_finite.sum() - (new_rows < n_train).sum())


def get_leave_out_family(rule_input: RuleInput) -> str:
    """Return `grouped` if the model's training set has replicates, else `loo`."""
    has_replicates = rule_input.get_cached(count_training_settings) < rule_input.current.n_train
    return "grouped" if has_replicates or "grouped_r2" in rule_input.current.metrics else "loo"


def compute_median_to_best_range(rule_input: RuleInput) -> float:
    """Return the size of the differences that matter, unaffected by a few very bad results.

    For an objective it is the distance from a typical result to the best one. The typical result
    is also taken from the first settings alone, since the median of all approaches the best as the
    search converges. Only feasible results at the target fidelity count.
    """
    data = rule_input.observations
    rows = rule_input.get_cached(find_new_setting_rows)
    values = data.values[rows]
    samples = (values, values[:SPACE_FILLING_SETTINGS])
    if data.outcome.minimize is None:
        return max(float(np.ptp(np.quantile(sample, SPREAD_QUANTILES))) for sample in samples) / 2
    spread = 0.0
    if not (is_eligible := np.isfinite(data.compute_losses()[rows])).all():
        # The eligible results may be few, or all near the optimum, so this is a lower limit.
        spread = max(map(_estimate_interquartile_range, samples))
        values = values[is_eligible]
        if not len(values):
            return spread
        samples = (values, values[:SPACE_FILLING_SETTINGS])
    best = values.min() if data.outcome.minimize else values.max()
    return max(spread, *(abs(compute_median(sample) - float(best)) for sample in samples))


def compute_mean_absolute_error(scored: ScoredPredictions) -> float:
    """Return the mean absolute error of `scored`, in the user's units."""
    return compute_mean(np.abs(scored.observed - scored.mean))


def count_hyperparameters(rule_input: RuleInput) -> int:
    """Return the number of hyperparameters of a standard GP on these parameters."""
    return len(rule_input.observations.parameters) + SCALAR_HYPERPARAMETERS


def compute_loo_gain(rule_input: RuleInput) -> float | None:
    """Return the leave-out gain over a constant in nats, penalized for overfitting."""
    nlpd = rule_input.current.metrics.get(f"{get_leave_out_family(rule_input)}_nlpd")
    baseline_nlpd = rule_input.get_cached(compute_constant_nlpd)
    if nlpd is None or baseline_nlpd is None:
        return None
    penalty = PENALTY_NATS_PER_HYPERPARAMETER * count_hyperparameters(rule_input)
    return rule_input.get_cached(count_training_settings) * (baseline_nlpd - nlpd) - penalty


def compute_constant_nlpd(rule_input: RuleInput) -> float | None:
    """Return the mean NLPD of one Gaussian fitted to the model's training values."""
    values = rule_input.observations.values[: rule_input.current.n_train]
    with np.errstate(all="ignore"):
        sd = compute_std(values) if len(values) else 0.0
    sd = rule_input.current.signs.get("training_sd", sd)  # Includes early-stopped trials.
    return math.log(math.sqrt(2 * math.pi * math.e) * sd) if 0 < sd < math.inf else None


def _estimate_interquartile_range(values: Array) -> float:
    """Return twice the median absolute deviation. With lower medians, half may be extreme."""
    middle = (len(values) - 1) // 2
    deviations = np.abs(values - np.sort(values)[middle])
    return 2 * float(np.sort(deviations)[middle])


def _get_parameter_names(rule_input: RuleInput) -> set[str]:
    return {parameter.name for parameter in rule_input.observations.parameters}


def _has_other_scale(rule_input: RuleInput, assessment: Assessment) -> bool:
    """Return whether the training values of `assessment` have since changed their scale."""
    rmse, r2 = assessment.metrics.get("loo_rmse"), assessment.metrics.get("loo_r2")
    sds = rule_input.get_cached(_compute_running_sds)
    # A model with `training_sd` was also fitted to partial results, which the rules do not see.
    if rmse is None or r2 is None or r2 >= 1 or "training_sd" in assessment.signs or not len(sds):
        return False
    original_sd = rmse / math.sqrt(1 - r2)  # By the definition of R².
    sd = float(sds[min(assessment.n_train, len(sds)) - 1])
    return sd > MAX_SCALE_CHANGE * original_sd or original_sd > MAX_SCALE_CHANGE * sd


def _compute_running_sds(rule_input: RuleInput) -> Array:
    """Return the SD of the first n finite values, for each n."""
    centered = rule_input.finite_values - rule_input.finite_values[:1]
    counts = np.arange(1, len(centered) + 1)
    with np.errstate(all="ignore"):
        variances = np.cumsum(centered**2) / counts - (np.cumsum(centered) / counts) ** 2
        sds: Array = np.sqrt(np.maximum(variances, 0))
    return sds


def _score_forecasts(
    forecasts: list[Forecast], baseline_means: Array, baseline_log_densities: Array
) -> ForecastSkill:
    is_defined = np.isfinite(baseline_log_densities)  # False while all earlier values are equal.
    forecasts = list(compress(forecasts, is_defined))
    ratios = np.array([f.log_density for f in forecasts]) - baseline_log_densities[is_defined]
    mixture_ratios = np.logaddexp(
        math.log(1 - BASELINE_MIXTURE_WEIGHT) + ratios, math.log(BASELINE_MIXTURE_WEIGHT)
    )
    return ForecastSkill(forecasts, mixture_ratios, baseline_means[is_defined])
