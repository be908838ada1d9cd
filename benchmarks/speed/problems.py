"""Synthetic objectives and data. This imports only NumPy, because timed processes load it."""

from collections.abc import Callable, Sequence

import numpy as np

MAX_ACTIVE_INPUTS = 6
NOISE_SD = 0.05


def make_function(d: int, seed: int, outcome_count: int = 1) -> Callable[[np.ndarray], np.ndarray]:
    """Return a random smooth function on the unit cube, with an SD near 1."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(d, outcome_count, 8)) * 3 / np.sqrt(min(d, MAX_ACTIVE_INPUTS))
    weights[MAX_ACTIVE_INPUTS:] = 0
    phases = rng.uniform(0, 2 * np.pi, (outcome_count, 8))
    return lambda x: np.cos(np.tensordot(x, weights, 1) + phases).sum(-1) / 2


def make_objective(d: int, seed: int) -> Callable[[Sequence[float]], float]:
    """Return a noisy objective of one point."""
    function = make_function(d, seed)
    rng = np.random.default_rng(seed)
    return lambda x: float(function(np.array([x]))[0, 0] + NOISE_SD * rng.normal())


def make_optuna_objective(d: int, seed: int):
    objective = make_objective(d, seed)
    return lambda trial: objective([trial.suggest_float(f"x{i}", 0, 1) for i in range(d)])


def sample_data(n: int, d: int, seed: int, outcome_count: int = 1) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.random((n, d))
    noise = NOISE_SD * rng.normal(size=(n, outcome_count))
    return x, make_function(d, seed, outcome_count)(x) + noise
