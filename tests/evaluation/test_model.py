"""The `grouped_` metrics against brute force, and the flags that rules read."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import r2_score

from gpmonitor.campaign import Observations, Outcome, Parameter
from gpmonitor.evaluation.model import evaluate_models
from gpmonitor.kernels import Stationary
from gpmonitor.metrics.flags import Flag
from gpmonitor.metrics.registry import GROUPED_METRICS
from gpmonitor.surrogate import Coupled, Ensemble, Exact, Joint, Sparse
from gpmonitor.transforms import OutcomeMap

GROUPS = np.array([0, 1, 2, 0, 3, 4, 1, 5, 0, 6, 7, 4])
PRIOR = Stationary(np.array([0.4, 0.7]), 2.5, variance=1.5, constant=0.3)
NOISE = np.linspace(0.01, 0.1, len(GROUPS))


def make_model_fields(groups=GROUPS):
    rng = np.random.default_rng(0)
    x = rng.random((len(groups), 2))[groups]
    y = np.sin(4 * x[:, 0]) + rng.normal(0, 0.2, len(x))
    data = Observations(Outcome("y"), (Parameter("a"), Parameter("b")), np.arange(len(x)), x, y)
    return {"data": data, "encode": np.asarray, "to_model": OutcomeMap(), "x": x, "y": y}


def evaluate_model(gp):
    return evaluate_models([gp], "host", None, ["y"])["y"]


def predict_by_conditioning(y, mean, covariance, groups):
    """Return each row's mean and variance given the other groups, and its group's log density."""
    expected = np.empty((3, len(y)))
    for group in set(groups):
        out, rest = groups == group, groups != group
        gain = np.linalg.solve(covariance[rest][:, rest], covariance[rest][:, out]).T
        group_mean = mean[out] + gain @ (y - mean)[rest]
        group_covariance = covariance[out][:, out] - gain @ covariance[rest][:, out]
        expected[:2, out] = group_mean, group_covariance.diagonal()
        density = stats.multivariate_normal(group_mean, group_covariance, allow_singular=True)
        expected[2, out] = density.logpdf(y[out])
    return expected


def predict_exact_by_conditioning(gp):
    mean, covariance = gp.prior.at(gp.x)
    return predict_by_conditioning(gp.y, mean, covariance + np.diag(gp.stated_noise), GROUPS)


@pytest.mark.parametrize(("noise_scale", "tolerance"), [(1, 1e-9), (1e-7, 1e-5)])
def test_grouped_metrics_of_exact_gp_match_brute_force(noise_scale, tolerance):
    gp = Exact(**make_model_fields(), prior=PRIOR, stated_noise=noise_scale * NOISE)
    mean, variance, _ = predict_exact_by_conditioning(gp)
    evaluation = evaluate_model(gp)
    assert evaluation.grouped.mean == pytest.approx(mean, abs=tolerance)
    assert evaluation.grouped.sd**2 == pytest.approx(variance, abs=tolerance)
    metrics = evaluation.assessment.metrics
    assert metrics.keys() >= set(GROUPED_METRICS)
    assert metrics["grouped_r2"] == pytest.approx(r2_score(gp.y, mean), abs=tolerance)
    tau = stats.kendalltau(gp.y, mean[np.unique(GROUPS, return_index=True)[1][GROUPS]]).statistic
    assert metrics["grouped_kendall_tau"] == pytest.approx(tau)
    expected_nlpd = -stats.norm(mean, variance**0.5).logpdf(gp.y).mean()
    assert metrics["grouped_nlpd"] == pytest.approx(expected_nlpd, abs=tolerance)


@pytest.mark.parametrize("are_draws", [True, False])
def test_grouped_predictions_of_ensemble_match_brute_force(are_draws):
    fields = make_model_fields()
    priors = [replace(PRIOR, lengthscales=scale * PRIOR.lengthscales) for scale in (0.5, 1, 3)]
    members = [Exact(**fields, prior=prior, stated_noise=NOISE) for prior in priors]
    predictions = np.array([predict_exact_by_conditioning(member) for member in members])
    means, variances, group_densities = predictions.swapaxes(0, 1)
    log_weights = -group_densities if are_draws else np.zeros_like(means)
    log_weights -= logsumexp(log_weights, axis=0)
    densities = stats.norm(means, variances**0.5).logpdf(fields["y"])
    grouped = evaluate_model(Ensemble(**fields, members=members, are_draws=are_draws)).grouped
    assert grouped.log_density == pytest.approx(logsumexp(densities + log_weights, axis=0))


def test_grouped_predictions_of_coupled_outputs_leave_out_all_outputs():
    fields = make_model_fields()
    y = np.column_stack([fields["y"] ** 2, fields["y"]])
    noise = np.array([[0.1, 0.02], [0.02, 0.05]])

    def compute_prior(x):
        return np.zeros(2 * len(x)), np.kron(PRIOR.at(x)[1], [[1, 0.6], [0.6, 2]])

    mean, covariance = compute_prior(fields["x"])
    covariance += np.kron(np.eye(len(y)), noise)
    expected = predict_by_conditioning(y.ravel(), mean, covariance, GROUPS.repeat(2))
    joint = Joint(compute_prior, y, noise, [OutcomeMap()] * 2)
    grouped = evaluate_model(Coupled(**fields, joint=joint, output=1)).grouped
    assert grouped.mean == pytest.approx(expected[0, 1::2])
    assert grouped.sd**2 == pytest.approx(expected[1, 1::2])


@pytest.mark.parametrize("corrects_diagonal", [True, False])
def test_grouped_predictions_of_sparse_gp_match_brute_force(corrects_diagonal):
    inducing = np.random.default_rng(1).random((4, 2))
    gp = Sparse(
        **make_model_fields(),
        prior=PRIOR,
        stated_noise=NOISE,
        inducing=inducing,
        corrects_diagonal=corrects_diagonal,
    )
    mean, variance, cross = PRIOR.between(inducing, gp.x)
    low_rank = cross.T @ np.linalg.solve(PRIOR.at(inducing)[1], cross)
    residual = variance - low_rank.diagonal()
    noise = NOISE + residual if corrects_diagonal else NOISE
    expected = predict_by_conditioning(gp.y, mean, low_rank + np.diag(noise), GROUPS)
    grouped = evaluate_model(gp).grouped
    assert grouped.mean == pytest.approx(expected[0])
    assert grouped.sd**2 == pytest.approx(expected[1] + (0 if corrects_diagonal else residual))


def test_grouped_metrics_are_absent_without_replicates():
    evaluation = evaluate_model(Exact(**make_model_fields(np.arange(12)), prior=PRIOR))
    assert evaluation.grouped is None
    assert "loo_r2" in evaluation.assessment.metrics
    assert evaluation.assessment.metrics.keys().isdisjoint(GROUPED_METRICS)


def test_grouped_nlpd_is_unavailable_with_jitter():
    assessment = evaluate_model(Exact(**make_model_fields(), prior=PRIOR)).assessment
    assert assessment.metrics["jitter"] > 0
    assert "grouped_r2" in assessment.metrics
    assert "grouped_nlpd" in assessment.unavailable


@pytest.mark.parametrize(
    ("options", "expected_flags"),
    [
        ({"fitted_noise": 0.1}, {Flag.FITTED_NOISE}),
        ({"stated_noise": NOISE}, set()),
        ({"stated_noise": -NOISE}, {Flag.SINGULAR}),
        ({"stated_noise": math.nan * NOISE}, set()),
        (
            {"stated_noise": NOISE, "to_model": OutcomeMap().then("bilog", 0)},
            {Flag.NONLINEAR_TRANSFORM},
        ),
    ],
)
def test_flags_describe_the_model(options, expected_flags):
    assessment = evaluate_model(Exact(**make_model_fields() | options, prior=PRIOR)).assessment
    assert {flag for flag in Flag if flag.is_set(assessment)} == expected_flags
