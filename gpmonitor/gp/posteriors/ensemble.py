"""A mixture of exact GPs: draws of a fully Bayesian model, or an ensemble of fits."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from gpmonitor.gp.posteriors import base
from gpmonitor.gp.posteriors.exact import ExactPosterior
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.likelihoods import Gaussian
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.surrogate import Ensemble
from gpmonitor.utils.arrays import Array, Indices


class EnsemblePosterior:
    def __init__(self, gp: Ensemble) -> None:
        base.check_size(len(gp.y), copies=len(gp.members))
        self._gp = gp
        self._members = [ExactPosterior(member) for member in gp.members]

    def predict(self, inputs: Array) -> PredictiveDistribution:
        x = self._gp.encode(inputs)
        predictions = [member.predict(x) for member in self._members]
        means, variances = np.array([[b.mean, b.variance] for b in predictions]).swapaxes(0, 1)
        return replace(predictions[0], mean=means, variance=variances, to_model=self._gp.to_model)

    def compute_metrics(self, metric_set: MetricSet) -> ScoredPredictions:
        gp, members = self._gp, self._members
        metric_set.set_value("condition_number", max(m.factor.condition_number for m in members))
        metric_set.set_value("jitter", max(m.factor.jitter for m in members))
        noise = np.mean([member.get_base_noise() for member in gp.members])
        base.set_noise_metrics(
            metric_set, gp, float(noise), float(np.mean([m.signal_variance for m in members]))
        )
        moments = [member.compute_left_out_moments() for member in members]
        means, variances = np.array(moments).swapaxes(0, 1)
        left_out = self._mix_left_out(
            means, variances, -Gaussian(variances).log_density(gp.y, means)
        )
        return base.set_fit_metrics(
            metric_set, gp, left_out, self._compute_mean_log_marginal_likelihood
        )

    def predict_left_out_groups(self, groups: Indices) -> PredictiveDistribution:
        results = [member.compute_leave_group_out(groups) for member in self._members]
        errors, variances, group_nlls = np.array(results).swapaxes(0, 1)
        return self._mix_left_out(self._gp.y - errors, variances, group_nlls)

    def _mix_left_out(self, means: Array, variances: Array, nlls: Array) -> PredictiveDistribution:
        # Draws are conditioned on all targets. Importance weights of 1 / p(left out | the others,
        # draw) remove the left-out ones (Gelfand, Dey & Chang 1992).
        weights = softmax(nlls, axis=0) if self._gp.are_draws else None
        return PredictiveDistribution(means, variances, self._gp.to_model, weights=weights)

    def _compute_mean_log_marginal_likelihood(self, y: Array) -> float:
        return float(
            np.mean([member.compute_log_marginal_likelihood(y) for member in self._members])
        )
