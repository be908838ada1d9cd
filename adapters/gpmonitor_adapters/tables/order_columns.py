"""Finds and parses the columns that record the order of measurement."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpmonitor.adapter import Array
from gpmonitor_adapters.tables import date_parsing, number_parsing
from gpmonitor_adapters.tables.column_roles import ID_SUFFIX
from gpmonitor_adapters.tables.table import CellError, Column, format_cell, split_words

MIN_SEQUENCE_LENGTH = 5  # Fewer distinct values can be the levels of a factor, or reagent lots.

_PREFIX = "(bo|opt|optimi[sz]ation|exp|experiment|experimental|campaign)?"
_ROUND_NAME = re.compile(
    rf"{_PREFIX}(round|iter|iteration|(run|measurement)?order|sequence|seq){ID_SUFFIX}?"
)
_BATCH_NAME = re.compile(rf"{_PREFIX}batch{ID_SUFFIX}?")
_PERIOD_NAME = re.compile(rf"{_PREFIX}(day|week|cycle|generation|gen|session){ID_SUFFIX}?")
_COUNTER_NAME = re.compile(rf"(trial|run|entry|exp|experiment){ID_SUFFIX}?|no|nr|number")
_NUMBERED_LABEL = re.compile(r"(\D*?)(\d{1,15})(?:[.,]0)?", re.ASCII)
_INITIAL_LABELS = {"init", "initial", "seed", "start"}
_UNRELATED_DATE_WORDS = {
    *("expiry", "expires", "expiration", "lot", "received", "purchase", "purchased", "opened"),
    *("due", "modified", "updated", "calibration", "calibrated"),
}


@dataclass(frozen=True)
class OrderKey:
    column: Column
    values: Array  # Increasing with time; NaN for an empty cell.


def is_monotonic(values: Array) -> bool:
    increments = np.diff(values[np.isfinite(values)])
    return bool((increments >= 0).all() or (increments <= 0).all())


def parse_order_column(column: Column, decimal: str | None) -> OrderKey:
    """Parse `column` as dates, numbers, or numbered labels such as B12."""
    if all(map(number_parsing.is_missing, column.cells)):
        raise column.make_error(0, "order_by must name a column of numbers or dates.")
    if date_parsing.is_date_column(column):
        return OrderKey(column, date_parsing.parse_dates(column))
    if (ordinals := _parse_ordinals(column)) is not None:
        return OrderKey(column, ordinals)
    if not number_parsing.is_numeric(column):
        return OrderKey(column, date_parsing.parse_dates(column))
    mark = decimal or number_parsing.infer_decimal_mark([column], None)
    numbers = number_parsing.parse_numbers(
        column, mark, is_explicit=bool(decimal), remedy="Correct the cell."
    )
    if not date_parsing.is_day_and_month(column) or is_monotonic(numbers):
        return OrderKey(column, numbers)
    dates = date_parsing.parse_dates(column)
    if is_monotonic(dates) or _is_consistent(dates, numbers):
        return OrderKey(column, dates)
    raise column.make_error(
        int(np.nanargmax(numbers)),
        "the values can be decimals or days and months. Write dates as 2026-01-31, or number "
        "the rows with integers.",
    )


def find_order_key(metadata: Sequence[Column], inputs: Sequence[Column]) -> OrderKey | None:
    """Return the column that gives the order of measurement, or None if there is none.

    Args:
        metadata: The columns that are neither outcomes nor inputs.
        inputs: The input columns.

    Raises:
        ValueError: If dates are invalid or ambiguous, or if two columns give different orders.
    """
    keys = []
    errors = []
    for column in metadata:
        if _is_measurement_date(column):
            try:
                keys.append(parse_order_column(column, None))
            except CellError as error:
                errors.append(error)
    for column in metadata:
        if key := parse_sequence_column(column, inputs):
            keys.append(key)
    keys = [key for key in keys if _count_levels(key.values) > 1]
    if not keys:
        if errors:
            raise errors[0]
        return None
    finest = max(keys, key=lambda key: _count_levels(key.values))
    if all(_is_consistent(finest.values, key.values) for key in keys):
        return finest
    if monotonic_keys := [key for key in keys if is_monotonic(key.values)]:
        return max(monotonic_keys, key=lambda key: _count_levels(key.values))
    raise ValueError(
        f"The columns {', '.join(repr(key.column.name) for key in keys)} give different orders of "
        "measurement. Select one with the option order_by."
    )


def find_run_counter(metadata: Sequence[Column]) -> OrderKey | None:
    """Return a column of unique run numbers, which restores the order of a re-sorted table."""
    for column in metadata:
        if _COUNTER_NAME.fullmatch("".join(split_words(column.name))) or column.name == "#":
            values = _parse_ordinals(column)
            if values is not None and _count_levels(values) == len(values):
                return OrderKey(column, values)
    return None


def _is_measurement_date(column: Column) -> bool:
    words = split_words(column.name)
    is_serial = words in (["date"], ["datetime"], ["timestamp"]) and number_parsing.is_numeric(
        column
    )
    return _UNRELATED_DATE_WORDS.isdisjoint(words) and (
        is_serial or date_parsing.is_date_column(column)
    )


def parse_sequence_column(column: Column, inputs: Sequence[Column]) -> OrderKey | None:
    """Return the key of a column that numbers batches, rounds or days, or None for any other."""
    name = "".join(split_words(column.name))
    if not any(pattern.fullmatch(name) for pattern in (_ROUND_NAME, _BATCH_NAME, _PERIOD_NAME)):
        return None
    values = _parse_ordinals(column)
    if values is None or column.is_categorical:
        return None
    levels = np.unique(values[np.isfinite(values)])
    if len(levels) < 2:
        return None
    is_consecutive = np.ptp(levels) < 2 * len(levels)  # Batch sizes such as 16, 32, 64 are not.
    is_long = len(levels) >= MIN_SEQUENCE_LENGTH
    if _ROUND_NAME.fullmatch(name):
        is_order = is_consecutive and (is_monotonic(values) or is_long or "round" in name)
    elif _BATCH_NAME.fullmatch(name):
        is_order = is_consecutive and (is_monotonic(values) or is_long)
    else:
        # In a time course, the day is an input and the other inputs repeat on each day.
        points = list(zip(*(other.cells for other in inputs if other is not column), strict=True))
        is_time_course = bool(inputs) and 2 * len(set(points)) <= len(points)
        is_order = is_long and is_monotonic(values) and not is_time_course
    return OrderKey(column, values) if is_order else None


def _parse_ordinals(column: Column) -> Array | None:
    """Return the integers of cells such as 3 or "round 3", or None if the column has others."""
    values = np.full(len(column.cells), np.nan)
    prefixes = set()
    for row, cell in enumerate(column.cells):
        text = format_cell(cell).casefold()
        if text in _INITIAL_LABELS:
            values[row] = -1
        elif (match := _NUMBERED_LABEL.fullmatch(text)) and match[1] != "-":
            prefixes.add(match[1].strip())
            values[row] = int(match[2])
        elif not number_parsing.is_missing(cell):
            return None
    return values if len(prefixes) == 1 else None


def _count_levels(values: Array) -> int:
    return len(np.unique(values[np.isfinite(values)]))


def _is_consistent(first: Array, second: Array) -> bool:
    """Return whether one row order is non-decreasing in both keys."""
    is_known = np.isfinite(first) & np.isfinite(second)
    order = np.lexsort([second[is_known], first[is_known]])
    return bool((np.diff(second[is_known][order]) >= 0).all())
