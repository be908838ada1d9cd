"""One outcome's observations in time order, and bounded samples of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.metrics.replicates import find_first_rows, label_close_points
from gpmonitor.utils.arrays import (
    Array,
    Indices,
    Mask,
    as_array,
    compute_median,
    compute_std,
    is_constant,
)


@dataclass(frozen=True, eq=False)
class Series:
    """Observations in time order. Instances compare by content, so that they can be cache keys.

    Attributes:
        indices: (n,) Increasing positions in the caller's arrays, which also serve as times.
        inputs: (n, d) Points in the unit cube. A categorical column holds the category's index.
        values: (n,) In the outcome's units.
        noise_variances: (n,) Known noise variances, or zeros.
        setting_ids: (n,) The index of the first observation with the same inputs.
        is_imported: (n,) Rows that the campaign did not measure itself.
        direction: 1 to maximize, -1 to minimize, or 0 for neither.
    """

    indices: Indices
    inputs: Array
    values: Array
    noise_variances: Array
    setting_ids: Indices
    is_imported: Mask
    categorical: tuple[int, ...]
    direction: int
    is_ordered: bool

    def __len__(self) -> int:
        return len(self.indices)

    def __hash__(self) -> int:
        return hash(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Series) and self._content == other._content

    @cached_property
    def _content(self) -> tuple[object, ...]:
        rows = (self.indices, self.setting_ids, self.is_imported)
        arrays = (*rows, self.inputs, self.values, self.noise_variances)
        options = (self.categorical, self.direction, self.is_ordered)
        return *options, *(array.tobytes() for array in arrays)

    def select_rows(self, rows: Indices | Mask | slice) -> Series:
        """Return the series restricted to `rows`, which are positions in this series."""
        return replace(
            self,
            indices=self.indices[rows],
            inputs=self.inputs[rows],
            values=self.values[rows],
            noise_variances=self.noise_variances[rows],
            setting_ids=self.setting_ids[rows],
            is_imported=self.is_imported[rows],
        )

    def drop_indices(self, indices: Sequence[int]) -> Series:
        """Return the series without the observations at the caller's `indices`."""
        return self.select_rows(~np.isin(self.indices, indices)) if len(indices) else self

    def compute_distances(self, rows: Indices | slice) -> Array:
        """Return (len(rows), n) distances to all rows. Different categories are 1 apart."""
        continuous = np.delete(self.inputs, self.categorical, axis=1)
        squared: Array = cdist(continuous[rows], continuous, "sqeuclidean")
        for column in self.categorical:
            squared += self.inputs[rows, column, None] != self.inputs[:, column]
        return np.sqrt(squared)


def build_series(
    inputs: Array,
    values: Array,
    categorical: Sequence[int],
    minimize: bool | None,
    noise_variances: Array | None,
    is_imported: Mask | None,
    is_ordered: bool,
) -> Series:
    """Validate and copy the arguments of `detect_anomalies`. Non-finite values are kept."""
    inputs, values = as_array(inputs), as_array(values)
    count = len(values)
    variances = np.zeros(count) if noise_variances is None else as_array(noise_variances)
    imported = np.zeros(count, dtype=bool) if is_imported is None else np.array(is_imported, bool)
    if inputs.ndim != 2 or len(inputs) != count or not inputs.shape[1]:
        raise ValueError(f"`inputs` must have shape ({count}, d) with d >= 1, not {inputs.shape}.")
    vectors = {"values": values, "noise_variances": variances, "is_imported": imported}
    for name, vector in vectors.items():
        if vector.shape != (count,):
            raise ValueError(f"`{name}` must have shape ({count},), not {vector.shape}.")
    if np.isinf(inputs).any():
        raise ValueError("`inputs` must be finite or NaN, but contains an infinite value.")
    if (variances < 0).any():
        raise ValueError(f"`noise_variances` must not be negative, got {np.nanmin(variances)}.")
    setting_ids = compute_setting_ids(inputs)
    return Series(
        indices=np.arange(count),
        inputs=np.nan_to_num(inputs, nan=0.5),
        values=values,
        noise_variances=np.nan_to_num(variances),
        setting_ids=setting_ids,
        is_imported=imported & imported[setting_ids],  # A repeat of an own trial is a control.
        categorical=tuple(categorical),
        direction=0 if minimize is None else -1 if minimize else 1,
        is_ordered=is_ordered,
    )


def compute_setting_ids(inputs: Array) -> Indices:
    """Return, for each row of `inputs`, the first row that it repeats. NaNs are equal."""
    groups = label_close_points(inputs, thresholds.REPEAT_DISTANCE)
    return find_first_rows(groups)[groups]


def find_gross_values(values: Array) -> Mask:
    """Return which values are so far from the rest that no model is needed to find them.

    The gap must be wider if the values are few, if the far ones are consecutive like a step, or if
    the others have a heavy tail that spans it.
    """
    is_far = find_far_values(values)
    run = np.ones(thresholds.MIN_CHANGE_COUNT["step"])
    if len(values) < thresholds.BASELINE_COUNT or np.convolve(is_far, run).max() == len(run):
        return find_isolated_values(values, thresholds.GROSS_GAP_RANGES)
    return is_far


