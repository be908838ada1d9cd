import math

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.reference_gp import ReferenceGP, get_prior
from gpmonitor.alerts.anomaly.screening import screen_faults
from gpmonitor.alerts.anomaly.series import build_series


@pytest.fixture
def model(sample_smooth):
    inputs, values = sample_smooth(32, noise_sd=0.2)
    inputs = np.column_stack([inputs, np.arange(32) % 3])
    inputs[9] = inputs[2]
    values[20:27] += 1.5
    values[18] = np.nan
    series = build_series(inputs, values, [2], True, np.full(32, 0.01), None, True)
    return ReferenceGP(series.select_rows(np.isfinite(values)), scale=1.0)


def test_loss_and_gradient_match_scipy(model):
    mean, sd = get_prior(3)
    theta = mean + 0.5 * sd * np.random.default_rng(0).normal(size=len(mean))
    is_early = np.arange(31) < 12
    coupling, added = 1.0 * (is_early[:, None] == is_early), np.diag(0.1 * is_early)

    def compute_expected_loss(theta):
        covariance = coupling * model.compute_covariance(theta) + added
        log_likelihood = multivariate_normal(cov=covariance).logpdf(model.targets)
        return -log_likelihood - 15.5 * math.log(2 * math.pi) - model.compute_log_prior(theta)

    loss, gradient = model.compute_loss_and_gradient(theta, added, coupling)

    assert loss == pytest.approx(compute_expected_loss(theta))
    expected_gradient = approx_fprime(theta, compute_expected_loss, 1e-6)
    assert gradient == pytest.approx(expected_gradient, rel=1e-3, abs=1e-3)


def test_screen_matches_explicit_bayes_factors(model):
    covariance, times = model.compute_covariance(get_prior(3)[0]), model.series.indices
    precision = np.linalg.inv(covariance)
    null = multivariate_normal(cov=covariance).logpdf(model.targets)

    candidates = list(screen_faults(precision, precision @ model.targets, times))

    assert len(candidates) == 7
    for candidate in candidates:
        pattern = candidate.build_pattern(times)
        added = thresholds.OFFSET_PRIOR_SD**2 * np.outer(pattern, pattern)
        if candidate.kind == "noise":
            added = candidate.size**2 * np.diag(pattern)
        expected = multivariate_normal(cov=covariance + added).logpdf(model.targets) - null
        assert candidate.log_odds - candidate.log_prior == pytest.approx(expected)
