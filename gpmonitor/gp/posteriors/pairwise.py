"""A GP of utility, learned from comparisons (Chu & Ghahramani 2005).

W  (n, n)  the curvature of the log likelihood at the mode: the comparisons' graph Laplacian
"""

from functools import cached_property

import numpy as np
from scipy.linalg import solve

from gpmonitor.gp import quadrature
from gpmonitor.gp.posteriors import base
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.registry import MODEL_METRICS
from gpmonitor.surrogate import Pairwise
from gpmonitor.utils.arrays import Array, Indices


class PairwisePosterior:
    def __init__(self, gp: Pairwise) -> None:
        base.check_size(len(gp.x), copies=2)
        base.check_finite(gp.weights)
        self._gp = gp

    def predict(self, inputs: Array) -> PredictiveDistribution:
        gp = self._gp
        mean, variance = base.predict_in_batches(
            self._compute_difference_moments, inputs, base.JOINT_BATCH_SIZE
        )
        return PredictiveDistribution(
            gp.scale * mean, gp.scale**2 * variance, gp.to_model, likelihood=gp.likelihood
        )

    def compute_metrics(self, metric_set: MetricSet) -> None:
        gp = self._gp
        metric_set.set_unavailable(MODEL_METRICS, "it needs a Gaussian likelihood")
        winners, losers = gp.utility[gp.pairs.T]
        margins = (gp.scale * (winners - losers)).clip(-gp.limit, gp.limit)
        density = quadrature.compute_log_posterior_density(
            np.ones(()), margins, gp.whitened, gp.likelihood
        )
        metric_set.set_value("log_posterior_density", density)

    def predict_left_out_groups(self, groups: Indices) -> None:
        """The Laplace approximation has no closed form."""

    def _compute_difference_moments(self, inputs: Array) -> tuple[Array, Array]:
        """Return the mean and variance of the utility difference in each pair."""
        gp, count = self._gp, len(inputs)
        points = gp.encode(np.vstack(np.hsplit(inputs, 2)))
        mean, variance, cross = gp.prior.between(gp.x, points)
        pair_covariance = gp.prior.at(points)[1].diagonal(count)
        cross = cross[:, :count] - cross[:, count:]
        explained = np.einsum("ij,ij->j", cross, self._gain @ cross)
        difference_variance = variance[:count] + variance[count:] - 2 * pair_covariance - explained
        return mean[:count] - mean[count:] + gp.weights @ cross, np.maximum(difference_variance, 0)

    @cached_property
    def _gain(self) -> Array:
        """(K + W^-1)^-1, as (I + W K)^-1 W, because W is singular."""
        gp, n = self._gp, len(self._gp.x)
        laplacian = np.zeros((n, n))
        np.subtract.at(laplacian, tuple(gp.pairs.T), gp.curvature)
        laplacian += laplacian.T
        laplacian -= np.diag(laplacian.sum(0))
        return np.asarray(solve(np.eye(n) + laplacian @ gp.prior.at(gp.x)[1], laplacian))
