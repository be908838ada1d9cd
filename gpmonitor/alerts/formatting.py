"""Formatting shared by the messages of several rules."""

import math
from collections.abc import Sequence

from gpmonitor.alerts.anomaly.thresholds import REPEAT_DISTANCE
from gpmonitor.campaign import Parameter
from gpmonitor.utils.arrays import Array
from gpmonitor.utils.text import format_list

MIN_DIGIT_COUNT = 4
MAX_DIGIT_COUNT = 17


def format_point(parameters: Sequence[Parameter], point: Array) -> str:
    """Return an encoded point as text, such as "heat = 0.5 and solvent = water".

    A missing value is omitted: the parameter is inactive, or the trial ended before it was set.
    """
    text = format_list(
        [
            f"{parameter.name} = {_format_number(parameter, value)}"
            if parameter.choices is None
            else f"{parameter.name} = {parameter.choices[int(value)]}"
            for parameter, value in zip(parameters, point, strict=True)
            if math.isfinite(value)
        ]
    )
    return text or "unknown settings"


def _format_number(parameter: Parameter, value: float) -> str:
    """Use enough digits that a trial at the printed value counts as a repeat."""
    span = parameter.high - parameter.low
    if parameter.log:
        span = value * math.log(parameter.high / parameter.low)
    for digit_count in range(MIN_DIGIT_COUNT, MAX_DIGIT_COUNT + 1):
        text = f"{value:.{digit_count}g}"
        if abs(float(text) - value) <= REPEAT_DISTANCE / 2 * (span or abs(value)):
            break
    return text
