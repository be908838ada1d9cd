"""Decides what is new evidence against an acknowledged alert."""

from collections.abc import Mapping
from dataclasses import replace

from gpmonitor.alerts.engine import RuleEvaluation
from gpmonitor.records import Action, Alert, AlertKey

# In other rules, the trials are a range or a window that changes at every step.
RULES_ABOUT_SINGLE_TRIALS = ("outlier", "discontinuity", "failure_streak")
OFFSET_GROWTH_FACTOR = 1.5


def renotify_on_new_evidence(
    evaluation: RuleEvaluation, acknowledgements: Mapping[AlertKey, Action], step: int
) -> RuleEvaluation:
    """Fire acknowledged alerts again if they have new evidence. That ends the acknowledgement."""
    refreshed = []
    transitions = list(evaluation.transitions)
    for alert in evaluation.refreshed_alerts:
        action = acknowledgements.get(alert.key)
        if action and _has_new_evidence(alert, action):
            transitions.append(replace(alert, step=step))
        else:
            refreshed.append(alert)
    return replace(evaluation, transitions=transitions, refreshed_alerts=refreshed)


def _has_new_evidence(alert: Alert, action: Action) -> bool:
    if alert.rule in RULES_ABOUT_SINGLE_TRIALS:
        return not set(alert.trials) <= set(action.alert_trials)
    if alert.offset is None or action.alert_offset is None:
        return False
    low, high = alert.offset_interval or (alert.offset, alert.offset)
    is_larger = abs(alert.offset) > OFFSET_GROWTH_FACTOR * abs(action.alert_offset)
    is_reversed = alert.offset * action.alert_offset < 0
    return (is_larger or is_reversed) and not low <= action.alert_offset <= high
