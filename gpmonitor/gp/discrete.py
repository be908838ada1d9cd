"""Scores of labels and counts, given a Gaussian distribution of the latent value."""

from typing import Any

import numpy as np
from scipy.special import logsumexp, pdtr

from gpmonitor.gp.quadrature import get_gauss_hermite_nodes
from gpmonitor.likelihoods import Bernoulli, Discrete, Gaussian, Poisson
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.utils.arrays import Array

_MIN_LOG_SD = -300
_NEGLIGIBLE_NATS = 30  # Below the peak of an integrand.


def score_discrete(
    observed: Array, mean: Array, variance: Array, likelihood: Discrete
) -> ScoredPredictions:
    """Score `observed`. An observation outside the support of `likelihood` gets NaN."""
    y = np.where(likelihood.is_in_support(observed), observed, np.nan)
    if isinstance(likelihood, Bernoulli):
        log_0, log_1 = (
            _compute_log_probability(np.full_like(y, k), mean, variance, likelihood) for k in (0, 1)
        )
        # The SD stays above 0, so that a confidently wrong prediction has a finite score.
        expected, sd = np.exp(log_1), np.exp(np.maximum((log_0 + log_1) / 2, _MIN_LOG_SD))
        log_density, crps = np.where(y == 1, log_1, log_0), (y - expected) ** 2
    else:
        f, weights = get_gauss_hermite_nodes(mean, variance, 64)
        rates = likelihood.compute_rate(f)
        expected = weights @ rates
        sd = np.sqrt(expected + weights @ (rates - expected) ** 2)
        log_density = _compute_log_probability(y, mean, variance, likelihood)
        max_rate = likelihood.compute_rate(mean + 6 * np.sqrt(variance))
        rows = zip(y, rates.T, max_rate, strict=True)
        crps = np.array([_compute_ranked_probability_score(*row, weights) for row in rows])
    return ScoredPredictions(observed, expected, sd, (y - expected) / sd, log_density, crps)


def _compute_log_probability(y: Array, mean: Array, variance: Array, likelihood: Discrete) -> Array:
    """Return log E p(y | f). The grid is refined, because a large count has a narrow peak."""
    if isinstance(likelihood, Bernoulli) and likelihood.link == "probit":
        return likelihood.log_density(y, mean / np.sqrt(1 + variance))
    low, high = np.full_like(y, -60.0), np.full_like(y, 60.0)
    for _ in range(4):
        t, step = np.linspace(low, high, 201, retstep=True)
        log_integrand = likelihood.log_density(y, mean + np.sqrt(variance) * t)
        log_integrand = np.fmax(log_integrand + Gaussian(1.0).log_density(t, np.zeros(())), -np.inf)
        is_significant = log_integrand >= log_integrand.max(0) - _NEGLIGIBLE_NATS
        low = t.min(0, where=is_significant, initial=np.inf) - step
        high = t.max(0, where=is_significant, initial=-np.inf) + step
    return np.asarray(logsumexp(log_integrand, axis=0) + np.log(step))


def _compute_ranked_probability_score(
    y: float, rates: Array, max_rate: float, weights: Array
) -> float:
    """Return the sum over k of (P(count <= k) - [y <= k])^2, interpolated at large k."""
    max_count = max(y, max_rate + 6 * max_rate**0.5 + 10)
    counts_near_mean = (weights @ rates) ** 0.5 * np.linspace(-6, 6, 49) + weights @ rates
    k = np.unique(
        np.r_[0, y - 1, y, counts_near_mean, np.geomspace(1, max_count, 200)].round().clip(0)
    )
    terms = (pdtr(k[:, None], rates) @ weights - (y <= k)) ** 2
    return float((np.diff(k) @ (terms[1:] + terms[:-1]) + terms[0] + terms[-1]) / 2)


def serialize_likelihood(likelihood: Discrete) -> list[object]:
    """Return the stored form of `likelihood`: its name and its options."""
    if isinstance(likelihood, Bernoulli):
        return ["Bernoulli", {"link": likelihood.link, "floor": likelihood.floor}]
    return ["Poisson", {"link": likelihood.link}]


def deserialize_likelihood(name: str, options: dict[str, Any]) -> Discrete:
    if name == "Bernoulli":
        return Bernoulli(options["link"], options["floor"])
    return Poisson(options["link"])
