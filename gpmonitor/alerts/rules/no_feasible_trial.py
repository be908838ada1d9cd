"""The rule `no_feasible_trial`."""

import math
from collections.abc import Sequence

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.formatting import format_point
from gpmonitor.campaign import Observations
from gpmonitor.utils.arrays import Array, Indices, compute_std
from gpmonitor.utils.text import format_list

# Between these counts, a search that is still approaching the feasible region gets more time.
MIN_RESULTS = 15
MAX_RESULTS = 25
PROGRESS_RESULTS = 6
PROGRESS_FACTOR = 0.5  # Progress is a reduction of the smallest violation to this fraction.


def check_no_feasible_trial(rule_input: RuleInput) -> RuleResult:
    """Fire if no result meets all constraints, and the nearest miss is not improving."""
    data = rule_input.observations
    if data.feasible is None:
        return Resolution("The campaign no longer has constraints.")
    if data.feasible.any():
        return Resolution(f"Trial {data.trials[data.feasible.argmax()]} meets the constraints.")
    result_count = len(data.values)
    is_open = "no_feasible_trial" in rule_input.open_alerts
    if result_count < (1 if is_open else MIN_RESULTS):
        return None
    constraints = [
        other
        for other in rule_input.campaign.observations.values()
        if math.isfinite(other.outcome.lower_bound) or math.isfinite(other.outcome.upper_bound)
    ]
    violations = np.array([_compute_violations(other, data.trials) for other in constraints])
    totals = violations.reshape(-1, result_count).sum(axis=0)
    earlier_min = totals[:-PROGRESS_RESULTS].min(initial=math.inf)
    if not is_open and result_count < MAX_RESULTS and totals.min() < PROGRESS_FACTOR * earlier_min:
        return None
    message = f"None of the {result_count} results meets the constraints."
    action = (
        "Check each constraint's sign and units. If they are right, relax it, widen the search "
        "space, or add a trial that is known to be feasible."
    )
    row = int(totals.argmin())
    if not 0 < totals[row] < math.inf:  # The violated constraint is on no single measured outcome.
        return Finding(message, action)
    trial = int(data.trials[row])
    violated = [other for other, size in zip(constraints, violations[:, row], strict=True) if size]
    return Finding(
        f"{message} The nearest miss is trial {trial}, at "
        f"{format_point(data.parameters, data.inputs[row])}: {_format_misses(violated, trial)}.",
        action,
        [trial],
    )


def _compute_violations(constraint: Observations, trials: Indices) -> Array:
    """Return each trial's distance to the limits, in SDs of the constraint. Infinite if unknown."""
    outcome, is_finite = constraint.outcome, np.isfinite(constraint.values)
    values = constraint.values[is_finite]
    scale = (compute_std(values) if len(values) else 0) or 1
    sizes = np.abs(values - values.clip(outcome.lower_bound, outcome.upper_bound)) / scale
    by_trial = dict(zip(constraint.trials[is_finite].tolist(), sizes.tolist(), strict=True))
    return np.array([by_trial.get(trial, math.inf) for trial in trials.tolist()])


def _format_misses(constraints: Sequence[Observations], trial: int) -> str:
    misses = []
    for constraint in constraints:
        outcome, value = constraint.outcome, constraint.values[constraint.trials == trial][0]
        is_low = value < outcome.lower_bound
        limit = f"least {outcome.lower_bound:.4g}" if is_low else f"most {outcome.upper_bound:.4g}"
        misses.append(f"{outcome.name} is {value:.4g} where it must be at {limit}")
    return format_list(misses)
