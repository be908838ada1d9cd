"""Fits a stationary GP as a library would, with its priors, initial values and parameterization.

The posterior is often multimodal. A better optimizer would find a model that the user's library
then does not, so this module follows the library's optimization path.

theta  (k + 3,)  the k length scales (1 if shared), the signal variance, the noise, the constant
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpmonitor.gp.fitting import compute_likelihood_terms, minimize_loss
from gpmonitor.gp.merging import Replicates
from gpmonitor.kernels import Stationary, compute_correlation_and_derivative
from gpmonitor.metrics.replicates import group_equal_rows
from gpmonitor.utils.arrays import Array, Indices
from gpmonitor.utils.threads import limit_blas_threads

SMOOTHNESSES = {math.inf: "RBF", 2.5: "Matern 5/2", 1.5: "Matern 3/2"}
_VARIANCE, _NOISE, _CONSTANT = -3, -2, -1  # Indices into theta.
_MAX_ITERATIONS = 200
_LOSS_TOLERANCE = 1e-8


@dataclass(frozen=True)
class Kernel:
    """A Matérn kernel, or RBF at infinite smoothness."""

    smoothness: float
    is_shared: bool = False  # one length scale for all inputs

    def __str__(self) -> str:
        name = SMOOTHNESSES[self.smoothness]
        return f"{name} (shared length scale)" if self.is_shared else name


@dataclass(frozen=True)
class Hyperprior:
    """The prior and parameterization of one kind of hyperparameter.

    Attributes:
        penalty: Returns the negative log density of values, up to a constant, and its derivative.
        start: The initial value.
        lower_bound: The smallest allowed value.
        power: The optimizer's coordinate is log((value - lower_bound) ** power). If None, it is
            the value itself.
    """

    penalty: Callable[[Array], tuple[Array, Array]]
    start: float
    lower_bound: float = 0.0
    power: float | None = None

    def to_coordinate(self, value: float) -> float:
        return value if self.power is None else self.power * math.log(value - self.lower_bound)

    def to_values(self, coordinates: Array) -> tuple[Array, Array | float]:
        """Return the values at `coordinates`, and their derivatives."""
        if self.power is None:
            return coordinates, 1.0
        excess = np.exp(coordinates / self.power)
        return self.lower_bound + excess, excess / self.power


def make_log_normal_prior(mean: float, sd: float, lower_bound: float) -> Hyperprior:
    """Return a prior that starts at its mode. `mean` and `sd` are those of the logarithm."""

    def compute_penalty(value: Array) -> tuple[Array, Array]:
        log_value = np.log(value)
        z = (log_value - mean) / sd
        return log_value + 0.5 * z**2, (1 + (log_value - mean) / sd**2) / value

    return Hyperprior(compute_penalty, math.exp(mean - sd**2), lower_bound)


FLAT = Hyperprior(lambda value: (0 * value, 0 * value), start=0.0, lower_bound=-math.inf)


@dataclass(frozen=True)
class FitConfig:
    """How a library fits its hyperparameters.

    Attributes:
        lengthscale: The prior of each length scale, on the unit cube.
        noise: The prior of the noise variance, for standardized targets.
        variance: The prior of the signal variance. If None, it is fixed at 1.
        constant: The prior of the constant mean. If None, it is fixed at 0.
        averages_loss: Whether the loss is divided by the number of rows.
        tolerance: The gradient norm at which L-BFGS-B stops.
    """

    lengthscale: Hyperprior
    noise: Hyperprior
    variance: Hyperprior | None = None
    constant: Hyperprior | None = FLAT
    averages_loss: bool = True
    tolerance: float = 1e-5


@dataclass(frozen=True)
class MapFitter:
    """Finds the maximum a posteriori hyperparameters for inputs `x` and targets `y`."""

    x: Array
    y: Array
    kernel: Kernel
    known_noise: Array | None = None  # (n,). If None, the noise is fitted.
    categorical: tuple[int, ...] = ()  # Column indices.

    def fit(self, config: FitConfig) -> tuple[Stationary, float]:
        """Return the fitted prior and the fitted noise variance."""
        k = 1 if self.kernel.is_shared else self.x.shape[1]
        noise_prior = config.noise if self.known_noise is None else None
        scalar_priors = enumerate([config.variance, noise_prior, config.constant], k)
        free_parameters = [(config.lengthscale, slice(k))]
        free_parameters += [(prior, slice(i, i + 1)) for i, prior in scalar_priors if prior]
        loss_scale = len(self.y) if config.averages_loss else 1
        start = np.zeros(k + 3)
        lower_bounds = np.full(k + 3, -np.inf)
        for prior, indices in free_parameters:
            start[indices] = prior.to_coordinate(prior.start)
            if prior.power is None:
                lower_bounds[indices] = prior.lower_bound

        def compute_theta(coordinates: Array) -> tuple[Array, Array]:
            theta, jacobian = np.zeros((2, k + 3))  # The Jacobian stays 0 for fixed parameters.
            theta[_VARIANCE] = 1.0
            for prior, indices in free_parameters:
                theta[indices], jacobian[indices] = prior.to_values(coordinates[indices])
            return theta, jacobian

        def compute_loss(coordinates: Array) -> tuple[float, Array]:
            theta, jacobian = compute_theta(coordinates)
            loss, gradient = self.compute_nll_and_gradient(theta)
            for prior, indices in free_parameters:
                penalty, penalty_gradient = prior.penalty(theta[indices])
                loss += penalty.sum()
                gradient[indices] += penalty_gradient
            return loss / loss_scale, gradient * jacobian / loss_scale

        with limit_blas_threads():  # Each iteration uses the BLAS of both NumPy and SciPy.
            optimum, _ = minimize_loss(
                compute_loss,
                start,
                [(lower_bound, math.inf) for lower_bound in lower_bounds],
                max_iterations=_MAX_ITERATIONS,
                loss_tolerance=_LOSS_TOLERANCE,
                gradient_tolerance=config.tolerance,
            )
        theta, _ = compute_theta(optimum)
        return self._make_prior(theta), float(theta[_NOISE])

    def compute_nll_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """Return the negative log marginal likelihood, without n/2 log(2 pi), and its gradient.

        The GP is evaluated on the means of exact replicates. The deviations from those means
        depend only on the noise, and add a closed-form term.
        """
        x, y, counts, squared_deviation = self._replicate_statistics
        prior = self._make_prior(theta)
        correlation, derivative = compute_correlation_and_derivative(
            prior.compute_squared_distances(x, x), prior.smoothness
        )
        covariance = prior.variance * correlation
        known_noise = 0 if self.known_noise is None else self.known_noise
        np.fill_diagonal(covariance, prior.variance + theta[_NOISE] / counts + known_noise)
        nll, weights, alpha = compute_likelihood_terms(covariance, y - prior.constant)
        derivative *= weights
        # For each input, the sum over all pairs of `derivative` times their squared difference.
        sums = 2 * (derivative.sum(axis=0) @ x**2 - np.einsum("ij,ij->j", x, derivative @ x))
        for column in self.categorical:
            sums[column] = derivative[x[:, column, None] != x[:, column]].sum()
        sums *= prior.variance / prior.lengthscales**3
        gradient = np.empty_like(theta)
        gradient[:_VARIANCE] = sums.sum() if self.kernel.is_shared else sums
        gradient[_VARIANCE] = np.vdot(weights, correlation)
        gradient[_NOISE] = (weights.diagonal() / counts).sum()
        gradient[_CONSTANT] = -2 * alpha.sum()
        if replicate_count := len(self.y) - len(y):
            noise = theta[_NOISE]
            nll += 0.5 * (replicate_count * np.log(noise) + squared_deviation / noise)
            nll += 0.5 * np.log(counts).sum()
            gradient[_NOISE] += (replicate_count - squared_deviation / noise) / noise
        return nll, 0.5 * gradient

    @cached_property
    def _replicate_statistics(self) -> tuple[Array, Array, Indices, float]:
        """The distinct inputs, their mean targets and counts, and the sum of squared deviations."""
        if self.known_noise is not None:
            return self.x, self.y, np.ones(len(self.y), dtype=np.intp), 0.0
        replicates = Replicates(*group_equal_rows(self.x), noise=np.ones(len(self.y)))
        means, deviations = replicates.split_values(self.y)
        counts = np.bincount(replicates.groups)
        return self.x[replicates.first_rows], means, counts, float(deviations @ deviations)

    def _make_prior(self, theta: Array) -> Stationary:
        return Stationary(
            lengthscales=theta[:_VARIANCE] * np.ones(self.x.shape[1]),
            smoothness=self.kernel.smoothness,
            variance=theta[_VARIANCE],
            constant=theta[_CONSTANT],
            categorical=self.categorical,
        )
