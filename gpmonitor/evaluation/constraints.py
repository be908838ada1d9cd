"""Evaluates the `constraints` label on the rows of a raw model."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
lazy from scipy.spatial import KDTree

from gpmonitor.campaign import Observations, Outcome
from gpmonitor.surrogate import Fit
from gpmonitor.utils.arrays import Array

ROUNDING_TOLERANCE_ULPS = 4
INPUT_TOLERANCE_FRACTION = 1e-6  # of each input's range


def is_constrained(outcome: Outcome) -> bool:
    return outcome.lower_bound > -math.inf or outcome.upper_bound < math.inf


def mark_feasible_rows(
    fit: Fit, limits: Mapping[str, tuple[float, float]]
) -> dict[str, Observations]:
    """Set `feasible` on the data of each outcome. An unmeasured constraint is not met."""
    models = {gp.data.outcome.name: gp for gp in fit}
    data = {name: gp.data for name, gp in models.items()}
    for constraint, (lower, upper) in limits.items():
        gp = models[constraint]
        # Values are recovered through the outcome transform, so one on the limit is rounded.
        dtype = np.float32 if gp.description.get("dtype") == "float32" else np.float64
        magnitude = np.abs(gp.data.values[np.isfinite(gp.data.values)]).max(initial=0)
        tolerance = (
            0
            if gp.has_user_data
            else ROUNDING_TOLERANCE_ULPS * float(np.finfo(dtype).eps) * magnitude
        )
        for name, observations in data.items():
            values = get_values_at(gp.data, observations.inputs)
            feasible = (lower - tolerance <= values) & (values <= upper + tolerance)
            if observations.feasible is not None:
                feasible &= observations.feasible
            data[name] = replace(observations, feasible=feasible)
    return data


def get_values_at(source: Observations, inputs: Array) -> Array:
    """Return the values of `source` at `inputs`, NaN where it has none, as in a list of models."""
    if source.inputs.shape[1] != inputs.shape[1]:
        return np.full(len(inputs), np.nan)
    if np.array_equal(source.inputs, inputs):
        return source.values
    scale = np.ptp(np.vstack([source.inputs, inputs]), axis=0)
    scale[scale == 0] = 1
    known = source.inputs / scale
    queried = inputs / scale
    if known.shape == queried.shape and np.abs(known - queried).max() <= INPUT_TOLERANCE_FRACTION:
        return source.values
    matches = KDTree(known).query_ball_point(queried, INPUT_TOLERANCE_FRACTION, p=np.inf)
    return np.array([source.values[rows].mean() if rows else np.nan for rows in matches])
