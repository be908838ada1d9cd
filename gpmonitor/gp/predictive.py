"""Predictive distributions, and their scores against observations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, roots_legendre

from gpmonitor.gp import discrete
from gpmonitor.gp.distributions import Mixture, Normal
from gpmonitor.likelihoods import Discrete
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.transforms import OutcomeMap
from gpmonitor.utils.arrays import Array

_BISECTION_STEPS = 50
_NEGLIGIBLE_Z = 9


@dataclass(frozen=True)
class PredictiveDistribution:
    """Gaussian predictions of m points in model space: (m,), or (S, m) for a mixture of S."""

    mean: Array
    variance: Array  # with the fitted noise
    to_model: OutcomeMap
    # For a model with known noise: the default variance of a new point, and the minimum.
    stated_noise: tuple[Array | float, float] | None = None
    weights: Array | None = None  # of a mixture; equal by default
    likelihood: Discrete | None = None  # for labels or counts; the moments are then latent

    def score_observations(
        self, observed: Array, variances: Array | None = None
    ) -> ScoredPredictions:
        """Score `observed`, whose known noise is `variances`. Both are in the user's units."""
        with np.errstate(all="ignore"):
            if self.likelihood is not None:
                return discrete.score_discrete(observed, self.mean, self.variance, self.likelihood)
            to_model = self.to_model
            target, slope = to_model.forward(observed), to_model.slope(observed)
            distribution = self._get_distribution(variances, slope)
            if to_model.is_linear:
                mean, sd = to_model.inverse(distribution.mean), distribution.sd / np.abs(slope)
                crps = distribution.compute_crps(target) / np.abs(slope)
            else:
                low, mean, high = (
                    to_model.inverse(distribution.compute_quantile(z)) for z in (-1, 0, 1)
                )
                sd, crps = (
                    np.abs(high - low) / 2,
                    self._integrate_crps(distribution, observed, target),
                )
            z = np.sign(slope) * (target - distribution.mean) / distribution.sd
            log_density = distribution.log_density(target) + np.log(np.abs(slope))
            return ScoredPredictions(observed, mean, sd, z, log_density, crps)

    def compute_mean(self) -> Array:
        """Return the mean in the user's units, or the median where the mean has no closed form."""
        if self.likelihood is not None:
            return self.score_observations(np.zeros(len(self.mean))).mean
        distribution = self._get_distribution()
        steps = self.to_model.steps
        kinds = [kind for kind, _ in steps]
        if self.to_model.is_linear:
            return self.to_model.inverse(distribution.mean)
        if [kind for kind in kinds if kind != "standardize"] != ["log"]:
            return self.to_model.inverse(distribution.compute_quantile(0))
        # E exp(u) = exp(mean + variance / 2), where the target is slope * u plus a constant.
        slope = OutcomeMap(steps[kinds.index("log") + 1 :]).slope(np.zeros(1))
        normal = distribution.components if isinstance(distribution, Mixture) else distribution
        means = self.to_model.inverse(normal.mean + normal.sd**2 / (2 * slope))
        if isinstance(distribution, Mixture):
            return np.asarray((distribution.weights * means).sum(0))
        return means

    def compute_interval(self, probability: float) -> tuple[Array, Array]:
        """Return the central interval of a new observation. The likelihood must be Gaussian."""
        distribution = self._get_distribution()
        z = float(ndtri((1 + probability) / 2))
        ends = [self.to_model.inverse(distribution.compute_quantile(q)) for q in (-z, z)]
        return np.minimum(*ends), np.maximum(*ends)

    def compute_probability_between(self, lower: float, upper: float) -> Array:
        """Return P(lower <= observation <= upper). The likelihood must be Gaussian."""
        distribution = self._get_distribution()
        limits = np.array([[lower], [upper]])
        if self.to_model.is_linear:
            targets = self.to_model.forward(limits)
        else:  # `forward` is undefined for some limits, such as a negative one under a logarithm
            low, high = (distribution.compute_quantile(z * _NEGLIGIBLE_Z) for z in (-1, 1))
            is_increasing = self.to_model.inverse(low) < self.to_model.inverse(high)
            for _ in range(_BISECTION_STEPS):
                targets = (low + high) / 2
                is_low = (self.to_model.inverse(targets) < limits) == is_increasing
                low, high = np.where(is_low, targets, low), np.where(is_low, high, targets)
        return np.abs(distribution.compute_cdf(targets[1]) - distribution.compute_cdf(targets[0]))

    def _get_distribution(
        self, variances: Array | None = None, slope: Array | float = 1.0
    ) -> Normal | Mixture:
        noise: Array | float = 0.0
        if self.stated_noise is not None:
            default, min_noise = self.stated_noise
            noise = default if variances is None else np.maximum(variances * slope**2, min_noise)
        normal = Normal(self.mean, np.sqrt(self.variance + noise))
        if self.mean.ndim == 1:
            return normal
        equal_weights = np.full_like(self.mean, 1 / len(self.mean))
        return Mixture(normal, equal_weights if self.weights is None else self.weights)

    def _integrate_crps(
        self, distribution: Normal | Mixture, observed: Array, target: Array
    ) -> Array:
        """Integrate twice the pinball loss over all quantiles, on each side of its kink."""
        ends = distribution.compute_quantile(-8), distribution.compute_quantile(8)
        kink, total = target.clip(*ends), np.zeros_like(target)
        for node, weight in zip(*roots_legendre(64), strict=True):
            for is_above, end in enumerate(ends):
                t = kink + (end - kink) * (node + 1) / 2
                loss = (is_above - distribution.compute_cdf(t)) * (
                    self.to_model.inverse(t) - observed
                )
                total += weight * np.abs((end - kink) * loss) * np.exp(distribution.log_density(t))
        return total

    def to_json(self) -> dict[str, Any]:
        stated = self.stated_noise
        return {
            "mean": self.mean.tolist(),
            "variance": self.variance.tolist(),
            "to_model": self.to_model.steps,
            "stated_noise": stated and [np.asarray(stated[0]).tolist(), stated[1]],
            "weights": None if self.weights is None else self.weights.tolist(),
            "likelihood": self.likelihood and discrete.serialize_likelihood(self.likelihood),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> PredictiveDistribution:
        stated, weights, likelihood = (stored[k] for k in ("stated_noise", "weights", "likelihood"))
        return cls(
            np.array(stored["mean"]),
            np.array(stored["variance"]),
            OutcomeMap(stored["to_model"]),
            stated and (np.array(stated[0]), stated[1]),
            weights and np.array(weights),
            likelihood and discrete.deserialize_likelihood(*likelihood),
        )
