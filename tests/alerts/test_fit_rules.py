"""The rules about the fit and the noise model, and their order against the data rules."""

import gpytorch
import numpy as np
import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import ChainedOutcomeTransform, Log, Standardize
from botorch.test_functions import Branin

import gpmonitor
from tests.helpers.alerts import (
    diagnose_single_outcome,
    evaluate_hill,
    fit_model,
    get_open_rule_names,
    make_study_from_data,
    sample_inputs,
)


def get_rule_names(host, **options):
    return get_open_rule_names(diagnose_single_outcome(host, **options))


def make_model(x, y, lengthscale, noise):
    kernel = gpytorch.kernels.RBFKernel()
    model = SingleTaskGP(torch.tensor(x), torch.tensor(y)[:, None], covar_module=kernel)
    kernel.lengthscale, model.likelihood.noise = lengthscale, noise
    return model


@pytest.mark.parametrize(("lengthscale", "noise"), [(1e-6, 0.01), (1e4, 1.0)])
def test_degenerate_lengthscale(lengthscale, noise):
    (alert,) = diagnose_single_outcome(make_model(*sample_inputs(20), lengthscale, noise)).findings
    assert (alert.rule, alert.parameters) == ("fit_failed", ("x0", "x1"))


def test_degenerate_lengthscale_on_pure_noise_is_no_signal():
    assert get_rule_names(make_model(*sample_inputs(50, noise=1e4), 1e4, 1.0)) == ["no_signal"]


def test_signal_that_is_fitted_as_noise():
    x = np.random.default_rng(0).random((60, 1))
    y = np.cos(40 * x[:, 0])
    assert get_rule_names(make_model(x, y, 1.0, 1.0)) == ["fit_failed"]
    assert get_rule_names(make_model(x, y, 0.06, 1e-3)) == []


def test_lengthscale_that_is_too_short_for_the_dimension():
    x, y = sample_inputs(60, d=20)
    assert get_rule_names(make_model(x, y, 0.3, 0.01)) == ["fit_failed"]


@pytest.mark.parametrize(("input_scale", "is_standardized"), [(1, True), (20, True), (1, False)])
def test_outlier_that_degrades_the_fit_is_named(input_scale, is_standardized):
    x, y = sample_inputs(30)
    y = (y - y.mean()) / y.std()
    y[20] = -200
    options = {} if is_standardized else {"outcome_transform": None}
    outcome = diagnose_single_outcome(fit_model(input_scale * x, y, **options))
    assert get_open_rule_names(outcome) == ["outlier"]


def test_unscaled_targets_that_do_no_harm():
    x, y = sample_inputs(30)
    model = make_model(x, y, 0.4, 1.0)
    kernel = gpytorch.kernels.ScaleKernel(model.covar_module)
    model = SingleTaskGP(
        torch.tensor(x), torch.tensor(y)[:, None], covar_module=kernel, outcome_transform=None
    )
    kernel.outputscale, model.likelihood.noise = 900.0, 1.0
    assert get_rule_names(model) == []


@pytest.mark.parametrize(
    ("scale", "offset", "expected"),
    [
        (1, 0, []),
        (0.01, 0, ["unscaled_outcome"]),
        (1, 273, ["unscaled_outcome"]),
        (-1, 0, ["unscaled_outcome"]),
    ],
)
def test_holdout_in_other_units(scale, offset, expected):
    x, y = sample_inputs(40)
    model = make_model(x[:25], y[:25], 0.35, 0.01)
    assert get_rule_names(model, test=(x[25:], scale * y[25:] + offset)) == expected


