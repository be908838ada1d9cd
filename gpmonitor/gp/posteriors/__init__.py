"""Surrogates conditioned on their data, with one module for each model family."""

from typing import Protocol

from gpmonitor.gp.posteriors.coupled import CoupledPosterior, JointPosterior
from gpmonitor.gp.posteriors.ensemble import EnsemblePosterior
from gpmonitor.gp.posteriors.exact import ExactPosterior
from gpmonitor.gp.posteriors.pairwise import PairwisePosterior
from gpmonitor.gp.posteriors.sparse import SparsePosterior
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.surrogate import Coupled, Ensemble, Exact, Joint, Pairwise, Sparse, Surrogate
from gpmonitor.utils.arrays import Array, Indices

JointPosteriorCache = dict[Joint, JointPosterior]  # Coupled outputs share one factorization.


class Posterior(Protocol):
    def predict(self, inputs: Array) -> PredictiveDistribution:
        """Predict at `inputs`. For a preference, each row holds the inputs of both points."""

    def compute_metrics(self, metric_set: MetricSet) -> ScoredPredictions | None:
        """Set the model's metrics, and return the leave-one-out predictions if it has any."""

    def predict_left_out_groups(self, groups: Indices) -> PredictiveDistribution | None:
        """Predict each training row without its replicate group. None without a closed form."""


def create_posterior(gp: Surrogate, joint_cache: JointPosteriorCache) -> Posterior:
    """Condition `gp` on its data. Pass one `joint_cache` for all outputs of a fit.

    Raises:
        SingularError: If the posterior cannot be computed.
        TooLargeError: If the kernel matrix exceeds the size limit.
    """
    match gp:
        case Exact():
            return ExactPosterior(gp)
        case Ensemble():
            return EnsemblePosterior(gp)
        case Coupled():
            if gp.joint not in joint_cache:
                joint_cache[gp.joint] = JointPosterior(gp.joint, gp.x)
            return CoupledPosterior(gp, joint_cache[gp.joint])
        case Sparse():
            return SparsePosterior(gp)
        case Pairwise():
            return PairwisePosterior(gp)
