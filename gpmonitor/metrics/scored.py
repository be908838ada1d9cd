"""Predictions paired with their observations and pointwise scores."""

from dataclasses import dataclass, fields

import numpy as np

from gpmonitor.utils.arrays import Array, Mask


@dataclass(frozen=True)
class ScoredPredictions:
    """Arrays of equal length, in the user's units."""

    observed: Array
    mean: Array  # The median under a non-linear transform. For a label, the probability of a 1.
    sd: Array  # Under a non-linear transform, half the width of the central 68% interval.
    z: Array  # Positive where the observation is above the prediction.
    log_density: Array
    crps: Array

    def to_array(self) -> Array:
        """Return an array with one row for each of `SCORED_COLUMNS`."""
        return np.array([getattr(self, name) for name in SCORED_COLUMNS])

    def select_finite(self) -> ScoredPredictions:
        """Return the predictions that could be scored."""
        is_finite = self.is_finite()
        return self if is_finite.all() else ScoredPredictions(*self.to_array()[:, is_finite])

    def is_finite(self) -> Mask:
        return np.asarray(np.isfinite(self.to_array()).all(axis=0))


SCORED_COLUMNS = tuple(field.name for field in fields(ScoredPredictions))
