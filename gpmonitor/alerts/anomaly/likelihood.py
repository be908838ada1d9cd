"""A heavy-tailed likelihood in which the function can be locally rough.

Each observation is predicted from the earlier ones. The prediction's variance has a function part,
which is zero at a measured setting, and a noise part. An observation belongs to one of several
regimes that multiply these parts, and it probably shares the regime of its earlier neighbors. A
large error is therefore plausible far from earlier trials or near other large errors, and is
implausible beside trials that were predicted well.
"""

import numpy as np
from scipy.linalg import lapack

from gpmonitor.alerts.anomaly.reference_gp import ReferenceGP
from gpmonitor.gp.linalg import compute_cholesky
from gpmonitor.utils.arrays import Array

# Columns: the multipliers of the function's variance and of the noise variance, and the prior
# probability. Rounded from a maximum-likelihood fit to forecasts in fault-free campaigns.
REGIMES = np.array(
    [
        (0.3, 0.6, 0.55),
        (1.0, 1.0, 0.15),
        (4.0, 1.0, 0.24),
        (20.0, 1.0, 0.025),
        (150.0, 1.0, 0.01),
        (2.0, 5.0, 0.025),
    ]
)
NEIGHBOR_WEIGHT = 0.8  # of the neighbors' regimes, against the prior probabilities
NEIGHBOR_DECAY_LENGTHSCALES = 0.3
_JITTER_VARIANCE = 1e-6


class RoughnessLikelihood:
    """The likelihood of `model`'s targets at fixed hyperparameters `theta`.

    Args:
        coupling: (n, n) factors on the kernel. Zeros make two rows' functions independent.
    """

    def __init__(self, model: ReferenceGP, theta: Array, coupling: Array | float = 1.0) -> None:
        self.theta = theta
        self._targets = model.targets
        self._log_prior = model.compute_log_prior(theta)
        kernel = coupling * model.compute_function_covariance(theta)
        self.covariance = kernel + np.diag(model.compute_noise_variances(theta))
        self._factor = compute_cholesky(self.covariance)
        kernel.flat[:: len(kernel) + 1] += _JITTER_VARIANCE
        function_variances = compute_cholesky(kernel).diagonal()[:, None] ** 2
        noise_variances = self._factor.diagonal()[:, None] ** 2 - function_variances
        self._variances = function_variances * REGIMES[:, 0] + noise_variances * REGIMES[:, 1]

        closeness = -model.compute_scaled_distances(theta) / NEIGHBOR_DECAY_LENGTHSCALES
        weights = np.tril(np.exp(np.maximum(closeness, -300)), -1)
        weights[1:] *= NEIGHBOR_WEIGHT / weights[1:].sum(axis=1, keepdims=True)
        self._neighbor_weights = weights
        self._prior_weights = (1 - weights.sum(axis=1, keepdims=True)) * REGIMES[:, 2]

    def compute_log_posterior(self, added: Array | None = None) -> float:
        """Return the log likelihood plus the log prior of `theta`, up to a constant.

        Args:
            added: The (n, n) covariance of the errors that a fault adds to the observations.
        """
        factor = self._factor if added is None else compute_cholesky(self.covariance + added)
        errors = lapack.dtrtrs(factor, self._targets, lower=True)[0] * factor.diagonal()
        added_variances = np.maximum(factor.diagonal() ** 2 - self._factor.diagonal() ** 2, 0)
        variances = self._variances + added_variances[:, None]
        log_densities = -0.5 * (errors[:, None] ** 2 / variances + np.log(variances))
        peaks = log_densities.max(axis=1, keepdims=True)
        densities = np.exp(log_densities - peaks)
        memberships = densities * REGIMES[:, 2]
        memberships /= memberships.sum(axis=1, keepdims=True)
        probabilities = self._prior_weights + self._neighbor_weights @ memberships
        mixture = (probabilities * densities).sum(axis=1)
        return float(np.log(mixture).sum() + peaks.sum()) + self._log_prior
