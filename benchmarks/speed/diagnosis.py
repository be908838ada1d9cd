"""Times `diagnose` against the same metrics computed manually."""

import tracemalloc
from functools import partial

import numpy as np
import torch
from botorch.cross_validation import loo_cv
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.linalg import lapack
from scipy.stats import kendalltau
from sklearn.metrics import r2_score

import gpmonitor
from benchmarks.speed.models import fit_model, sample_tensors
from benchmarks.speed.timing import Settings, format_duration, print_table


@torch.no_grad()
def compute_metrics_manually(model) -> None:
    """Compute leave-one-out predictions, R², Kendall's tau and the marginal likelihood."""
    loo = loo_cv(model)
    observed = loo.observed_Y[:, 0].numpy()
    mean = loo.posterior.mean[:, 0].numpy()
    r2_score(observed, mean)
    for column in range(mean.shape[1]):
        kendalltau(observed[:, column], mean[:, column])
    model.train()
    mll = ExactMarginalLogLikelihood(model.likelihood, model)
    mll(model(*model.train_inputs), model.train_targets)
    model.eval()


@torch.no_grad()
def run_lapack_only(model) -> None:
    """Do the minimum that leave-one-out needs: the model's own kernel, potrf and trtri."""
    covariance = model.covar_module(model.train_inputs[0]).to_dense().numpy()
    covariance.flat[:: len(covariance) + 1] += model.likelihood.noise.item()
    factor = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True, clean=False)[0]
    lapack.dtrtri(factor, lower=True, overwrite_c=True)


def time_with_baselines(settings, baselines, n, d, seed_count, outcome_count=1) -> np.ndarray:
    """Return (1 + baselines, seeds) medians. The rules' cost depends on the data, hence seeds."""
    times = []
    for seed in range(settings.seed, settings.seed + settings.select_size(seed_count, 1)):
        model = fit_model(*sample_tensors(n, d, seed, outcome_count))
        calls = [partial(function, model) for function in (gpmonitor.diagnose, *baselines)]
        times.append(settings.time_interleaved(*calls))
    return np.transpose(times)


def format_ratios(ratios: np.ndarray) -> str:
    extremes = f" ({ratios.min():.2g}-{ratios.max():.2g})" if len(ratios) > 1 else ""
    return f"{np.median(ratios):.2g}x{extremes}"


def measure_peak_matrix_count(model) -> float:
    tracemalloc.start()
    gpmonitor.diagnose(model)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / (8 * model.train_targets.numel() ** 2)


def benchmark_sizes(settings: Settings) -> None:
    baselines = (compute_metrics_manually, torch.no_grad()(loo_cv), run_lapack_only)
    rows = []
    for n in settings.select_size((30, 100, 300, 1000, 3000), (30,)):
        actual, manual, loo, lapack_only = time_with_baselines(
            settings, baselines, n, d=6, seed_count=5 if n < 3000 else 1
        )
        peak = measure_peak_matrix_count(fit_model(*sample_tensors(n, 6, settings.seed)))
        ratios = map(format_ratios, (manual / actual, loo / actual, actual / lapack_only))
        rows.append([str(n), format_duration(np.median(actual)), *ratios, f"{peak:.2f}"])
    header = ["n", "`diagnose`", "speedup over manual", "over `loo_cv`", "cost over LAPACK only"]
    print_table([*header, "peak, in n x n arrays"], rows)


def benchmark_shapes(settings: Settings) -> None:
    shapes = [(30, 2, 1), (100, 2, 1), (100, 20, 1), (300, 100, 1), (1000, 100, 1), (100, 6, 8)]
    rows = []
    for n, d, outcome_count in settings.select_size(shapes, [(30, 2, 2)]):
        actual, manual = time_with_baselines(
            settings, [compute_metrics_manually], n, d, seed_count=3, outcome_count=outcome_count
        )
        times = [format_duration(np.median(actual)), format_ratios(manual / actual)]
        rows.append([str(n), str(d), str(outcome_count), *times])
    print_table(["n", "d", "outcomes", "`diagnose`", "speedup over manual"], rows)
