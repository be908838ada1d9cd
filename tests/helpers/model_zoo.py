"""One small model of each kind, named as in the table of docs/models.md."""

from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import gpytorch
import numpy as np
import torch
from botorch import models
from botorch.models import fully_bayesian, fully_bayesian_multitask, map_saas
from botorch.models.likelihoods.pairwise import PairwiseLogitLikelihood
from botorch.models.robust_relevance_pursuit_model import RobustRelevancePursuitSingleTaskGP
from botorch.models.transforms import input as inputs
from botorch.models.transforms import outcome as outcomes
from gpytorch import kernels, likelihoods, variational

from tests.helpers.reference_metrics import BOUNDS, perturb_hyperparameters, sample_data, to_unit

TOTAL_ROW_COUNT = 24
TRAIN_ROW_COUNT = 16


@dataclass
class Case:
    """A model of the first n rows of x and y, and the options that `diagnose` needs for it."""

    model: Any
    x: torch.Tensor
    y: torch.Tensor
    options: dict = field(default_factory=dict)


class PlainExactGP(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel, likelihood=None):
        super().__init__(x, y, likelihood or likelihoods.GaussianLikelihood())
        self.trend, self.similarity = gpytorch.means.ConstantMean(), kernel
        perturb_hyperparameters(self.double())

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.trend(x), self.similarity(x))


class PlainApproximateGP(gpytorch.models.ApproximateGP):
    def __init__(self, z, strategy, q=variational.CholeskyVariationalDistribution):
        super().__init__(strategy(self, z, q(len(z)), learn_inducing_locations=False))
        self.trend, self.similarity = gpytorch.means.ConstantMean(), make_ard_kernel()
        self.to(z)

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.trend(x), self.similarity(x))


def make_ard_kernel():
    kernel = kernels.ScaleKernel(kernels.MaternKernel(ard_num_dims=3))
    kernel.base_kernel.lengthscale = torch.tensor([0.5, 1.0, 2.0])
    return kernel


def make_data(dtype, outputs=1, unit=False):
    x, y = sample_data(TOTAL_ROW_COUNT, outputs=outputs)
    if unit:
        x, y = to_unit(x), (y - 50) / 12
    return x.to(dtype), y.to(dtype)


def make_normalize(dtype, **options):
    return inputs.Normalize(3, bounds=BOUNDS.to(dtype), **options)


def make_botorch_builder(cls, outputs=1, fixed_noise=False, last_column=None, **option_factories):
    """Each option is train_options as a function, so that every model gets its own modules."""

    def build_case(n, dtype):
        x, y = make_data(dtype, outputs)
        options = {"input_transform": make_normalize(dtype)}
        if last_column is not None:
            x[:, 2] = torch.tensor(last_column * TOTAL_ROW_COUNT)[:TOTAL_ROW_COUNT]
            y += 3 * x[:, 2:]
            options["input_transform"] = inputs.Normalize(3, [0, 1], BOUNDS[:, :2].to(dtype))
        if fixed_noise:
            options["train_Yvar"] = torch.linspace(0.5, 3, TOTAL_ROW_COUNT).to(y)[:n, None]
        options |= {name: make() for name, make in option_factories.items()}
        return Case(perturb_hyperparameters(cls(x[:n], y[:n], **options)), x, y)

    return build_case


def add_mcmc_draws(build_case):
    """Draws are build_with_draws, not sampled, so neither BoTorch's sampler nor JAX is needed."""

    def build_with_draws(n, dtype):
        with (
            patch.object(fully_bayesian, "_check_jax_available"),
            patch.object(fully_bayesian, "jnp", np, create=True),
            patch.object(fully_bayesian_multitask, "_check_jax_available", create=True),
        ):
            case = build_case(n, dtype)
        rng = np.random.default_rng(0)
        draws = case.model.pyro_model.get_dummy_mcmc_samples(4, dtype=dtype)
        draws = {k: torch.tensor(rng.uniform(0.4, 1.5, v.shape)).to(v) for k, v in draws.items()}
        case.model.load_mcmc_samples(draws | {"noise": draws["outputscale"] / 10})
        return case

    return build_with_draws


def build_model_list(n, dtype):
    x, y = make_data(dtype, 2)
    submodels = [
        models.SingleTaskGP(x[:n], y[:n, [k]], input_transform=make_normalize(dtype))
        for k in (0, 1)
    ]
    return Case(perturb_hyperparameters(models.ModelListGP(*submodels)), x, y)


