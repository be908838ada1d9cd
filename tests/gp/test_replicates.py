"""Merging exact replicates changes neither the likelihood nor the posterior."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from gpmonitor.campaign import Observations, Outcome, Parameter
from gpmonitor.gp.linalg import CholeskyFactor
from gpmonitor.gp.map_fitting import Kernel, MapFitter
from gpmonitor.gp.merging import MergedFactor
from gpmonitor.gp.posteriors.exact import MIN_REPLICATES_TO_MERGE, ExactPosterior
from gpmonitor.kernels import Stationary
from gpmonitor.metrics.replicates import group_equal_rows
from gpmonitor.surrogate import Exact
from gpmonitor.transforms import OutcomeMap

LENGTHSCALES = np.array([0.3, 0.8])


def sample_replicates(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((25, 2))[rng.integers(25, size=row_count)]
    return x, np.sin(5 * x[:, 0]) + 0.2 * rng.normal(size=row_count)


@pytest.mark.parametrize("row_count", [0, 1, 5, 200])
def test_groups_are_numbered_by_first_appearance(row_count):
    x, _ = sample_replicates(row_count, seed=0)
    indices = {}
    expected = [indices.setdefault(tuple(point), len(indices)) for point in x]

    first_rows, groups = group_equal_rows(x)

    assert groups.tolist() == expected
    assert first_rows.tolist() == [expected.index(group) for group in range(len(indices))]


@pytest.mark.parametrize("seed", range(3))
def test_likelihood_and_gradient_match_scikit_learn(seed):
    x, y = sample_replicates(60, seed)
    kernel = Matern(LENGTHSCALES, nu=2.5) * ConstantKernel(1.5) + WhiteKernel(0.1)
    reference = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(x, y - 0.2)
    expected, expected_gradient = reference.log_marginal_likelihood(kernel.theta, True)
    theta = np.array([*LENGTHSCALES, 1.5, 0.1, 0.2])

    nll, gradient = MapFitter(x, y, Kernel(2.5)).compute_nll_and_gradient(theta)

    assert nll + len(y) / 2 * np.log(2 * np.pi) == pytest.approx(-expected)
    assert (gradient * theta)[:-1] == pytest.approx(-expected_gradient)
    assert gradient[-1] == pytest.approx(-reference.alpha_.sum())


def make_replicated_gp():
    x, y = sample_replicates(2 * MIN_REPLICATES_TO_MERGE, seed=0)
    x[0] = 0.5  # A point without replicates.
    return Exact(
        data=Observations(Outcome("y"), (Parameter("a"), Parameter("b")), np.arange(len(y)), x, y),
        encode=np.asarray,
        to_model=OutcomeMap(),
        x=x,
        y=y,
        prior=Stationary(LENGTHSCALES, 2.5),
        outlier_noise=np.random.default_rng(1).uniform(0.01, 0.5, len(y)),
    )


def test_predictions_match_scikit_learn_with_unequal_noise():
    gp, points = make_replicated_gp(), np.random.default_rng(2).random((10, 2))
    kernel = Matern(LENGTHSCALES, nu=2.5)
    reference = GaussianProcessRegressor(kernel, alpha=gp.outlier_noise, optimizer=None)
    mean, sd = reference.fit(gp.x, gp.y).predict(points, return_std=True)

    posterior = ExactPosterior(gp)
    scored = posterior.predict(points).score_observations(np.zeros(10))

    assert scored.mean == pytest.approx(mean)
    assert scored.sd == pytest.approx(sd)
    expected = reference.log_marginal_likelihood_value_
    assert posterior.compute_log_marginal_likelihood(gp.y) == pytest.approx(expected)


def test_merged_factor_matches_the_full_covariance():
    gp = make_replicated_gp()
    covariance = gp.prior.at(gp.x)[1] + np.diag(gp.outlier_noise)
    precision, full_factor = np.linalg.inv(covariance), CholeskyFactor(covariance)

    factor = ExactPosterior(gp).factor

    assert isinstance(factor, MergedFactor)
    assert factor.compute_precision() == pytest.approx(precision, abs=1e-9)
    assert factor.solve_system(gp.y) == pytest.approx(precision @ gp.y)
    whitened = factor.whiten_values(gp.x)
    assert whitened.T @ whitened == pytest.approx(gp.x.T @ precision @ gp.x)
    assert factor.condition_number == pytest.approx(full_factor.condition_number)
    groups = group_equal_rows(gp.x)[1] // 2  # Each holds two distinct points.
    expected = np.array(full_factor.compute_leave_group_out(gp.y, groups))
    assert np.array(factor.compute_leave_group_out(gp.y, groups)) == pytest.approx(expected)


def test_noise_free_replicates_get_jitter():
    assert ExactPosterior(replace(make_replicated_gp(), outlier_noise=None)).factor.jitter > 0
