"""Follows the advice for each cause of a poor fit in the middle of a BoTorch loop."""

import gpytorch
import numpy as np
import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize

from tests.helpers.alerts import evaluate_hill, fit_model, sample_inputs
from tests.helpers.remedies import (
    assert_healthy,
    continue_loop,
    get_open_alert,
    make_noisy_region_history,
    observe_models,
    register_advice,
    run_snippet,
)


def fit_hyperparameters(model):
    fit_gpytorch_mll(gpytorch.ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def make_model_without_priors(x, y, lengthscale, noise):
    kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
    likelihood = gpytorch.likelihoods.GaussianLikelihood()
    model = SingleTaskGP(torch.tensor(x), torch.tensor(y)[:, None], None, likelihood, kernel)
    kernel.base_kernel.lengthscale, likelihood.noise = lengthscale, noise
    return model


@register_advice("BoTorch", "fit_failed/prior")
@pytest.mark.parametrize(
    ("row_count", "dimension", "lengthscale"), [(20, 2, 1e-5), (20, 2, 1e5), (50, 12, 0.1)]
)
def test_using_the_default_priors(row_count, dimension, lengthscale):
    x, y = sample_inputs(row_count, dimension)
    model = fit_hyperparameters(make_model_without_priors(x, y, lengthscale, 0.5))
    alert = get_open_alert(observe_models(model), "fit_failed")
    bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).expand(2, dimension)

    def fit_advised_model(x, y):
        names = {"train_X": torch.tensor(x), "train_Y": torch.tensor(y)[:, None]}
        names |= {"SingleTaskGP": SingleTaskGP, "Normalize": Normalize, "bounds": bounds}
        return fit_hyperparameters(run_snippet(alert, "model =", d=dimension, **names)["model"])

    _, model, _ = continue_loop(fit_advised_model, x, y, limits=bounds)
    assert assert_healthy(model, "fit_failed").metrics["loo_r2"] > 0.9


@register_advice("BoTorch", "fit_failed/local_optimum")
def test_fitting_again_from_a_short_lengthscale():
    def measure_wave(point):
        return np.cos(40 * point[..., 0])

    def fit_advised_model(x, y):
        model = make_model_without_priors(x, y, 1.0, 1.0)
        run_snippet(alert, "lengthscale", model=model, kernel=model.covar_module.base_kernel)
        return fit_hyperparameters(model)

    x = np.random.default_rng(0).random((60, 1))
    model = fit_hyperparameters(make_model_without_priors(x, measure_wave(x), 1.0, 1.0))
    alert = get_open_alert(observe_models(model), "fit_failed")
    _, model, _ = continue_loop(fit_advised_model, x, measure_wave(x), measure_wave, [[0], [1]])
    assert assert_healthy(model, "fit_failed").verdict == "trust"


@register_advice("BoTorch", "noise_mismatch/region")
def test_stating_the_variance_of_a_noisy_region():
    def fit_advised_model(x, y):
        train_x, train_y = torch.tensor(x), torch.tensor(y)[:, None]
        names = {"is_in_region": train_x[:, 1] > 0.7, "region_sd": 70, "other_sd": 1}
        names = run_snippet(alert, "train_Yvar", torch=torch, train_Y=train_y, **names)
        return fit_hyperparameters(SingleTaskGP(train_x, train_y, names["train_Yvar"]))

    x, y, _ = make_noisy_region_history()
    alert = get_open_alert(observe_models(fit_model(x, y)), "noise_mismatch")
    point, model, _ = continue_loop(fit_advised_model, x, y)
    assert evaluate_hill(point) > 90
    assert_healthy(model, "noise_mismatch")
