"""The functions of each study and split."""

import numpy as np

from benchmarks.alerts.functions import HELD_OUT, TUNING, Function

SPLITS = {"tuning": TUNING, "held-out": HELD_OUT}
FIRST_SEEDS = {"tuning": 30_000, "held-out": 40_000}
MAX_SMALL_DIMENSION = 5
GENERATED_DIMENSIONS = (4, 5, 4, 5, 4, 5)


def get_detection_functions(split: str) -> dict[str, Function]:
    """Return the rough functions, and the smooth ones with 6 to 20 inputs."""
    return {
        name: function
        for name, function in SPLITS[split].items()
        if function.kind == "rough"
        or (function.kind == "smooth" and function.dim > MAX_SMALL_DIMENSION)
    }


def get_recovery_functions(split: str) -> dict[str, Function]:
    """Return the smooth functions with 2 to 5 inputs, and generated ones with 4 and 5."""
    functions = {
        name: function
        for name, function in SPLITS[split].items()
        if function.kind == "smooth" and function.dim <= MAX_SMALL_DIMENSION
    }
    for seed, dimension in enumerate(GENERATED_DIMENSIONS, FIRST_SEEDS[split]):
        functions[f"well{dimension}-{seed}"] = make_rotated_well(dimension, seed)
    return functions


def make_rotated_well(dimension: int, seed: int) -> Function:
    """Return one Gaussian well with random axes.

    With several optima, the one that a campaign happens to find affects regret more than a fault.
    """
    rng = np.random.default_rng(seed)
    center = rng.uniform(0.15, 0.85, dimension)
    rotation = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]
    axes = rotation * np.exp(rng.uniform(0, 1.5, dimension))  # the range of `wells`
    return Function(
        dimension, "smooth", lambda u: -np.exp(-np.square((u - center) @ axes).sum(1)), -1.0
    )
