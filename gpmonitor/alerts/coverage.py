"""The fraction of the search space that the trials cover.

A length scale can be long because a parameter was hardly varied or has the wrong scale, so a point
must also be close to the trials along each parameter, whatever the model has fitted.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from gpmonitor.alerts.base import RuleInput
from gpmonitor.campaign import Observations, Parameter, scale_to_unit
from gpmonitor.kernels import Stationary
from gpmonitor.metrics.input_cache import cache_by_inputs, get_unit_inputs
from gpmonitor.metrics.replicates import get_distinct_rows
from gpmonitor.utils.arrays import Array, Mask, compute_mean

BLOCK_ROWS = 5000  # Bounds memory, since a sparse model may have millions of rows.
SAMPLE_POINTS = 200
COVERAGE_RADIUS_LENGTHSCALES = 0.5
# As fractions of a parameter's range.
MAX_LENGTHSCALE = 2.0
MAX_COORDINATE_DISTANCE = 0.15
LOWER_END_FRACTION = 0.05

MIN_LOG_SCALE_RATIO = 100  # Of the upper bound to the lower bound.


def compute_coverage(rule_input: RuleInput) -> float | None:
    """Return the fraction of the search space near a trial, or None without length scales."""
    data = rule_input.observations
    metrics = rule_input.current.metrics
    lengthscales = [metrics.get(f"lengthscale/{p.name}", math.inf) for p in data.parameters]
    if min(lengthscales, default=math.inf) == math.inf:
        return None
    # A replicate leaves these rows unchanged, so its step finds their results in the cache.
    rows = get_distinct_rows(data)
    distinct = data if len(rows) == len(data.values) else data.select_rows(rows)
    points = _get_sample_points(distinct)
    is_covered = _find_points_near_trials(
        distinct, np.minimum(lengthscales, MAX_LENGTHSCALE), points
    )
    if not is_covered.any():  # The usual case in many dimensions.
        return 0.0
    is_covered &= _find_points_near_coordinates(distinct)
    for column, parameter in enumerate(data.parameters):
        if is_best_in_lowest_decades(data, column):
            log_x = scale_to_unit([replace(parameter, log=True)], distinct.inputs[:, [column]])
            is_covered &= _find_covered_coordinates(parameter, log_x[:, 0], points[:, column])
    return compute_mean(is_covered)


def is_wide_linear_range(parameter: Parameter) -> bool:
    """Return whether `parameter` spans orders of magnitude on a linear scale."""
    is_linear = parameter.choices is None and not parameter.log
    return is_linear and 0 < parameter.low * MIN_LOG_SCALE_RATIO <= parameter.high


def is_best_in_lowest_decades(data: Observations, column: int) -> bool:
    """Return whether the best trial is where a linear scale compresses orders of magnitude."""
    parameter = data.parameters[column]
    if not is_wide_linear_range(parameter) or (row := data.find_best_row()) is None:
        return False
    return bool(data.inputs[row, column] < LOWER_END_FRACTION * parameter.high)


def sample_search_space(parameters: Sequence[Parameter]) -> Array:
    """Return a fixed uniform sample on the unit range. A categorical holds its index."""
    points = _sample_unit_cube(len(parameters)).copy()
    for column, parameter in enumerate(parameters):
        if parameter.choices:
            points[:, column] = np.floor(points[:, column] * len(parameter.choices))
        elif parameter.low == parameter.high:
            points[:, column] = 0
        elif parameter.levels or parameter.is_integer:
            values = _sample_discrete_values(parameter, points[:, column])
            points[:, column] = scale_to_unit([parameter], values[:, None])[:, 0]
    return points


def _sample_discrete_values(parameter: Parameter, uniform: Array) -> Array:
    """Map `uniform` to levels or integers, with equal weights except for log-scaled integers."""
    if levels := parameter.levels:
        return np.asarray(np.take(levels, (uniform * len(levels)).astype(np.intp)), dtype=float)
    if parameter.log:
        low, high = parameter.low - 0.5, parameter.high + 0.5
        return parameter.round_values(low * (high / low) ** uniform)
    return parameter.low + np.floor(uniform * (parameter.high - parameter.low + 1))


@cache_by_inputs
def _get_sample_points(data: Observations) -> Array:
    return sample_search_space(data.parameters)


@cache_by_inputs
def _find_points_near_coordinates(data: Observations) -> Mask:
    """Return which sample points are close to some trial along each parameter."""
    x, points = get_unit_inputs(data), _get_sample_points(data)
    radius = MAX_COORDINATE_DISTANCE
    with np.errstate(invalid="ignore"):  # An infinite input gives NaN, which is not dense.
        gaps = np.diff(np.sort(x, axis=0), axis=0, prepend=-radius, append=1 + radius).max(axis=0)
    is_near = np.ones(len(points), dtype=bool)
    for column, (parameter, gap) in enumerate(zip(data.parameters, gaps.tolist(), strict=True)):
        is_dense = parameter.choices is None and gap < 1.99 * radius  # It covers the whole range.
        if not is_dense:
            is_near &= _find_covered_coordinates(parameter, x[:, column], points[:, column])
    return is_near


def _find_points_near_trials(data: Observations, lengthscales: Array, points: Array) -> Mask:
    x = get_unit_inputs(data)
    categorical = tuple(index for index, p in enumerate(data.parameters) if p.choices is not None)
    kernel = Stationary(lengthscales, math.inf, categorical=categorical)
    is_near = np.zeros(len(points), dtype=bool)
    for start in range(0, len(x), BLOCK_ROWS):
        squared_distances = kernel.compute_squared_distances(x[start : start + BLOCK_ROWS], points)
        is_near |= (squared_distances <= COVERAGE_RADIUS_LENGTHSCALES**2).any(axis=0)
    return is_near


def _find_covered_coordinates(parameter: Parameter, tried: Array, coordinates: Array) -> Mask:
    """Return which `coordinates` are close to a value in `tried`. A choice must have been tried."""
    radius = MAX_COORDINATE_DISTANCE if parameter.choices is None else 0
    tried = np.sort(tried)
    return tried.searchsorted(coordinates - radius) < tried.searchsorted(
        coordinates + radius, "right"
    )


@cache
def _sample_unit_cube(dimension: int) -> Array:
    return np.random.default_rng(0).random((SAMPLE_POINTS, dimension))
