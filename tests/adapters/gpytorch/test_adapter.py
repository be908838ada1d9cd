"""The flags, parameters and state that the adapter reports, and composite length scales."""

import gpytorch
import numpy as np
import pytest
import torch
from botorch import models
from botorch.fit import fit_gpytorch_mll
from botorch.models.additive_gp import OrthogonalAdditiveGP
from botorch.models.contextual import LCEAGP
from botorch.models.transforms import input as inputs
from botorch.models.utils import gpytorch_modules as modules
from gpytorch import kernels, likelihoods

import gpmonitor
from gpmonitor.labels import Labels
from gpmonitor_adapters.gpytorch import GPyTorchAdapter
from tests.helpers import model_zoo
from tests.helpers.exact_models import (
    observe_in_turn,
)
from tests.helpers.reference_metrics import (
    BOUNDS,
    assert_metrics,
    compute_scores,
    diagnose_only_outcome,
    predict_left_out,
    to_numpy,
)

pytestmark = pytest.mark.filterwarnings("ignore::Warning:botorch", "ignore::Warning:tests")
X, Y = model_zoo.make_data(torch.float64, unit=True)
UNIT_BOUNDS = [(0, 1)] * 3


def read_surrogate(model, **labels):
    return GPyTorchAdapter(model).read(Labels(**labels))[0]


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: models.SingleTaskGP(X, Y),
        lambda: models.SingleTaskGP(X.float(), Y.float(), 0.1 + 0 * Y.float()),
        lambda: models.SingleTaskGP(
            X, Y, covar_module=modules.get_matern_kernel_with_gamma_prior(3)
        ),
        lambda: models.MultiTaskGP(torch.cat([X, X[:, :1].round()], 1), Y, -1),
    ],
)
def test_unfitted_until_it_is_fitted(make_model):
    model = make_model()
    assert read_surrogate(model).signs["unfitted"] == 1
    mll = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    fit_gpytorch_mll(mll, optimizer_kwargs={"options": {"maxiter": 2}})
    assert read_surrogate(model).signs["unfitted"] == 0


def test_spans_and_dtype():
    x, y = model_zoo.make_data(torch.float32)
    raw = read_surrogate(models.SingleTaskGP(x, y), bounds=BOUNDS)
    assert (raw.signs["span/x0"], raw.description["dtype"]) == (60, "float32")
    assert read_surrogate(model_zoo.build_zoo_case("SingleTaskGP").model).signs[
        "span/x0"
    ] == pytest.approx(1)


def test_tasks_and_categories_have_choices():
    assert read_surrogate(model_zoo.build_zoo_case("MultiTaskGP").model).data.parameters[
        2
    ].choices == (0, 1)
    mixed = model_zoo.build_zoo_case("MixedSingleTaskGP").model
    assert read_surrogate(mixed).data.parameters[2].discrete
    assert read_surrogate(mixed, bounds=[(20, 80), (0, 3), (0, 2)]).data.parameters[2].choices == (
        0,
        1,
        2,
    )


def test_a_row_of_a_new_task_is_not_forecast():
    x = torch.cat([X, torch.tensor([0, 1] * 11 + [1, 2])[:, None]], 1)
    before, after = models.MultiTaskGP(x[:22], Y[:22], -1), models.MultiTaskGP(x, Y, -1)
    metrics = observe_in_turn(before, after).latest.outcomes["objective"].metrics
    assert metrics["forecast_mean"] == pytest.approx(before.posterior(x[22:23]).mean.item())
    assert metrics["observed"] == pytest.approx(Y[22].item())


