"""Custom loops: the previous model forecasts each new row."""

import copy
import io
import pickle
import random

import numpy as np
import pytest
import torch
from botorch.acquisition import qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

import gpmonitor
from tests.helpers.exact_models import (
    EXACT_MODELS,
    build_exact_model,
    make_single_task_gp,
    observe_in_turn,
)
from tests.helpers.reference_metrics import (
    BOUNDS,
    assert_metrics,
    compute_scores,
    sample_data,
    to_numpy,
)

each_model = pytest.mark.parametrize("name", EXACT_MODELS)


def compute_forecast_z(model, x, y, noise=True):
    posterior = model.posterior(x, observation_noise=noise)
    return to_numpy((y - posterior.mean) / posterior.variance.sqrt())


@each_model
def test_forecasts_equal_the_previous_models_posterior_with_noise(name):
    (before, x, y), (after, _, _) = build_exact_model(name, 14), build_exact_model(name, 19)
    latest = observe_in_turn(before, after).latest
    noise = True
    if "fixed noise" in name:  # BoTorch takes a new point's noise in standardized units
        known_variances = after.likelihood.noise.reshape(-1, 19).T * y[:19].var(0)
        noise = known_variances[14:] / y[:14].var(0)
    posterior = before.posterior(x[14:19], observation_noise=noise)
    for k, outcome in enumerate(latest.outcomes.values()):
        mean, sd = to_numpy(posterior.mean[:, k]), to_numpy(posterior.variance[:, k].sqrt())
        values = to_numpy(y[14:19, k])
        largest = {"forecast_z": max((values - mean) / sd, key=abs)}
        assert_metrics(outcome.metrics, compute_scores("forecast", values, mean, sd) | largest)


@pytest.mark.parametrize("rows", [[*range(13)], [12, *range(11, -1, -1)], [*range(1, 13)]])
def test_the_new_row_is_found_wherever_it_is(rows):
    x, y = sample_data(13)
    before = make_single_task_gp(x[:12], y[:12])
    history = observe_in_turn(before, make_single_task_gp(x[rows], y[rows])).history()
    assert np.isnan(history["forecast_z"][0])
    assert history["forecast_z"][1] == pytest.approx(
        compute_forecast_z(before, x[12:], y[12:]).item()
    )


def test_a_repeat_of_a_point_is_distinguished_from_its_first_result():
    x, y = sample_data(12)
    before, repeat = make_single_task_gp(x, y), y[3:4] + 9
    after = make_single_task_gp(torch.cat([x[3:4], x]), torch.cat([repeat, y]))
    z = observe_in_turn(before, after).history()["forecast_z"][1]
    assert z == pytest.approx(compute_forecast_z(before, x[3:4], repeat).item())


def test_a_loop_that_standardizes_its_own_results():
    x, y = sample_data(13)
    first_targets = (y - y[:12].mean()) / y[:12].std()
    before = make_single_task_gp(x[:12], first_targets[:12], outcome_transform=None)
    after = make_single_task_gp(x, (y - y.mean()) / y.std(), outcome_transform=None)
    z = observe_in_turn(before, after).history()["forecast_z"][1]
    assert z == pytest.approx(compute_forecast_z(before, x[12:], first_targets[12:]).item())


@pytest.mark.parametrize(("seed", "reason"), [(0, "no new rows"), (1, "no previous model")])
def test_no_forecast_without_new_rows_of_the_same_campaign(seed, reason):
    latest = observe_in_turn(
        make_single_task_gp(*sample_data(12)), make_single_task_gp(*sample_data(12, seed))
    ).latest
    assert reason in latest.outcomes["objective"].unavailable["forecast_z"]


def test_a_model_that_is_updated_in_place_forecasts_as_it_was():
    x, y = sample_data(13)
    model = make_single_task_gp(x[:12], y[:12], outcome_transform=None)
    expected = compute_forecast_z(copy.deepcopy(model), x[12:], y[12:]).item()
    with gpmonitor.Monitor(mlflow=False) as monitor:
        monitor.observe(model)
        model.set_train_data(x, y[:, 0], strict=False)
        model.covar_module.raw_lengthscale.data += 1
        monitor.observe(model)
    assert monitor.history()["forecast_z"][1] == pytest.approx(expected)


def test_a_loop_is_bit_identical_with_the_monitor():
    def run_loop(observe):
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        x, y = sample_data(6)
        for step in range(2):
            model = make_single_task_gp(x, y)
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            observe(model)
            torch.save(copy.deepcopy(model).state_dict(), io.BytesIO())
            pickle.dumps(model)
            new, _ = optimize_acqf(qLogExpectedImprovement(model, y.max()), BOUNDS, 1, 1, 8)
            x, y = torch.cat([x, new]), torch.cat([y, y[step : step + 1] + 1])
        return x.tolist(), random.random(), np.random.random(), torch.rand(1).item()

    with gpmonitor.Monitor(mlflow=False) as monitor:
        assert run_loop(monitor.observe) == run_loop(lambda model: None)
    assert len(monitor.history()) == 2
