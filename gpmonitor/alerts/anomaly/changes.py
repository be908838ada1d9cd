"""Comparison of a step, a ramp and a noise increase with a rough function or a single outlier."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.likelihood import RoughnessLikelihood
from gpmonitor.alerts.anomaly.reference_gp import ReferenceGP
from gpmonitor.alerts.anomaly.results import Change, ChangeStatus
from gpmonitor.alerts.anomaly.screening import Candidate, compute_noise_factors, screen_faults
from gpmonitor.alerts.anomaly.series import compute_plateau_fraction, infer_determinism
from gpmonitor.gp.linalg import invert_covariance
from gpmonitor.metrics.scores import Z_95
from gpmonitor.utils.arrays import Array, compute_median

_NOISE_SD_GRID = np.geomspace(0.02, 20, 40)


@dataclass(frozen=True, eq=False)
class ChangeTest:
    """The result of `find_change`. `added` is the covariance that `change` adds to the sample."""

    change: Change | None = None
    added: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class _ScoredCandidate:
    candidate: Candidate
    theta: Array
    log_posterior: float


def find_change(model: ReferenceGP, thetas: Sequence[Array]) -> ChangeTest:
    """Return the most probable change in `model`'s rows, if it is probable enough to report.

    Args:
        thetas: Hyperparameters fitted earlier in the campaign. They screen the candidates; the
            GP is refitted, with and without a change, only if one passes.
    """
    times = model.series.indices
    if len(times) <= thresholds.BASELINE_COUNT:
        return ChangeTest()
    candidates = _screen_candidates(model, thetas)
    if all(c.log_odds < thresholds.SCREEN_LOG_ODDS for c in candidates if c.kind != "outlier"):
        return ChangeTest()
    likelihoods = [RoughnessLikelihood(model, theta) for theta in thetas]
    null = max(likelihoods, key=RoughnessLikelihood.compute_log_posterior)
    best = _select_change(_score_candidates(model, candidates, likelihoods))
    if best.log_posterior - null.compute_log_posterior() < thresholds.SCREEN_LOG_ODDS:
        return ChangeTest()

    fault_theta = model.fit_theta(best.theta, best.candidate.build_covariance(times))
    refitted = [fault_theta, model.fit_theta(null.theta)]
    likelihoods += [RoughnessLikelihood(model, theta) for theta in refitted]
    candidates = [best.candidate, *_screen_candidates(model, [fault_theta])]
    scored = _score_candidates(model, candidates, likelihoods)
    best = _select_change(scored)
    null_score = max(likelihood.compute_log_posterior() for likelihood in likelihoods)
    if best.log_posterior - null_score < thresholds.SUSPECTED_CHANGE_LOG_ODDS:
        return ChangeTest()
    if best.candidate.kind == "noise":
        # Measurement noise is Gaussian, whereas a heteroscedastic function has heavy tails.
        gaussian_log_odds = _compute_gaussian_log_odds(model, best.candidate, refitted)
        difference = gaussian_log_odds - (best.log_posterior - null_score)
        null_score -= thresholds.NOISE_GAUSSIAN_WEIGHT * difference
    outlier_scores = (s.log_posterior for s in scored if s.candidate.kind == "outlier")
    return _describe_change(model, best, null_score, max(outlier_scores, default=-math.inf))


def _screen_candidates(model: ReferenceGP, thetas: Sequence[Array]) -> list[Candidate]:
    """Return the best continuing and the best ended candidate of each kind, over `thetas`."""
    times = model.series.indices
    best: dict[tuple[str, bool], Candidate] = {}
    for theta in thetas:
        precision = invert_covariance(model.compute_covariance(theta))[0]
        for candidate in screen_faults(precision, precision @ model.targets, times):
            key = (candidate.kind, candidate.kind == "outlier" or candidate.stop == len(times))
            if key not in best or candidate.log_odds > best[key].log_odds:
                best[key] = candidate
    changes = [c for c in best.values() if c.kind != "outlier"]
    limit = min(max(c.log_odds for c in changes), thresholds.SCREEN_LOG_ODDS)
    return [c for c in best.values() if c.log_odds >= limit]


def _score_candidates(
    model: ReferenceGP, candidates: Sequence[Candidate], likelihoods: Sequence[RoughnessLikelihood]
) -> list[_ScoredCandidate]:
    """Score each candidate under the hyperparameters that suit it best."""
    scored = []
    for candidate in candidates:
        added = candidate.build_covariance(model.series.indices)
        scores = [likelihood.compute_log_posterior(added) for likelihood in likelihoods]
        theta = likelihoods[int(np.argmax(scores))].theta
        # An offset of many SDs is more often a new feature of the function than a drift.
        excess = max(abs(candidate.size) / thresholds.USUAL_OFFSET_SD, 1)
        penalty = 0 if candidate.kind == "outlier" else 2 * math.log(excess)
        scored.append(
            _ScoredCandidate(candidate, theta, max(scores) + candidate.log_prior - penalty)
        )
    return scored


def _select_change(scored: Sequence[_ScoredCandidate]) -> _ScoredCandidate:
    changes = [entry for entry in scored if entry.candidate.kind != "outlier"]
    return max(changes, key=lambda entry: entry.log_posterior)


def _compute_gaussian_log_odds(
    model: ReferenceGP, candidate: Candidate, thetas: Sequence[Array]
) -> float:
    """Return the log odds of `candidate` against no fault, each at the best of `thetas`."""
    null_loss, fault_loss = (
        min(model.compute_loss_and_gradient(theta, added)[0] for theta in thetas)
        for added in (0.0, candidate.build_covariance(model.series.indices))
    )
    return null_loss - fault_loss + candidate.log_prior


def _describe_change(
    model: ReferenceGP, best: _ScoredCandidate, null_score: float, outlier_score: float
) -> ChangeTest:
    """Estimate the size of the change in the outcome's units, and decide its status."""
    candidate, series = best.candidate, model.series
    kind, rows = candidate.kind, slice(candidate.start, candidate.stop)
    assert kind != "outlier"
    covariance = model.compute_covariance(best.theta)
    baseline_variance = compute_median(model.compute_noise_variances(best.theta))
    low, size, high = _estimate_size(model, candidate, covariance)
    min_size = max(low, -high)
    if kind == "noise":
        low, size, high = np.sqrt(np.square([low, size, high]) + baseline_variance)
    else:
        low, high = size + thresholds.INTERVAL_INFLATION * (np.array([low, high]) - size)

    # Each repeat of an earlier setting is a comparison that does not rely on the kernel.
    earlier_counts = np.bincount(series.setting_ids[: rows.start], minlength=series.indices[-1] + 1)
    repeat_count = int(np.count_nonzero(earlier_counts[series.setting_ids[rows]]))
    is_control = earlier_counts[series.setting_ids[rows]] > thresholds.MIN_REPEAT_COUNT
    control_count = min(int(is_control.sum()), thresholds.CONFIRMATION_CONTROL_COUNT)
    misfit = _compute_misfit(covariance[: rows.start, : rows.start], model.targets[: rows.start])
    if min_size < max(thresholds.MIN_CHANGE_SD, misfit / (1 + repeat_count)):
        return ChangeTest()
    score = best.log_posterior
    score -= _compute_function_log_odds(model, candidate, misfit) / (1 + repeat_count)
    min_log_odds, weighted_null_score = thresholds.CHANGE_LOG_ODDS, null_score
    if kind == "noise":
        min_log_odds -= thresholds.CONTROL_LOG_ODDS * control_count
        weighted_null_score -= thresholds.NOISE_BONUS_LOG_ODDS / (1 + control_count)
        score -= _compute_narrow_feature_log_odds(size, candidate.start) / (1 + repeat_count)
    log_odds = float(score - np.logaddexp(weighted_null_score, outlier_score))

    is_ongoing = candidate.stop == len(series)
    is_long_enough = candidate.stop - candidate.start >= thresholds.MIN_CHANGE_COUNT[kind]
    status: ChangeStatus
    if is_long_enough and log_odds >= min_log_odds:
        status = "active" if is_ongoing else "ended"
    elif is_ongoing and score - null_score >= thresholds.SUSPECTED_CHANGE_LOG_ODDS:
        status = "suspected"
    else:
        return ChangeTest()
    change = Change(
        kind=kind,
        status=status,
        start=int(series.indices[candidate.start]),
        stop=int(series.indices[candidate.stop - 1]) + 1,
        size=float(size * model.scale),
        interval=(float(low * model.scale), float(high * model.scale)),
        baseline_noise_sd=math.sqrt(baseline_variance) * model.scale,
        repeat_count=repeat_count,
        log_odds=log_odds,
    )
    return ChangeTest(change, candidate.build_covariance(series.indices))


