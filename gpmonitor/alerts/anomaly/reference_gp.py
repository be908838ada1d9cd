"""The reference GP, which is the same for every host.

The host's GP cannot test the data, because it refits around a fault. The reference kernel is the
sum of a Matérn 5/2 kernel, a rough Matérn 3/2 kernel with shorter length scales, an additive
kernel, a nugget that exact repeats share, a constant, and measurement noise.

theta  (d + 5,)  log length scales, then the log variances of the smooth, rough and additive
                 kernels, the nugget and the noise, for values divided by `scale`
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.series import Series
from gpmonitor.gp.fitting import compute_likelihood_terms, minimize_loss
from gpmonitor.kernels import compute_correlation, compute_correlation_and_derivative
from gpmonitor.utils.arrays import Array, Indices, compute_median

NOISE_FLOOR_VARIANCE = 1e-4  # errors below 1% of the scale are not evidence
ADDITIVE_LENGTHSCALE = 0.4
ROUGH_DISTANCE_FACTOR = 15.0  # on the rough kernel's squared distances
LOG_LENGTHSCALE_PRIOR_SD = 0.9
LOG_VARIANCE_PRIOR_MEANS = (0.0, -6.0, -2.0, -7.5, -5.0)
LOG_VARIANCE_PRIOR_SDS = (2.5, 2.0, 3.0, 3.0, 4.0)
PRIOR_BOUND_Z = 4.0
_INITIAL_LOG_NUGGET_VARIANCE = -3.0
_CONSTANT_VARIANCE = 1.0
_ADDITIVE_WEIGHT_FACTOR = 0.25  # makes the inputs' weights sum to 1 at the prior mean
_VARIANCE_COUNT = len(LOG_VARIANCE_PRIOR_MEANS)


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """`theta`, and the scale in the outcome's units to which its variances refer."""

    theta: Array
    scale: float

    def rescale_theta(self, scale: float) -> Array:
        """Return the `theta` of the same GP for values divided by `scale`."""
        theta = self.theta.copy()
        theta[-_VARIANCE_COUNT:] += 2 * math.log(self.scale / scale)
        mean, sd = get_prior(len(theta) - _VARIANCE_COUNT)
        return np.clip(theta, mean - PRIOR_BOUND_Z * sd, mean + PRIOR_BOUND_Z * sd)


def get_prior(dimension: int) -> tuple[Array, Array]:
    """Return the mean and the SD of the normal prior of `theta`."""
    means = [math.log(0.5 * math.sqrt(dimension))] * dimension + [*LOG_VARIANCE_PRIOR_MEANS]
    sds = [LOG_LENGTHSCALE_PRIOR_SD] * dimension + [*LOG_VARIANCE_PRIOR_SDS]
    return np.array(means), np.array(sds)


@lru_cache(maxsize=4)
def _index_pairs(count: int) -> tuple[Indices, Indices, Indices]:
    """Return the rows and columns of a lower triangle, and each matrix element's index in it."""
    rows, columns = np.nonzero(np.tri(count, dtype=bool))
    pair_indices = np.empty((count, count), dtype=np.intp)
    pair_indices[rows, columns] = pair_indices[columns, rows] = np.arange(len(rows))
    return rows, columns, pair_indices


def _compute_weights(theta: Array) -> Array:
    """Return the inverse squared length scales."""
    return np.exp(-2 * theta[:-_VARIANCE_COUNT])


@lru_cache(maxsize=2)
def get_reference_gp(series: Series, scale: float) -> ReferenceGP:
    """Return a `ReferenceGP` that consecutive tests of the same rows share."""
    return ReferenceGP(series, scale)