@pytest.mark.parametrize(
    "name", ["SingleTaskGP", "AdditiveMapSaasSingleTaskGP", "MixedSingleTaskGP", "MultiTaskGP"]
)
def test_a_composite_length_scale_has_the_kernels_own_curvature(name):
    model = model_zoo.build_zoo_case(name).model
    points = torch.zeros(2, 3, dtype=torch.float64)
    points[1, 0] = step = 1e-4
    covariance = to_numpy(model.covar_module(points).to_dense())
    curvature = 2 * (1 - covariance[0, 1] / covariance[0, 0]) / step**2
    factor = 5 / 3 if "Saas" in name else 1  # of Matern 5/2, against RBF
    bounds = {"x0": (20, 80), "x1": (0.5, 2.5), "x2": (0, 2)}
    lengthscale = diagnose_only_outcome(model, bounds=bounds).metrics["lengthscale/x0"]
    assert lengthscale == pytest.approx((curvature / factor) ** -0.5, rel=1e-4)


def test_a_categorical_length_scale_matches_an_rbf_of_equal_correlation():
    kernel = models.kernels.CategoricalKernel(ard_num_dims=3)
    model = model_zoo.PlainExactGP(X.round(), Y[:, 0], kernel)
    correlation = kernel(torch.tensor([[0.0, 0, 0], [1, 0, 0]])).to_dense()[0, 1].item()
    assert np.exp(
        -0.5 / diagnose_only_outcome(model).metrics["lengthscale/x0"] ** 2
    ) == pytest.approx(correlation)


def test_draws_give_botorchs_median_length_scale():
    model = model_zoo.build_zoo_case("SaasFullyBayesianSingleTaskGP").model
    expected = {f"lengthscale/x{i}": v for i, v in enumerate(to_numpy(model.median_lengthscale))}
    assert_metrics(diagnose_only_outcome(model).metrics, expected)


def test_length_scales_follow_a_transform_that_drops_and_reorders_inputs():
    kernel = kernels.RBFKernel(ard_num_dims=2)
    kernel.lengthscale = torch.tensor([1.0, 3.0])
    transform = inputs.FilterFeatures(torch.tensor([2, 0]))
    model = models.SingleTaskGP(X, Y, covar_module=kernel, input_transform=transform)
    assert diagnose_only_outcome(model, bounds=UNIT_BOUNDS).importance == pytest.approx(
        {"x0": 0.25, "x2": 0.75}
    )


def test_a_plain_model_that_takes_its_tasks_as_a_second_argument():
    class Hadamard(model_zoo.PlainExactGP):
        def forward(self, x, task):
            prior = super().forward(x)
            return type(prior)(prior.mean, prior.lazy_covariance_matrix.mul(self.tasks(task)))

    tasks = torch.tensor([0, 1] * 12)[:, None]
    model = Hadamard((X, tasks), Y[:, 0], model_zoo.make_ard_kernel())
    model.tasks = kernels.IndexKernel(2).double()
    prior = model.likelihood(model.forward(X, tasks))
    mean, sd = predict_left_out(
        to_numpy(prior.mean), to_numpy(prior.covariance_matrix), to_numpy(Y[:, 0])
    )
    outcome = diagnose_only_outcome(model, test=(torch.cat([X, tasks], 1), Y))
    assert_metrics(outcome.metrics, compute_scores("loo", to_numpy(Y[:, 0]), mean, sd))
    posterior = model.eval().likelihood(model(X, tasks))
    expected = compute_scores(
        "test", to_numpy(Y[:, 0]), to_numpy(posterior.mean), to_numpy(posterior.stddev)
    )
    assert_metrics(outcome.metrics, expected)


def build_with_replaced_data():
    model = models.SingleTaskGP(X[:9], Y[:9], input_transform=inputs.Normalize(3)).eval()
    model.set_train_data(X[7:16], Y[7:16, 0], strict=False)
    return model


def build_with_inducing_points():
    likelihood = likelihoods.GaussianLikelihood()
    kernel = kernels.InducingPointKernel(model_zoo.make_ard_kernel(), X[:5].clone(), likelihood)
    return models.SingleTaskGP(X[:16], Y[:16], likelihood=likelihood, covar_module=kernel)


