"""The rule `constant_outcome`."""

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.exclusions import resolve_if_excluded
from gpmonitor.utils.arrays import compute_median, is_constant

MIN_EQUAL_OBSERVATIONS = 8
EQUALITY_RELATIVE_TOLERANCE = 1e-14
INPUT_DECIMALS = 3


def check_constant_outcome(rule_input: RuleInput) -> RuleResult:
    """Fire if all observations are equal, or the latest are and that is no floor or ceiling."""
    data = rule_input.observations
    values = data.values
    recent = values[-MIN_EQUAL_OBSERVATIONS:]
    is_open = "constant_outcome" in rule_input.open_alerts
    if len(recent) < (1 if is_open else MIN_EQUAL_OBSERVATIONS):
        return None
    if not np.isfinite(recent).all() or not is_constant(recent):
        if not is_open:
            return None
        finite = rule_input.finite_values[-MIN_EQUAL_OBSERVATIONS:]
        if len(finite) and np.count_nonzero(finite != compute_median(finite)) > 1:
            return Resolution("the results vary again.")
        return resolve_if_excluded(rule_input, "constant_outcome")
    is_equal = np.isclose(values, values[-1], rtol=EQUALITY_RELATIVE_TOLERANCE, atol=0)
    different_rows = np.flatnonzero(~is_equal)
    start = different_rows[-1] + 1 if len(different_rows) else 0
    if start > 0:
        if not values[:start].min() < values[-1] < values[:start].max():
            return Resolution(f"the results vary, and {values[-1]:.6g} is their floor or ceiling.")
        if not is_open and not rule_input.is_in_order:
            return None
    point_count = len(np.unique(data.inputs[start:].round(INPUT_DECIMALS), axis=0))
    if point_count <= MIN_EQUAL_OBSERVATIONS // 2:
        return resolve_if_excluded(rule_input, "constant_outcome")
    trials = data.trials[start:].tolist()
    return Finding(
        f"all {len(trials)} results from trial {trials[0]} on are {values[-1]:.6g}, at "
        "different settings.",
        "Check that the measurement works and that the parameters reach it. If both hold, widen "
        "the search or measure a continuous quantity.",
        trials,
        # A constraint or tracking metric can settle on one value in a healthy search.
        severity="info" if data.outcome.minimize is None else None,
    )
