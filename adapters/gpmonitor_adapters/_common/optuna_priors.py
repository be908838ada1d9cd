"""The hyperpriors and initial values of Optuna's GPSampler. Tables are fitted with them too."""

import numpy as np

from gpmonitor.adapter import Array
from gpmonitor.comparison.toolkit import MIN_KNOWN_NOISE_VARIANCE, FitConfig, Hyperprior


def _make_gamma_prior(shape: float, rate: float, lower_bound: float = 0.0) -> Hyperprior:
    def compute_penalty(value: Array) -> tuple[Array, Array]:
        return rate * value - (shape - 1) * np.log(value), rate - (shape - 1) / value

    return Hyperprior(compute_penalty, start=1.0, lower_bound=lower_bound, power=1)


def _compute_lengthscale_penalty(lengthscale: Array) -> tuple[Array, Array]:
    return 0.1 * (lengthscale**2 + lengthscale**-2), 0.2 * (lengthscale - lengthscale**-3)


GP_SAMPLER_FIT_CONFIG = FitConfig(
    lengthscale=Hyperprior(_compute_lengthscale_penalty, start=1.0, power=-2),
    noise=_make_gamma_prior(1.1, 30, MIN_KNOWN_NOISE_VARIANCE),
    variance=_make_gamma_prior(2, 1),
    constant=None,
    averages_loss=False,
    tolerance=1e-2,
)
