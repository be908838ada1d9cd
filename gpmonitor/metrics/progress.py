"""The Pareto set and the hypervolume of losses: an (n, objectives) array, lower being better."""

import numpy as np
lazy import moocore

from gpmonitor.utils.arrays import Array, Mask

REFERENCE_RESULT_COUNT = 5
REFERENCE_MARGIN_FRACTION = 0.1  # so that the worst of those results still adds volume
# By number of objectives. The exact algorithm's cost grows as front_size ** (objectives - 2).
MAX_FRONT_SIZES = {2: 100_000, 3: 50_000, 4: 2_000, 5: 300, 6: 100, 7: 50, 8: 30}


class HypervolumeLimitError(Exception):
    """The number of objectives or the size of the Pareto front exceeds `MAX_FRONT_SIZES`."""


def find_pareto_rows(losses: Array) -> Mask:
    """Return whether each row is nondominated. Equal rows do not dominate each other."""
    if not len(losses):
        return np.zeros(0, dtype=bool)
    return np.asarray(moocore.is_nondominated(losses, keep_weakly=True), dtype=bool)


def infer_reference_point(losses: Array) -> Array:
    """Return the worst of the first `REFERENCE_RESULT_COUNT` rows, plus a margin of their range."""
    first_rows = losses[:REFERENCE_RESULT_COUNT]
    worst = first_rows.max(axis=0)
    scale = np.ptp(first_rows, axis=0)
    scale = np.where(scale > 0, scale, np.where(worst != 0, np.abs(worst), 1))
    return np.asarray(worst + REFERENCE_MARGIN_FRACTION * scale)


def compute_hypervolume(losses: Array, reference: Array) -> float:
    """Return the volume of the union of the boxes between each row and `reference`.

    Raises:
        HypervolumeLimitError: If the exact computation would be slow.
    """
    objective_count = len(reference)
    if (max_size := MAX_FRONT_SIZES.get(objective_count)) is None:
        raise HypervolumeLimitError(
            f"there are {objective_count} objectives, and the limit is {max(MAX_FRONT_SIZES)}"
        )
    losses = losses[(losses < reference).all(axis=1)]
    if not len(losses):
        return 0.0
    front = moocore.filter_dominated(losses)
    if len(front) > max_size:
        raise HypervolumeLimitError(
            f"the Pareto front has {len(front):,} points, and the limit for {objective_count} "
            f"objectives is {max_size:,}"
        )
    return float(moocore.hypervolume(front, ref=reference))
