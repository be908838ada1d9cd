"""The fitted GP that an adapter returns, as plain arrays that are detached from the host.

There are three spaces. *Inputs* and *values* are the user's. `encode` takes inputs to the
coordinates *x* that the kernel sees, and `to_model` takes values to the targets *y*.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from gpmonitor.campaign import Observations
from gpmonitor.likelihoods import Bernoulli, Discrete
from gpmonitor.transforms import OutcomeMap
from gpmonitor.utils.arrays import Array, Indices


class Prior(Protocol):
    """A GP prior without noise. It returns new arrays, which the caller may overwrite."""

    def at(self, x: Array) -> tuple[Array, Array]:
        """Return the mean (n,) and covariance (n, n)."""

    def between(self, x: Array, new: Array) -> tuple[Array, Array, Array]:
        """Return the mean (m,) and variance (m,) at `new`, and the covariance (n, m) with `x`."""


@dataclass(frozen=True, kw_only=True)
class Model:
    """The fields of every model of one outcome. It shares no memory with the host."""

    data: Observations
    encode: Callable[[Array], Array]
    to_model: OutcomeMap
    x: Array  # (n, k)
    y: Array  # (n,), as the host trained on them: clipped, if it clips
    lengthscales: Mapping[str, float] = field(default_factory=dict)  # on each unit range
    unavailable: Mapping[str, str] = field(default_factory=dict)  # reasons, by metric name
    description: Mapping[str, str] = field(default_factory=dict)
    # For rules. "unfitted": 1 if the hyperparameters are still at their starting values.
    # "span/<parameter>": the width of its range as the kernel sees it, where the user sets that.
    signs: Mapping[str, float] = field(default_factory=dict)
    has_user_data: bool = False  # whether `data` came from `train=`, so that its units are certain


@dataclass(frozen=True, kw_only=True)
class Regression(Model):
    """A prior with Gaussian noise. All noises are variances in model space, and they add up."""

    prior: Prior
    fitted_noise: float | Callable[[Array], Array] = 0.0  # one, or one for each row of an x
    stated_noise: Array | None = None  # (n,)
    min_stated_noise: float = 0.0  # the host raises a smaller stated variance to this
    outlier_noise: Array | None = None  # (n,), which new points do not have
    task_column: int | None = None  # of x: a new point's stated noise is then its task's mean

    def get_fitted_noise(self, x: Array) -> Array:
        fitted = self.fitted_noise
        return fitted(x) if callable(fitted) else np.full(len(x), fitted)

    def get_base_noise(self) -> Array:
        """Return the noise variance of each training point, without `outlier_noise`."""
        return self.get_fitted_noise(self.x) + (
            0.0 if self.stated_noise is None else self.stated_noise
        )

    def get_total_noise(self) -> Array:
        """Return the total noise variance of each training point."""
        return self.get_base_noise() + (0.0 if self.outlier_noise is None else self.outlier_noise)

    def get_stated_noise(self, new: Array) -> tuple[Array | float, float] | None:
        """Return the default known noise of the points `new`, and the minimum known noise."""
        if self.stated_noise is None:
            return None
        default = np.full(len(new), self.stated_noise.mean())
        if self.task_column is not None:
            tasks = self.x[:, self.task_column]
            for task in np.unique(tasks):
                default[new[:, self.task_column] == task] = self.stated_noise[tasks == task].mean()
        return default, self.min_stated_noise


@dataclass(frozen=True, kw_only=True)
class Exact(Regression):
    """An exact GP."""


@dataclass(frozen=True, kw_only=True)
class Ensemble(Model):
    """Exact GPs of the same targets. Each member applies its own encoding after `encode`."""

    members: Sequence[Exact]
    are_draws: bool  # from the hyperparameters' posterior, as opposed to separate fits


@dataclass(frozen=True, eq=False)
class Joint:
    """An exact GP of t outputs that are all measured at each of n points."""

    # The mean (nt,) and covariance (nt, nt) at n points, with each point's outputs side by side.
    prior_at: Callable[[Array], tuple[Array, Array]]
    y: Array  # (n, t)
    noise: Array  # (t, t), among the outputs at one point
    to_model: Sequence[OutcomeMap]


@dataclass(frozen=True, kw_only=True)
class Coupled(Model):
    """One output of a joint GP."""

    joint: Joint
    output: int


@dataclass(frozen=True)
class InducingValues:
    """q = N(mean, root root^T) at the inducing points. A root of zeros is a point estimate."""

    mean: Array
    root: Array  # lower triangular
    whitened: bool
    marginal_jitter: float = 0.0  # what the host adds to the variances of q(f)


@dataclass(frozen=True, kw_only=True)
class Sparse(Regression):
    """A GP with inducing points: variational if it has a q, else collapsed."""

    inducing: Array  # (m, k)
    jitter: float | None = None  # on their covariance; None: only as much as it needs
    q: InducingValues | None = None
    likelihood: Discrete | None = None  # in place of Gaussian noise
    quadrature_order: int = 20
    # Whether the host predicts as if each training point had the variance that Q lacks (FITC).
    corrects_diagonal: bool = False


@dataclass(frozen=True, kw_only=True)
class Pairwise(Model):
    """A Laplace approximation to the utility of the points `x`, learned from c comparisons."""

    prior: Prior
    pairs: Indices  # (c, 2), rows of x: the winner, then the loser
    utility: Array  # (n,), the posterior's mode
    whitened: Array  # (n,), chol(K)^-1 (utility - mean)
    weights: Array  # (n,), K^-1 (utility - mean)
    curvature: Array  # (c,), of each comparison's log likelihood, in the difference of utilities
    likelihood: Bernoulli  # of the difference of two utilities, times `scale`
    scale: float
    limit: float  # the host's fit clips the scaled difference to this


Surrogate = Exact | Ensemble | Coupled | Sparse | Pairwise
Fit = Sequence[Surrogate]  # one for each outcome that the host models
