"""Test functions on the unit cube, all to be minimized. Each maps (n, d) points to (n,) values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from botorch import test_functions as standard
from scipy.optimize import minimize


@dataclass(frozen=True)
class Function:
    dim: int
    kind: str  # smooth, rough or flat
    evaluate: Callable[[np.ndarray], np.ndarray]
    published_minimum: float | None = None

    @cached_property
    def sd(self) -> float:
        """The noise-free spread over the search space: the unit of noise and faults."""
        points = np.random.default_rng(0).random((20_000, self.dim))
        return float(self.evaluate(points).std()) or 1.0

    @cached_property
    def minimum(self) -> float:
        """As published, or else by local searches from the best of many random points."""
        if self.published_minimum is not None:
            return self.published_minimum
        points = np.random.default_rng(0).random((20_000, self.dim))
        starts = points[self.evaluate(points).argsort()[:30]]
        bounds = [(0, 1)] * self.dim
        return min(
            minimize(lambda u: self.evaluate(u[None])[0], start, bounds=bounds).fun
            for start in starts
        )

    def compute_regret(self, point) -> float:
        """How far the noise-free value is above the minimum, in SDs."""
        return float(self.evaluate(np.array([point]))[0] - self.minimum) / self.sd


def scale_to_bounds(u, *bounds):
    low, high = np.array(bounds, dtype=float).T
    return (low + u * (high - low)).T


def make_botorch_function(problem, kind="smooth"):
    def evaluate(u):
        x = scale_to_bounds(u, *problem.bounds.T.tolist()).T
        return problem.evaluate_true(torch.from_numpy(x).clamp(*problem.bounds)).numpy()

    return Function(problem.dim, kind, evaluate, problem._optimal_value)


def wells(dim, seed):
    """Four Gaussian wells of unequal depth and width."""
    rng = np.random.default_rng(seed)
    centers = rng.uniform(0.1, 0.9, (4, dim))
    sharpness = np.exp(rng.uniform(0, 3, (4, dim))) * (6 / dim) ** 0.7
    depths = np.array([1.0, 1.5, 2.5, 3.0])
    return Function(
        dim, "smooth", lambda u: -np.exp(-(sharpness * (u[:, None] - centers) ** 2).sum(2)) @ depths
    )


def himmelblau(u):
    a, b = scale_to_bounds(u, (-5, 5), (-5, 5))
    return (a**2 + b - 11) ** 2 + (a + b**2 - 7) ** 2


def camel(u):
    a, b = scale_to_bounds(u, (-2, 2), (-1, 1))
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2


def friedman(u):
    a, b, c, d, e = u.T[:5]
    return -(10 * np.sin(np.pi * a * b) - 20 * (c - 0.5) ** 2 + 10 * d + 5 * e)


def bowl(u):
    """A quadratic whose inputs matter less and less."""
    rank = np.arange(u.shape[1])
    return (u - (0.25 + 0.5 * (rank * 0.618 % 1))) ** 2 @ 0.7**rank


def ridges(u):
    rank = np.arange(u.shape[1])
    return np.sin(4 * u + rank) @ (1 / (1 + rank)) + u[:, 0] * u[:, 1]


def trid(u):
    x = scale_to_bounds(u, *[(-25, 25)] * 5)
    return ((x - 1) ** 2).sum(0) - (x[1:] * x[:-1]).sum(0)


def borehole(u):
    well, radius, upper, head, lower, foot, length, conductivity = scale_to_bounds(
        u, (0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110), (63.1, 116),
        (700, 820), (1120, 1680), (9855, 12_045),
    )  # fmt: skip
    log_ratio = np.log(radius / well)
    resistance = 1 + 2 * length * upper / (log_ratio * well**2 * conductivity) + upper / lower
    return -2 * np.pi * upper * (head - foot) / (log_ratio * resistance)


def flat(dim):
    return Function(dim, "flat", lambda u: np.zeros(len(u)))


TUNING = {
    "himmelblau2": Function(2, "smooth", himmelblau),
    "camel2": Function(2, "smooth", camel),
    "wells3": wells(3, seed=3),
    "hartmann4": make_botorch_function(standard.Hartmann(4)),
    "wells6": wells(6, seed=6),
    "friedman7": Function(7, "smooth", friedman),
    "bowl14": Function(14, "smooth", bowl),
    "styblinski3": make_botorch_function(standard.StyblinskiTang(3), "rough"),
    "ackley3": make_botorch_function(standard.Ackley(3), "rough"),
    "michalewicz5": make_botorch_function(standard.Michalewicz(5), "rough"),
    "flat3": flat(3),
    "flat5": flat(5),
}
HELD_OUT = {
    "branin2": make_botorch_function(standard.Branin()),
    "hartmann3": make_botorch_function(standard.Hartmann(3)),
    "trid5": Function(5, "smooth", trid),
    "hartmann6": make_botorch_function(standard.Hartmann(6)),
    "borehole8": Function(8, "smooth", borehole),
    "ridges20": Function(20, "smooth", ridges),
    "eggholder2": make_botorch_function(standard.EggHolder(), "rough"),
    "rastrigin3": make_botorch_function(standard.Rastrigin(3), "rough"),
    "levy4": make_botorch_function(standard.Levy(4), "rough"),
    "flat2": flat(2),
    "flat4": flat(4),
    "flat6": flat(6),
}
FUNCTIONS = TUNING | HELD_OUT
