"""The rule `at_boundary`."""

from dataclasses import replace

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.coverage import is_best_in_lowest_decades
from gpmonitor.alerts.exclusions import resolve_if_excluded
from gpmonitor.campaign import Parameter, scale_to_unit
from gpmonitor.metrics.input_cache import get_unit_inputs
from gpmonitor.utils.arrays import Array
from gpmonitor.utils.text import format_list

MIN_OBSERVATIONS = 15
MIN_OBSERVATIONS_PER_DIMENSION = 3
BEST_TRIAL_COUNT = 3
BOUNDARY_RANGE_FRACTION = 0.01
INTERIOR_RANGE_FRACTION = 0.05
MIN_RELATIVE_IMPORTANCE = 0.3  # As a fraction of the mean importance.
INTEGER_TOLERANCE = 1e-9


def check_at_boundary(rule_input: RuleInput) -> RuleResult:
    """Fire if the best observations are on a bound of an important parameter."""
    data = rule_input.observations
    dimension = len(data.parameters)
    min_observations = max(MIN_OBSERVATIONS, MIN_OBSERVATIONS_PER_DIMENSION * dimension)
    if not rule_input.is_sole_objective:
        return Resolution("it is no longer the only objective.")
    alert = rule_input.open_alerts.get("at_boundary")
    if len(data.values) < (BEST_TRIAL_COUNT if alert else min_observations):
        return resolve_if_excluded(rule_input, "at_boundary")
    if not alert and not any(parameter.bounded for parameter in data.parameters):
        return None
    losses = data.compute_losses()
    best_rows = np.argsort(losses)[:BEST_TRIAL_COUNT]
    if not np.isfinite(losses[best_rows]).all():
        return Resolution(f"fewer than {BEST_TRIAL_COUNT} results are feasible and finite.")
    x = get_unit_inputs(data)[best_rows]
    for column, parameter in enumerate(data.parameters):
        if is_best_in_lowest_decades(data, column):
            # 1% of such a range can be orders of magnitude above its lower bound.
            values = np.maximum(data.inputs[best_rows][:, [column]], parameter.low)
            log_x = scale_to_unit([replace(parameter, log=True)], values)
            x[:, column] = np.minimum(log_x[:, 0], 0.5)
    distances = np.minimum(x, 1 - x)
    is_lower = (x[0] < 1 - x[0]).tolist()

    def can_extend(column: int) -> bool:
        parameter = data.parameters[column]
        return _can_extend_bound(parameter, data.inputs[:, column], is_lower=is_lower[column])

    if alert is not None:
        columns = [
            column
            for column, parameter in enumerate(data.parameters)
            if parameter.name in alert.parameters and can_extend(column)
        ]
        if (distances[:, columns] > INTERIOR_RANGE_FRACTION).all():
            return Resolution("the best results are now inside the bounds.")
    is_at_bound = np.maximum(distances.max(axis=0), np.ptp(x, axis=0)) <= BOUNDARY_RANGE_FRACTION
    bounds = {}
    for column in np.flatnonzero(is_at_bound).tolist():
        parameter = data.parameters[column]
        importance = rule_input.current.metrics.get(f"importance/{parameter.name}", 1)
        if importance >= MIN_RELATIVE_IMPORTANCE / dimension and can_extend(column):
            side, value = (
                ("lower", parameter.low) if is_lower[column] else ("upper", parameter.high)
            )
            bounds[parameter.name] = f"the {side} bound of {parameter.name} ({value:g})"
    if not bounds:
        return resolve_if_excluded(rule_input, "at_boundary")
    return Finding(
        f"the {BEST_TRIAL_COUNT} best results are at {format_list(list(bounds.values()))}.",
        "Better settings may lie beyond. Widen the range if that is possible and safe.",
        data.trials[best_rows].tolist(),
        list(bounds),
    )


def _can_extend_bound(parameter: Parameter, values: Array, *, is_lower: bool) -> bool:
    """Return False for a fixed input, a category, a flag, and a count's lower bound of 0 or 1."""
    values = values[np.isfinite(values)]
    if not parameter.bounded or parameter.choices is not None:
        return False
    if parameter.low == parameter.high or len(np.unique(values)) < 2:
        return False
    # A raw model does not declare its integer inputs, so the values decide.
    is_integer = bool(np.allclose(values, values.round(), rtol=0, atol=INTEGER_TOLERANCE))
    is_binary = parameter.high - parameter.low == 1
    return not (is_integer and (is_binary or (is_lower and parameter.low in (0, 1))))
