"""Common exact GPs, against brute force and against BoTorch's own predictions."""

import gpytorch
import numpy as np
import pytest
import torch
from botorch.cross_validation import loo_cv
from botorch.fit import fit_gpytorch_mll
from botorch.models import ModelListGP
from botorch.models.transforms import outcome as outcomes
from gpytorch.kernels import LinearKernel, RBFKernel, ScaleKernel
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood
from scipy import stats

import gpmonitor
from tests.helpers.exact_models import (
    EXACT_MODELS,
    build_exact_model,
    make_single_task_gp,
    make_variances,
)
from tests.helpers.model_zoo import PlainExactGP
from tests.helpers.reference_metrics import (
    BOUNDS,
    assert_metrics,
    compute_scores,
    diagnose_only_outcome,
    predict_left_out,
    sample_data,
    to_numpy,
    to_unit,
)

each_model = pytest.mark.parametrize("name", EXACT_MODELS)


@each_model
@pytest.mark.parametrize("training", [True, False])
def test_leave_one_out_and_marginal_likelihood_equal_brute_force(name, training):
    model, _, y = build_exact_model(name)
    prior = model.likelihood(model.forward(model.train_inputs[0]), *model.train_inputs)
    means = to_numpy(prior.mean).reshape(-1, 14)
    covariances = to_numpy(prior.covariance_matrix).reshape(-1, 14, 14)
    diagnosis = gpmonitor.diagnose(model.train(training))
    for k, outcome in enumerate(diagnosis.outcomes.values()):
        values = to_numpy(y[:14, k])
        scale = values.std(ddof=1)
        mean, covariance = values.mean() + scale * means[k], scale**2 * covariances[k]
        predicted, sd = predict_left_out(mean, covariance, values)
        expected = np.c_[range(14), values, predicted, sd]
        np.testing.assert_allclose(outcome.loo, expected, rtol=0, atol=1e-8)
        densities = {
            "log_marginal_likelihood": stats.multivariate_normal.logpdf(values, mean, covariance),
            "loo_log_density": stats.norm.logpdf(values, predicted, sd).sum(),
        }
        assert_metrics(outcome.metrics, compute_scores("loo", values, predicted, sd) | densities)
        exact = np.linalg.cond(covariance, 1)
        assert exact / 3 < outcome.metrics["condition_number"] <= exact * (1 + 1e-6)
        assert outcome.metrics["jitter"] == 0


@pytest.mark.parametrize("name", ["default", "fixed noise", "two outputs"])
def test_leave_one_out_of_a_fitted_model_equals_botorchs(name):
    model, _, _ = build_exact_model(name)
    fit_gpytorch_mll(gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model))
    actual, expected_posterior = (
        gpmonitor.diagnose(model).outcomes.values(),
        loo_cv(model).posterior,
    )
    for k, outcome in enumerate(actual):
        np.testing.assert_allclose(
            outcome.loo["mean"], to_numpy(expected_posterior.mean[:, 0, k]), 1e-9
        )
        np.testing.assert_allclose(
            outcome.loo["sd"] ** 2, to_numpy(expected_posterior.variance[:, 0, k]), 1e-8
        )


@each_model
def test_holdout_scores_use_the_models_own_posterior(name):
    model, x, y = build_exact_model(name)
    diagnosis = gpmonitor.diagnose(model, test=(x[14:], y[14:]))
    posterior = model.posterior(x[14:], observation_noise=True)
    for k, outcome in enumerate(diagnosis.outcomes.values()):
        mean, sd = to_numpy(posterior.mean[:, k]), to_numpy(posterior.variance[:, k].sqrt())
        assert_metrics(outcome.metrics, compute_scores("test", to_numpy(y[14:, k]), mean, sd))


def test_a_list_has_an_outcome_for_each_output_of_each_model():
    x, y = sample_data(14, outputs=3)
    submodels = make_single_task_gp(x, y[:, :2]), make_single_task_gp(x[:9], y[:9, 2:])
    combined = gpmonitor.diagnose(ModelListGP(*submodels), outcome_names=list("abc"), minimize="c")
    separate = [o for part in submodels for o in gpmonitor.diagnose(part).outcomes.values()]
    assert [o.n_train for o in combined.outcomes.values()] == [14, 14, 9]
    for actual, individual in zip(combined.outcomes.values(), separate, strict=True):
        assert actual.loo.equals(individual.loo)
    assert combined.outcomes["a"].metrics["best_value"] == pytest.approx(y[:, 0].max())
    assert combined.outcomes["c"].metrics["best_value"] == pytest.approx(y[:9, 2].min())


