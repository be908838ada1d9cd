"""Likelihoods of an observation y, given the latent value f."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from scipy.special import gammaln, log_expit, log_ndtr, xlogy

from gpmonitor.utils.arrays import Array, Mask
from gpmonitor.utils.text import format_unknown_choice


@dataclass(frozen=True)
class Gaussian:
    """y ~ N(f, variance). The variance is one number, or one for each observation."""

    variance: float | Array

    def log_density(self, y: Array, f: Array) -> Array:
        return -0.5 * ((y - f) ** 2 / self.variance + np.log(2 * math.pi * self.variance))


@dataclass(frozen=True)
class Bernoulli:
    """y is 1 with probability floor + (1 - 2 floor) link(f), and else 0.

    GPyTorch's probit has no floor. GPJax's is 0.001.
    """

    link: Literal["probit", "logit"] = "probit"
    floor: float = 0.0
    results: ClassVar = "labels, 0 or 1"

    def __post_init__(self) -> None:
        _check_link(self.link, ("probit", "logit"))

    def is_in_support(self, y: Array) -> Mask:
        return np.isin(y, (0, 1))

    def log_density(self, y: Array, f: Array) -> Array:
        log_probability = {"probit": log_ndtr, "logit": log_expit}[self.link]((2 * y - 1) * f)
        if not self.floor:
            return np.asarray(log_probability)
        return np.asarray(
            np.logaddexp(math.log(self.floor), math.log1p(-2 * self.floor) + log_probability)
        )


@dataclass(frozen=True)
class Poisson:
    """y ~ Poisson(link(f)). GPJax's link is exp, and GPyTorch's is softplus."""

    link: Literal["exp", "softplus"] = "exp"
    results: ClassVar = "counts: 0, 1, 2 and so on"

    def __post_init__(self) -> None:
        _check_link(self.link, ("exp", "softplus"))

    def is_in_support(self, y: Array) -> Mask:
        return np.asarray(np.isfinite(y) & (y == np.abs(y).round()))

    def compute_rate(self, f: Array) -> Array:
        return np.asarray(np.exp(f) if self.link == "exp" else np.logaddexp(0, f))

    def log_density(self, y: Array, f: Array) -> Array:
        rate = self.compute_rate(f)
        return np.asarray(xlogy(y, rate) - rate - gammaln(y + 1))


Discrete = Bernoulli | Poisson
Likelihood = Gaussian | Discrete


def _check_link(link: str, valid: tuple[str, ...]) -> None:
    if link not in valid:
        raise ValueError(format_unknown_choice("link", link, valid))
