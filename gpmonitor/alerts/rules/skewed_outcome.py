"""The rule `skewed_outcome`."""

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.skew import are_values_skewed, is_skewed
from gpmonitor.metrics.flags import Flag
from gpmonitor.utils.arrays import compute_median

# A search that converges to 0 spans orders of magnitude too, but not in its first trials.
INITIAL_OBSERVATIONS = 10
RESOLVE_OBSERVATIONS = 4  # The fewest that `are_values_skewed` accepts.


def check_skewed_outcome(rule_input: RuleInput) -> RuleResult:
    """Fire if observations span orders of magnitude and the model does not transform them."""
    current = rule_input.current
    if not current.description:  # There is no model.
        return None
    if Flag.NONLINEAR_TRANSFORM.is_set(current):
        return Resolution("the model now transforms it.")
    values = rule_input.finite_values
    if not rule_input.get_cached(is_skewed):
        is_open = "skewed_outcome" in rule_input.open_alerts
        if is_open and len(values) >= RESOLVE_OBSERVATIONS and not are_values_skewed(values):
            return Resolution("the results no longer span orders of magnitude.")
        return None
    if not is_skewed(rule_input, INITIAL_OBSERVATIONS):
        return None
    return Finding(
        f"results range from {values.min():.3g} to {values.max():.3g} with a median of "
        f"{compute_median(values):.3g}, so the few largest dominate the fit.",
        "A transform may fit better. gpmonitor.compare() tests those that suit these results, "
        "and prints the code for one that does.",
    )
