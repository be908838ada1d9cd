"""Failures that users have reported to the libraries, each rebuilt with the library itself."""

import gpytorch
import numpy as np
import optuna
import pytest
import torch
from ax.api.configs import RangeParameterConfig
from botorch.models import SingleTaskGP

import gpmonitor
from tests.helpers.alerts import (
    diagnose_single_outcome,
    evaluate_hill,
    fit_model,
    get_alert_sequence,
    get_first_alert,
    get_open_rule_names,
    sample_inputs,
)
from tests.helpers.hosts import make_client, make_study

SQUARE = [RangeParameterConfig(name, (0.0, 1.0), "float") for name in "ab"]


class PlainGP(gpytorch.models.ExactGP):
    def __init__(self, x, y):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=2))

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def fit_plain_gp(x, y):
    x, y = torch.tensor(x), torch.tensor((y - y.mean()) / y.std())
    model = PlainGP(x, y).double()
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(50):
        optimizer.zero_grad()
        (-likelihood(model(x), y)).backward()
        optimizer.step()
    return model


def make_client_from_data(points, results):
    client = make_client("gain", parameters=SQUARE)
    attach_results(client, points, results)
    return client


def attach_results(client, points, results):
    for point, result in zip(points.tolist(), results, strict=True):
        index = client.attach_trial(dict(zip("ab", point, strict=True)))
        client.complete_trial(index, {"gain": result})


def test_inputs_that_are_not_normalized():
    x, y = sample_inputs(30)
    assert get_open_rule_names(diagnose_single_outcome(fit_plain_gp(x, y))) == []
    outcome = diagnose_single_outcome(
        fit_plain_gp(x * [5000, 1], y), parameter_names=["rpm", "mix"]
    )
    assert (get_open_rule_names(outcome), outcome.verdict) == (["unscaled_inputs"], "distrust")
    assert outcome.findings[0].parameters == ("rpm",)
    assert "Normalize" in outcome.findings[0].action


@pytest.mark.parametrize("sd", [0.02, 12])
def test_an_sd_passed_as_a_variance(sd):
    x, y = sample_inputs(60, noise=0)
    y = y / y.std() * (10 if sd < 1 else 5) * sd + np.random.default_rng(1).normal(0, sd, 60)
    assert get_open_rule_names(diagnose_single_outcome(fit_model(x, y, variance=sd**2))) == []
    outcome = diagnose_single_outcome(fit_model(x, y, variance=sd))
    assert get_open_rule_names(outcome) == ["noise_mismatch"]
    assert "where a variance is due" in outcome.findings[0].action


def test_a_sem_of_zero_on_noisy_measurements():
    x, y = sample_inputs(30, noise=5)
    assert (
        get_open_rule_names(
            diagnose_single_outcome(
                make_client_from_data(x, [(value, 5.0) for value in y.tolist()])
            )
        )
        == []
    )
    outcome = diagnose_single_outcome(
        make_client_from_data(x, [(value, 0.0) for value in y.tolist()])
    )
    assert get_open_rule_names(outcome) == ["noise_mismatch"]
    assert "raw_data" in outcome.findings[0].action


def test_noise_that_takes_all_the_variance():
    x, y = sample_inputs(60, noise=300)
    outcome = diagnose_single_outcome(fit_model(x, y))
    assert (get_open_rule_names(outcome), outcome.verdict) == (["no_signal"], "distrust")


def make_clustered_data():
    x, _ = sample_inputs(40)
    x[10:] = [0.6, 0.4] + 1e-4 * (x[10:] - 0.5)
    return x, evaluate_hill(x)


def test_float32_with_clustered_points():
    assert get_open_rule_names(diagnose_single_outcome(fit_model(*make_clustered_data()))) == []
    outcome = diagnose_single_outcome(fit_model(*make_clustered_data(), dtype=torch.float32))
    assert get_open_rule_names(outcome) == ["low_precision"]


def test_clustered_points_with_no_noise():
    x, y = (torch.tensor(part) for part in make_clustered_data())
    with gpytorch.settings.min_fixed_noise(double_value=1e-14):
        model = SingleTaskGP(x, y[:, None], torch.zeros(40, 1, dtype=torch.float64))
    model.covar_module.lengthscale = 0.4
    assert get_open_rule_names(diagnose_single_outcome(model)) == ["ill_conditioned"]


def test_an_extreme_value_which_ax_clips_but_does_not_mention():
    x, y = sample_inputs(21)
    client = make_client_from_data(x[:20], y[:20].tolist())
    monitor = gpmonitor.watch(client, mlflow=False)
    attach_results(client, x[20:], [-1e4])
    assert get_alert_sequence(monitor) == ["outlier"]
    assert get_first_alert(monitor, "outlier").trials == (20,)

    client.attach_data(20, {"gain": float(y[20])})
    attach_results(client, np.array([[0.5, 0.5]]), [float(evaluate_hill(np.array([0.5, 0.5])))])
    assert get_alert_sequence(monitor) == ["outlier", "-outlier"]


@pytest.mark.parametrize(
    ("exception", "rule"), [(RuntimeError, "failure_streak"), (optuna.TrialPruned, "repeating")]
)
def test_a_region_that_always_fails(exception, rule):
    def objective(trial):
        x = np.array([trial.suggest_float(name, 0, 1) for name in "ab"])
        if np.abs(x - [0.6, 0.4]).max() < 0.15:
            raise exception
        return evaluate_hill(x)

    monitor = gpmonitor.Monitor(mlflow=False)
    study = make_study(startup=10, direction="maximize")
    study.optimize(objective, n_trials=30, callbacks=[monitor], catch=RuntimeError)
    assert get_alert_sequence(monitor) == [rule]
    assert get_first_alert(monitor, rule).outcome is None
    assert all(
        study.trials[number].value is None for number in get_first_alert(monitor, rule).trials
    )


def test_drift_between_batches():
    x, _ = sample_inputs(32)
    x[::4] = [0.5, 0.5]  # the control, in each batch of four
    y = evaluate_hill(x) + np.random.default_rng(1).normal(size=32) + 20 * (np.arange(32) >= 24)
    client = make_client_from_data(x[:24], y[:24].tolist())
    monitor = gpmonitor.watch(client, mlflow=False)
    attach_results(client, x[24:], y[24:].tolist())
    assert get_alert_sequence(monitor) == ["drift"]
    assert get_first_alert(monitor, "drift").trials[0] == 24
