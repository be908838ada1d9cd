"""Degenerate data give reasons for missing metrics. Invalid options raise specific errors."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from gpytorch.kernels import RBFKernel
from gpytorch.likelihoods import GaussianLikelihood

import gpmonitor
from gpmonitor.metrics.registry import MODEL_METRICS
from tests.helpers.exact_models import (
    make_single_task_gp,
)
from tests.helpers.model_zoo import PlainExactGP
from tests.helpers.reference_metrics import BOUNDS, diagnose_only_outcome, sample_data, to_unit

X, Y = sample_data(12)
NAMES = ["a", "b", "c"]
FRAME = pd.DataFrame(X.numpy(), columns=NAMES)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*(standardized|degrees)")


def replace_entry(tensor, value):
    changed = tensor.clone()
    changed[2, 0] = value
    return changed


def make_plain_gp(x, y, noise=0.1):
    likelihood = GaussianLikelihood(noise_constraint=None)
    model = PlainExactGP(to_unit(x), y[:, 0], RBFKernel(ard_num_dims=3), likelihood)
    likelihood.noise_covar.raw_noise_constraint.lower_bound.zero_()
    likelihood.noise_covar.raw_noise.data.fill_(math.log(noise))
    return model


@pytest.mark.parametrize(
    ("make_model", "metric", "reason"),
    [
        (lambda: make_single_task_gp(X[:1], Y[:1]), "loo_r2", "has 1"),
        (lambda: make_single_task_gp(X[:2], Y[:2]), "loo_nlpd", "has 2"),
        (lambda: make_single_task_gp(X, Y * 0 + 0.1), "loo_r2", "constant"),
        (lambda: make_single_task_gp(X.float(), (Y * 0 + 0.1).float()), "importance", "constant"),
        (lambda: make_plain_gp(X, replace_entry(Y, math.inf)), "loo_r2", "not finite"),
        (
            lambda: make_plain_gp(X, replace_entry(Y, math.nan)),
            "log_marginal_likelihood",
            "not finite",
        ),
        (lambda: make_plain_gp(replace_entry(X, math.inf), Y), "loo_r2", "not finite"),
        (lambda: make_plain_gp(X[[0, 1, 2] * 4], Y, 1e-30), "log_marginal_likelihood", "singular"),
        (lambda: make_plain_gp(X[[0] * 12], Y), "importance/x0", "never varied"),
    ],
)
def test_degenerate_data_give_reasons(make_model, metric, reason):
    outcome = diagnose_only_outcome(make_model(), test=(X, Y))
    assert reason in outcome.unavailable[metric]
    assert np.isfinite(list(outcome.metrics.values())).all()
    assert not outcome.metrics.keys() & outcome.unavailable.keys()
    assert set(MODEL_METRICS) <= outcome.metrics.keys() | outcome.unavailable.keys()


def test_duplicates_with_noise_need_no_jitter():
    outcome = diagnose_only_outcome(make_single_task_gp(X[[0, 1, 2] * 4], Y))
    assert outcome.metrics["jitter"] == 0
    assert "loo_nlpd" in outcome.metrics


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paramter_names": NAMES}, "Did you mean 'parameter_names'"),
        ({"parameter_names": ["a", "a", "b"]}, "repeats a name"),
        ({"parameter_names": 3}, "parameter_names must be a list of names"),
        ({"outcome_names": ["y"], "minimize": "z"}, "Unknown outcome 'z'.*y"),
        ({"minimize": 1.5}, "minimize must be"),
        ({"bounds": [(1, 0)] * 3}, "lower bound below"),
        ({"bounds": "unit"}, "bounds must hold"),
        ({"bounds": {"a": (0, 1), "b": 2}}, "bounds must hold"),
        ({"bounds": np.ones((3, 3))}, r"shape \(3, 3\)"),
        ({"bounds": {"a": (0, 1), "z": (0, 1)}, "parameter_names": NAMES}, "Unknown parameter 'z'"),
        ({"test": X}, "pair"),
        ({"test": (X, Y[:5])}, "12 rows and y has 5"),
        ({"test": (X[None], Y)}, r"shape \(1, 12, 3\)"),
        ({"test": (X, ["high"] * 12)}, "must hold numbers"),
        ({"test": (X[:, :2], Y), "parameter_names": NAMES}, "needs 3 columns: a, b, c"),
        ({"test": (FRAME[["a", "b"]], Y), "parameter_names": NAMES}, "lacks c"),
        ({"test": (replace_entry(X, math.nan), Y), "parameter_names": NAMES}, "a is nan in row 2"),
        ({"test": (X, {"yeild": Y[:, 0]}), "outcome_names": "yield"}, "Did you mean 'yield'"),
    ],
)
def test_invalid_options_raise_when_the_monitor_is_created(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpmonitor.Monitor(mlflow=False, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameter_names": ["a", "b"]}, "2 entries, but the model has 3 inputs"),
        ({"outcome_names": ["a", "b"]}, "2 entries, but the model has 1 outputs"),
        ({"bounds": [(0, 1)] * 4}, r"must be \(2, 3\)"),
        ({"bounds": {"a": (0, 1), "b": (0, 1)}}, "bounds has 2 entries"),
        ({"test": (X[:, :2], Y)}, "needs 3 columns"),
        ({"test": (X, Y.repeat(1, 2))}, "needs 1 columns"),
    ],
)
def test_options_that_mismatch_the_model_raise_in_diagnose_and_alert_in_a_loop(options, message):
    with pytest.raises(ValueError, match=message):
        gpmonitor.diagnose(make_single_task_gp(X, Y), **options)
    with gpmonitor.Monitor(mlflow=False, **options) as monitor:
        monitor.observe(make_single_task_gp(X, Y))
    (alert,) = [alert for alert in monitor.alerts if alert.rule == "monitor_error"]
    assert pd.Series([alert.message]).str.contains(message).all()


@pytest.mark.parametrize(
    "test",
    [
        (FRAME[["c", "a", "b"]], pd.Series(Y[:, 0].numpy())),
        (FRAME.assign(note="x"), pd.DataFrame({"objective": Y[:, 0].numpy()})),
        (FRAME.to_dict("records"), Y[:, 0].tolist()),
        (dict(zip(NAMES, X.T, strict=True)), {"objective": Y}),
        (X.clone().requires_grad_(), Y),
        (torch.cat([X, X[:1]]), torch.cat([Y, Y[:1] * math.nan])),
    ],
)
def test_every_form_of_a_holdout_set_gives_the_same_scores(test):
    model = make_single_task_gp(*sample_data(10, seed=1))
    expected = diagnose_only_outcome(
        model, test=(X.numpy(), Y.numpy()), parameter_names=NAMES
    ).metrics
    assert "test_r2" in expected
    assert diagnose_only_outcome(model, test=test, parameter_names=NAMES).metrics == pytest.approx(
        expected
    )


@pytest.mark.parametrize("bounds", [BOUNDS.T.tolist(), dict(zip(NAMES, BOUNDS.T, strict=True))])
def test_every_form_of_bounds_gives_the_same_length_scales(bounds):
    model = PlainExactGP(X, Y[:, 0], RBFKernel(ard_num_dims=3))
    expected = diagnose_only_outcome(model, bounds=BOUNDS, parameter_names=NAMES).metrics
    assert diagnose_only_outcome(model, bounds=bounds, parameter_names=NAMES).metrics == expected
