"""A GP with m inducing points (Titsias 2009; Hensman et al. 2013). No array here is n x n.

Lz  (m, m)  the lower Cholesky factor of the inducing points' covariance Kzz
A   (m, n)  Lz^-1 Kzx, so that Q = A^T A approximates K
v   (m,)    the whitened inducing values: u = mean + Lz v, and v is N(0, I) in the prior
D   (n,)    the noise variances
B   (m, m)  I + A D^-1 A^T, the precision of v given the data
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from gpmonitor.gp.linalg import compute_cholesky
from gpmonitor.utils.arrays import Array, Indices


@dataclass(frozen=True)
class Projection:
    """The prior at n points, split into what the inducing values determine and the rest."""

    mean: Array  # (n,)
    loadings: Array  # A
    residual: Array  # (n,), the diagonal of K - Q

    @classmethod
    def from_prior(cls, mean: Array, variance: Array, cross: Array, root: Array) -> Projection:
        """Build it from the prior's mean and variance at the points, Kzx and Lz."""
        loadings = solve_triangular(root, cross, lower=True, check_finite=False)
        return cls(mean, loadings, variance - np.einsum("ij,ij->j", loadings, loadings))


@dataclass(frozen=True)
class WhitenedPosterior:
    """q(v) = N(mean, root root^T), with a triangular root."""

    mean: Array
    root: Array

    @classmethod
    def from_unwhitened(cls, offset: Array, root: Array, prior_root: Array) -> WhitenedPosterior:
        """Build it from q(u) = N(prior mean + offset, root root^T), and Lz."""
        return cls(*(solve_triangular(prior_root, part, lower=True) for part in (offset, root)))

    def compute_kl_divergence(self) -> float:
        """Return KL(q || prior)."""
        squared_norm = np.square(self.mean).sum() + np.square(self.root).sum() - len(self.mean)
        with np.errstate(divide="ignore"):
            return float(squared_norm / 2 - np.log(np.abs(self.root.diagonal())).sum())

    def compute_marginals(self, projection: Projection) -> tuple[Array, Array]:
        """Return the mean and variance of q(f) at each point."""
        q_variance = np.square(self.root.T @ projection.loadings).sum(0)
        return projection.mean + self.mean @ projection.loadings, np.maximum(
            projection.residual + q_variance, 0
        )


class Batch(NamedTuple):
    prior: Projection
    y: Array
    noise: Array  # D


def compute_collapsed_bound(batches: Iterable[Batch]) -> tuple[float, WhitenedPosterior]:
    """Return Titsias's bound and the q that attains it."""
    gram, projected_residual, bound = np.zeros(()), np.zeros(()), 0.0
    for prior, y, noise in batches:
        residual, weighted = y - prior.mean, prior.loadings / noise
        gram, projected_residual = (
            gram + weighted @ prior.loadings.T,
            projected_residual + weighted @ residual,
        )
        bound -= (
            float((np.log(2 * math.pi * noise) + (residual**2 + prior.residual) / noise).sum()) / 2
        )
    root = compute_cholesky(gram, 1.0)  # of B
    mean = cho_solve((root, True), projected_residual, check_finite=False)
    bound += float(projected_residual @ mean / 2 - np.log(root.diagonal()).sum())
    return bound, WhitenedPosterior(mean, solve_triangular(root, np.eye(len(root)), lower=True).T)


def compute_leave_group_out(
    error: Array, latent_variance: Array, noise: Array, groups: Indices
) -> tuple[Array, Array]:
    """Return the error and variance of predicting each target without its group, under Q + D.

    Replicates share one column of A, so removing a group is a rank-one downdate of B.

    Args:
        error: Each target minus its mean under the optimal q for all data.
        latent_variance: The variance of A^T v under that q.
        noise: D.
        groups: The replicate group of each target. Singletons give leave-one-out.
    """
    leverage = latent_variance / noise
    inflation = 1 / (1 - np.bincount(groups, leverage)[groups])
    influence = np.bincount(groups, leverage * error)[groups]
    return error + influence * inflation, noise + latent_variance * inflation
