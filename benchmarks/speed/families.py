"""Times `diagnose` on each model family against one step of that model's own training."""

from functools import partial

import gpytorch
import torch
from botorch import models
from botorch.models.map_saas import EnsembleMapSaasSingleTaskGP
from botorch.models.pairwise_gp import PairwiseLaplaceMarginalLogLikelihood
from botorch.models.transforms import Warp
from gpytorch.mlls import ExactMarginalLogLikelihood, VariationalELBO

import gpmonitor
from benchmarks.speed.models import sample_tensors
from benchmarks.speed.timing import Settings, format_duration, print_table


def discretize_last_column(x, count):
    return torch.cat([x[:, :-1], (count * x[:, -1:]).floor()], 1)


def build_pairwise_gp(x, y):
    pairs = torch.arange(len(x)).view(-1, 2)
    return models.PairwiseGP(x, torch.where(y[::2] > y[1::2], pairs, pairs.flip(1)))


def build_variational_gp(x, y, **options):
    return models.SingleTaskVariationalGP(x, y, inducing_points=x[:64].clone(), **options)


FAMILIES = {
    "warped": lambda x, y: models.SingleTaskGP(x, y, input_transform=Warp(6, list(range(6)))),
    "mixed": lambda x, y: models.MixedSingleTaskGP(discretize_last_column(x, 3), y, cat_dims=[5]),
    "multi-fidelity": lambda x, y: models.SingleTaskMultiFidelityGP(x, y, data_fidelities=[5]),
    "multi-task": lambda x, y: models.MultiTaskGP(discretize_last_column(x, 2), y, task_feature=5),
    "Kronecker, 2 outputs": lambda x, y: models.KroneckerMultiTaskGP(x, torch.cat([y, y.cos()], 1)),
    "ensemble of 4": EnsembleMapSaasSingleTaskGP,
    "variational, 64 inducing points": build_variational_gp,
    "classification": lambda x, y: build_variational_gp(
        x, (y > 0).double(), likelihood=gpytorch.likelihoods.BernoulliLikelihood()
    ),
    "pairwise": build_pairwise_gp,
}


def make_training_step(model, x, y):
    """Return a call that computes the objective and gradient. A fit takes tens to hundreds."""
    if isinstance(model, models.SingleTaskVariationalGP):
        objective = VariationalELBO(model.likelihood, model.model, len(x))
        inputs, targets = (x,), model.model.train_targets
    else:
        is_pairwise = isinstance(model, models.PairwiseGP)
        mll_class = (
            PairwiseLaplaceMarginalLogLikelihood if is_pairwise else ExactMarginalLogLikelihood
        )
        objective = mll_class(model.likelihood, model)
        inputs, targets = model.train_inputs, model.train_targets
    # A MultiTaskGP's noise depends on the task.
    likelihood_arguments = inputs if isinstance(model, models.MultiTaskGP) else ()
    return lambda: (
        objective(model(*inputs), targets, *likelihood_arguments).sum().backward(retain_graph=True)
    )


def benchmark_families(settings: Settings) -> None:
    sizes = settings.select_size((30, 300, 1000), (30,))
    rows = []
    for name, build in FAMILIES.items():
        rows.append([name])
        for n in sizes:
            x, y = sample_tensors(n, 6, settings.seed)
            model = build(x, y).double().train()
            step = make_training_step(model, x, y)
            baseline, actual = settings.time_interleaved(
                step, partial(gpmonitor.diagnose, model), budget_seconds=0.2
            )
            rows[-1].append(f"{format_duration(actual)}, {actual / baseline:.2g} steps")
    print_table(["model", *(f"n = {n}" for n in sizes)], rows)
