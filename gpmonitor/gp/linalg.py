"""An exact GP's posterior, all from one Cholesky factor (Rasmussen & Williams 2006, ch. 2 and 5).

C      (n, n)  the prior covariance plus noise
L      (n, n)  its lower Cholesky factor
r      (n,)    the residual: the targets minus the prior mean
alpha  (n,)    C^-1 r
"""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import blas, lapack

from gpmonitor.utils.arrays import Array, Indices, compute_mean

# Fractions of the mean variance. A larger jitter would change the model.
RELATIVE_JITTERS = (0.0, 1e-10, 1e-8, 1e-6)
_UPPER_MASK = np.tri(64, k=-1, dtype=bool).T
_MAX_BATCH_COLUMNS = 1024
# At these sizes OpenBLAS's trtri takes up to twice as long as inverting two halves.
_SPLIT_INVERSION_SIZES = range(90, 500)


class SingularError(ArithmeticError):
    """The posterior cannot be computed. The message is the reason."""


class NotPositiveDefiniteError(SingularError):
    """The covariance is finite, but has no Cholesky factor."""

    def __init__(self, jitter: float) -> None:
        super().__init__(f"the kernel matrix is singular with jitter {jitter:g}")


class LeaveGroupOut(NamedTuple):
    """The prediction of each of n targets from the targets outside its group."""

    error: Array
    variance: Array
    group_nll: Array  # Of all targets in the group jointly, without the constant.


class Factor(Protocol):
    """A factorization of C."""

    log_determinant: float

    def whiten_values(self, b: Array) -> Array:
        """Return W b, for a matrix W with W^T W = C^-1."""

    def solve_system(self, b: Array) -> Array:
        """Return C^-1 b."""

    def compute_precision_diagonal(self) -> Array:
        """Return the diagonal of C^-1."""


class CholeskyFactor:
    """Holds L^-1, from which solves, the diagonal of C^-1 and predictions are computed.

    Args:
        covariance: C, which is overwritten.
        jitters: The diagonal increments to try in turn, as fractions of the mean variance.

    Raises:
        SingularError: If C is not finite, or is singular with the last jitter.
    """

    def __init__(self, covariance: Array, jitters: Sequence[float] = RELATIVE_JITTERS) -> None:
        matrix = np.asfortranarray(covariance.T)
        diagonal, norm = matrix.diagonal().copy(), lapack.dlange("1", matrix)
        if not math.isfinite(norm):
            raise SingularError("the kernel matrix has values that are not finite")
        for relative_jitter in jitters:
            self.jitter = relative_jitter * compute_mean(diagonal)
            np.fill_diagonal(matrix, diagonal + self.jitter)
            # The strict upper triangle is untouched, so it can restore C after a failed attempt.
            matrix, failed = lapack.dpotrf(matrix, lower=True, clean=False, overwrite_a=True)
            reciprocal = 0.0 if failed else lapack.dpocon(matrix, norm, uplo="L")[0]
            if reciprocal > sys.float_info.epsilon:
                break
            for column in range(len(matrix)):
                matrix[column + 1 :, column] = matrix[column, column + 1 :]
        else:
            raise NotPositiveDefiniteError(self.jitter)
        self.condition_number = 1 / reciprocal
        self.log_determinant = 2 * float(np.log(matrix.diagonal()).sum())
        self._inverse = _invert_triangle(matrix)
        _clear_upper_triangle(self._inverse)

    def whiten_values(self, b: Array) -> Array:
        """Return L^-1 b, for a vector or a matrix."""
        if b.size == len(b):  # For one column, trmm is several times slower.
            return np.asarray(blas.dtrmv(self._inverse, b.ravel(), lower=True)).reshape(b.shape)
        return np.asarray(blas.dtrmm(1.0, self._inverse, b, lower=True))

    def solve_system(self, b: Array) -> Array:
        """Return C^-1 b, for a vector."""
        return np.asarray(blas.dtrmv(self._inverse, self.whiten_values(b), lower=True, trans=1))

    def compute_precision(self) -> Array:
        return np.asarray(self._inverse.T @ self._inverse)

    def compute_precision_diagonal(self) -> Array:
        return np.asarray(np.einsum("ij,ij->j", self._inverse, self._inverse))

    def compute_leave_group_out(self, residual: Array, groups: Indices) -> LeaveGroupOut:
        """Predict each group G from the others. `groups` holds the group index of each target.

        With P = C^-1, the errors are P[G, G]^-1 alpha[G] and their covariance is P[G, G]^-1. This
        is the least-squares regression of L^-1 r on L^-1[:, G]. It is solved by QR, because
        replicates with little noise make P[G, G] ill-conditioned.
        """
        error, variance, group_nll = np.empty((3, len(residual)))
        whitened = self.whiten_values(residual)
        for rows in _iterate_group_batches(groups):
            q, r = np.linalg.qr(self._inverse.T[rows].swapaxes(1, 2))
            r_inverse = np.linalg.inv(r)
            z = whitened @ q
            error[rows] = np.matvec(r_inverse, z)
            variance[rows] = np.square(r_inverse).sum(axis=2)
            log_diagonal = np.log(np.abs(r.diagonal(axis1=1, axis2=2)))
            group_nll[rows] = (z**2 / 2 - log_diagonal).sum(axis=1, keepdims=True)
        return LeaveGroupOut(error, variance, group_nll)


