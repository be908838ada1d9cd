"""The BoTorch models that are timed."""

import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.speed.problems import sample_data

MAX_FIT_ROWS = 200  # A larger model takes its hyperparameters from a fit to this many rows.


def sample_tensors(n: int, d: int, seed: int, outcome_count: int = 1) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.from_numpy, sample_data(n, d, seed, outcome_count)))


def make_unit_bounds(d: int) -> torch.Tensor:
    return torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, d)


def fit_model(x: torch.Tensor, y: torch.Tensor) -> SingleTaskGP:
    def build_model(row_count):
        normalize = Normalize(x.shape[1], bounds=make_unit_bounds(x.shape[1]))
        return SingleTaskGP(x[:row_count], y[:row_count], input_transform=normalize)

    subset_model = build_model(MAX_FIT_ROWS)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(subset_model.likelihood, subset_model))
    if len(x) <= MAX_FIT_ROWS:
        return subset_model
    model = build_model(len(x))
    for parameter, fitted in zip(model.parameters(), subset_model.parameters(), strict=True):
        parameter.data.copy_(fitted)
    return model.eval()
