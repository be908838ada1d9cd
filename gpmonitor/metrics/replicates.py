"""The definition of a replicate, which metrics, folds and rules share."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import connected_components

from gpmonitor.campaign import Observations, Parameter, scale_to_unit
from gpmonitor.metrics.input_cache import cache_by_inputs, get_unit_inputs
from gpmonitor.utils.arrays import Array, Indices

REPLICATE_TOLERANCE = 1e-6  # A fraction of each parameter's range.
# Wider, for suggestions: an acquisition optimizer that converges twice to one point is within it,
# and TuRBO's smallest trust region is 15 times as wide.
DUPLICATE_RANGE_FRACTION = 5e-4
_MISSING_COORDINATE = -1e3  # Far from the unit cube, so a missing input matches only another.
_PROJECTION_COUNT = 3


def label_replicate_groups(parameters: Sequence[Parameter], inputs: Array) -> Indices:
    """Return a group index for each row of `inputs`, numbered in order of first appearance.

    Two rows are replicates if no input differs by more than `REPLICATE_TOLERANCE` of its range.
    Replicates of a common row are in one group too.
    """
    return label_close_points(scale_to_unit(parameters, inputs))


@cache_by_inputs
def get_replicate_groups(data: Observations) -> Indices:
    """Return the read-only result of `label_replicate_groups` for `data.inputs`."""
    groups = label_close_points(get_unit_inputs(data))
    groups.flags.writeable = False
    return groups


@cache_by_inputs
def get_distinct_rows(data: Observations) -> Indices:
    """Return the index of the first row of each group of replicates, in ascending order."""
    return find_first_rows(get_replicate_groups(data))


def find_first_rows(groups: Indices) -> Indices:
    """Return the index at which each value of `groups` first appears, in ascending order."""
    first_rows: Indices = np.full(groups.max(initial=0) + 1, len(groups))
    np.minimum.at(first_rows, groups, np.arange(len(groups)))
    return np.sort(first_rows[first_rows < len(groups)])


def compute_distances(x: Array, others: Array) -> Array:
    """Return the (n, m) largest differences of any parameter between points on the unit range."""
    return np.asarray(cdist(_fill_missing(x), _fill_missing(others), "chebyshev"))


def has_replicates(groups: Indices) -> bool:
    """Return whether any two rows share a group, given the result of `label_replicate_groups`."""
    return len(groups) > 0 and int(groups.max()) < len(groups) - 1


def group_equal_rows(points: Array) -> tuple[Indices, Indices]:
    """Return the first row of each group of equal rows, in order, and each row's group index.

    Sorting by one projection is several times faster than `np.unique`. In the rare case that it
    interleaves two different points, their groups are split.
    """
    order = _project_points(points, 1).argsort()
    columns = points.T.take(order, axis=1)  # NumPy reduces along the first axis much faster.
    is_start = np.ones(len(points), dtype=bool)
    is_start[1:] = (columns[:, 1:] != columns[:, :-1]).any(axis=0)
    rows = np.arange(len(points))
    if is_start.all():
        return rows, rows
    originals = np.empty_like(order)
    originals[order] = np.minimum.reduceat(order, np.flatnonzero(is_start))[is_start.cumsum() - 1]
    is_first = originals == rows
    return rows[is_first], (is_first.cumsum() - 1)[originals]


def _fill_missing(points: Array) -> Array:
    is_finite = np.isfinite(points)
    return points if is_finite.all() else np.where(is_finite, points, _MISSING_COORDINATE)


def label_close_points(points: Array, tolerance: float = REPLICATE_TOLERANCE) -> Indices:
    """Return the groups of `label_replicate_groups` for points on the unit range."""
    if not points.shape[1]:
        return np.zeros(len(points), dtype=np.intp)
    points = _fill_missing(points)
    # Exact duplicates are merged first, because a large group has quadratically many pairs.
    first_rows, labels = group_equal_rows(points)
    distinct = points[first_rows]
    if not _may_have_replicates(distinct, tolerance):
        return labels
    pairs = KDTree(distinct).query_pairs(tolerance, p=np.inf, output_type="ndarray")
    graph = csr_array((np.ones(len(pairs)), pairs.T), shape=(len(distinct), len(distinct)))
    return np.asarray(connected_components(graph, directed=False)[1][labels], dtype=np.intp)


def _may_have_replicates(points: Array, tolerance: float) -> bool:
    """Test in O(n log n) time whether any points are close along each of a few projections."""
    dimension = points.shape[1]
    for frequency in range(1, _PROJECTION_COUNT + 1):
        projections = _project_points(points, frequency)
        order = projections.argsort()
        is_close = np.diff(projections[order]) <= tolerance * dimension
        if not is_close.any():
            return False
        points = points[np.union1d(order[:-1][is_close], order[1:][is_close])]
    return True


def _project_points(points: Array, frequency: int) -> Array:
    """Irrational ratios between the weights keep the points of a grid apart."""
    weights = np.cos(frequency * np.arange(1, points.shape[1] + 1))
    return np.asarray(np.einsum("ij,j->i", points, weights))
