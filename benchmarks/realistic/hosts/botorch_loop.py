"""Runs a campaign as a BoTorch loop on the unit cube: LogEI, its variants, or TuRBO."""

import math

import numpy as np
import torch
from botorch.acquisition import LogExpectedImprovement, qLogExpectedImprovement
from botorch.acquisition.analytic import LogConstrainedExpectedImprovement
from botorch.acquisition.multi_objective import ExpectedHypervolumeImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.generation import MaxPosteriorSampling
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning
from gpytorch.constraints import Interval
from gpytorch.kernels import MaternKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.realistic.experiment import Experiment
from benchmarks.realistic.hosts.single_task_gp import extract_outputs
from benchmarks.realistic.recording import encode_points
from benchmarks.realistic.space import decode_point, define_unit_columns


class TrustRegion:
    """TuRBO-1 (Eriksson et al., 2019) with Thompson sampling, and without restarts."""

    def __init__(self, dimension: int, batch_size: int):
        self.length, self.best_value, self.success_count, self.failure_count = 0.8, None, 0, 0
        self.failure_limit = math.ceil(max(4, dimension) / batch_size)

    def update_length(self, best_value: float) -> None:
        if self.best_value is not None:
            is_success = best_value > self.best_value + 1e-3 * abs(self.best_value)
            self.success_count = self.success_count + 1 if is_success else 0
            self.failure_count = 0 if is_success else self.failure_count + 1
        if self.success_count == 3:
            self.length, self.success_count = min(2 * self.length, 1.6), 0
        elif self.failure_count == self.failure_limit:
            self.length, self.failure_count = max(self.length / 2, 0.5**7), 0
        self.best_value = best_value

    def sample_batch(self, model, x, y, batch_size: int) -> torch.Tensor:
        self.update_length(y.max().item())
        lengthscales = model.covar_module.base_kernel.lengthscale.detach().ravel()
        radii = self.length / 2 * lengthscales / lengthscales.log().mean().exp()
        lower, upper = (x[y.argmax()] - radii).clamp(0, 1), (x[y.argmax()] + radii).clamp(0, 1)
        candidates = lower + (upper - lower) * torch.rand(500, len(radii), dtype=torch.float64)
        with torch.no_grad():
            return MaxPosteriorSampling(model, replacement=False)(candidates, batch_size)


def fit_model(experiment: Experiment, x: torch.Tensor, y: torch.Tensor) -> SingleTaskGP:
    modules = {}
    if experiment.case.search == "turbo":
        # The constraints of the TuRBO paper, with a higher noise limit for noisy problems.
        kernel = MaternKernel(ard_num_dims=x.shape[1], lengthscale_constraint=Interval(0.005, 4))
        noise_constraint = Interval(1e-8, 0.2 if experiment.case.noise else 1e-3)
        modules["covar_module"] = ScaleKernel(kernel)
        modules["likelihood"] = GaussianLikelihood(noise_constraint=noise_constraint)
    model = SingleTaskGP(x, y, **modules)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def create_acquisition(experiment: Experiment, model, y: torch.Tensor, batch_size: int):
    if experiment.outcomes[-1]["minimize"] is None:
        feasible = y[y[:, 1] <= 0, 0]
        best_value = feasible.max() if len(feasible) else y[:, 0].min()
        return LogConstrainedExpectedImprovement(model, best_value, 0, {1: (None, 0)})
    if y.shape[1] > 1:
        reference_point = y[: experiment.case.startup_count].min(0).values
        partitioning = FastNondominatedPartitioning(reference_point, y)
        return ExpectedHypervolumeImprovement(model, reference_point.tolist(), partitioning)
    if batch_size == 1:
        return LogExpectedImprovement(model, y.max())
    return qLogExpectedImprovement(model, y.max(), SobolQMCNormalSampler(torch.Size([64])))


def optimize_batch(experiment: Experiment, acquisition, dimension: int, batch_size: int):
    bounds = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, dimension)
    restart_count, sample_count = (2, 64) if experiment.case.search == "cheap" else (4, 256)
    return optimize_acqf(
        acquisition,
        bounds,
        batch_size,
        num_restarts=restart_count,
        raw_samples=sample_count,
        options={"maxiter": 50},
        retry_on_optimization_warning=False,
    )[0]


def extract_fit(experiment: Experiment, model, columns: list[dict], signs: list[int]) -> dict:
    means, sds = model.outcome_transform.means.ravel(), model.outcome_transform.stdvs.ravel()
    models = {}
    for index, (hyperparameters, _, _) in enumerate(extract_outputs(model)):
        constants = [signs[index] * means[index].item(), signs[index] * sds[index].item()]
        transforms = {"clip": None, "transforms": [["standardize", *constants]]}
        models[experiment.outcomes[index]["name"]] = hyperparameters | transforms
    return {"columns": columns, "models": models}


def run_campaign(experiment: Experiment, callback) -> None:
    """`callback` receives each fitted model. The loop negates the outcomes that are minimized."""
    case, parameters, rows = experiment.case, experiment.parameters, experiment.problem.rows
    torch.manual_seed(case.seed)
    columns = define_unit_columns(parameters)
    signs = [-1 if outcome["minimize"] else 1 for outcome in experiment.outcomes]
    trust_region = TrustRegion(len(columns), case.batch_size)
    if rows:
        batch = rows[: case.startup_count]
    else:
        sobol = torch.quasirandom.SobolEngine(len(columns), scramble=True, seed=case.seed)
        points = sobol.draw(case.startup_count // case.replicate_count, dtype=torch.float64)
        batch = [decode_point(parameters, point) for point in points]
    while True:
        suggestion = experiment.describe_suggestion(
            bool(experiment.fits) and case.search != "random"
        )
        for params in batch:
            for _ in range(case.replicate_count):
                experiment.run_trial(params, suggestion)
        x = torch.from_numpy(encode_points(columns, [t["params"] for t in experiment.trials]))
        y = torch.from_numpy(
            np.array([list(t["values"].values()) for t in experiment.trials]) * signs
        )
        model = fit_model(experiment, x, y)
        experiment.add_fit(extract_fit(experiment, model, columns, signs))
        callback(model)
        batch_size = min(case.batch_size, experiment.remaining_count // case.replicate_count)
        if batch_size == 0:
            return
        if case.search == "random":
            batch = rows[:batch_size]
        elif case.search == "pool":
            candidates = torch.from_numpy(encode_points(columns, rows))
            with torch.no_grad():
                scores = create_acquisition(experiment, model, y, 1)(candidates[:, None])
            batch = [rows[scores.argmax()]]
        else:
            if case.search == "turbo":
                points = trust_region.sample_batch(model, x, y, batch_size)
            else:
                acquisition = create_acquisition(experiment, model, y, batch_size)
                points = optimize_batch(experiment, acquisition, len(columns), batch_size)
            batch = [decode_point(parameters, point) for point in points]
