"""The fresh GP fit, against scikit-learn and known generating processes."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from gpmonitor.alerts.fresh_fit import MAX_CONDITIONING_ROWS, fit_fresh_gp
from gpmonitor.campaign import Observations, Outcome, Parameter
from gpmonitor.metrics.scores import compute_r2


def make_observations(x, y, variances=None):
    parameters = tuple(Parameter(f"x{i}") for i in range(x.shape[1]))
    return Observations(Outcome("y"), parameters, np.arange(len(y)), x, y, variances)


def sample_observations(count, noise_sd, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((count, 2))
    return make_observations(x, 10 * np.sin(3 * x).sum(1) + noise_sd * rng.normal(size=count))


def test_posterior_matches_sklearn():
    fit = fit_fresh_gp(sample_observations(30, 0.5))
    kernel, gp = fit.kernel, fit.gp
    reference = GaussianProcessRegressor(
        kernel.variance * Matern(kernel.lengthscales, nu=2.5),
        alpha=gp.get_total_noise(),
        optimizer=None,
    ).fit(gp.x, gp.y - kernel.constant)
    points = np.random.default_rng(1).random((5, 2))
    mean, covariance = reference.predict(np.vstack([gp.x[3], points]), return_cov=True)
    variances = covariance.diagonal()[1:] + covariance[0, 0] - 2 * covariance[0, 1:]
    np.testing.assert_allclose(
        fit.predict_differences(points, 3), [mean[1:] - mean[0], np.sqrt(variances)], atol=1e-7
    )
    np.testing.assert_allclose(fit.fitted_means, reference.predict(gp.x) + kernel.constant)


@pytest.mark.parametrize("seed", range(3))
def test_recovers_noise_sd(seed):
    data = sample_observations(80, 0.7, seed)
    noise_sd = np.sqrt(fit_fresh_gp(data).noise_variance) * data.values.std()
    assert noise_sd == pytest.approx(0.7, rel=0.25)


def test_fits_high_frequency_signal():
    x = np.linspace(0, 1, 100)[:, None]
    left_out = fit_fresh_gp(make_observations(x, np.sin(60 * x[:, 0]))).left_out
    assert compute_r2(left_out.observed, left_out.mean) > 0.99


def test_large_data_is_subsampled_and_keeps_best_row():
    data = sample_observations(5000, 0.5)
    trials = fit_fresh_gp(data).gp.data.trials
    assert len(trials) <= MAX_CONDITIONING_ROWS + 1
    assert data.values.argmax() in trials


def test_consecutive_steps_share_hyperparameters():
    data = sample_observations(43, 0.5)
    earlier, later = (
        fit_fresh_gp(data.select_rows(slice(count)), reuse_hyperparameters=True)
        for count in (41, 43)
    )
    assert earlier.noise_variance == later.noise_variance
    assert len(later.gp.y) == 43


@pytest.mark.parametrize("values", [[1.0] * 8, [1, 2, *[np.nan] * 6], [1e308, -1e308] * 4])
def test_degenerate_values_have_no_fit(values):
    assert fit_fresh_gp(make_observations(np.linspace(0, 1, 8)[:, None], np.array(values))) is None
