"""The six objectives to which GPs are fitted, as pure NumPy functions.

Each is in nats, and higher is better. None is divided by n, and none includes priors on
hyperparameters. `mean` and `covariance` are the prior's at the data, without noise.

Each raises ValueError for an argument that has the wrong shape or is not finite, and
ArithmeticError for a singular covariance.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpmonitor.gp import inducing, linalg, quadrature
from gpmonitor.likelihoods import Bernoulli, Gaussian, Likelihood, Poisson
from gpmonitor.utils.arrays import Array, as_array

__all__ = [
    "Bernoulli",
    "Gaussian",
    "Poisson",
    "SparsePrior",
    "Variational",
    "collapsed_elbo",
    "conjugate_loocv",
    "conjugate_mll",
    "elbo",
    "kl_divergence",
    "log_posterior_density",
    "variational_expectation",
]


@dataclass(frozen=True, kw_only=True)
class SparsePrior:
    """The prior at n data points x and m inducing points z. A mean or variance may be a scalar."""

    mean: ArrayLike  # (n,)
    variance: ArrayLike  # (n,), the diagonal of Kxx
    cross: ArrayLike  # (m, n), Kzx
    inducing_covariance: ArrayLike  # (m, m), Kzz
    inducing_mean: ArrayLike | None = None  # (m,), for an unwhitened q; by default a scalar `mean`
    jitter: float = 0.0  # added to Kzz, and to the variances of q(f)


@dataclass(frozen=True)
class Variational:
    """q = N(mean, root root^T), with a lower triangular root.

    Whitened, it is over v, where u = prior mean + chol(Kzz) v. Unwhitened, it is over u itself.
    """

    mean: ArrayLike  # (m,)
    root: ArrayLike  # (m, m)
    whitened: bool = True


def conjugate_mll(y: ArrayLike, mean: ArrayLike, covariance: ArrayLike, noise: ArrayLike) -> float:
    """Return the log marginal likelihood, log N(y; mean, covariance + diag(noise)).

    >>> round(conjugate_mll([0.0], mean=0, covariance=[[0.5]], noise=0.5), 4)
    -0.9189
    """
    return linalg.compute_log_marginal_likelihood(
        *_factorize_covariance(y, mean, covariance, noise)
    )


def conjugate_loocv(
    y: ArrayLike, mean: ArrayLike, covariance: ArrayLike, noise: ArrayLike
) -> float:
    """Return the sum over i of log p(y_i | the other y), under the Gaussian of `conjugate_mll`."""
    error, variance = linalg.compute_leave_one_out(
        *_factorize_covariance(y, mean, covariance, noise)
    )
    return float(Gaussian(variance).log_density(error, np.zeros(())).sum())


def log_posterior_density(
    y: ArrayLike,
    mean: ArrayLike,
    covariance: ArrayLike,
    whitened_latent: ArrayLike,
    likelihood: Likelihood,
    jitter: float = 0.0,
) -> float:
    """Return log p(y | f) + log N(w; 0, I), where f = mean + chol(covariance + jitter I) w."""
    y = _check_observations(y, likelihood)
    n = len(y)
    w = _check_array("whitened_latent", whitened_latent, n)
    root = linalg.compute_cholesky(_check_array("covariance", covariance, n, n), jitter)
    return quadrature.compute_log_posterior_density(
        y, _check_array("mean", mean, n) + root @ w, w, likelihood
    )


def variational_expectation(
    y: ArrayLike, prior: SparsePrior, q: Variational, likelihood: Likelihood, order: int = 20
) -> Array:
    """Return each E_q log p(y_i | f_i): exact if Gaussian, else by `order` Gauss-Hermite nodes."""
    y = _check_observations(y, likelihood)
    mean, variance = _whiten_q(prior, q).compute_marginals(_project_prior(prior, len(y)))
    return quadrature.compute_expected_log_density(
        y, mean, variance + prior.jitter, likelihood, order
    )


def kl_divergence(prior: SparsePrior, q: Variational) -> float:
    """Return KL(q(u) || p(u))."""
    return _whiten_q(prior, q).compute_kl_divergence()


def elbo(
    y: ArrayLike,
    prior: SparsePrior,
    q: Variational,
    likelihood: Likelihood,
    n_total: int | None = None,
    order: int = 20,
) -> float:
    """Return the sum of `variational_expectation`, minus `kl_divergence`.

    For a mini-batch, pass its rows and `n_total`. Only the expectation is scaled, by n_total / n.
    """
    expectation = variational_expectation(y, prior, q, likelihood, order)
    if n_total is not None and n_total < len(expectation):
        raise ValueError(f"n_total is {n_total}, but the batch alone has {len(expectation)} rows.")
    return float((n_total or len(expectation)) * expectation.mean() - kl_divergence(prior, q))


def collapsed_elbo(y: ArrayLike, prior: SparsePrior, noise: ArrayLike) -> float:
    """Return Titsias's bound: log N(y; mean, Q + D) - trace(D^-1 (K - Q)) / 2.

    Q = Kxz Kzz^-1 Kzx and D = diag(noise). It does not split over mini-batches.
    """
    y = _check_observations(y, Gaussian(as_array(noise)))
    rows = inducing.Batch(_project_prior(prior, len(y)), y, _check_array("noise", noise, len(y)))
    return inducing.compute_collapsed_bound([rows])[0]


def _factorize_covariance(
    y: ArrayLike, mean: ArrayLike, covariance: ArrayLike, noise: ArrayLike
) -> tuple[linalg.CholeskyFactor, Array]:
    y = _check_observations(y)
    n = len(y)
    total = _check_array("covariance", covariance, n, n)
    np.fill_diagonal(total, total.diagonal() + _check_array("noise", noise, n))
    return linalg.CholeskyFactor(total, jitters=[0.0]), y - _check_array("mean", mean, n)


def _factorize_inducing_covariance(prior: SparsePrior) -> Array:
    m = math.isqrt(as_array(prior.inducing_covariance).size)
    covariance = _check_array("inducing_covariance", prior.inducing_covariance, m, m)
    return linalg.compute_cholesky(covariance, prior.jitter)


def _project_prior(prior: SparsePrior, n: int) -> inducing.Projection:
    root = _factorize_inducing_covariance(prior)
    mean, variance = (
        _check_array("mean", prior.mean, n),
        _check_array("variance", prior.variance, n),
    )
    return inducing.Projection.from_prior(
        mean, variance, _check_array("cross", prior.cross, len(root), n), root
    )


def _whiten_q(prior: SparsePrior, q: Variational) -> inducing.WhitenedPosterior:
    prior_root = _factorize_inducing_covariance(prior)
    m = len(prior_root)
    mean, root = _check_array("q.mean", q.mean, m), _check_array("q.root", q.root, m, m)
    if np.triu(root, 1).any():
        raise ValueError("q.root must be lower triangular: pass the covariance's Cholesky factor.")
    if q.whitened:
        return inducing.WhitenedPosterior(mean, root)
    if prior.inducing_mean is None and as_array(prior.mean).ndim:
        raise ValueError("An unwhitened q needs the prior's inducing_mean.")
    prior_mean = prior.mean if prior.inducing_mean is None else prior.inducing_mean
    return inducing.WhitenedPosterior.from_unwhitened(
        mean - _check_array("inducing_mean", prior_mean, m), root, prior_root
    )


def _check_observations(values: ArrayLike, likelihood: Likelihood | None = None) -> Array:
    y = _check_array("y", values, max(as_array(values).size, 1))
    if isinstance(likelihood, Gaussian):
        if (_check_array("noise", likelihood.variance, len(y)) <= 0).any():
            raise ValueError("noise must be above 0.")
    elif likelihood is not None and not likelihood.is_in_support(y).all():
        raise ValueError(
            f"y must hold {likelihood.results}, not {y[~likelihood.is_in_support(y)][0]:g}."
        )
    return y


def _check_array(name: str, values: ArrayLike, *shape: int) -> Array:
    """Return a finite float64 copy of `values` with this shape. A scalar broadcasts to a vector."""
    array = as_array(values)
    if not array.ndim and len(shape) == 1:
        array = np.full(shape, array)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} has values that are not finite.")
    return array