@pytest.mark.parametrize("is_raw_scale", [True, False])
def test_known_noise_under_a_log_transform(is_raw_scale):
    x, y = sample_inputs(40, noise=0)
    y = torch.tensor((20 + y) * np.exp(np.random.default_rng(1).normal(0, 0.1, 40)))[:, None]
    variances = (0.1 * y) ** 2 if is_raw_scale else torch.full_like(y, 0.1**2)
    transform = ChainedOutcomeTransform(log=Log(), standardize=Standardize(1))
    model = SingleTaskGP(torch.tensor(x), y, variances, outcome_transform=transform)
    fit_gpytorch_mll(gpytorch.ExactMarginalLogLikelihood(model.likelihood, model))
    assert get_rule_names(model) == ([] if is_raw_scale else ["noise_mismatch"])


@pytest.mark.parametrize("is_uniform", [False, True])
def test_noise_that_depends_on_a_parameter(is_uniform):
    x, _ = sample_inputs(60)
    noise_sds = np.where((x[:, 1] > 0.7) | is_uniform, 70, 1)
    y = evaluate_hill(x) + noise_sds * np.random.default_rng(1).normal(size=60)
    findings = diagnose_single_outcome(fit_model(x, y)).findings
    found = [(a.parameters, a.trials) for a in findings if a.rule == "noise_mismatch"]
    assert found == ([] if is_uniform else [(("x1",), (y.argmax(),))])
    assert not {"outlier", "noise_increase"} & {alert.rule for alert in findings}


def test_noisy_region_without_the_best_trial_is_info():
    found = []
    for seed in range(4):
        x, y = sample_inputs(60, seed=seed)
        y += np.where(x[:, 0] < 0.25, 25, 0) * np.random.default_rng(seed + 1).normal(size=60)
        assert x[y.argmax(), 0] > 0.25
        findings = diagnose_single_outcome(fit_model(x, y)).findings
        found += [(a.severity, a.parameters) for a in findings if a.rule == "noise_mismatch"]
    assert set(found) == {("info", ("x0",))}
    assert len(found) >= 3  # This noise is near the limit of half of the results' SD.


def test_replicated_pure_noise_has_no_signal():
    rng = np.random.default_rng(0)
    x, y = np.repeat(rng.random((30, 2)), 3, axis=0), np.repeat(rng.normal(size=30), 3)
    study = make_study_from_data(x, y + rng.normal(0, 0.05, 90))
    assert get_rule_names(study) == ["no_signal"]


@pytest.mark.parametrize(("upper_bound", "severity"), [(2.0, "info"), (0.0, "warning")])
def test_no_signal_in_a_constraint_is_not_critical(upper_bound, severity):
    x, y = sample_inputs(50)
    y = np.column_stack([y, np.random.default_rng(1).normal(size=50)])
    model = SingleTaskGP(torch.tensor(x), torch.tensor(y))
    model.covar_module.lengthscale, model.likelihood.noise = 0.4, torch.tensor([[0.01], [1.0]])
    labels = {"outcome_names": ["gain", "load"], "constraints": {"load": (None, upper_bound)}}
    findings = gpmonitor.diagnose(model, **labels).outcomes["load"].findings
    assert [a.severity for a in findings if a.rule == "no_signal"] == [severity]


def test_outlier_in_a_noisy_region_is_not_taken_for_noise():
    x, _ = sample_inputs(60)
    y = evaluate_hill(x) + np.where(x[:, 1] > 0.7, 30, 1) * np.random.default_rng(1).normal(size=60)
    y[x[:, 1].argmax()] += 330
    assert "noise_mismatch" not in get_rule_names(make_model(x, y, 0.35, 0.5))


@pytest.mark.parametrize("seed", range(6))
def test_one_outlier_does_not_make_its_region_noisy(seed):
    rng = np.random.default_rng(seed)
    minima = np.tile([[0.12, 0.82], [0.54, 0.15], [0.96, 0.17]], (5, 1))
    x = np.r_[rng.random((13, 2)), minima + 0.03 * rng.normal(size=(15, 2))].clip(0, 1)
    y = rng.normal(size=28) - Branin()(torch.tensor(15 * x - [5, 0])).numpy()
    y[25] -= 500
    assert set(get_rule_names(fit_model(x, y))) - {"skewed_outcome"} == {"outlier"}
