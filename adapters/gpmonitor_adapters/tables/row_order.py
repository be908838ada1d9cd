"""Determines the replay order of a table's rows, and which rows are pending."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from pandas import Series

from gpmonitor.adapter import Array, Indices
from gpmonitor_adapters.tables.order_columns import OrderKey, is_monotonic

# Value changes between adjacent rows, as a fraction of those expected in a random order. A search
# that converges to one value has about 0.5, because its shuffled values would also repeat.
MAX_BLOCKED_CHANGE_FRACTION = 0.15
MIN_EXPECTED_CHANGES = 8  # With fewer, any order can occur by chance.


@dataclass(frozen=True)
class RowOrder:
    finished_rows: Indices  # In replay order.
    pending_rows: Indices
    is_chronological: bool | None  # None if it is assumed.
    note: str


def determine_row_order(
    columns: Mapping[str, Array],
    outcome_names: Collection[str],
    is_finished: NDArray[np.bool_],
    *,
    key: OrderKey | None,
    counter: OrderKey | None,
    in_order: bool | None,
) -> RowOrder:
    """Return the replay order. The unfinished rows after the last finished one are pending.

    Args:
        columns: The values of the inputs and outcomes.
        outcome_names: The outcomes among `columns`.
        is_finished: Whether each row has a result or is marked as failed.
        key: The column that gives the order of measurement.
        counter: The run numbers, which give the order in which the rows were entered.
        in_order: The option of `open_table`.
    """
    rows = np.arange(len(is_finished)) if counter is None else np.argsort(counter.values)
    if key is not None:
        return _order_by_key(columns, is_finished, key, rows)
    finished_rows, pending_rows = _split_pending_rows(rows, is_finished)
    sort_column = _find_sort_column(columns, finished_rows) if in_order is None else None
    if sort_column is None and in_order is not False:
        basis = "the rows" if counter is None else counter.column.name
        note = f"The order of {basis} is taken as the order of measurement."
        return RowOrder(finished_rows, pending_rows, in_order, note)
    if sort_column in outcome_names:  # Sorting by a result moves the failed trials to the end.
        finished_rows = rows
        pending_rows = rows[:0]
    arrangement = f"are arranged by {sort_column}, not" if sort_column else "are not"
    note = (
        f"The rows {arrangement} in order of measurement, so they are replayed in a fixed random "
        "order, and changes over time are not evaluated. See the options order_by and in_order."
    )
    return RowOrder(_shuffle_rows(columns, finished_rows), pending_rows, False, note)


def _order_by_key(
    columns: Mapping[str, Array], is_finished: NDArray[np.bool_], key: OrderKey, rows: Indices
) -> RowOrder:
    if is_monotonic(key.values):
        # A date or batch number is often written only in the first row of its group.
        times = Series(key.values).ffill().bfill().to_numpy()
    else:
        is_unknown = np.isnan(key.values)
        if (invalid_rows := np.flatnonzero(is_unknown & is_finished)).size:
            raise key.column.make_error(
                int(invalid_rows[0]),
                "the row's position in the order of measurement is unknown. Fill in the cell, or "
                "set the option in_order instead.",
            )
        times = np.where(is_unknown, np.finfo(float).max, key.values)
    if (np.diff(times[rows]) <= 0).all() and np.ptp(times):  # Newest first, also within a group.
        rows = rows[::-1]
    finished_rows, pending_rows = _split_pending_rows(
        rows[np.argsort(times[rows], stable=True)], is_finished
    )
    is_tie = np.diff(times[finished_rows]) == 0
    # Rows with equal keys keep their order, unless that order comes from sorting.
    if _find_sort_column(columns, rows) or any(
        _is_sorted_within_groups(values[finished_rows], is_tie) for values in columns.values()
    ):
        shuffled = _shuffle_rows(columns, finished_rows)
        finished_rows = shuffled[np.argsort(times[shuffled], stable=True)]
    note = f"The trials are replayed in order of {key.column.name}."
    return RowOrder(finished_rows, pending_rows, True, note)


def _split_pending_rows(rows: Indices, is_finished: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    end = np.flatnonzero(is_finished[rows])[-1] + 1
    return rows[:end], rows[end:]


def _find_sort_column(columns: Mapping[str, Array], rows: Indices) -> str | None:
    """Return a column by which `rows` are sorted, or blocked as in a factorial design."""
    for name, column in columns.items():
        values = column[rows][np.isfinite(column[rows])]
        frequencies = np.unique(values, return_counts=True)[1] / max(len(values), 1)
        expected_changes = len(values) * (1 - frequencies @ frequencies)
        change_count = np.count_nonzero(np.diff(values))
        is_blocked = change_count < MAX_BLOCKED_CHANGE_FRACTION * expected_changes
        if expected_changes >= MIN_EXPECTED_CHANGES and (is_monotonic(values) or is_blocked):
            return name
    return None


def _is_sorted_within_groups(values: Array, is_tie: NDArray[np.bool_]) -> bool:
    with np.errstate(invalid="ignore"):
        increments = np.diff(values)[is_tie]
    counts = ((increments > 0).sum(), (increments < 0).sum())
    return bool(min(counts) == 0 and max(counts) >= MIN_EXPECTED_CHANGES)


def _shuffle_rows(columns: Mapping[str, Array], rows: Indices) -> Indices:
    """Return a permutation of `rows` that depends on their values, not on their order."""
    sorted_rows = rows[np.lexsort([values[rows] for values in columns.values()])]
    return sorted_rows[np.random.default_rng(0).permutation(len(rows))]