@pytest.mark.parametrize(
    ("transform", "forward", "inverse", "slope"),
    [
        (outcomes.Log, np.log, np.exp, lambda y: 1 / y),
        (outcomes.Bilog, np.log1p, np.expm1, lambda y: 1 / (1 + y)),
        (lambda: outcomes.Power(0.5), np.sqrt, np.square, lambda y: 0.5 / np.sqrt(y)),
    ],
)
def test_a_non_linear_outcome_is_scored_in_the_users_units(transform, forward, inverse, slope):
    x, y = sample_data(14)
    chain = outcomes.ChainedOutcomeTransform(a=transform(), b=outcomes.Standardize(1))
    outcome = diagnose_only_outcome(make_single_task_gp(x, y, outcome_transform=chain))
    values = to_numpy(y[:, 0])
    inner = diagnose_only_outcome(make_single_task_gp(x, torch.tensor(forward(values))[:, None]))
    jacobian = np.log(slope(values)).sum()
    np.testing.assert_allclose(outcome.loo["observed"], values)
    np.testing.assert_allclose(outcome.loo["mean"], inverse(inner.loo["mean"]))
    expected = {name: inner.metrics[name] for name in ("loo_z_sd", "loo_coverage_95")}
    for name in ("log_marginal_likelihood", "loo_log_density"):
        expected[name] = inner.metrics[name] + jacobian
    assert_metrics(outcome.metrics, expected)
    assert "non-linear" in outcome.unavailable["noise_sd"]


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("columns", [0, slice(None)])
def test_a_plain_gpytorch_model(fixed, columns):
    x, y = sample_data(20)
    x, y = to_unit(x)[:, columns], (y[:, 0] - 50) / 12
    noise = make_variances(y[:14]) / 50
    likelihood = FixedNoiseGaussianLikelihood(noise, learn_additional_noise=True) if fixed else None
    model = PlainExactGP(x[:14], y[:14], ScaleKernel(RBFKernel()) + LinearKernel(), likelihood)
    outcome = diagnose_only_outcome(model, test=(x[14:], y[14:]))
    prior = model.likelihood(model.forward(*model.train_inputs))
    mean, sd = predict_left_out(
        to_numpy(prior.mean), to_numpy(prior.covariance_matrix), to_numpy(y[:14])
    )
    assert_metrics(outcome.metrics, compute_scores("loo", to_numpy(y[:14]), mean, sd))
    latent = model.eval()(x[14:])
    sd = (latent.variance + model.likelihood.noise.mean()).sqrt()
    expected = compute_scores("test", to_numpy(y[14:]), to_numpy(latent.mean), to_numpy(sd))
    assert_metrics(outcome.metrics, expected)
    assert not outcome.importance


def test_length_scales_are_on_the_unit_range_however_the_model_scales_its_inputs():
    x, y = sample_data(14)
    normalized, raw = (
        make_single_task_gp(x, y),
        PlainExactGP(x, y[:, 0], ScaleKernel(RBFKernel(ard_num_dims=3))),
    )
    lengthscales = normalized.covar_module.lengthscale.detach()[0]
    raw.similarity.base_kernel.lengthscale = lengthscales * (BOUNDS[1] - BOUNDS[0])
    shares = (1 / lengthscales) / (1 / lengthscales).sum()
    expected = {f"lengthscale/{name}": lengthscales[i] for i, name in enumerate("abc")}
    expected |= {f"importance/{name}": shares[i] for i, name in enumerate("abc")}
    assert_metrics(diagnose_only_outcome(normalized, parameter_names=list("abc")).metrics, expected)
    assert_metrics(
        diagnose_only_outcome(raw, parameter_names=list("abc"), bounds=BOUNDS).metrics, expected
    )
    unbounded = diagnose_only_outcome(raw).metrics["lengthscale/x0"]
    assert unbounded == pytest.approx(lengthscales[0] * 60 / np.ptp(to_numpy(x[:, 0])))


def test_inputs_that_the_kernel_ignores_have_no_importance():
    x, y = sample_data(14)
    model = PlainExactGP(
        to_unit(x), y[:, 0], ScaleKernel(RBFKernel(ard_num_dims=2, active_dims=[2, 0]))
    )
    model.similarity.base_kernel.lengthscale = torch.tensor([1.0, 3.0])
    outcome = diagnose_only_outcome(model, bounds=[(0, 1)] * 3)
    assert outcome.importance == pytest.approx({"x0": 0.25, "x2": 0.75})
    assert "ignores" in outcome.unavailable["importance/x1"]


def test_one_shared_length_scale_gives_no_importance():
    outcome = diagnose_only_outcome(make_single_task_gp(*sample_data(14), covar_module=RBFKernel()))
    assert not outcome.importance
    assert "share one length scale" in outcome.unavailable["importance"]


def test_noise_is_in_the_users_units():
    x, y = sample_data(14)
    assert_metrics(
        diagnose_only_outcome(make_single_task_gp(x, y, make_variances(y))).metrics,
        {"noise_sd": make_variances(y).mean().sqrt()},
    )
    model = make_single_task_gp(x, y)
    noise = model.likelihood.noise.item()
    expected = {"noise_sd": noise**0.5 * y.std(), "noise_share": noise / (1 + noise)}
    assert_metrics(diagnose_only_outcome(model).metrics, expected)


def test_a_model_conditioned_on_more_data_is_read_with_them():
    model, x, y = build_exact_model("default")
    model.posterior(x[:1])
    extended = model.condition_on_observations(x[14:17], y[14:17])
    outcome = diagnose_only_outcome(extended, test=(x[17:], y[17:]))
    np.testing.assert_allclose(outcome.loo["observed"], y[:17, 0])
    posterior = extended.posterior(x[17:], observation_noise=True)
    mean, sd = to_numpy(posterior.mean[:, 0]), to_numpy(posterior.variance[:, 0].sqrt())
    assert_metrics(outcome.metrics, compute_scores("test", to_numpy(y[17:, 0]), mean, sd))
