import numpy as np
import pytest
from optuna._gp.gp import fit_kernel_params
from optuna._gp.prior import default_log_prior
from optuna.samplers import GPSampler

from gpmonitor_adapters.optuna import internals
from gpmonitor_adapters.optuna.internals import fit_model


def get_hyperparameters(model):
    precisions = model.inverse_squared_lengthscales.tolist()
    return [*precisions, model.kernel_scale.item(), model.noise_var.item()]


def sample_problem(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((rng.integers(2, 25), rng.integers(1, 7)))
    is_categorical = rng.random(x.shape[1]) < 0.3
    x[:, is_categorical] = (3 * x[:, is_categorical]).round()
    y = np.sin(3 * x).sum(axis=1) + 0.1 * rng.normal(size=len(x))
    return x, (y - y.mean()) / y.std(), is_categorical


def fit_from_default_start(sampler, x, y, is_categorical):
    return fit_kernel_params(
        x, y, is_categorical, sampler._log_prior, sampler._minimum_noise, sampler._deterministic
    )


@pytest.mark.parametrize("seed", range(12))
def test_numpy_fit_finds_the_optimum_of_optuna(seed, monkeypatch):
    sampler = GPSampler(deterministic_objective=seed % 3 == 0)
    problem = sample_problem(seed)
    expected = fit_from_default_start(sampler, *problem)
    fit_model(sampler, *sample_problem(99), warm_start=None)  # Compares the losses once.
    monkeypatch.delattr(internals, "fit_kernel_params")
    actual = fit_model(sampler, *problem, warm_start=None)
    assert get_hyperparameters(actual) == pytest.approx(get_hyperparameters(expected), rel=1e-6)


@pytest.mark.parametrize("is_new_default", [False, True])
def test_another_prior_gets_its_own_optimum(is_new_default, monkeypatch):
    sampler = GPSampler()
    sampler._log_prior = lambda model: default_log_prior(model) - 20 * model.kernel_scale
    if is_new_default:
        monkeypatch.setattr(internals, "default_log_prior", sampler._log_prior)
    problem = sample_problem(1)
    expected = fit_from_default_start(sampler, *problem)
    actual = fit_model(sampler, *problem, warm_start=None)
    assert get_hyperparameters(actual) == pytest.approx(get_hyperparameters(expected), rel=1e-6)
