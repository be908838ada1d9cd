import json

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit

from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.likelihoods import Bernoulli, Poisson
from gpmonitor.transforms import OutcomeMap

# Each map, and the distribution in the user's units of a Gaussian in its model space.
MAPS = {
    "linear": (OutcomeMap().then("standardize", 5, 2), lambda m, s: stats.norm(5 + 2 * m, 2 * s)),
    "flip": (OutcomeMap().then("standardize", 5, -2), lambda m, s: stats.norm(5 - 2 * m, 2 * s)),
    "log": (OutcomeMap().then("log"), lambda m, s: stats.lognorm(s, scale=np.exp(m))),
    "log, flip": (
        OutcomeMap().then("log").then("standardize", 1, -1),
        lambda m, s: stats.lognorm(s, scale=np.exp(1 - m)),
    ),
}


def integrate_crps(cdf, observed):
    below = integrate.quad(lambda y: cdf(y) ** 2, -30, observed, points=[0])[0]
    return below + integrate.quad(lambda y: (1 - cdf(y)) ** 2, observed, np.inf)[0]


def round_trip_json(prediction):
    return PredictiveDistribution.from_json(json.loads(json.dumps(prediction.to_json())))


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("observed", [0.7, 6.0])
def test_scores_follow_their_definitions(name, observed):
    to_model, in_user_units = MAPS[name]
    truth = in_user_units(0.4, 0.6)
    scored = round_trip_json(
        PredictiveDistribution(np.array([0.4]), np.array([0.36]), to_model)
    ).score_observations(np.array([observed]))
    assert scored.mean == pytest.approx(truth.median())
    assert scored.sd == pytest.approx(np.diff(truth.ppf(stats.norm.cdf([-1, 1]))) / 2)
    assert scored.z == pytest.approx(stats.norm.ppf(truth.cdf(observed)))
    assert scored.log_density == pytest.approx(truth.logpdf(observed))
    assert scored.crps == pytest.approx(integrate_crps(truth.cdf, observed), rel=1e-7)


@pytest.mark.parametrize("name", MAPS)
def test_mixture_scores_match_scipy(name):
    to_model, in_user_units = MAPS[name]
    means, sds, weights = np.array([[0.2, 0.9, 0.5], [0.3, 0.5, 0.15], [0.5, 0.3, 0.2]])
    parts = in_user_units(means, sds)
    prediction = PredictiveDistribution(
        means[:, None], sds[:, None] ** 2, to_model, weights=weights[:, None]
    )
    scored = round_trip_json(prediction).score_observations(np.array([2.5]))
    assert scored.log_density == pytest.approx(np.log(weights @ parts.pdf(2.5)))
    assert scored.crps == pytest.approx(integrate_crps(lambda y: weights @ parts.cdf(y), 2.5))
    if to_model.is_linear:
        assert scored.mean == pytest.approx(weights @ parts.mean())
        assert scored.sd**2 == pytest.approx(weights @ parts.moment(2) - scored.mean**2)
    else:
        assert weights @ parts.cdf(scored.mean) == pytest.approx(0.5)


def test_known_noise_overrides_default_noise():
    to_model = OutcomeMap().then("standardize", 0, 2)
    prediction = round_trip_json(
        PredictiveDistribution(np.zeros(2), np.ones(2), to_model, (np.array([3.0, 8.0]), 0.44))
    )
    assert prediction.score_observations(np.ones(2)).sd == pytest.approx([4, 6])
    assert prediction.score_observations(np.ones(2), np.array([12.0, 0.0])).sd == pytest.approx(
        [4, 2.4]
    )


@pytest.mark.parametrize(
    ("mean", "sd", "count"),
    [(0.5, 0.4, 0), (0.5, 0.4, 30), (2, 0.7, 5), (7, 0.3, 1500), (3, 0, 20)],
)
def test_count_scores_match_quadrature(mean, sd, count):
    prediction = PredictiveDistribution(
        np.array([mean]), np.array([sd**2]), OutcomeMap(), likelihood=Poisson()
    )
    scored = round_trip_json(prediction).score_observations(np.array([count], float))
    t = np.linspace(-12, 12, 2001)
    rates, weights = np.exp(mean + sd * t), stats.norm.pdf(t) / stats.norm.pdf(t).sum()
    expected = np.exp(mean + sd**2 / 2)
    assert scored.mean == pytest.approx(expected)
    assert scored.sd**2 == pytest.approx(expected + expected**2 * np.expm1(sd**2))
    assert scored.log_density == pytest.approx(np.log(stats.poisson.pmf(count, rates) @ weights))
    k = np.arange(max(300, 3 * count))
    cdf = np.cumsum(stats.poisson.pmf(k[:, None], rates[::5]) @ weights[::5] * 5)
    assert scored.crps == pytest.approx(np.square(cdf - (count <= k)).sum(), rel=0.02)


@pytest.mark.parametrize(("link", "function"), [("probit", stats.norm.cdf), ("logit", expit)])
def test_label_scores_match_quadrature(link, function):
    prediction = PredictiveDistribution(
        np.full(3, 0.7), np.full(3, 4.0), OutcomeMap(), likelihood=Bernoulli(link)
    )
    scored = round_trip_json(prediction).score_observations(np.array([1.0, 0.0, 2.0]))
    p = stats.norm(0.7, 2).expect(function)
    assert scored.is_finite().tolist() == [True, True, False]
    assert scored.mean == pytest.approx(p)
    assert scored.sd == pytest.approx(np.sqrt(p * (1 - p)))
    assert scored.log_density[:2] == pytest.approx(np.log([p, 1 - p]))


def test_label_with_negligible_probability_has_finite_scores():
    prediction = PredictiveDistribution(
        np.array([80.0]), np.zeros(1), OutcomeMap(), likelihood=Bernoulli()
    )
    scored = prediction.score_observations(np.zeros(1))
    assert scored.is_finite().all()
    assert scored.log_density == pytest.approx(stats.norm.logcdf(-80))
