"""Size limits, batching, and the metrics of any model with Gaussian noise."""

import math
from collections.abc import Callable

import numpy as np

from gpmonitor.gp.linalg import SingularError
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.metrics.scores import set_scores
from gpmonitor.surrogate import Model
from gpmonitor.utils.arrays import Array

MAX_ROWS = 10_000  # of a dense kernel matrix, which then takes 800 MB
BATCH_SIZE = 1024  # points whose covariance with the training or inducing points is held at once
JOINT_BATCH_SIZE = 256  # the same, where the covariance among the new points is computed too

_DENSITY_METRICS = ("log_marginal_likelihood", "loo_log_density", "loo_nlpd")


class TooLargeError(Exception):
    """The model exceeds the size limit."""


def check_size(row_count: int, copies: int = 1) -> None:
    if row_count > (limit := math.isqrt(MAX_ROWS**2 // copies)):
        raise TooLargeError(f"its kernel matrix has {row_count:,} rows, and the limit is {limit:,}")


def check_finite(targets: Array) -> Array:
    if not np.isfinite(targets).all():
        raise SingularError("the model's targets or its mean are not finite")
    return targets


def make_batch_slices(n: int, batch_size: int = BATCH_SIZE) -> list[slice]:
    return [slice(start, start + batch_size) for start in range(0, n, batch_size)]


def predict_in_batches(
    compute_moments: Callable[[Array], tuple[Array, Array]], x: Array, batch_size: int = BATCH_SIZE
) -> tuple[Array, Array]:
    if len(x) <= batch_size:
        return compute_moments(x)
    means, variances = zip(
        *(compute_moments(x[rows]) for rows in make_batch_slices(len(x), batch_size)), strict=True
    )
    return np.concatenate(means), np.concatenate(variances)


def set_fit_metrics(
    metric_set: MetricSet,
    gp: Model,
    left_out: PredictiveDistribution,
    compute_log_marginal_likelihood: Callable[[Array], float | None],
) -> ScoredPredictions:
    """Set the `loo_` family and the marginal likelihood, and return the scored `left_out`."""
    loo = left_out.score_observations(gp.data.values)
    set_scores(metric_set, "loo", loo)
    unclipped = gp.to_model.forward(gp.data.values)
    is_clipped = np.abs(unclipped - gp.y) > 1e-6 * (gp.y.max() - gp.y.min())
    metric_set.set_value("n_clipped", int(is_clipped.sum()))
    if not np.isfinite(unclipped).all():
        trials = ", ".join(map(str, gp.data.trials[~np.isfinite(unclipped)][:5]))
        metric_set.set_unavailable(
            _DENSITY_METRICS, f"an infinite result (trial {trials}) has no density"
        )
    elif metric_set.metrics.get("jitter"):
        metric_set.set_unavailable(
            _DENSITY_METRICS, "the kernel matrix is singular, so it would measure the jitter"
        )
    else:
        metric_set.set_value("loo_log_density", loo.log_density.sum())
        if (density := compute_log_marginal_likelihood(unclipped)) is not None:
            metric_set.set_value(
                "log_marginal_likelihood", density + gp.to_model.log_jacobian(gp.data.values)
            )
    return loo


def set_noise_metrics(
    metric_set: MetricSet, gp: Model, noise_variance: float, signal_variance: float
) -> None:
    """Set the noise metrics. Both variances are means over the training points."""
    metric_set.set_value("noise_share", noise_variance / (noise_variance + signal_variance))
    if gp.to_model.is_linear:
        metric_set.set_value(
            "noise_sd", math.sqrt(noise_variance) / abs(gp.to_model.slope(np.zeros(1))[0])
        )
    else:
        metric_set.set_unavailable(
            ["noise_sd"], "under a non-linear transform, noise has no single size"
        )
