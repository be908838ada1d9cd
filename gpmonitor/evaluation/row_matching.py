"""Matches the rows of a raw loop's data to those of its previous model."""

from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpmonitor.campaign import Observations
from gpmonitor.transforms import OutcomeMap
from gpmonitor.utils.arrays import Array, Indices, is_constant

MIN_ROWS_FOR_MONOTONICITY = 5  # 2 of the 120 orders of 5 unrelated results are monotonic
MIN_OVERLAP_FRACTION = 0.5  # of the smaller data set's rows
MAX_CORRECTED_FRACTION = 0.2  # of the matched rows
MIN_ROWS_FOR_RESCALING = 3  # any two results are an affine function of any other two


@dataclass(frozen=True)
class Overlap:
    """How a loop's data relate to its earlier data."""

    new_rows: Indices
    to_earlier: OutcomeMap  # for loops that standardize their results again for each fit

    @classmethod
    def from_rows(cls, inputs: Array, values: Array, data: Observations) -> Overlap | None:
        """Match `data` to the earlier `inputs` and `values`. Return None if they are unrelated."""
        if inputs.shape[1] != data.points.shape[1]:
            return None
        earlier_rows = _match_rows(np.c_[inputs, values], np.c_[data.points, data.values])
        is_matched = earlier_rows >= 0
        if is_matched.sum() < MIN_OVERLAP_FRACTION * min(len(inputs), len(data.inputs)):
            return None
        to_earlier = _fit_rescaling(data.values[is_matched], values[earlier_rows[is_matched]])
        if to_earlier is None:
            return None
        return cls(np.flatnonzero(~is_matched), to_earlier)


@dataclass(frozen=True)
class RowMatch:
    """Where each of a loop's earlier rows is in its current data."""

    current_rows: Indices  # (earlier,), -1 if no current row has these inputs
    is_unchanged: NDArray[np.bool_]  # (earlier,), whether the result is the same too
    has_overlap: bool  # whether `Overlap` accepts them as the same data

    @classmethod
    def from_rows(cls, inputs: Array, values: Array, data: Observations) -> RowMatch:
        earlier = np.column_stack([inputs, values])
        current = np.column_stack([data.points, data.values])
        if _is_prefix(earlier, current, get_rounding_tolerances(earlier)):
            return cls(np.arange(len(values)), np.ones(len(values), dtype=bool), has_overlap=True)
        current_rows = np.full(len(values), -1)
        if inputs.shape[1] == data.points.shape[1]:
            earlier_rows = _match_rows(earlier, current)
            current_rows[earlier_rows[earlier_rows >= 0]] = np.flatnonzero(earlier_rows >= 0)
        overlap = Overlap.from_rows(inputs, values, data)
        current_values = overlap.to_earlier.forward(data.values) if overlap else data.values
        is_close = np.abs(current_values[current_rows] - values) <= _get_tolerance(values)
        return cls(current_rows, (current_rows >= 0) & is_close, overlap is not None)


def is_same_loop(inputs: Array, values: Array, data: Observations) -> bool:
    """Whether `data` continue the earlier rows, perhaps as a subset or in other units."""
    match = RowMatch.from_rows(inputs, values, data)
    is_present = match.current_rows >= 0
    changed_count = (is_present & ~match.is_unchanged).sum()
    if match.has_overlap or changed_count < MAX_CORRECTED_FRACTION * is_present.sum():
        return True
    if _is_monotonic(values[is_present], data.values[match.current_rows[is_present]]):
        return True
    # The inputs may have been rescaled, or a parameter added: compare the results by position.
    count = min(len(values), len(data.values))
    earlier, current = values[:count], data.values[:count]
    is_equal = (np.abs(current - earlier) <= _get_tolerance(values)).all()
    return bool(is_equal) or _is_monotonic(earlier, current)


def _is_monotonic(earlier: Array, current: Array) -> bool:
    """Whether `current` is a monotonic function of `earlier`, on enough rows to rule out chance."""
    if len(np.unique(current)) < MIN_ROWS_FOR_MONOTONICITY or is_constant(earlier):
        return False
    differences, tolerance = np.diff(current[earlier.argsort()]), _get_tolerance(current)
    return bool((differences >= -tolerance).all() or (differences <= tolerance).all())


def _get_tolerance(values: Array) -> float:
    """Results are recovered from the model's targets, which may be float32."""
    return float(1e-5 * np.ptp(values) + 1e-6 * np.abs(values).max())


def restore_rounding(earlier: Array, current: Array, tolerance: Array) -> Array:
    """Return `current` with the exact values of `earlier`, if it begins with them.

    Results are recovered from standardized targets, so their rounding errors change with each new
    row. That would invalidate every fit that the rules have cached by content. Ties are preserved.
    """
    if not _is_prefix(earlier, current, tolerance):
        return current
    _, first_rows, groups = np.unique(current, return_index=True, return_inverse=True)
    return np.concatenate([earlier, current[len(earlier) :]])[first_rows[groups]]


def _is_prefix(earlier: Array, current: Array, tolerance: Array) -> bool:
    head = current[: len(earlier)]
    return head.shape == earlier.shape and bool((np.abs(head - earlier) <= tolerance).all())


def _match_rows(earlier: Array, current: Array) -> Indices:
    """Return the index in `earlier` of each row (inputs, then result) of `current`, or -1."""
    count = len(earlier)
    earlier_rows = np.full(len(current), -1)
    if _is_prefix(earlier, current, get_rounding_tolerances(earlier)):
        earlier_rows[:count] = np.arange(count)
        return earlier_rows
    ranks = _rank_columns(np.vstack([earlier, current]))
    # Results distinguish replicates. Corrected rows are then matched on their inputs alone.
    for keys in (ranks, ranks[:, :-1]):
        unmatched: dict[bytes, deque[int]] = defaultdict(deque)
        for row in np.setdiff1d(np.arange(count), earlier_rows):
            unmatched[keys[row].tobytes()].append(row)
        for row in np.flatnonzero(earlier_rows < 0):
            if candidates := unmatched[keys[count + row].tobytes()]:
                earlier_rows[row] = candidates.popleft()
    return earlier_rows


def _rank_columns(table: Array) -> Indices:
    """Rank each column's values. Values that differ only by rounding have the same rank."""
    order = table.argsort(axis=0)
    gaps = np.diff(np.take_along_axis(table, order, 0), axis=0, prepend=-np.inf)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, (gaps > get_rounding_tolerances(table)).cumsum(0), 0)
    return ranks


def get_rounding_tolerances(table: Array) -> Array:
    """Return each column's tolerance: data pass through transforms that may use float32."""
    finite = np.where(np.isfinite(table), table, 0)
    return np.asarray(np.minimum(4e-7 * np.abs(finite).max(0), 1e-4 * np.ptp(finite, axis=0)))


def _fit_rescaling(current: Array, earlier: Array) -> OutcomeMap | None:
    """Return the map between two versions of the results, a few of which may be corrected."""
    tolerance = _get_tolerance(earlier)
    changed_count = np.count_nonzero(np.abs(current - earlier) > tolerance)
    if changed_count <= MAX_CORRECTED_FRACTION * len(current):
        return OutcomeMap()
    if len(current) < MIN_ROWS_FOR_RESCALING or is_constant(earlier) or is_constant(current):
        return None
    scale = current.std() / earlier.std()
    rescaled = OutcomeMap().then("standardize", current.mean() - scale * earlier.mean(), scale)
    return rescaled if np.abs(rescaled.forward(current) - earlier).max() <= tolerance else None
