"""The final evaluation of a campaign that has more than `MAX_FITTED_TRIALS` trials."""

import numpy as np
import optuna
import pytest
from sklearn.gaussian_process.kernels import Matern

import gpmonitor
from gpmonitor.evaluation import conditioning
from gpmonitor_adapters.ax import AxAdapter
from gpmonitor_adapters.optuna import OptunaAdapter
from tests.helpers.hosts import (
    MIXED_SPACE,
    compute_brute_force_loo,
    compute_cost,
    evaluate_quadratic,
    get_monitor_errors,
    make_client,
    make_study,
    run_client,
)

TRIAL_LIMIT = 6


@pytest.fixture
def fitted_counts(monkeypatch, no_leaked_monitors):
    """The number of trials in each shadow fit."""
    counts = []
    monkeypatch.setattr(conditioning, "MAX_FITTED_TRIALS", TRIAL_LIMIT)
    for adapter_class in (OptunaAdapter, AxAdapter):

        def record_fit(adapter, campaign, trials, fit=adapter_class.shadow):
            counts.append(len(trials))
            return fit(adapter, campaign, trials)

        monkeypatch.setattr(adapter_class, "shadow", record_fit)
    return counts


def test_close_conditions_the_hosts_hyperparameters_on_all_trials(fitted_counts):
    study = make_study(startup=9)
    study.optimize(evaluate_quadratic, n_trials=9)
    with gpmonitor.watch(study, mlflow=False) as monitor:
        study.optimize(evaluate_quadratic, n_trials=1)
    model = study.sampler._gprs_cache_list[0]
    x = np.array([[(t.params["x"] + 2) / 4, t.params["y"] / 10] for t in study.trials])
    y = np.array([trial.value for trial in study.trials])
    covariance = model.kernel_scale.item() * Matern(model.length_scales, nu=2.5)(x)
    residuals = y - y[:-1].mean()
    means, _ = compute_brute_force_loo(covariance + model.noise_var.item() * np.eye(10), residuals)
    outcome = monitor.latest.outcomes["objective"]
    assert outcome.metrics["loo_rmse"] == pytest.approx(np.sqrt(np.mean((residuals - means) ** 2)))
    assert (outcome.n_train, fitted_counts) == (10, [])


@pytest.mark.parametrize("last_value", [100.0, np.inf])
def test_a_host_without_a_fit_gets_a_fit_to_a_sample(fitted_counts, last_value):
    study = make_study(startup=99)
    study.optimize(evaluate_quadratic, n_trials=19)
    first = study.trials[0]
    study.add_trial(
        optuna.create_trial(
            params=first.params, distributions=first.distributions, value=last_value
        )
    )
    monitor = gpmonitor.watch(study, mlflow=False)
    monitor.close()
    assert not get_monitor_errors(monitor)
    assert (monitor.latest.outcomes["objective"].n_train, fitted_counts) == (20, [TRIAL_LIMIT])


@pytest.mark.parametrize("sem", [None, 0.3])
def test_ax_hyperparameters_are_reused_until_a_correction(fitted_counts, sem):
    def measure_cost(point):
        return {"cost": (compute_cost(point), sem) if sem else compute_cost(point)}

    client = make_client(parameters=MIXED_SPACE, initialization_budget=7)
    run_client(client, 7, measure_cost)
    with gpmonitor.watch(client, mlflow=False) as monitor:
        run_client(client, 1, measure_cost)
    assert not get_monitor_errors(monitor)
    assert (monitor.latest.outcomes["cost"].n_train, fitted_counts) == (8, [])
    monitor.correct_trials({1: 40.0})
    assert set(fitted_counts) == {TRIAL_LIMIT}
    assert monitor.latest.outcomes["cost"].n_train == 8