@pytest.mark.parametrize(
    "make_model",
    [
        build_with_replaced_data,
        build_with_inducing_points,
        lambda: OrthogonalAdditiveGP(X[:16], Y[:16]),
        lambda: LCEAGP(X[:16], Y[:16], None, {"a": [0], "b": [1], "c": [2]}),
    ],
)
def test_models_outside_the_documented_table_predict_as_botorch_does(make_model):
    model = make_model()
    metrics = diagnose_only_outcome(model, test=(X[16:], Y[16:])).metrics
    posterior = model.posterior(X[16:], observation_noise=True)
    mean, sd = to_numpy(posterior.mean[:, 0]), to_numpy(posterior.variance[:, 0].sqrt())
    assert_metrics(metrics, compute_scores("test", to_numpy(Y[16:, 0]), mean, sd))


def test_a_point_estimate_has_a_posterior_density_but_no_elbo():
    case = model_zoo.make_approximate_builder(
        likelihoods.PoissonLikelihood,
        model_zoo.to_counts,
        m=None,
        q=gpytorch.variational.DeltaVariationalDistribution,
    )(16, torch.float64)
    outcome, (x, y) = diagnose_only_outcome(case.model, **case.options), case.options["train"]
    w, prior = case.model.variational_strategy.variational_distribution.mean, case.model.forward(x)
    density = gpmonitor.objectives.log_posterior_density(
        y, prior.mean, prior.covariance_matrix, w, gpmonitor.objectives.Poisson("softplus"), 1e-6
    )
    assert outcome.metrics["log_posterior_density"] == pytest.approx(density)
    assert "point estimate" in outcome.unavailable["elbo"]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        (
            "RobustRelevancePursuitSingleTaskGP",
            [
                "likelihood:SparseOutlierGaussianLikelihood/noise_covar:SparseOutlierNoise/rho_by_row"
            ],
        ),
        ("PairwiseGP", ["whitened", "weights", "curvature"]),
        ("ApproximateGP/unwhitened", ["train_inputs/0", "train_targets"]),
    ],
)
def test_state_keeps_the_keys_that_journals_store(name, keys):
    case = model_zoo.build_zoo_case(name)
    state = GPyTorchAdapter(case.model, **case.options).state()
    assert {f"0:{type(case.model).__name__}/{key}" for key in keys} <= state.keys()


def test_restore_rejects_the_state_of_another_structure():
    adapter = GPyTorchAdapter(models.SingleTaskGP(X, Y))
    for other in (models.SingleTaskGP(X[:, :2], Y), models.SingleTaskGP(X, Y, 0.1 + 0 * Y)):
        assert adapter.restore(GPyTorchAdapter(other).state()) is None
    restored = adapter.restore(GPyTorchAdapter(models.SingleTaskGP(X[:5], Y[:5])).state())
    assert restored.read(Labels())[0].data.inputs.tolist() == X[:5].tolist()


def test_batched_outputs_with_different_inputs_keep_their_own():
    batched_inputs = torch.stack([X, 2 * X])
    model = model_zoo.PlainExactGP(batched_inputs, Y.T.repeat(2, 1), kernels.RBFKernel())
    fit = GPyTorchAdapter(model).read(Labels())
    assert [gp.data.inputs.tolist() for gp in fit] == batched_inputs.tolist()


def test_a_users_class_with_the_name_of_a_botorch_class_is_read_through_its_forward():
    class SingleTaskGP(model_zoo.PlainExactGP):
        def forward(self, x):
            return super().forward(x)

    expected = diagnose_only_outcome(
        model_zoo.PlainExactGP(X, Y[:, 0], model_zoo.make_ard_kernel())
    ).metrics
    assert (
        diagnose_only_outcome(SingleTaskGP(X, Y[:, 0], model_zoo.make_ard_kernel())).metrics
        == expected
    )
