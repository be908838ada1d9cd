"""Brute-force references for the Pareto set and the hypervolume of losses."""

from itertools import combinations

import numpy as np


def compute_brute_force_hypervolume(losses, reference):
    """Apply inclusion-exclusion to the boxes of all subsets of rows."""
    return sum(
        (-1) ** (size + 1) * (reference - np.max(subset, axis=0)).clip(0).prod()
        for size in range(1, len(losses) + 1)
        for subset in combinations(losses, size)
    )


def find_brute_force_pareto_rows(losses):
    return [
        not any((other <= row).all() and (other < row).any() for other in losses) for row in losses
    ]
