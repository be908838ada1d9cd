"""Large models, and models that cannot be read."""

import tracemalloc
from unittest.mock import patch

import gpytorch
import numpy as np
import pytest
import torch
from botorch import models
from botorch.models.deterministic import GenericDeterministicModel
from gpytorch import kernels, likelihoods, variational

import gpmonitor
from gpmonitor.gp.posteriors import base
from gpmonitor_adapters.gpytorch import prior
from tests.helpers import model_zoo
from tests.helpers.exact_models import (
    make_single_task_gp,
)
from tests.helpers.reference_metrics import diagnose_only_outcome, sample_data, to_unit

pytestmark = pytest.mark.filterwarnings("ignore::Warning:botorch", "ignore::Warning:tests")


def diagnose_with_peak_bytes(model, **options):
    """Trace NumPy's allocations. An n x n tensor would be copied to NumPy, or fail to fit."""
    tracemalloc.start()
    try:
        return diagnose_only_outcome(model, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_exact_gp_past_the_limit_keeps_the_inexpensive_metrics():
    x, y = sample_data(100_000)
    outcome, peak = diagnose_with_peak_bytes(make_single_task_gp(x, y), test=(x[:5], y[:5]))
    for name in ("loo_r2", "log_marginal_likelihood", "test_r2"):
        assert "100,000 rows, and the limit is 10,000" in outcome.unavailable[name]
    assert {"noise_sd", "noise_share", "importance/x0"} <= outcome.metrics.keys()
    assert peak < 100e6


@pytest.mark.parametrize("kind", ["collapsed", "variational"])
def test_a_sparse_model_of_100_000_points(kind):
    x, y = sample_data(100_000)
    x, y, likelihood = to_unit(x), (y[:, 0] - 50) / 12, likelihoods.GaussianLikelihood().double()
    if kind == "collapsed":
        kernel = kernels.InducingPointKernel(
            model_zoo.make_ard_kernel(), x[:30].clone(), likelihood
        )
        outcome, peak = diagnose_with_peak_bytes(model_zoo.PlainExactGP(x, y, kernel, likelihood))
    else:
        model = model_zoo.initialize_variational_gp(
            model_zoo.PlainApproximateGP(x[:30], variational.VariationalStrategy), x[:5]
        )
        outcome, peak = diagnose_with_peak_bytes(model, train=(x, y), likelihood=likelihood)
    assert outcome.metrics["loo_rmse"] == pytest.approx(0.1, rel=0.1)  # the noise of the data
    assert "5,000 rows" in outcome.unavailable["collapsed_elbo_gap"]
    assert peak < 100e6


def test_an_exact_gp_holds_at_most_three_matrices():
    x, y = sample_data(1200)
    diagnose_only_outcome(make_single_task_gp(x[:300], y[:300]))  # Triggers the lazy imports.
    for kernel in (
        None,
        model_zoo.make_ard_kernel(),
        model_zoo.make_ard_kernel() + kernels.LinearKernel(),
    ):
        assert (
            diagnose_with_peak_bytes(make_single_task_gp(x, y, covar_module=kernel))[1]
            < 3 * 8 * 1200**2
        )


@pytest.mark.parametrize(
    "name",
    [
        "MixedSingleTaskGP/two outputs",
        "KroneckerMultiTaskGP",
        "SaasFullyBayesianMultiTaskGP",
        "ExactGP with InducingPointKernel",
        "SingleTaskVariationalGP",
    ],
)
def test_metrics_do_not_depend_on_the_batch_size(name):
    case = model_zoo.build_zoo_case(name)
    unbatched = gpmonitor.diagnose(case.model, test=(case.x, case.y)).outcomes
    with (
        patch.object(prior, "CHUNK_ROWS", 5),
        patch.object(base.make_batch_slices, "__defaults__", (5,)),
        patch.object(base.predict_in_batches, "__defaults__", (5,)),
    ):
        batched = gpmonitor.diagnose(case.model, test=(case.x, case.y)).outcomes
    for outcome in unbatched:
        assert batched[outcome].metrics == pytest.approx(unbatched[outcome].metrics, 1e-8)


X, Y = model_zoo.make_data(torch.float64, unit=True)
GAUSSIAN = {"train": (X, Y), "likelihood": likelihoods.GaussianLikelihood()}


def build_approximate_gp():
    return model_zoo.build_zoo_case("ApproximateGP/unwhitened").model


def build_lmc_gp():
    model = build_approximate_gp()
    q = variational.CholeskyVariationalDistribution(6, torch.Size([2]))
    base = variational.VariationalStrategy(model, X[:6], q)
    model.variational_strategy = variational.LMCVariationalStrategy(base, 3, 2)
    return model


@pytest.mark.parametrize(
    ("make_model", "options", "message"),
    [
        (lambda: "model", {}, r"cannot read a builtins.str.*BoTorch or GPyTorch"),
        (lambda: torch.nn.Linear(3, 1), {}, r"cannot read a torch.*Linear"),
        (lambda: models.SingleTaskGP, {}, r"cannot read the class SingleTaskGP"),
        (model_zoo.make_ard_kernel, {}, "cannot read a .*ScaleKernel"),
        (
            lambda: models.ModelList(models.SingleTaskGP(X, Y), GenericDeterministicModel(sum)),
            {},
            "cannot read a .*GenericDeterministicModel",
        ),
        (
            lambda: model_zoo.build_zoo_case("SaasFullyBayesianSingleTaskGP").model.train(),
            {},
            "no MCMC draws",
        ),
        (lambda: models.SingleTaskVariationalGP(X, Y), {}, "never been trained"),
        (lambda: models.PairwiseGP(None, None), {}, "no comparisons"),
        (
            lambda: model_zoo.PlainExactGP(None, None, model_zoo.make_ard_kernel()),
            {},
            "no training data",
        ),
        (lambda: models.SingleTaskGP(X.view(2, 12, 3), Y.view(2, 12, 1)), {}, "a batch of sep"),
        (lambda: models.HigherOrderGP(X, Y.repeat(1, 4).view(-1, 2, 2)), {}, "targets of shape"),
        (lambda: models.SingleTaskGP(X, Y), {"train": (X, Y**3)}, "Y does not match"),
        (lambda: models.SingleTaskGP(X, Y), {"likelihood": GAUSSIAN["likelihood"]}, "of its own"),
        (build_approximate_gp, {}, "holds no likelihood"),
        (build_approximate_gp, {"likelihood": GAUSSIAN["likelihood"]}, r"Pass train=\(X, y\)"),
        (build_approximate_gp, GAUSSIAN | {"likelihood": "gaussian"}, "not a str"),
        (build_approximate_gp, GAUSSIAN | {"train": X}, "must be a pair"),
        (
            build_approximate_gp,
            GAUSSIAN | {"train": (X, Y[:5])},
            r"shape \(24, 3\) and y has \(5, 1\)",
        ),
        (
            build_approximate_gp,
            GAUSSIAN | {"train": (X[:, :2], Y)},
            "2 columns, but the model takes 3",
        ),
        (build_approximate_gp, GAUSSIAN | {"train": (X, X)}, "3 columns, but the model has 1"),
        (
            build_approximate_gp,
            GAUSSIAN | {"likelihood": likelihoods.BernoulliLikelihood()},
            "0 or 1",
        ),
        (
            build_approximate_gp,
            GAUSSIAN | {"likelihood": likelihoods.StudentTLikelihood()},
            "StudentT",
        ),
        (
            build_approximate_gp,
            GAUSSIAN | {"likelihood": likelihoods.SoftmaxLikelihood(2, 3)},
            "Softmax",
        ),
        (build_lmc_gp, GAUSSIAN, "LMCVariationalStrategy. It reads"),
        (
            lambda: model_zoo.build_zoo_case("PairwiseGP").model,
            {"test": (X, Y)},
            "the winner, then the loser",
        ),
        (
            lambda: model_zoo.build_zoo_case("SingleTaskGP").model,
            {"test": (X, [[0, 1]])},
            "24 rows and y has 1",
        ),
        (
            lambda: (
                model_zoo.build_zoo_case("SingleTaskVariationalGP with BernoulliLikelihood").model
            ),
            {"test": (X, Y)},
            "test: y must hold labels",
        ),
    ],
)
def test_an_unreadable_model_raises_an_error_that_names_the_cause(make_model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpmonitor.diagnose(make_model(), **options)


def test_a_plain_model_without_data_takes_them_from_train():
    empty, full = (
        model_zoo.PlainExactGP(None, None, model_zoo.make_ard_kernel()),
        model_zoo.PlainExactGP(X, Y[:, 0], model_zoo.make_ard_kernel()),
    )
    assert (
        diagnose_only_outcome(empty, train=(X.numpy(), Y.numpy())).metrics
        == diagnose_only_outcome(full).metrics
    )


def test_the_default_device_and_gpytorchs_settings_have_no_effect():
    case = model_zoo.build_zoo_case("MultiTaskGP")
    expected = diagnose_only_outcome(case.model, test=(case.x, case.y)).metrics
    with torch.device("meta"), gpytorch.settings.max_cholesky_size(0):
        assert diagnose_only_outcome(case.model, test=(case.x, case.y)).metrics == expected
    assert np.isfinite(expected["test_nlpd"])