def find_far_values(values: Array) -> Mask:
    """Return the isolated values, except those that continue a heavy tail of the others."""
    gap_ranges = thresholds.ISOLATED_GAP_RANGES
    is_far = find_isolated_values(values, gap_ranges)
    if not is_far.any():
        return is_far
    signed = values * np.sign(values[~is_far][0])
    low, high = float(signed[~is_far].min()), float(signed[~is_far].max())
    if low > 0:
        tail_limit = high * (high / low) ** thresholds.TAIL_LOG_RANGE_FRACTION
        high = float(signed[signed <= tail_limit].max())
        is_far &= (signed < low) | (signed > high + gap_ranges * (high - low))
    return is_far | find_isolated_values(values, thresholds.GROSS_GAP_RANGES)


def find_isolated_values(values: Array, gap_ranges: float) -> Mask:
    """Return which values a gap of `gap_ranges` times the others' range separates from them.

    The central range spans the quartiles of all values and of the initial ones, because a search
    concentrates later values at the optimum. It then grows across every gap that is not wide.
    """
    ordered, initial = np.sort(values), np.sort(values[: thresholds.INITIAL_COUNT])
    low = min(part[len(part) // 4] for part in (ordered, initial))
    high = max(part[-1 - len(part) // 4] for part in (ordered, initial))
    while True:
        # A constant central range has no scale, so the nearest other value provides one.
        others = ordered[(ordered < low) | (ordered > high)]
        if not len(others):
            break
        gaps = np.maximum(low - others, others - high)
        limit = gap_ranges * (high - low) or gaps.min()
        if not len(adjacent := others[gaps <= limit]):
            break
        low, high = min(low, adjacent[0]), max(high, adjacent[-1])
    return np.asarray((values < low) | (values > high))


def compute_scale(values: Array) -> float:
    """Return the unit of the `_SD` thresholds, or 0 if the values are constant but for one.

    It is the SD of the distinct values without the gross ones and the farthest one. The initial
    values set a lower limit, because a converging search shrinks the SD of all values.
    """
    values = values[~find_gross_values(values)]
    distinct = np.unique(values)
    farthest = distinct[np.abs(distinct - compute_median(values)).argmax()]
    distinct = distinct[distinct != farthest]
    if not len(distinct) or is_constant(distinct):
        return 0.0
    magnitude = float(np.abs(distinct).max())  # squares of values above 1e154 would overflow
    initial = values[values != farthest][: 2 * thresholds.INITIAL_COUNT]
    return magnitude * max(compute_std(distinct / magnitude), compute_std(initial / magnitude))


def compute_plateau_fraction(series: Series) -> float:
    """Return the share of settings that tie with an earlier one, apart from the commonest value.

    Ties show a piecewise constant function, which has jumps. The commonest value is left out
    because it is often a limit of the measurement, such as a yield of 0.
    """
    first_rows = np.unique(series.setting_ids, return_index=True)[1]
    counts = np.unique(series.values[first_rows], return_counts=True)[1]
    return float((len(first_rows) - len(counts) - counts.max() + 1) / len(first_rows))


def infer_determinism(series: Series, scale: float) -> bool | None:
    """Return whether all exact repeats agree, or None if they do but are too few."""
    _, first_rows, groups = np.unique(series.setting_ids, return_index=True, return_inverse=True)
    originals = first_rows[groups]
    distances = np.abs(series.inputs - series.inputs[originals]).max(axis=1)
    is_exact = distances <= thresholds.EXACT_DISTANCE
    differences = np.abs(series.values - series.values[originals])[is_exact]
    if differences.max() > thresholds.DETERMINISTIC_TOLERANCE_SD * scale:
        return False
    return len(differences) - len(first_rows) >= thresholds.MIN_REPEAT_COUNT or None


def select_sample(series: Series, onset: int | None = None) -> Series:
    """Return a bounded number of rows that can show a recent change, or one at index `onset`.

    These are the initial rows, the recent rows, repeats, the rows around `onset`, and the nearest
    neighbors of the recent rows in each of several equal periods.
    """
    count = len(series)
    if count <= thresholds.SAMPLE_COUNT:
        return series
    is_selected = np.zeros(count, dtype=bool)
    is_selected[: thresholds.INITIAL_COUNT] = True
    is_selected[-thresholds.RECENT_COUNT :] = True
    repeats = np.flatnonzero(series.setting_ids != series.indices)[-thresholds.REPEAT_COUNT // 2 :]
    is_selected[repeats] = True
    is_selected |= np.isin(series.indices, series.setting_ids[repeats])

    distances = series.compute_distances(slice(-thresholds.RECENT_COUNT, None)).min(axis=0)
    period_count = thresholds.SAMPLE_COUNT - np.count_nonzero(is_selected)
    for period in np.array_split(np.flatnonzero(~is_selected), period_count):
        is_selected[period[distances[period].argmin()]] = True

    if onset is not None:
        row, width = int(np.searchsorted(series.indices, onset)), thresholds.ONSET_WINDOW_COUNT
        is_selected[max(row - width, 0) : row + width] = True
    return series.select_rows(is_selected)


def split_into_blocks(series: Series, rows: Indices) -> list[Indices]:
    """Partition `rows` into spatially compact blocks of at most `SAMPLE_COUNT` rows."""
    if len(rows) <= thresholds.SAMPLE_COUNT:
        return [np.sort(rows)]
    inputs = series.inputs[rows]
    order = np.lexsort((series.setting_ids[rows], inputs[:, inputs.var(axis=0).argmax()]))
    halves = np.array_split(rows[order], 2)
    return [block for half in halves for block in split_into_blocks(series, half)]
