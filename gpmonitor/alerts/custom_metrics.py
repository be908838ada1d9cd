"""User-defined metrics."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpmonitor.alerts.base import Errors, MakeHistory, collect_error
from gpmonitor.alerts.custom import RuleContext, validate_function, validate_name
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.history import HISTORY_COLUMNS
from gpmonitor.metrics.registry import is_built_in_metric
from gpmonitor.records import Assessment

type MetricFunction = Callable[[RuleContext], float | None]


def validate_metric_functions(functions: Any) -> dict[str, MetricFunction]:
    """Return the option `metrics={name: function}` as a dict.

    Raises:
        TypeError: If it is not a mapping from strings to functions of one argument.
        ValueError: If a name is empty or reserved.
    """
    validated = _validate_metric_names(functions)
    for name, function in validated.items():
        validate_function(f"metrics[{name!r}]", function)
    return validated


def validate_metric_values(values: Any) -> dict[str, float]:
    """Return the argument `metrics={name: value}` as floats, without None and non-finite values.

    Raises:
        TypeError: If it is not a mapping from strings to numbers.
        ValueError: If a name is empty or reserved.
    """
    numbers = {
        name: _convert_metric_value(name, value)
        for name, value in _validate_metric_names(values).items()
    }
    return {name: number for name, number in numbers.items() if math.isfinite(number)}


def compute_custom_metrics(
    functions: Mapping[str, MetricFunction],
    step: int,
    outcomes: Mapping[str, Assessment],
    campaign: CampaignData,
    make_history: MakeHistory | None = None,
) -> tuple[dict[str, Assessment], Errors]:
    """Call each function on each outcome. A function sees the metrics of those before it.

    Returns:
        The assessments with the new metrics, and each function's error or None. A metric without
        a finite value is listed in `unavailable`.
    """
    updated = dict(outcomes)
    errors: Errors = {}
    for name, function in functions.items():
        get_history = partial(make_history, dict(updated)) if make_history else None
        for outcome, current in updated.items():
            value = math.nan
            reason = "the metric function raised an error or returned a wrong type"
            with collect_error(errors, f"metric {name}"):
                result = function(RuleContext(step, outcome, current, campaign, get_history))
                value = _convert_metric_value(name, result)
                reason = f"the metric function returned {None if result is None else value}"
            if math.isfinite(value):
                updated[outcome] = replace(current, metrics=current.metrics | {name: value})
            elif name not in current.metrics:  # It may have been passed to `observe`.
                unavailable = current.unavailable | {name: reason}
                updated[outcome] = replace(current, unavailable=unavailable)
    return updated, errors


def _convert_metric_value(name: str, value: Any) -> float:
    """Return NaN for None. NumPy scalars and one-element tensors are accepted."""
    if value is None:
        return math.nan
    has_one_element = hasattr(value, "item") and math.prod(np.shape(value)) == 1
    number = value.item() if has_one_element else value
    if not hasattr(number, "__float__") or np.shape(number):
        raise TypeError(f"Metric {name!r} must be a number or None, got {value!r}.")
    return float(number)


def _validate_metric_names(metrics: Any) -> dict[str, Any]:
    if metrics is None:
        return {}
    if not isinstance(metrics, Mapping):
        raise TypeError(f"metrics must be a dict keyed by metric name, got {metrics!r}.")
    for name in metrics:
        validate_name("metric", name)
        if is_built_in_metric(name) or name in HISTORY_COLUMNS:
            raise ValueError(
                f"metrics: {name!r} is a built-in metric or history column. Choose another name."
            )
    return dict(metrics)
