"""An exact GP of one outcome."""

import numpy as np

from gpmonitor.gp import linalg
from gpmonitor.gp.merging import MergedFactor, Replicates
from gpmonitor.gp.posteriors import base
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.kernels import Stationary
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.replicates import get_replicate_groups, group_equal_rows
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.surrogate import Regression
from gpmonitor.utils.arrays import Array, Indices, compute_mean

MIN_REPLICATES_TO_MERGE = 100  # With fewer, merging saves no time.
MIN_NOISE_RATIO_TO_MERGE = 1e-9  # To the signal variance. With less, the rows may need jitter.


class ExactPosterior:
    def __init__(self, gp: Regression) -> None:
        base.check_size(len(gp.y))
        self._gp = gp
        noise = gp.get_total_noise()
        replicates = _find_replicates(gp, noise)
        x = gp.x if replicates is None else gp.x[replicates.first_rows]
        mean, covariance = gp.prior.at(x)
        self.signal_variance = compute_mean(covariance.diagonal())
        self.factor: linalg.CholeskyFactor | MergedFactor
        if replicates is None:
            np.fill_diagonal(covariance, covariance.diagonal() + noise)
            self.factor = factor = linalg.CholeskyFactor(covariance)
        else:
            self.factor = MergedFactor(replicates, covariance)
            factor, mean = self.factor.mean_factor, mean[replicates.groups]
        self._prior_mean = mean
        self.residual = base.check_finite(gp.y - mean)
        residual = (
            self.residual if replicates is None else replicates.split_values(self.residual)[0]
        )
        self._prediction_data = x, factor, residual

    def predict(self, inputs: Array) -> PredictiveDistribution:
        x = self._gp.encode(inputs)
        return PredictiveDistribution(
            *base.predict_in_batches(self._compute_moments, x),
            self._gp.to_model,
            self._gp.get_stated_noise(x),
        )

    def compute_metrics(self, metric_set: MetricSet) -> ScoredPredictions:
        gp = self._gp
        metric_set.set_value("condition_number", self.factor.condition_number)
        metric_set.set_value("jitter", self.factor.jitter)
        base.set_noise_metrics(
            metric_set, gp, compute_mean(gp.get_base_noise()), self.signal_variance
        )
        return base.set_fit_metrics(
            metric_set,
            gp,
            PredictiveDistribution(*self.compute_left_out_moments(), gp.to_model),
            self.compute_log_marginal_likelihood,
        )

    def predict_left_out_groups(self, groups: Indices) -> PredictiveDistribution:
        error, variance, _ = self.compute_leave_group_out(groups)
        return PredictiveDistribution(self._gp.y - error, variance, self._gp.to_model)

    def compute_leave_group_out(self, groups: Indices) -> linalg.LeaveGroupOut:
        return self.factor.compute_leave_group_out(self.residual, groups)

    def compute_left_out_moments(self) -> tuple[Array, Array]:
        error, variance = linalg.compute_leave_one_out(self.factor, self.residual)
        return self._gp.y - error, variance

    def compute_log_marginal_likelihood(self, y: Array) -> float:
        return linalg.compute_log_marginal_likelihood(self.factor, y - self._prior_mean)

    def _compute_moments(self, x: Array) -> tuple[Array, Array]:
        train_x, factor, residual = self._prediction_data
        mean, variance, cross = self._gp.prior.between(train_x, x)
        shift, explained = linalg.compute_posterior_update(factor, residual, cross)
        noise = self._gp.get_fitted_noise(x) + self.factor.jitter
        return mean + shift, np.maximum(variance - explained, 0) + noise


def _find_replicates(gp: Regression, noise: Array) -> Replicates | None:
    """Return the exact replicates, or None if merging them is not valid or not worthwhile."""
    # Another prior may add to its diagonal, which makes equal rows differ.
    if len(noise) <= MIN_REPLICATES_TO_MERGE or not isinstance(gp.prior, Stationary):
        return None
    if not (np.isfinite(noise) & (noise > MIN_NOISE_RATIO_TO_MERGE * gp.prior.variance)).all():
        return None
    if len(noise) - get_replicate_groups(gp.data).max() <= MIN_REPLICATES_TO_MERGE:
        return None
    # Different inputs can have the same encoding, and are left out separately.
    return Replicates(*group_equal_rows(np.hstack([gp.x, gp.data.inputs])), noise)
