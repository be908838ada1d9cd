"""`diagnose` fits a GP of its own only if the host's residuals call for one."""

from functools import partial

import numpy as np
import pytest

import gpmonitor
from gpmonitor.alerts import fresh_fit, noisy_region
from gpmonitor.alerts.anomaly import detection, reference_gp
from gpmonitor.gp.fitting import minimize_loss
from gpmonitor.metrics.flags import Flag
from tests.helpers.alerts import (
    diagnose_single_outcome,
    evaluate_hill,
    fit_model,
    make_study_from_data,
    sample_inputs,
)
from tests.helpers.rule_inputs import make_rule_input, make_trials


@pytest.fixture
def fit_calls(monkeypatch):
    """The module that made each of the rules' fits, starting with empty caches."""
    calls = []

    def record_call(module, *arguments, **options):
        calls.append(module)
        return minimize_loss(*arguments, **options)

    detection.clear_detector_cache()
    fresh_fit._fit_theta.cache_clear()
    for module in (fresh_fit, reference_gp):
        monkeypatch.setattr(module, "minimize_loss", partial(record_call, module))
    return calls


def get_trials_by_rule(host):
    return {alert.rule: alert.trials for alert in diagnose_single_outcome(host).findings}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noise", [1.0, 5.0, 12.0])
def test_healthy_data_need_no_fit(noise, seed, fit_calls):
    model = fit_model(*sample_inputs(40, noise=noise, seed=seed))
    assert diagnose_single_outcome(model).findings == []
    assert not fit_calls


@pytest.mark.parametrize("seed", range(3))
def test_healthy_study_needs_no_reference_fit(seed, fit_calls):
    assert get_trials_by_rule(make_study_from_data(*sample_inputs(40, seed=seed))) == {}
    assert reference_gp not in fit_calls


@pytest.mark.parametrize("seed", range(3))
def test_screen_keeps_the_drift_of_a_study(seed):
    x, y = sample_inputs(50, seed=seed)
    y[35:] += 15
    assert get_trials_by_rule(make_study_from_data(x, y))["drift"][0] == 35


def test_screen_tests_the_trial_that_the_hosts_model_lacks():
    x, y = sample_inputs(30)
    study = make_study_from_data(x, y, direction="maximize")

    def measure_with_outlier(trial):
        point = np.array([trial.suggest_float(name, 0, 1) for name in ("x0", "x1")])
        return evaluate_hill(point) if trial.number == 30 else 1.0

    study.optimize(
        measure_with_outlier, n_trials=2
    )  # The GP suggests the peak, where 100 is expected.
    assert get_trials_by_rule(study)["outlier"] == (31,)


@pytest.mark.parametrize("row", [3, 20])
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("count", [25, 60])
def test_gross_outlier_is_named_after_one_fit(count, sign, row, fit_calls):
    x, y = sample_inputs(count, d=4, seed=count + row)
    y[row] += sign * 50 * y.std()
    trials = get_trials_by_rule(fit_model(x, y))
    assert trials.get("outlier", trials.get("discontinuity")) == (row,)
    assert fit_calls.count(reference_gp) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("error", [-60, -150, -1e6])
@pytest.mark.parametrize("rows", [[7], [7, 8]], ids=["single", "replicated"])
def test_screen_keeps_the_findings_of_extreme_values(rows, error, seed, monkeypatch):
    x, y = sample_inputs(40, seed=seed)
    x[rows], y[rows] = x[7], y[7] + error + np.arange(len(rows))
    model = fit_model(x, y)
    actual = diagnose_single_outcome(model)
    assert actual.findings or error > -1e6
    monkeypatch.setattr("gpmonitor.alerts.anomalies.is_anomaly_check_due", lambda _: True)
    assert actual.findings == diagnose_single_outcome(model).findings


def observe_noisy_region(noise_sd, seed):
    x, y = sample_inputs(40, noise=12, seed=seed)
    y += np.where(x[:, 1] > 0.7, noise_sd, 0) * np.random.default_rng(seed + 1).normal(size=40)
    with gpmonitor.Monitor(mlflow=False, name=f"seed {seed}") as monitor:
        monitor.observe(fit_model(x, y))
    assert monitor.history()["loo_r2"].item() < noisy_region.SCREEN_MAX_R2
    return [alert.parameters for alert in monitor.alerts if alert.rule == "noise_mismatch"]


def test_monitor_seldom_makes_a_fresh_fit_of_uniform_noise(fit_calls):
    fitted_count = 0
    for seed in range(6):
        fit_calls.clear()
        assert observe_noisy_region(0, seed) == []
        fitted_count += fresh_fit in fit_calls
    assert fitted_count < 3


@pytest.mark.parametrize("seed", range(3))
def test_monitor_screen_keeps_a_noisy_region(seed):
    assert observe_noisy_region(200, seed) == [("x1",)]


def test_threshold_separates_adjacent_floats():
    keys = np.r_[np.linspace(0, np.nextafter(1, 0), 10), np.ones(5)]
    _, threshold = noisy_region._find_threshold(keys, np.where(keys == 1, 100.0, 1.0))
    assert (keys > threshold).sum() == 5


@pytest.mark.parametrize(("grouped_r2", "expected"), [(0.5, True), (0.95, False)])
def test_replicates_do_not_mask_the_test_for_a_noisy_region(grouped_r2, expected):
    rule_input = make_rule_input(
        make_trials(*sample_inputs(24)),
        metrics={"loo_r2": 0.99, "grouped_r2": grouped_r2},
        signs={Flag.FITTED_NOISE: 1.0},
    )
    assert noisy_region.is_region_test_due(rule_input) is expected
