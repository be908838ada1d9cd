"""Merges exact replicates, so that n rows at m distinct points need an (m, m) factorization.

The precision-weighted mean of each group is a sufficient statistic for the function. The
deviations from it are independent of the means and depend only on the noise.

C  (n, n)  the prior covariance plus noise
B  (m, m)  the prior covariance at the distinct points, plus the noise of their means
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, onenormest

from gpmonitor.gp import linalg
from gpmonitor.utils.arrays import Array, Indices


@dataclass(frozen=True)
class Replicates:
    """Rows in groups of equal inputs, as `group_equal_rows` returns them."""

    first_rows: Indices  # (m,)
    groups: Indices  # (n,)
    noise: Array  # (n,), positive variances

    @cached_property
    def mean_noise(self) -> Array:
        """The (m,) noise variances of the means."""
        return 1 / np.bincount(self.groups, 1 / self.noise)

    @cached_property
    def weights(self) -> Array:
        """The (n,) share of each row in the mean of its group."""
        return self.mean_noise[self.groups] / self.noise

    def split_values(self, values: Array) -> tuple[Array, Array]:
        """Return the (m,) means of `values` and the (n,) deviations from them."""
        means = np.bincount(self.groups, self.weights * values)
        return means, values - means[self.groups]

    def compute_log_determinants(self) -> Array:
        """Return the (m,) terms that the groups add to log det B to give log det C."""
        return np.bincount(self.groups, np.log(self.noise)) - np.log(self.mean_noise)


class MergedFactor:
    """The operations of a `CholeskyFactor` of C, computed from that of B.

    Args:
        replicates: The groups of the n rows.
        covariance: The (m, m) prior covariance at the distinct points, which is overwritten.

    Attributes:
        mean_factor: The factor of B.
    """

    jitter = 0.0

    def __init__(self, replicates: Replicates, covariance: Array) -> None:
        self._replicates = replicates
        column_sums = np.abs(covariance) @ np.bincount(replicates.groups)
        self._norm = float((column_sums[replicates.groups] + replicates.noise).max())
        np.fill_diagonal(covariance, covariance.diagonal() + replicates.mean_noise)
        self.mean_factor = linalg.CholeskyFactor(covariance, jitters=[0.0])
        self.log_determinant = self.mean_factor.log_determinant + float(
            replicates.compute_log_determinants().sum()
        )

    @property
    def condition_number(self) -> float:
        """Of C, estimated as by `pocon`: Hager's iteration, and one vector of alternating signs."""
        count = len(self._replicates.groups)

        def solve_column(b: Array) -> Array:
            return self.solve_system(b.ravel())

        inverse = LinearOperator((count, count), solve_column, solve_column, dtype=float)
        probe = np.linspace(1, 2, count) * (-1) ** np.arange(count)
        probe_estimate = np.abs(self.solve_system(probe)).sum() / np.abs(probe).sum()
        return self._norm * float(max(onenormest(inverse, t=1), probe_estimate))

    def whiten_values(self, b: Array) -> Array:
        """Return W b, for a vector or a matrix. W is (m + n, n), and W^T W = C^-1."""
        if b.ndim > 1:
            return np.apply_along_axis(self.whiten_values, 0, b)
        means, deviations = self._replicates.split_values(b)
        whitened_deviations = deviations / np.sqrt(self._replicates.noise)
        return np.concatenate([self.mean_factor.whiten_values(means), whitened_deviations])

    def solve_system(self, b: Array) -> Array:
        replicates = self._replicates
        means, deviations = replicates.split_values(b)
        solved_means = self.mean_factor.solve_system(means)[replicates.groups]
        return deviations / replicates.noise + replicates.weights * solved_means

    def compute_precision(self) -> Array:
        groups, weights = self._replicates.groups, self._replicates.weights
        merged = self.mean_factor.compute_precision() - np.diag(1 / self._replicates.mean_noise)
        precision: Array = merged[np.ix_(groups, groups)] * np.outer(weights, weights)
        np.fill_diagonal(precision, self.compute_precision_diagonal())
        return precision

    def compute_precision_diagonal(self) -> Array:
        groups, weights = self._replicates.groups, self._replicates.weights
        merged = self.mean_factor.compute_precision_diagonal()[groups]
        return (1 - weights) / self._replicates.noise + weights**2 * merged

    def compute_leave_group_out(self, residual: Array, groups: Indices) -> linalg.LeaveGroupOut:
        """Like that of `CholeskyFactor`. Exact replicates must be in one of `groups`."""
        replicates = self._replicates
        means, deviations = replicates.split_values(residual)
        mean_groups = groups[replicates.first_rows]
        error, variance, nll = self.mean_factor.compute_leave_group_out(means, mean_groups)
        deviance = np.bincount(groups, deviations**2 / replicates.noise)
        deviance += np.bincount(mean_groups, replicates.compute_log_determinants())
        return linalg.LeaveGroupOut(
            error[replicates.groups] + deviations,
            (variance - replicates.mean_noise)[replicates.groups] + replicates.noise,
            nll[replicates.groups] + deviance[groups] / 2,
        )
