"""Closed-form Gaussian Bayes factors for every onset and end of a change.

Symbols: `precision` is the (n, n) inverse covariance of a fault-free GP, `alpha` is
`precision @ targets`, and `times` holds the rows' indices.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.linalg import lapack

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.results import ChangeKind
from gpmonitor.gp.linalg import compute_cholesky
from gpmonitor.utils.arrays import Array, Indices


@dataclass(frozen=True)
class Candidate:
    """A possible fault in the rows from `start` to `stop - 1` of a sample.

    Attributes:
        size: The offset in the last affected row, or the SD of the added noise.
        log_prior: The log prior probability, including that of the other plausible onsets.
        log_odds: The Gaussian log Bayes factor plus `log_prior`.
    """

    kind: ChangeKind | Literal["outlier"]
    start: int
    stop: int
    size: float
    log_prior: float
    log_odds: float

    def build_pattern(self, times: Indices) -> Array:
        """Return the (n,) share of the fault in each row."""
        pattern = np.zeros(len(times))
        elapsed = times[self.start : self.stop] - times[self.start] + 1
        pattern[self.start : self.stop] = elapsed / elapsed[-1] if self.kind == "ramp" else 1
        return pattern

    def build_covariance(self, times: Indices) -> Array:
        """Return the (n, n) covariance of the errors that the fault adds."""
        pattern = self.build_pattern(times)
        if self.kind == "noise":
            return np.diag(self.size**2 * pattern)
        return max(abs(self.size), thresholds.OFFSET_PRIOR_SD) ** 2 * np.outer(pattern, pattern)


def compute_prior_decay(times: Indices | int) -> Array:
    """Return the log factor on the prior probability of a fault that begins at `times`.

    The factors have a finite sum. The posterior odds are then a weighted Shiryaev-Roberts
    statistic, whose probability of ever crossing a threshold is bounded at any campaign length.
    """
    ratio = np.maximum(np.divide(times, thresholds.REFERENCE_COUNT), 1)
    return np.asarray(-thresholds.PRIOR_DECAY_EXPONENT * np.log(ratio))


def screen_faults(precision: Array, alpha: Array, times: Indices) -> Iterator[Candidate]:
    """Yield the most probable candidates of each kind: one that continues, and one that ended."""
    first = thresholds.BASELINE_COUNT
    count = len(times)
    decay = compute_prior_decay(times)
    onset_priors = math.log(thresholds.ONSET_PROBABILITY) + decay[first:]

    sizes, factors = _compute_offset_factors(alpha, precision.diagonal())
    priors = math.log(thresholds.OUTLIER_PROBABILITY) + decay
    row = int((factors + priors).argmax())
    yield Candidate("outlier", row, row + 1, sizes[row], priors[row], factors[row] + priors[row])

    # Every sum over rows `start` to `last` is a difference of cumulative sums.
    block, elapsed = precision[first:, first:], (times[first:] - times[first]).astype(float)
    origins = elapsed[:, None] - 1
    step_scores = _sum_intervals(alpha[first:])
    step_information = _sum_diagonal_blocks(block)
    spans = np.maximum(elapsed - origins, 1)
    ramp_scores = (_sum_intervals(alpha[first:] * elapsed) - origins * step_scores) / spans
    weighted = block * elapsed
    ramp_information = (
        _sum_diagonal_blocks(weighted * elapsed[:, None]) + origins**2 * step_information
    )
    ramp_information -= origins * _sum_diagonal_blocks(weighted + weighted.T)
    lengths = np.arange(count - first) - np.arange(count - first)[:, None] + 1
    statistics: dict[ChangeKind, tuple[Array, Array]] = {
        "step": (step_scores, step_information),
        "ramp": (ramp_scores, ramp_information / spans**2),
    }
    for kind, (scores, information) in statistics.items():
        sizes, factors = _compute_offset_factors(scores, np.maximum(information, 0))
        yield _select_onset(kind, sizes[:, -1], factors[:, -1], onset_priors, count)
        factors[lengths < thresholds.MIN_CHANGE_COUNT[kind]] = -np.inf
        factors[:, -1] = -np.inf
        last = int((factors + onset_priors[:, None]).max(axis=0).argmax())
        if np.isfinite(factors[0, last]):
            priors = onset_priors + math.log(thresholds.END_PROBABILITY)
            yield _select_onset(kind, sizes[:, last], factors[:, last], priors, first + last + 1)

    sds = np.array(thresholds.ADDED_NOISE_SD)
    factors = compute_noise_factors(block[::-1, ::-1], alpha[first:][::-1], sds)[:, ::-1]
    priors = onset_priors - math.log(len(sds))
    noise = _select_onset("noise", sds[factors.argmax(axis=0)], factors.max(axis=0), priors, count)
    yield noise
    rows, shortest = slice(noise.start, count - 1), thresholds.MIN_CHANGE_COUNT["noise"]
    if noise.log_odds > thresholds.SCREEN_LOG_ODDS and count - noise.start > shortest:
        factors = compute_noise_factors(precision[rows, rows], alpha[rows], np.array([noise.size]))
        length = shortest + int(factors[0, shortest - 1 :].argmax())
        log_prior = noise.log_prior + math.log(thresholds.END_PROBABILITY)
        log_odds = factors[0, length - 1] + log_prior
        yield Candidate("noise", noise.start, noise.start + length, noise.size, log_prior, log_odds)


def compute_noise_factors(precision: Array, alpha: Array, sds: Array) -> Array:
    """Return the log Bayes factors for added noise with each SD in the first 1, 2, ... rows.

    The leading blocks are nested, so one Cholesky factor for each SD serves all of them.
    """
    factors = np.empty((len(sds), len(alpha)))
    for row, sd in enumerate(sds):
        cholesky = compute_cholesky(np.eye(len(alpha)) + sd**2 * precision)
        whitened = lapack.dtrtrs(cholesky, sd * alpha, lower=True)[0]
        factors[row] = np.cumsum(whitened**2 / 2 - np.log(cholesky.diagonal()))
    return factors


def _compute_offset_factors(scores: Array, information: Array) -> tuple[Array, Array]:
    """Return the posterior means of offsets and their log Bayes factors."""
    prior_variance = thresholds.OFFSET_PRIOR_SD**2
    sizes = scores / (information + 1 / prior_variance)
    return sizes, 0.5 * (scores * sizes - np.log1p(prior_variance * information))


def _select_onset(
    kind: ChangeKind, sizes: Array, factors: Array, log_priors: Array, stop: int
) -> Candidate:
    """Return the most probable onset, with the odds of all onsets summed."""
    log_odds = factors + log_priors
    best = int(log_odds.argmax())
    total = float(log_odds[best] + np.log(np.exp(log_odds - log_odds[best]).sum()))
    start = thresholds.BASELINE_COUNT + best
    return Candidate(kind, start, stop, float(sizes[best]), total - factors[best], total)


def _sum_intervals(vector: Array) -> Array:
    """Return a matrix whose element (i, j) is `vector[i : j + 1].sum()`, for i <= j."""
    cumulative = vector.cumsum()
    return np.asarray(cumulative - (cumulative - vector)[:, None])


def _sum_diagonal_blocks(symmetric: Array) -> Array:
    """Return a matrix whose element (i, j) is `symmetric[i : j + 1, i : j + 1].sum()`."""
    cumulative = np.zeros((len(symmetric) + 1,) * 2)
    cumulative[1:, 1:] = symmetric.cumsum(axis=0).cumsum(axis=1)
    diagonal = cumulative.diagonal()
    return np.asarray(diagonal[1:] - 2 * cumulative[:-1, 1:] + diagonal[:-1, None])
