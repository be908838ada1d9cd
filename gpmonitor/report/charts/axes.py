"""Chart axes: their ranges, ticks, and the mapping from values to positions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gpmonitor.utils.arrays import Array

MAX_TICK_INTERVALS = 6
MAX_MAGNITUDE = 1e300  # Differences of larger values can overflow.
PADDING_FRACTION = 1 / 16
# An axis is logarithmic if the values span this ratio and their median is near the low end.
LOG_MIN_SPAN_RATIO = 300
LOG_MIN_MEDIAN_RATIO = 30
# Up to this many values at each end are off scale if they are this many spans from the others.
MAX_OFF_SCALE_COUNT = 3
OFF_SCALE_SPANS = 10
VALUES_PER_OFF_SCALE_VALUE = 8


@dataclass(frozen=True)
class Axis:
    """An axis from `low` to `high`, which are base-10 exponents if `is_log`."""

    low: float
    high: float
    title: str = ""
    is_log: bool = False
    is_percent: bool = False
    is_integer: bool = False
    categories: Sequence[str] = ()  # the labels of the values 0, 1, 2, ...

    @classmethod
    def from_values(cls, values: ArrayLike, title: str = "", *, is_log: bool = False) -> Axis:
        """Return a padded axis that includes all `values` that it can represent."""
        coordinates = _to_coordinates(values, is_log)
        if not len(coordinates):
            return cls(0.0, 1.0, title)
        low, high = float(coordinates.min()), float(coordinates.max())
        padding = (high - low) * PADDING_FRACTION
        if padding < 1 / MAX_MAGNITUDE:
            padding = max(abs(low), 1.0) * PADDING_FRACTION
        return cls(low - padding, high + padding, title, is_log)

    @classmethod
    def from_observations(
        cls, values: ArrayLike, title: str = "", predictions: ArrayLike = ()
    ) -> Axis:
        """Return an axis that a few extreme `values` cannot flatten.

        `predictions` widen it by at most a quarter at each end.
        """
        distinct = np.unique(_to_coordinates(values, is_log=False))
        is_log = bool(
            len(distinct) > 4
            and distinct[0] > 0
            and distinct[-2] / LOG_MIN_SPAN_RATIO > distinct[1]
            and distinct[-2] / LOG_MIN_MEDIAN_RATIO > np.median(distinct)
        )
        coordinates = _to_coordinates(distinct, is_log)
        if count := min(MAX_OFF_SCALE_COUNT, len(coordinates) // VALUES_PER_OFF_SCALE_VALUE):
            low, high = coordinates[count], coordinates[-1 - count]
            limit = OFF_SCALE_SPANS * (high - low)
            coordinates = coordinates[(coordinates >= low - limit) & (coordinates <= high + limit)]
        extra = _to_coordinates(predictions, is_log)
        if len(coordinates) > 1:
            margin = np.ptp(coordinates) / 4
            extra = extra.clip(coordinates[0] - margin, coordinates[-1] + margin)
        return replace(cls.from_values(np.r_[coordinates, extra], title), is_log=is_log)

    @classmethod
    def from_steps(cls, numbers: Array, title: str) -> Axis:
        margin = 0.6 + (numbers[-1] - numbers[0]) / 100
        return cls(numbers[0] - margin, numbers[-1] + margin, title, is_integer=True)

    @classmethod
    def from_fractions(cls, title: str = "") -> Axis:
        return cls(-0.03, 1.03, title, is_percent=True)

    def to_fractions(self, values: ArrayLike) -> Array:
        """Return each value's position, which is outside [0, 1] if the value is off scale."""
        coordinates = np.asarray(values, dtype=float)
        with np.errstate(all="ignore"):
            if self.is_log:
                coordinates = np.log10(np.maximum(coordinates, 0))
            return np.asarray((coordinates - self.low) / (self.high - self.low))

    def compute_ticks(self) -> dict[float, str]:
        """Return the label of each tick by its value."""
        if self.categories:
            return {float(index): label for index, label in enumerate(self.categories)}
        format_tick: Callable[[float], str] = "{:.0%}".format if self.is_percent else "{:g}".format
        if self.is_log and self.high - self.low > 1:
            return {value: format_tick(value) for value in self._compute_log_ticks()}
        low, high = (10**self.low, 10**self.high) if self.is_log else (self.low, self.high)
        min_step = max((high - low) / MAX_TICK_INTERVALS, 1 if self.is_integer else 1e-305)
        magnitude = 10.0 ** math.floor(math.log10(min_step))
        step = next(m * magnitude for m in (1, 2, 5, 10, 20) if m * magnitude >= min_step)
        values = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
        if len(set(map(format_tick, values))) < len(values):
            format_tick = "{:.12g}".format
        return {value: format_tick(value) for value in values}

    def _compute_log_ticks(self) -> list[float]:
        stride = math.ceil((self.high - self.low) / MAX_TICK_INTERVALS)
        mantissas = (1, 3) if self.high - self.low < MAX_TICK_INTERVALS / 2 else (1,)
        exponents = range(math.floor(self.low), math.ceil(self.high), stride)
        values = [float(f"{m}e{exponent}") for exponent in exponents for m in mantissas]
        return [value for value in values if 0 <= self.to_fractions(value) <= 1]


def _to_coordinates(values: ArrayLike, is_log: bool) -> Array:
    array = np.asarray(values, dtype=float).ravel()
    array = array[np.abs(array) < MAX_MAGNITUDE]
    return np.asarray(np.log10(array[array > 0]) if is_log else array)
