"""The `step` input that Ax adds to its model when results differ in progression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpmonitor.adapter import Array
from gpmonitor.campaign import PROGRESSION, Parameter
from gpmonitor_adapters.ax.internals import get_data_rows, get_experiment, get_progression_parameter


@dataclass(frozen=True)
class Progression:
    """Ax rescales each metric's steps to [0, 1] at each fit. `parameter` has the user's steps."""

    parameter: Parameter
    steps: Array  # (n,), of the training rows
    offset: float
    scale: float

    def normalize_step(self, step: float) -> float:
        """Convert `step` from the user's units to the model's."""
        return (step - self.offset) / self.scale


def read_progression(adapter: Any, signature: str, results: Any) -> Progression | None:
    """Recover the steps of the training rows `results` of the metric `signature`.

    Returns:
        The progression input, or None if all rows have the same step.
    """
    ax_parameter = get_progression_parameter(adapter)
    if ax_parameter is None:
        return None
    normalized = results.index.get_level_values(PROGRESSION).to_numpy(float)
    # The adapter keeps no constants of the rescaling, so its rows are matched to the experiment's.
    # A running trial may have reported further steps since the fit, so the value must match too.
    reported: dict[tuple[int, float], float] = {}
    for row in get_data_rows(get_experiment(adapter)):
        if row.metric_signature == signature and row.step is not None:
            key = row.trial_index, row.mean
            reported[key] = np.fmax(row.step, reported.get(key, np.nan))
    keys = zip(results.index.get_level_values(0), results["mean", signature], strict=True)
    steps = np.array([reported.get(key, np.nan) for key in keys])
    finite_rows = np.flatnonzero(np.isfinite(normalized + steps))
    if len(np.unique(normalized[finite_rows])) < 2:
        return None
    first = finite_rows[normalized[finite_rows].argmin()]
    last = finite_rows[normalized[finite_rows].argmax()]
    scale = (steps[last] - steps[first]) / (normalized[last] - normalized[first])
    offset = steps[first] - scale * normalized[first]
    low = offset + scale * ax_parameter.lower
    high = offset + scale * ax_parameter.upper
    # Ax takes a result without a step as final, and predicts candidates at the last step.
    steps = np.where(np.isnan(normalized), high, offset + scale * normalized)
    return Progression(Parameter(PROGRESSION, low, high, default=high), steps, offset, scale)
