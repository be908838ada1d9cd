"""Marginal predictive distributions of m points, in model space."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtr

from gpmonitor.likelihoods import Gaussian
from gpmonitor.utils.arrays import Array

_BISECTION_STEPS = 50


@dataclass(frozen=True)
class Normal:
    mean: Array
    sd: Array

    def log_density(self, t: Array) -> Array:
        return Gaussian(self.sd**2).log_density(t, self.mean)

    def compute_cdf(self, t: Array) -> Array:
        return np.asarray(ndtr((t - self.mean) / self.sd))

    def compute_quantile(self, z: float) -> Array:
        """Return the quantile at probability Phi(z)."""
        return self.mean + z * self.sd

    def compute_mean_distance(self, t: Array | float) -> Array:
        """Return E |T - t|."""
        z = (t - self.mean) / self.sd
        folded_mean = z * (2 * ndtr(z) - 1) + math.sqrt(2 / math.pi) * np.exp(-0.5 * z**2)
        return np.asarray(self.sd * folded_mean)

    def compute_crps(self, t: Array) -> Array:
        """Return E |T - t| - E |T - T'| / 2."""
        return self.compute_mean_distance(t) - self.sd / math.sqrt(math.pi)


@dataclass(frozen=True)
class Mixture:
    components: Normal  # (S, m)
    weights: Array  # (S, m), summing to 1 over S

    @cached_property
    def mean(self) -> Array:
        return self._average_components(self.components.mean)

    @cached_property
    def sd(self) -> Array:
        return np.sqrt(
            self._average_components(
                self.components.sd**2 + (self.components.mean - self.mean) ** 2
            )
        )

    def log_density(self, t: Array) -> Array:
        return np.asarray(logsumexp(self.components.log_density(t) + np.log(self.weights), axis=0))

    def compute_cdf(self, t: Array) -> Array:
        return self._average_components(self.components.compute_cdf(t))

    def compute_quantile(self, z: float) -> Array:
        low, high = (
            self.components.compute_quantile(z).min(0),
            self.components.compute_quantile(z).max(0),
        )
        for _ in range(_BISECTION_STEPS):
            middle = (low + high) / 2
            is_low = self.compute_cdf(middle) < ndtr(z)
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        return np.asarray(middle)

    def compute_crps(self, t: Array) -> Array:
        means, sds = self.components.mean, self.components.sd
        pairwise_distances = [
            self._average_components(
                Normal(means - mean, np.hypot(sds, sd)).compute_mean_distance(0.0)
            )
            for mean, sd in zip(means, sds, strict=True)
        ]
        return self._average_components(
            self.components.compute_mean_distance(t) - np.array(pairwise_distances) / 2
        )

    def _average_components(self, values: Array) -> Array:
        return np.asarray((self.weights * values).sum(0))
