"""Array types, and the conversion of users' numbers to arrays."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def as_array(values: Any) -> Array:
    """Return a float64 copy of an array, a nested list or a tensor on any device."""
    if hasattr(values, "detach"):
        values = (values if values.element_size() == 8 else values.cpu().double()).numpy(force=True)
    return np.array(values, dtype=np.float64)


def is_constant(values: Array) -> bool:
    """Return whether `values` differ only by rounding error."""
    low, high = float(values.min()), float(values.max())
    return high - low <= 4 * sys.float_info.epsilon * max(-low, high)


# For the few dozen values of a typical campaign, these are several times faster than NumPy's
# functions, which spend most of their time on argument handling.
def compute_mean(values: Array | Mask) -> float:
    return float(values.sum() / values.size)


def compute_std(values: Array) -> float:
    """Return the SD, with n as the divisor."""
    centered = values - compute_mean(values)
    return math.sqrt(centered @ centered / len(values))


def compute_median(values: Array) -> float:
    ordered = np.sort(values)
    return float((ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2)
