"""The rule `model_ready`, and the startup trial count that `auto_switch` uses."""

from collections.abc import Iterable

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.skill import get_leave_out_family
from gpmonitor.campaign import Observations
from gpmonitor.utils.arrays import is_constant
from gpmonitor.utils.text import pluralize

MIN_STARTUP_TRIALS = 5


def get_startup_trial_count(observations: Iterable[Observations]) -> int:
    """Return the number of observations to collect before the model suggests trials.

    One more than the dimension determines a slope in every direction. Waiting for the model to
    score well costs more trials than it saves: see docs/benchmarks.md.
    """
    objectives = [data for data in observations if data.outcome.minimize is not None]
    minimum = max([MIN_STARTUP_TRIALS, *(len(data.parameters) + 1 for data in objectives)])
    if any(map(_has_variation, objectives)):
        return minimum
    return max([minimum, *(len(data.values) + 1 for data in objectives)])


def check_model_ready(rule_input: RuleInput) -> RuleResult:
    """Advise switching to the model, or more space-filling if the host would switch too soon."""
    planned_count = rule_input.campaign.remaining_startup_trials
    if planned_count is None:
        return Resolution("The model is now choosing the trials.")
    data = rule_input.observations
    count = len(data.values)
    dimensions = pluralize(len(data.parameters), "dimension")
    missing_count = get_startup_trial_count(rule_input.campaign.observations.values()) - count
    # An open alert with trials advises switching, and one without advises more space-filling.
    open_alert = rule_input.open_alerts.get("model_ready")
    if missing_count <= 0:
        status = "Switch to the model now" if planned_count else "The model is ready"
        message = f"{status}: {count} varied results in {dimensions} are enough."
        family = get_leave_out_family(rule_input)
        if (r2 := rule_input.current.metrics.get(f"{family}_r2")) is not None:
            method = "leave-one-out" if family == "loo" else "leave-group-out"
            message += f" Its {method} R² is {r2:.2f} and need not be high yet."
        action = "The next suggestion will be the model's: there is nothing to do."
        if planned_count:
            action = (
                f"Let the model choose the trials: the host plans {planned_count} more at random, "
                "which are less informative. auto_switch=True switches for you."
            )
        is_reversal = open_alert is not None and not open_alert.trials
        return Finding(message, action, data.trials.tolist(), renotify=is_reversal)
    has_advised_switch = open_alert is not None and bool(open_alert.trials)
    if planned_count > 0:
        message = f"The model now needs {pluralize(missing_count, 'more result')}."
        return Resolution(message) if has_advised_switch else None
    reason = "the results do not vary yet"
    if _has_variation(data):
        reason = f"{count} results in {dimensions} are too few"
    return Finding(
        f"Keep filling the space: {reason}, so the model has little information.",
        f"Run at least {missing_count} more at random. auto_switch=True does that for you.",
        renotify=has_advised_switch,
    )


def _has_variation(data: Observations) -> bool:
    values = data.values[np.isfinite(data.values)]
    return len(values) > 1 and not is_constant(values)
