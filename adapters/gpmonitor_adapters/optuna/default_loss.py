"""Minimizes GPSampler's default loss in NumPy.

On a few dozen trials, nearly all of the time of Optuna's own fit is the overhead of torch. This
takes the same optimizer steps without it, in under half of the time of the general `MapFitter`.

A point holds the logarithms of the d inverse squared length scales, of the kernel scale, and of
the noise variance above its minimum.
"""

import math

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs
from scipy.optimize import minimize

from gpmonitor.adapter import Array, Mask

GRADIENT_TOLERANCE = 1e-2  # as in GPSampler
NOISE_OFFSET_FRACTION = 0.99  # of the minimum noise, which Optuna subtracts from an initial noise
MAX_ROW_COUNT = 500  # Limits memory, which is n x n x d.


def minimize_default_loss(
    x: Array, y: Array, is_categorical: Mask, minimum_noise: float, *, is_deterministic: bool
) -> tuple[Array, float, float] | None:
    """Return the inverse squared length scales, the kernel scale and the noise variance.

    Returns:
        None if `y` has more than `MAX_ROW_COUNT` rows, or the optimization fails.
    """
    row_count, input_count = x.shape
    if row_count > MAX_ROW_COUNT:
        return None
    differences = np.square(x[:, None] - x).reshape(-1, input_count)
    differences[:, is_categorical] = differences[:, is_categorical] > 0
    identity = np.eye(row_count)

    def compute_loss(point: Array) -> tuple[float, Array]:
        values = np.exp(point)
        precisions, scale = values[:-2], values[-2]
        excess_noise = 0.0 if is_deterministic else values[-1]
        noise = minimum_noise + excess_noise
        distance = np.sqrt(5 * (differences @ precisions)).reshape(row_count, row_count)
        decay = scale * np.exp(-distance)
        kernel = decay * (1 + distance + distance**2 / 3)
        factor, status = dpotrf(kernel + noise * identity, lower=True)
        if status:
            raise np.linalg.LinAlgError("The covariance matrix is not positive definite.")
        inverse, _ = dpotrs(factor, identity, lower=True)
        alpha = inverse @ y
        weights = (inverse - alpha[:, None] * alpha) / 2  # dNLL/dt = vdot(weights, dC/dt)
        nll = np.log(factor.diagonal()).sum() + y @ alpha / 2
        # The negative log priors; the last two are Gamma(2, 1) and Gamma(1.1, 30).
        penalty = 0.1 * (1 / precisions + precisions).sum()
        penalty += scale - point[-2] + 30 * noise - 0.1 * math.log(noise)
        slopes = -5 / 6 * (weights * decay * (1 + distance)).ravel() @ differences
        gradient = np.empty_like(point)
        gradient[:-2] = (slopes + 0.1) * precisions - 0.1 / precisions
        gradient[-2] = np.vdot(weights, kernel) + scale - 1
        gradient[-1] = (weights.trace() + 30 - 0.1 / noise) * excess_noise
        return nll + penalty, gradient

    noise_offset = NOISE_OFFSET_FRACTION * minimum_noise
    start = np.append(np.zeros(input_count + 1), math.log(1 - noise_offset))
    options = {"gtol": GRADIENT_TOLERANCE}
    try:
        with np.errstate(all="ignore"):
            result = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options)
    except np.linalg.LinAlgError:
        return None
    values = np.exp(result.x)
    noise = minimum_noise + (0.0 if is_deterministic else values[-1])
    return (values[:-2], values[-2], noise) if result.success else None