def make_robust_builder(fixed_noise=False):
    def build_case(n, dtype):
        case = make_botorch_builder(RobustRelevancePursuitSingleTaskGP, fixed_noise=fixed_noise)(
            n, dtype
        )
        noise = case.model.likelihood.noise_covar
        noise.expand_support([5, n - 2])
        noise.raw_rho.data = torch.tensor([0.3, 0.6], dtype=dtype)
        return case

    return build_case


def build_plain_gp(n, dtype):
    x, y = make_data(dtype, unit=True)
    return Case(PlainExactGP(x[:n], y[:n, 0], make_ard_kernel()).to(dtype), x, y)


def build_inducing_point_gp(n, dtype):
    x, y = make_data(dtype, unit=True)
    likelihood = likelihoods.GaussianLikelihood()
    kernel = kernels.InducingPointKernel(make_ard_kernel(), x[:6] + 0.05, likelihood)
    return Case(PlainExactGP(x[:n], y[:n, 0], kernel, likelihood).to(dtype), x, y)


def initialize_variational_gp(gp, x):
    gp(x)  # the first call sets q to the prior
    return perturb_hyperparameters(gp)


def make_variational_builder(outputs=1):
    def build_case(n, dtype):
        x, y = make_data(dtype, outputs)
        model = models.SingleTaskVariationalGP(
            x[:n],
            y[:n],
            num_outputs=outputs,
            inducing_points=to_unit(x[:6]).to(dtype),
            input_transform=inputs.Normalize(3),
            outcome_transform=outcomes.Standardize(outputs),
        )
        initialize_variational_gp(model.model, *model.model.train_inputs)
        return Case(model, x, y)

    return build_case


def to_labels(y):
    return (y > 0.6).to(y)


def to_counts(y):
    return (3 * y + 2).clamp(0).round()


def build_variational_classifier(n, dtype):
    x, y = make_data(dtype, unit=True)
    likelihood, y = likelihoods.BernoulliLikelihood(), to_labels(y)
    model = models.SingleTaskVariationalGP(x[:n], y[:n], likelihood, inducing_points=x[:6].clone())
    initialize_variational_gp(model.model, x[:n])
    return Case(model, x, y)


def make_approximate_builder(
    likelihood, convert_targets, strategy=variational.VariationalStrategy, m=6, **options
):
    def build_case(n, dtype):
        x, y = make_data(dtype, unit=True)
        model = initialize_variational_gp(
            PlainApproximateGP(x[: m or n].clone(), strategy, **options), x[:n] + 0.1
        )
        train_options = {
            "train": (x[:n], convert_targets(y)[:n, 0]),
            "likelihood": likelihood().to(dtype),
        }
        return Case(model, x, convert_targets(y), train_options)

    return build_case


