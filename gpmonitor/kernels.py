"""The stationary priors that hosts use by default, in NumPy."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas
from scipy.spatial.distance import cdist

from gpmonitor.utils.arrays import Array

_BLOCK_ROWS = 100
_MAX_COLUMNS_FOR_CDIST = 12
_MAX_SQUARED_NORM = 1e3  # Bounds the cancellation error of the matrix product.


def compute_correlation(squared: Array, smoothness: float) -> Array:
    """Return the Matérn correlation (RBF at infinite `smoothness`). It overwrites `squared`."""
    if math.isinf(smoothness):
        squared *= -0.5
        return np.exp(squared, out=squared)
    squared *= 2 * smoothness
    r = np.sqrt(squared)
    polynomial = squared
    polynomial *= 1 / 3 if smoothness == 2.5 else 0
    if smoothness > 0.5:
        polynomial += r
    polynomial += 1
    polynomial *= np.exp(np.negative(r, out=r), out=r)
    return polynomial


def compute_correlation_and_derivative(squared: Array, smoothness: float) -> tuple[Array, Array]:
    """Return the correlation and -2 d(correlation) / d(`squared`), for a `smoothness` above 1/2."""
    if math.isinf(smoothness):
        correlation = np.exp(-0.5 * squared)
        return correlation, correlation.copy()
    r = np.sqrt(2 * smoothness * squared)
    decay = np.exp(-r)
    first_order = (1 + r) * decay
    if smoothness == 1.5:
        return first_order, 3 * decay
    return first_order + 5 / 3 * squared * decay, 5 / 3 * first_order


@dataclass(frozen=True)
class Stationary:
    """A constant mean and a Matérn or RBF kernel. Two different categories are one apart."""

    lengthscales: Array  # (d,)
    smoothness: float  # 0.5, 1.5, 2.5, or infinity for RBF
    variance: float = 1.0
    constant: float = 0.0
    categorical: tuple[int, ...] = ()  # columns

    def at(self, x: Array) -> tuple[Array, Array]:
        covariance = np.empty((len(x), len(x)))
        for start in range(0, len(x), _BLOCK_ROWS):  # Only the upper triangle is evaluated.
            stop = start + _BLOCK_ROWS
            covariance[start:stop, start:] = self._compute_covariance(x[start:stop], x[start:])
            covariance[stop:, start:stop] = covariance[start:stop, stop:].T
        return np.full(len(x), self.constant), covariance

    def between(self, x: Array, new: Array) -> tuple[Array, Array, Array]:
        ones = np.ones(len(new))
        return self.constant * ones, self.variance * ones, self._compute_covariance(x, new)

    def compute_squared_distances(self, a: Array, b: Array) -> Array:
        """Return the squared distances between the rows of `a` and `b`, in length scales."""
        weights = 1 / self.lengthscales
        weights[list(self.categorical)] = 0
        # Matérn 1/2 is not differentiable at 0, and would amplify rounding errors.
        squared = _compute_squared_distances(
            a * weights, b * weights, allow_rounding=self.smoothness > 0.5
        )
        for column in self.categorical:
            squared += (a[:, column, None] != b[:, column]) / self.lengthscales[column] ** 2
        return squared

    def _compute_covariance(self, a: Array, b: Array) -> Array:
        covariance = compute_correlation(self.compute_squared_distances(a, b), self.smoothness)
        covariance *= self.variance
        return covariance


def _compute_squared_distances(a: Array, b: Array, allow_rounding: bool) -> Array:
    """With many columns, a matrix product is several times faster, and accurate to 1e-12."""
    if allow_rounding and a.shape[1] > _MAX_COLUMNS_FOR_CDIST:
        center = a.mean(axis=0)
        left, right = a - center, b - center
        norms = np.einsum("ij,ij->i", left, left), np.einsum("ij,ij->i", right, right)
        if (np.concatenate(norms) < _MAX_SQUARED_NORM).all():
            # SciPy's BLAS, which also factorizes the result. NumPy's has another thread pool.
            squared: Array = blas.dgemm(-2.0, right.T, left.T, trans_a=True).T
            squared += norms[0][:, None]
            squared += norms[1]
            return np.maximum(squared, 0, out=squared)
    return np.asarray(cdist(a, b, "sqeuclidean"))
