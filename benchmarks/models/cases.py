"""Data sets for BoTorch's default GP: some that it suits, and some with a planted mismatch."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from botorch import test_functions as standard
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch import ExactMarginalLogLikelihood
from scipy import stats

import gpmonitor
from benchmarks.alerts.functions import FUNCTIONS, make_botorch_function, scale_to_bounds
from gpmonitor.comparison.candidates import IDENTITY, LOG, get_candidate_transforms
from gpmonitor.kernels import Stationary

HOLDOUT_SIZE = 500


@dataclass(frozen=True)
class Case:
    kind: str
    dim: int
    size: int
    evaluate: Callable  # of points and a generator
    noise: float = 0.0  # as a fraction of the function's SD
    stated: float | None = None  # the SD that the model is given, divided by the true one


@dataclass(frozen=True, eq=False)
class Sample:
    x: np.ndarray
    y: np.ndarray
    variance: float | None
    test: tuple[np.ndarray, np.ndarray]

    @classmethod
    def from_case(cls, name, case, seed):
        rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        design = stats.qmc.LatinHypercube(case.dim, seed=rng).random(case.size)
        x = np.vstack([design, rng.random((HOLDOUT_SIZE, case.dim))])
        clean = case.evaluate(x, rng)
        sd, n = case.noise * clean.std(), case.size
        y = clean + rng.normal(0, sd, len(x))
        return cls(x[:n], y[:n], case.stated and (case.stated * sd) ** 2, (x[n:], y[n:]))

    @property
    def tensors(self):
        y = torch.tensor(self.y)[:, None]
        stated = None if self.variance is None else torch.full_like(y, self.variance)
        return {"train_X": torch.tensor(self.x), "train_Y": y, "train_Yvar": stated}

    @property
    def bounds(self):
        return {f"x{i}": (0, 1) for i in range(self.x.shape[1])}

    def fit_default_model(self):
        torch.manual_seed(0)
        model = SingleTaskGP(**self.tensors)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        return model

    def compute_nlpd(self, model, transform=IDENTITY):
        """Return the hold-out NLPD, which is infinite outside the domain of `transform`."""
        x, y = self.test
        with np.errstate(all="ignore"):
            transformed = eval(transform.code.format(m="np", y="y"))
            jacobian = -0.5 * np.mean(np.log(eval(transform.variance_divisor.format(y="y"))))
        if not np.isfinite(transformed).all():
            return math.inf
        is_inside = transform == LOG  # the model has it; the others are applied by hand
        (outcome,) = gpmonitor.diagnose(
            model, test=(x, y if is_inside else transformed)
        ).outcomes.values()
        return outcome.metrics["test_nlpd"] - (0 if is_inside else jacobian)

    def compute_nlpd_after_advice(self, advice, lines):
        """Return the NLPD of the model that the generated code builds."""
        names = self.tensors
        exec(lines, names)
        named = [
            t
            for t in get_candidate_transforms(self.y)
            if f" of {t.name}," in advice.partition(". ")[0]
        ]
        return self.compute_nlpd(names["model"], *named)


def make_fixed_function(function):
    return lambda x, rng: function.evaluate(x)


def make_gp_sampler(smoothness, shortest, longest):
    """Return a sampler of a GP with log-uniform length scales, and a mean of 0 or 6."""

    def evaluate(x, rng):
        lengths = np.exp(rng.uniform(math.log(shortest), math.log(longest), x.shape[1]))
        covariance = Stationary(lengths, smoothness).at(x)[1] + 1e-8 * np.eye(len(x))
        return rng.choice([0, 6]) + np.linalg.cholesky(covariance) @ rng.normal(size=len(x))

    return evaluate


def goldstein_price(u, rng):
    a, b = scale_to_bounds(u, (-2, 2), (-2, 2))
    first = 19 - 14 * a + 3 * a**2 - 14 * b + 6 * a * b + 3 * b**2
    second = 18 - 32 * a + 12 * a**2 + 48 * b - 36 * a * b + 27 * b**2
    return (1 + (a + b + 1) ** 2 * first) * (30 + (2 * a - 3 * b) ** 2 * second)


def creases(u, rng):
    return np.abs(np.sin(5 * u + rng.uniform(0, 3, u.shape[1]))) @ 0.5 ** np.arange(u.shape[1])


SKEWED, ROUGH, NOISE, WELL_SPECIFIED = "no log", "rough", "wrong stated noise", "well specified"
TUNING = {
    "beale2": Case(SKEWED, 2, 40, make_fixed_function(make_botorch_function(standard.Beale()))),
    "creases2": Case(ROUGH, 2, 60, creases),
    "matern32_2": Case(ROUGH, 2, 60, make_gp_sampler(1.5, 0.3, 1.0)),
    "camel2_understated": Case(NOISE, 2, 40, make_fixed_function(FUNCTIONS["camel2"]), 0.2, 1 / 4),
    "wells3_overstated": Case(NOISE, 3, 40, make_fixed_function(FUNCTIONS["wells3"]), 0.1, 6),
    "hartmann3_overstated": Case(NOISE, 3, 40, make_fixed_function(FUNCTIONS["hartmann3"]), 0.1, 5),
    "rbf3": Case(WELL_SPECIFIED, 3, 20, make_gp_sampler(math.inf, 0.2, 1.5), 0.15),
    "rbf2": Case(WELL_SPECIFIED, 2, 15, make_gp_sampler(math.inf, 0.2, 1.0), 0.1),
    "rbf3_stated": Case(WELL_SPECIFIED, 3, 30, make_gp_sampler(math.inf, 0.2, 1.0), 0.2, 1),
    "rbf5": Case(WELL_SPECIFIED, 5, 30, make_gp_sampler(math.inf, 0.3, 2.0), 0.1),
    "rbf4": Case(WELL_SPECIFIED, 4, 50, make_gp_sampler(math.inf, 0.3, 2.0), 0.1),
}
HELD_OUT = {
    "goldstein_price2": Case(SKEWED, 2, 40, goldstein_price),
    "ackley2": Case(ROUGH, 2, 60, make_fixed_function(make_botorch_function(standard.Ackley(2)))),
    "matern12_2": Case(ROUGH, 2, 60, make_gp_sampler(0.5, 0.5, 2.0)),
    "branin2_understated": Case(
        NOISE, 2, 40, make_fixed_function(FUNCTIONS["branin2"]), 0.2, 1 / 5
    ),
    "branin2_overstated": Case(NOISE, 2, 40, make_fixed_function(FUNCTIONS["branin2"]), 0.1, 5),
    "rbf2_stated": Case(WELL_SPECIFIED, 2, 40, make_gp_sampler(math.inf, 0.2, 1.0), 0.1, 1),
    "rbf3_few": Case(WELL_SPECIFIED, 3, 24, make_gp_sampler(math.inf, 0.2, 1.5), 0.1),
    "rbf4_noisy": Case(WELL_SPECIFIED, 4, 60, make_gp_sampler(math.inf, 0.3, 1.5), 0.3),
    "rbf6": Case(WELL_SPECIFIED, 6, 40, make_gp_sampler(math.inf, 0.4, 3.0), 0.1),
}


def format_proportion(flags):
    """Return the proportion of true `flags`, with its 95% Wilson interval."""
    low, high = stats.binomtest(int(sum(flags)), len(flags)).proportion_ci(method="wilson")
    return f"{sum(flags)}/{len(flags)}, {np.mean(flags):.0%} ({low:.0%} to {high:.0%})"