def make_comparisons(y, first=1):
    """Compare each point from index `first` on with two earlier ones. Some pairs repeat."""
    pairs = torch.tensor([[i, j] for i in range(first, len(y)) for j in (i - 1, i // 2)])
    pairs = pairs.to(y.device)
    return torch.where(y[pairs[:, :1], 0] > y[pairs[:, 1:], 0], pairs, pairs.flip(1))


def make_pairwise_builder(likelihood=lambda: None):
    def build_case(n, dtype):
        x, y = make_data(dtype)
        options = {
            "input_transform": make_normalize(dtype),
            "covar_module": make_ard_kernel().to(dtype),
        }
        return Case(
            models.PairwiseGP(x[:n], make_comparisons(y[:n]), likelihood(), **options), x, y
        )

    return build_case


def make_warp():
    return inputs.Warp(3, [0, 1], bounds=BOUNDS)


def make_log_transform():
    return outcomes.ChainedOutcomeTransform(a=outcomes.Log(), b=outcomes.Standardize(1))


def make_stratified():
    return outcomes.StratifiedStandardize(2, torch.tensor([0, 1]))


def make_multitask_builder(cls=models.MultiTaskGP, tasks=(0, 1), **options):
    return make_botorch_builder(cls, last_column=tasks, task_feature=lambda: 2, **options)


def make_fidelity_builder(**options):
    return make_botorch_builder(
        models.SingleTaskMultiFidelityGP,
        last_column=(0.2, 0.5, 1),
        data_fidelities=lambda: [2],
        **options,
    )


def make_kronecker_builder(**options):
    standardize = {"outcome_transform": lambda: outcomes.Standardize(2)}
    return make_botorch_builder(models.KroneckerMultiTaskGP, 2, **standardize, **options)


SAAS = fully_bayesian.SaasFullyBayesianSingleTaskGP
STANDARDIZE = {"outcome_transform": lambda: outcomes.Standardize(1)}

# What follows a slash is a variant of the table's row.
ZOO = {
    "SingleTaskGP": make_botorch_builder(models.SingleTaskGP),
    "SingleTaskGP/fixed noise": make_botorch_builder(models.SingleTaskGP, fixed_noise=True),
    "SingleTaskGP/two outputs": make_botorch_builder(models.SingleTaskGP, 2),
    "SingleTaskGP/Warp": make_botorch_builder(models.SingleTaskGP, input_transform=make_warp),
    "SingleTaskGP with Log": make_botorch_builder(
        models.SingleTaskGP, outcome_transform=make_log_transform
    ),
    "ModelListGP": build_model_list,
    "MixedSingleTaskGP": make_botorch_builder(
        models.MixedSingleTaskGP, last_column=(0, 1, 2), cat_dims=lambda: [2]
    ),
    "MixedSingleTaskGP/two outputs": make_botorch_builder(
        models.MixedSingleTaskGP, 2, last_column=(0, 1, 2), cat_dims=lambda: [2]
    ),
    "SingleTaskMultiFidelityGP": make_fidelity_builder(),
    "SingleTaskMultiFidelityGP/two outputs": make_fidelity_builder(outputs=2),
    "SingleTaskMultiFidelityGP/downsampling": make_fidelity_builder(linear_truncated=lambda: False),
    "MultiTaskGP": make_multitask_builder(),
    "MultiTaskGP/fixed noise, tasks 1 and 3": make_multitask_builder(
        tasks=(1, 3), fixed_noise=True
    ),
    "MultiTaskGP/stratified": make_multitask_builder(outcome_transform=make_stratified),
    "KroneckerMultiTaskGP": make_kronecker_builder(),
    "KroneckerMultiTaskGP/correlated noise": make_kronecker_builder(likelihood_rank=lambda: 1),
    "SaasFullyBayesianSingleTaskGP": add_mcmc_draws(make_botorch_builder(SAAS, **STANDARDIZE)),
    "SaasFullyBayesianSingleTaskGP/warped, fixed noise": add_mcmc_draws(
        make_botorch_builder(SAAS, fixed_noise=True, use_input_warping=lambda: True, **STANDARDIZE)
    ),
    "SaasFullyBayesianMultiTaskGP": add_mcmc_draws(
        make_multitask_builder(fully_bayesian_multitask.SaasFullyBayesianMultiTaskGP, **STANDARDIZE)
    ),
    "AdditiveMapSaasSingleTaskGP": make_botorch_builder(map_saas.AdditiveMapSaasSingleTaskGP),
    "EnsembleMapSaasSingleTaskGP": make_botorch_builder(map_saas.EnsembleMapSaasSingleTaskGP),
    "RobustRelevancePursuitSingleTaskGP": make_robust_builder(),
    "RobustRelevancePursuitSingleTaskGP/fixed noise": make_robust_builder(fixed_noise=True),
    "ExactGP": build_plain_gp,
    "ExactGP with InducingPointKernel": build_inducing_point_gp,
    "SingleTaskVariationalGP": make_variational_builder(),
    "SingleTaskVariationalGP/two outputs": make_variational_builder(2),
    "SingleTaskVariationalGP with BernoulliLikelihood": build_variational_classifier,
    "ApproximateGP/unwhitened": make_approximate_builder(
        likelihoods.GaussianLikelihood, torch.clone, variational.UnwhitenedVariationalStrategy
    ),
    "ApproximateGP/mean field": make_approximate_builder(
        likelihoods.GaussianLikelihood, torch.clone, q=variational.MeanFieldVariationalDistribution
    ),
    "ApproximateGP with PoissonLikelihood": make_approximate_builder(
        likelihoods.PoissonLikelihood, to_counts
    ),
    "ApproximateGP with BernoulliLikelihood and a latent at each point": make_approximate_builder(
        likelihoods.BernoulliLikelihood, to_labels, m=None
    ),
    "PairwiseGP": make_pairwise_builder(),
    "PairwiseGP/logit": make_pairwise_builder(PairwiseLogitLikelihood),
}


def build_zoo_case(name, n=TRAIN_ROW_COUNT, dtype=torch.float64):
    """Return the `Case` with this name, which is identical at every call."""
    torch.manual_seed(0)
    np.random.seed(0)
    return ZOO[name](n, dtype)