def _compute_misfit(covariance: Array, targets: Array) -> float:
    """Return the median absolute leave-one-out error, up to `MAX_MISFIT_SD`."""
    precision = invert_covariance(covariance)[0]
    return min(
        compute_median(np.abs(precision @ targets) / precision.diagonal()), thresholds.MAX_MISFIT_SD
    )


def _compute_function_log_odds(model: ReferenceGP, candidate: Candidate, misfit: float) -> float:
    """Return the prior log odds that a feature which the kernel lacks imitates the change.

    For an offset they grow with the GP's errors before the change, and with the distance from the
    affected trials to the earlier ones. For noise, `RoughnessLikelihood` already includes both.
    """
    series = model.series
    distances = series.compute_distances(slice(candidate.start, candidate.stop))
    distance = compute_median(distances[:, : candidate.start].min(axis=1))
    log_odds = 0.0
    unexplored_log_odds = thresholds.PLATEAU_LOG_ODDS * compute_plateau_fraction(series)
    if candidate.kind != "noise":
        log_odds += thresholds.MISFIT_LOG_ODDS * misfit / thresholds.MAX_MISFIT_SD
        unexplored_log_odds += thresholds.UNEXPLORED_LOG_ODDS
    if candidate.kind == "ramp" and candidate.size * series.direction > 0:
        unexplored_log_odds += thresholds.PROGRESS_LOG_ODDS
    log_odds += unexplored_log_odds * min(distance / thresholds.UNEXPLORED_DISTANCE, 1)
    if infer_determinism(series, model.scale):
        log_odds += thresholds.DETERMINISTIC_LOG_ODDS
    return log_odds


