"""An exact GP of several correlated outputs."""

import numpy as np

from gpmonitor.gp import linalg
from gpmonitor.gp.posteriors import base
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.surrogate import Coupled, Joint
from gpmonitor.utils.arrays import Array, Indices


class JointPosterior:
    """The factorization that t outputs at n points share. Its arrays are (n, t)."""

    def __init__(self, joint: Joint, x: Array) -> None:
        n, t = joint.y.shape
        base.check_size(n * t)
        mean, covariance = joint.prior_at(x)
        self.mean = mean.reshape(n, t)
        self.signal_variances = covariance.diagonal().reshape(n, t).mean(0)
        for point in base.make_batch_slices(n * t, t):
            covariance[point, point] += joint.noise
        self.factor = linalg.CholeskyFactor(covariance)
        self.residual = base.check_finite(joint.y - self.mean)
        self._left_out_cache: dict[bytes, tuple[Array, Array]] = {}

    def compute_leave_group_out(self, groups: Indices) -> tuple[Array, Array]:
        """Return errors and variances, leaving out all outputs of a group of points at once."""
        if (key := groups.tobytes()) not in self._left_out_cache:
            shape = self.residual.shape
            error, variance, _ = self.factor.compute_leave_group_out(
                self.residual.ravel(), groups.repeat(shape[1])
            )
            self._left_out_cache[key] = error.reshape(shape), variance.reshape(shape)
        return self._left_out_cache[key]


class CoupledPosterior:
    def __init__(self, gp: Coupled, joint: JointPosterior) -> None:
        self._gp = gp
        self._joint = joint
        self._noise = float(gp.joint.noise[gp.output, gp.output])

    def predict(self, inputs: Array) -> PredictiveDistribution:
        gp = self._gp
        return PredictiveDistribution(
            *base.predict_in_batches(
                self._compute_moments, gp.encode(inputs), base.JOINT_BATCH_SIZE
            ),
            gp.to_model,
        )

    def compute_metrics(self, metric_set: MetricSet) -> ScoredPredictions:
        gp, joint = self._gp, self._joint
        metric_set.set_value("condition_number", joint.factor.condition_number)
        metric_set.set_value("jitter", joint.factor.jitter)
        base.set_noise_metrics(metric_set, gp, self._noise, joint.signal_variances[gp.output])
        left_out = self.predict_left_out_groups(np.arange(len(gp.y)))
        return base.set_fit_metrics(metric_set, gp, left_out, self._compute_log_marginal_likelihood)

    def predict_left_out_groups(self, groups: Indices) -> PredictiveDistribution:
        gp = self._gp
        errors, variances = self._joint.compute_leave_group_out(groups)
        return PredictiveDistribution(
            gp.y - errors[:, gp.output], variances[:, gp.output], gp.to_model
        )

    def _compute_log_marginal_likelihood(self, y: Array) -> float:
        """Return the joint density of all outputs, with the Jacobians of the other outputs."""
        gp, targets = self._gp, self._gp.joint.y.copy()
        targets[:, gp.output] = y
        density = linalg.compute_log_marginal_likelihood(
            self._joint.factor, (targets - self._joint.mean).ravel()
        )
        for output, to_model in enumerate(gp.joint.to_model):
            if output != gp.output:
                density += to_model.log_jacobian(to_model.inverse(targets[:, output]))
        return density

    def _compute_moments(self, x: Array) -> tuple[Array, Array]:
        gp, joint = self._gp, self._joint
        target_count = gp.joint.y.size
        new_indices = slice(target_count + gp.output, None, gp.joint.y.shape[1])
        mean, covariance = gp.joint.prior_at(np.vstack([gp.x, x]))
        cross = covariance[:target_count, new_indices]
        shift, explained = linalg.compute_posterior_update(
            joint.factor, joint.residual.ravel(), cross
        )
        variance = np.maximum(covariance.diagonal()[new_indices] - explained, 0)
        return mean[new_indices] + shift, variance + self._noise + joint.factor.jitter