def _invert_triangle(matrix: Array) -> Array:
    """Invert the lower triangle in place, if `matrix` is in Fortran order."""
    if len(matrix) not in _SPLIT_INVERSION_SIZES:
        return np.asarray(lapack.dtrtri(matrix, lower=True, overwrite_c=True)[0])
    half = len(matrix) // 2
    first = matrix[:half, :half] = _invert_triangle(matrix[:half, :half])
    second = matrix[half:, half:] = _invert_triangle(matrix[half:, half:])
    product = blas.dtrmm(-1.0, first, matrix[half:, :half], side=1, lower=True)
    matrix[half:, :half] = blas.dtrmm(1.0, second, product, lower=True, overwrite_b=True)
    return matrix


def _clear_upper_triangle(matrix: Array) -> None:
    """Zero the strict upper triangle a few columns at a time, so that the mask stays small."""
    for start in range(0, len(matrix), len(_UPPER_MASK)):
        columns = matrix[:, start : start + len(_UPPER_MASK)]
        size = columns.shape[1]
        columns[:start] = 0
        np.copyto(columns[start : start + size], 0.0, where=_UPPER_MASK[:size, :size])


def compute_cholesky(covariance: Array, jitter: float = 0.0) -> Array:
    """Return the lower Cholesky factor of `covariance` with `jitter` added to its diagonal.

    Raises:
        NotPositiveDefiniteError: If there is none.
    """
    if jitter:
        covariance = covariance + jitter * np.eye(len(covariance))
    factor, failed = lapack.dpotrf(covariance, lower=True)  # A wrapper can double the time.
    if failed or not math.isfinite(factor.trace()):
        raise NotPositiveDefiniteError(jitter)
    return np.asarray(factor)


def invert_covariance(covariance: Array) -> tuple[Array, float]:
    """Return C^-1 and log det C. Both are NaN if C is not positive definite.

    This omits the jitter and condition estimate of `CholeskyFactor`, for the inner loop of a fit.
    """
    try:
        factor = compute_cholesky(covariance)
    except NotPositiveDefiniteError:
        return np.full_like(covariance, np.nan), math.nan
    log_determinant = 2 * float(np.log(factor.diagonal()).sum())
    inverse = _invert_triangle(factor)
    return inverse.T @ inverse, log_determinant


def compute_log_marginal_likelihood(factor: Factor, residual: Array) -> float:
    """Return log N(r; 0, C), eq. 2.30."""
    squared_norm = float(np.square(factor.whiten_values(residual)).sum())
    return -0.5 * (squared_norm + factor.log_determinant + len(residual) * math.log(2 * math.pi))


def compute_leave_one_out(factor: Factor, residual: Array) -> tuple[Array, Array]:
    """Return the error and variance of predicting each target from the others, eq. 5.12."""
    variance = 1 / factor.compute_precision_diagonal()
    return factor.solve_system(residual) * variance, variance


def _iterate_group_batches(groups: Indices) -> Iterator[Indices]:
    """Yield (k, size) arrays with the row indices of k groups of equal size."""
    order = groups.argsort(kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    for size in np.unique(sizes).tolist():
        rows = order[sizes == size].reshape(-1, size)
        batch_size = max(1, _MAX_BATCH_COLUMNS // size)
        for start in range(0, len(rows), batch_size):
            yield rows[start : start + batch_size]


def compute_posterior_update(
    factor: CholeskyFactor, residual: Array, cross: Array
) -> tuple[Array, Array]:
    """Return the shift of the prior mean and the reduction of its variance, eq. 2.25 and 2.26."""
    whitened = factor.whiten_values(cross)
    return np.einsum("ij,i->j", whitened, factor.whiten_values(residual)), np.square(whitened).sum(
        0
    )
