"""`drift`: a step or a ramp in the results that the parameters do not explain."""

import math

from gpmonitor.alerts.anomalies import (
    format_trial,
    get_anomaly_report,
    get_reportable_change,
    get_trial_numbers,
    resolve_change,
)
from gpmonitor.alerts.base import Finding, RuleInput, RuleResult


def check_drift(rule_input: RuleInput) -> RuleResult:
    """Fire with the onset and the offset, until the results agree with the earlier ones again."""
    change = get_reportable_change(rule_input, "drift")
    if change is None:
        return resolve_change(rule_input, "drift")
    trials = get_trial_numbers(rule_input.observations, range(change.start, change.stop))
    size, direction = abs(change.size), "higher" if change.size > 0 else "lower"
    low, high = sorted(limit * math.copysign(1, change.size) for limit in change.interval)
    interval = f"(95% interval {low:.3g} to {high:.3g})"
    if change.kind == "step":
        shift = f"are about {size:.3g} {direction} {interval}"
        operation = f"subtract {size:.4g} from" if change.size > 0 else f"add {size:.4g} to"
        correction = f"{operation} each of these results"
    else:
        shift = (
            f"have moved by about {size / len(trials):.2g} per trial, and are now {size:.3g} "
            f"{direction} {interval}"
        )
        correction = "correct these results"
    action = f"Find out what changed at about trial {trials[0]}"
    if change.repeat_count:
        reference = "earlier trials with the same settings gave"
    else:
        reference = "earlier trials at similar settings imply"
        control = get_anomaly_report(rule_input).control
        if control is not None:
            action += f", and repeat {format_trial(rule_input.observations, control.index)}"
    return Finding(
        f"since trial {trials[0]}, results {shift} than {reference}.",
        f"{action}. The model mixes both levels until you {correction} or exclude them.",
        trials,
        offset=change.size,
        offset_interval=change.interval,
    )
