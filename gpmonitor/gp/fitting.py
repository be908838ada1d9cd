"""The optimizer of all hyperparameter fits, and the gradient of the marginal likelihood."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from gpmonitor.gp.linalg import invert_covariance
from gpmonitor.utils.arrays import Array

_FAILED_LOSS = 1e12  # Replaces a non-finite loss, so that the line search backtracks.


class LikelihoodTerms(NamedTuple):
    """The negative log marginal likelihood (NLL) of residuals r under a covariance C.

    For any hyperparameter t of C, dNLL/dt = vdot(weights, dC/dt) / 2 (Rasmussen & Williams 2006,
    eq. 5.9). For a constant mean, it is -sum(alpha).
    """

    nll: float  # Without the constant n/2 log(2 pi).
    weights: Array  # (n, n), C^-1 - alpha alpha^T
    alpha: Array  # (n,), C^-1 r


def compute_likelihood_terms(covariance: Array, residual: Array) -> LikelihoodTerms:
    """Return the NLL of `residual` under `covariance`, which includes noise, and its gradient."""
    precision, log_determinant = invert_covariance(covariance)
    alpha = precision @ residual
    weights = np.subtract(precision, alpha[:, None] * alpha, out=precision)
    return LikelihoodTerms(0.5 * float(residual @ alpha + log_determinant), weights, alpha)


def minimize_loss(
    compute_loss: Callable[[Array], tuple[float, Array]],
    start: Array,
    bounds: Sequence[tuple[float, float]],
    *,
    max_iterations: int,
    loss_tolerance: float,
    gradient_tolerance: float = 1e-5,
) -> tuple[Array, float]:
    """Minimize a loss by L-BFGS-B.

    Args:
        compute_loss: Returns the loss and its gradient. The loss is NaN or infinite on failure.
        start: The initial point.
        bounds: The lower and upper bound of each coordinate.
        max_iterations: SciPy's `maxiter`.
        loss_tolerance: SciPy's `ftol`.
        gradient_tolerance: SciPy's `gtol`.

    Returns:
        The final point and its loss, which is infinite if no point had a finite loss.
    """

    def compute_finite_loss(point: Array) -> tuple[float, Array]:
        loss, gradient = compute_loss(point)
        return (loss, gradient) if math.isfinite(loss) else (_FAILED_LOSS, np.zeros_like(point))

    options = {"maxiter": max_iterations, "ftol": loss_tolerance, "gtol": gradient_tolerance}
    with np.errstate(all="ignore"):
        result = minimize(
            compute_finite_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
    return result.x, math.inf if result.fun == _FAILED_LOSS else float(result.fun)
