"""Log densities of observations, at a latent value or averaged over a Gaussian one."""

import numpy as np
from scipy.special import roots_hermitenorm

from gpmonitor.likelihoods import Gaussian, Likelihood
from gpmonitor.utils.arrays import Array


def get_gauss_hermite_nodes(mean: Array, variance: Array, order: int) -> tuple[Array, Array]:
    """Return Gauss-Hermite nodes (order, n) and weights (order,) that sum to 1."""
    nodes, weights = roots_hermitenorm(order)
    return mean + np.sqrt(variance) * nodes[:, None], weights / weights.sum()


def compute_expected_log_density(
    y: Array, mean: Array, variance: Array, likelihood: Likelihood, order: int
) -> Array:
    """Return E log p(y_i | f_i), for f_i ~ N(mean_i, variance_i)."""
    if isinstance(likelihood, Gaussian):
        return likelihood.log_density(y, mean) - variance / (2 * likelihood.variance)
    f, weights = get_gauss_hermite_nodes(mean, variance, order)
    return np.asarray(weights @ likelihood.log_density(y, f))


def compute_log_posterior_density(
    y: Array, f: Array, whitened: Array, likelihood: Likelihood
) -> float:
    """Return log p(y | f) + log N(whitened; 0, I)."""
    prior = Gaussian(1.0).log_density(whitened, np.zeros(()))
    return float(likelihood.log_density(y, f).sum() + prior.sum())
