"""Sequences of steps in which a fault has symptoms that other rules could report."""

import gpytorch
import numpy as np
import pytest

import gpmonitor
from tests.helpers.alerts import (
    evaluate_hill,
    fit_model,
    get_alert_sequence,
    make_study_from_data,
    sample_inputs,
)
from tests.helpers.remedies import observe_models


def fit_low_noise_model(x, y):
    limits = gpytorch.constraints.Interval(1e-8, 1e-3)
    likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=limits)
    kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=2))
    return fit_model(x, y, likelihood=likelihood, covar_module=kernel)


@pytest.mark.parametrize(("seed", "width"), [(2, 0.2), (3, 0.02)])
def test_drift_that_degrades_the_fit_is_named(seed, width):
    x, _ = sample_inputs(34, seed=seed)
    x[16:] = [0.6, 0.4] + width * (x[16:] - 0.5)
    y = (
        evaluate_hill(x)
        + np.random.default_rng(seed).normal(0, 0.3, 34)
        - 35 * (np.arange(34) >= 26)
    )
    monitor = observe_models(*(fit_low_noise_model(x[:n], y[:n]) for n in range(26, 35)))
    assert monitor.history().loo_r2.min() < 0.1
    assert get_alert_sequence(monitor) == ["drift"]


def test_imported_rows_with_swapped_columns_get_one_alert_and_no_trust():
    def compute_loss(point):
        return (point[..., 0] - 0.8) ** 2 + 2 * (point[..., 1] - 0.2) ** 2

    def objective(trial):
        return compute_loss(np.array([trial.suggest_float(f"x{i}", 0, 1) for i in range(2)]))

    x = np.random.default_rng(2).random((20, 2))
    study = make_study_from_data(x[:, ::-1], compute_loss(x))
    with gpmonitor.Monitor(mlflow=False) as monitor:
        study.optimize(objective, 7, callbacks=[monitor])
    assert get_alert_sequence(monitor) == ["inconsistent_data"]
    assert "trust" not in set(monitor.history().verdict)


@pytest.mark.parametrize(("best_value", "is_at_bound"), [(1e-6, True), (1e-4, False)])
def test_lower_bound_of_a_wide_range_is_judged_on_a_log_scale(best_value, is_at_bound):
    x = sample_inputs(18)[0]
    x[-3:, 0] = best_value
    model = fit_model(x, -(x[:, 0] ** 0.5))
    monitor = observe_models(model, bounds=[(1e-6, 1), (0, 1)], mute=["skewed_parameter"])
    assert ("at_boundary" in {alert.rule for alert in monitor.alerts}) == is_at_bound


def test_skewed_outcome_resolves_once_the_results_are_logarithms():
    x, y = sample_inputs(22, noise=0.5)
    models = [fit_model(x[:n], np.exp(y[:n] / 8)) for n in (20, 21)]
    monitor = observe_models(*models, fit_model(x, 5 + y / 8))
    states = [alert.state for alert in monitor.alerts if alert.rule == "skewed_outcome"]
    assert states == ["firing", "resolved"]
