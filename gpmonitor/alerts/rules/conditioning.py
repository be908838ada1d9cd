"""The rules `low_precision` and `ill_conditioned`."""

import math

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.metrics.flags import Flag
from gpmonitor.records import Assessment

MAX_CONDITION_NUMBER = 1e12  # Leaves 4 of the 16 digits of float64.
RESOLVE_CONDITION_NUMBER = 1e10
MAX_FLOAT32_CONDITION_NUMBER = 1e4  # Leaves 3 of the 7 digits of float32.
RESOLVE_FLOAT32_CONDITION_NUMBER = 1e3


def check_low_precision(rule_input: RuleInput) -> RuleResult:
    """Fire if the kernel matrix needs more digits than the model's dtype has."""
    dtype = rule_input.current.description.get("dtype")
    condition_number = _get_condition_number(rule_input.current)
    if dtype == "float64":
        return Resolution("the model is now in float64.")
    if dtype is None or condition_number is None:
        return None
    if condition_number < MAX_FLOAT32_CONDITION_NUMBER:
        return _resolve_below(rule_input, condition_number, RESOLVE_FLOAT32_CONDITION_NUMBER)
    return Finding(
        f"the model is in {dtype}, and {_describe_conditioning(condition_number)}. As trials "
        "cluster, rounding error dominates its variances, and Cholesky factorization may fail.",
        "Use float64.",
    )


def check_ill_conditioned(rule_input: RuleInput) -> RuleResult:
    """Fire if the kernel matrix is singular or nearly singular."""
    condition_number = _get_condition_number(rule_input.current)
    if condition_number is None:
        return None
    if condition_number >= MAX_CONDITION_NUMBER:
        return Finding(
            f"{_describe_conditioning(condition_number)}, so its predictions are numerically "
            "unstable.",
            "Trials are too close together for so little noise. Allow the model more noise.",
        )
    return _resolve_below(rule_input, condition_number, RESOLVE_CONDITION_NUMBER)


def _resolve_below(rule_input: RuleInput, condition_number: float, limit: float) -> RuleResult:
    if rule_input.holds_for_last_steps(
        lambda step: (_get_condition_number(step) or math.inf) < limit
    ):
        return Resolution(f"{_describe_conditioning(condition_number)}.")
    return None


def _get_condition_number(step: Assessment) -> float | None:
    """Return infinity if the kernel matrix needed jitter or could not be factorized."""
    if Flag.SINGULAR.is_set(step) or step.metrics.get("jitter"):
        return math.inf
    return step.metrics.get("condition_number")


def _describe_conditioning(condition_number: float) -> str:
    if math.isinf(condition_number):
        return "the kernel matrix is singular"
    return f"the kernel matrix has a condition number of {condition_number:.1e}"
