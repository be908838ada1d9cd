"""The six objectives, against the values that GPJax 1.0.0 gives (objectives.json)."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF, Matern

from gpmonitor import objectives
from gpmonitor.objectives import Bernoulli, Gaussian, Poisson, SparsePrior, Variational

CASES = json.loads(Path(__file__).with_name("objectives.json").read_text())["cases"]


def make_kernel(case):
    lengths = case["kernel"]["lengthscales"]
    shape = RBF(lengths) if case["kernel"]["name"] == "rbf" else Matern(lengths, nu=2.5)
    return case["kernel"]["variance"] * shape


def make_sparse_prior(case, rows=slice(None)):
    kernel, x, z = make_kernel(case), np.array(case["X"])[rows], np.array(case["inducing_points"])
    return SparsePrior(
        mean=case["mean"],
        variance=kernel.diag(x),
        cross=kernel(z, x),
        inducing_covariance=kernel(z),
        jitter=case["jitter"],
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_objectives_match_gpjax(case):
    y, batch, noise = np.array(case["y"]), case["batch"], case["noise_variance"]
    mean, covariance, order = case["mean"], make_kernel(case)(case["X"]), case["quadrature_order"]
    prior, batch_prior = make_sparse_prior(case), make_sparse_prior(case, batch)
    likelihood = {
        "gaussian": Gaussian(noise),
        "bernoulli": Bernoulli(floor=case["link_floor"]),
        "poisson": Poisson(),
    }[case["likelihood"]]
    actual = {
        "log_posterior_density": objectives.log_posterior_density(
            y, mean, covariance, case["latent_whitened"], likelihood, case["jitter"]
        )
    }
    if noise:
        total = noise + case["jitter"]
        actual["conjugate_mll"] = objectives.conjugate_mll(y, mean, covariance, total)
        actual["conjugate_loocv"] = objectives.conjugate_loocv(y, mean, covariance, total)
        actual["collapsed_elbo"] = objectives.collapsed_elbo(y, prior, noise)
        actual["collapsed_elbo_batch"] = objectives.collapsed_elbo(y[batch], batch_prior, noise)
    for form in ("whitened", "unwhitened"):
        q = Variational(**case[form], whitened=form == "whitened")
        actual[f"{form}.kl"] = objectives.kl_divergence(prior, q)
        actual[f"{form}.variational_expectation"] = objectives.variational_expectation(
            y, prior, q, likelihood, order
        )
        actual[f"{form}.elbo"] = objectives.elbo(y, prior, q, likelihood, order=order)
        actual[f"{form}.elbo_batch"] = objectives.elbo(
            y[batch], batch_prior, q, likelihood, case["n_total"], order
        )
    assert actual.keys() == case["expected"].keys()
    for name, expected in case["expected"].items():
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=1e-9, err_msg=name)


CASE = CASES[0]
Y, PRIOR, Q = np.array(CASE["y"]), make_sparse_prior(CASE), Variational(**CASE["whitened"])


def test_arguments_are_not_modified():
    covariance = make_kernel(CASE)(CASE["X"])
    objectives.conjugate_mll(Y, 0, covariance, 0.1)
    np.testing.assert_array_equal(covariance, make_kernel(CASE)(CASE["X"]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: objectives.conjugate_mll(Y[:, None], 0, np.eye(12), 1), r"y has shape \(12, 1\)"),
        (lambda: objectives.conjugate_mll(Y, 0, np.eye(3), 1), r"must have shape \(12, 12\)"),
        (lambda: objectives.conjugate_mll(Y * np.nan, 0, np.eye(12), 1), "not finite"),
        (lambda: objectives.conjugate_loocv(Y, 0, np.ones((12, 12)), 0), "singular"),
        (lambda: objectives.collapsed_elbo(Y, PRIOR, 0), "noise must be above 0"),
        (lambda: objectives.elbo(Y, PRIOR, Q, Bernoulli()), "must hold labels"),
        (lambda: objectives.elbo(Y, PRIOR, Q, Poisson()), "must hold counts"),
        (lambda: objectives.elbo(Y, PRIOR, Q, Gaussian(1), n_total=3), "batch alone has 12"),
        (lambda: objectives.kl_divergence(PRIOR, replace(Q, root=np.ones((4, 4)))), "triangular"),
        (lambda: Bernoulli("logistic"), "Did you mean 'logit'"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises((ValueError, ArithmeticError), match=message):
        call()