class ReferenceGP:
    """The reference GP on the rows of `series`, with values in units of `scale`.

    Kernels are evaluated once for each unordered pair of rows, as flat arrays.
    """

    def __init__(self, series: Series, scale: float) -> None:
        self.series = series
        self.scale = scale
        self.center = float(np.sort(series.values)[len(series) // 2])
        limit = thresholds.CLIP_SD * scale
        self.targets: Array = np.clip(series.values - self.center, -limit, limit) / scale
        self._known_noise = np.square(np.minimum(np.sqrt(series.noise_variances), limit) / scale)
        rows, columns, self._pair_indices = _index_pairs(len(series))
        differences = series.inputs.T.take(rows, axis=1)
        differences -= series.inputs.T.take(columns, axis=1)
        differences *= differences
        differences[list(series.categorical)] = differences[list(series.categorical)] > 0
        self._squared_differences = differences  # (d, pairs)
        scaled_differences = differences / ADDITIVE_LENGTHSCALE**2
        self._additive_kernels = compute_correlation(scaled_differences, math.inf)
        self._is_same_setting = series.setting_ids[rows] == series.setting_ids[columns]
        self._function_covariances: dict[bytes, Array] = {}
        self._prior_mean, self._prior_sd = get_prior(series.inputs.shape[1])

    def compute_noise_variances(self, theta: Array) -> Array:
        """Return the (n,) variances of the measurement noise."""
        return self._known_noise + math.exp(theta[-1]) + NOISE_FLOOR_VARIANCE

    def compute_function_covariance(self, theta: Array) -> Array:
        """Return the (n, n) covariance of the noise-free function. Do not modify it."""
        if (key := theta.tobytes()) not in self._function_covariances:
            self._function_covariances[key] = self._sum_terms(theta, self._compute_terms(theta)[0])
        return self._function_covariances[key]

    def compute_covariance(self, theta: Array) -> Array:
        """Return the (n, n) covariance of the observations."""
        noise = np.diag(self.compute_noise_variances(theta))
        return self.compute_function_covariance(theta) + noise

    def compute_scaled_distances(self, theta: Array) -> Array:
        """Return the (n, n) distances between the rows, in length scales."""
        squared = _compute_weights(theta) @ self._squared_differences
        return np.asarray(np.sqrt(squared)[self._pair_indices])

    def compute_log_prior(self, theta: Array) -> float:
        """Return the log prior density of `theta`, up to a constant."""
        return -0.5 * float(np.square((theta - self._prior_mean) / self._prior_sd).sum())

    def _compute_terms(self, theta: Array) -> tuple[Array, Array]:
        """Return the smooth, rough, additive and nugget kernels, each at a variance of 1.

        The second result is -2 times the covariance's derivative by the squared distance.
        """
        weights = _compute_weights(theta)
        squared = weights @ self._squared_differences
        smooth, smooth_slope = compute_correlation_and_derivative(squared, 2.5)
        rough, slope = compute_correlation_and_derivative(squared * ROUGH_DISTANCE_FACTOR, 1.5)
        slope *= ROUGH_DISTANCE_FACTOR * math.exp(theta[-4])
        slope += math.exp(theta[-5]) * smooth_slope
        additive = (_ADDITIVE_WEIGHT_FACTOR * weights) @ self._additive_kernels
        return np.array([smooth, rough, additive, self._is_same_setting]), slope

    def _sum_terms(self, theta: Array, terms: Array) -> Array:
        variances = np.exp(theta[-_VARIANCE_COUNT:-1])
        return np.asarray((variances @ terms + _CONSTANT_VARIANCE)[self._pair_indices])

    def compute_loss_and_gradient(
        self, theta: Array, added: Array | float = 0.0, coupling: Array | float = 1.0
    ) -> tuple[float, Array]:
        """Return the negative log posterior of `theta` and its gradient.

        The covariance is `coupling * kernel + noise + added`, elementwise.
        """
        terms, slope = self._compute_terms(theta)
        covariance = coupling * self._sum_terms(theta, terms) + added
        covariance.flat[:: len(covariance) + 1] += self.compute_noise_variances(theta)
        likelihood = compute_likelihood_terms(covariance, self.targets)
        sensitivity = np.bincount(
            self._pair_indices.ravel(), (likelihood.weights * coupling).ravel()
        )

        variances = np.exp(theta[-_VARIANCE_COUNT:])
        by_weight = self._squared_differences @ (sensitivity * slope)
        additive_variance = variances[2] * _ADDITIVE_WEIGHT_FACTOR
        by_weight -= 2 * additive_variance * (self._additive_kernels @ sensitivity)
        by_variance = variances * [*(terms @ sensitivity), likelihood.weights.trace()]
        gradient = 0.5 * np.concatenate([_compute_weights(theta) * by_weight, by_variance])
        gradient += (theta - self._prior_mean) / self._prior_sd**2
        return likelihood.nll - self.compute_log_prior(theta), gradient

    def _get_initial_theta(self) -> Array:
        """Return the prior mean, with the noise that exact repeats show if there are any.

        A search from the prior mean alone can settle on a rough function's variation as noise.
        """
        theta = self._prior_mean.copy()
        _, first_rows, groups = np.unique(
            self.series.setting_ids, return_index=True, return_inverse=True
        )
        differences = np.delete(self.targets - self.targets[first_rows][groups], first_rows)
        if len(differences):
            variance = compute_median(np.square(differences)) + NOISE_FLOOR_VARIANCE
            theta[-2:] = _INITIAL_LOG_NUGGET_VARIANCE, math.log(variance)
        return theta

    def fit_theta(
        self, start: Array | None = None, added: Array | float = 0.0, coupling: Array | float = 1.0
    ) -> Array:
        """Return the maximum a posteriori `theta`, searched from `start` if it is given."""
        mean, sd = self._prior_mean, self._prior_sd

        def compute_objective(whitened: Array) -> tuple[float, Array]:
            loss, gradient = self.compute_loss_and_gradient(mean + sd * whitened, added, coupling)
            return loss, gradient * sd

        whitened, _ = minimize_loss(
            compute_objective,
            ((self._get_initial_theta() if start is None else start) - mean) / sd,
            [(-PRIOR_BOUND_Z, PRIOR_BOUND_Z)] * len(mean),
            max_iterations=30,
            loss_tolerance=3e-4,
        )
        return mean + sd * whitened