def _compute_narrow_feature_log_odds(noise_sd: float, baseline_count: int) -> float:
    """Return the prior log odds that the search has found a narrow optimum, not more noise.

    Such an optimum causes large errors, and is usually found early in the campaign.
    """
    size_ratio = max(noise_sd / thresholds.USUAL_NOISE_SD, 1)
    baseline_ratio = max(thresholds.NOISE_BASELINE_COUNT / baseline_count, 1)
    return thresholds.NARROW_FEATURE_EXPONENT * math.log(size_ratio * baseline_ratio)


def _estimate_size(model: ReferenceGP, candidate: Candidate, covariance: Array) -> Array:
    """Return the 2.5%, 50% and 97.5% quantiles of the offset, or of the added noise's SD."""
    precision = invert_covariance(covariance)[0]
    if candidate.kind != "noise":
        pattern = candidate.build_pattern(model.series.indices)
        size, sd = estimate_offset(precision, model.targets, pattern)
        return size + sd * np.array([-Z_95, 0, Z_95])
    rows = slice(candidate.start, candidate.stop)
    alpha = precision @ model.targets
    factors = compute_noise_factors(precision[rows, rows], alpha[rows], _NOISE_SD_GRID)[:, -1]
    weights = np.exp(factors - factors.max())  # the grid makes the prior log-uniform
    cumulative = (weights.cumsum() - weights / 2) / weights.sum()
    return np.asarray(np.interp([0.025, 0.5, 0.975], cumulative, _NOISE_SD_GRID))


def estimate_offset(precision: Array, targets: Array, pattern: Array) -> tuple[float, float]:
    """Return the generalized least-squares coefficient of `pattern` in `targets`, and its SD."""
    weights = precision @ pattern
    information = weights @ pattern
    return float(weights @ targets / information), float(information**-0.5)
