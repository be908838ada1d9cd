"""Adapts the rules to a replay: which of them run, and how often."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpmonitor.alerts.base import AlertRule, Finding, RuleInput, RuleResult
from gpmonitor.past import Past

# Costly rules examine all results so far, so the interval delays an alert but misses no result.
INTERVAL_MIN_RESULTS = 300
EVALUATION_INTERVAL_RESULTS = 12


def configure_replay_rules(rules: Sequence[AlertRule], past: Past) -> list[AlertRule]:
    """Return the rules that apply to `past`, with their severity and schedule adjusted."""
    result_counts = Counter(name for trial in past.campaign.trials for name in trial.values)
    configured = []
    for rule in rules:
        if past.is_in_order is False and rule.needs_time_order:
            continue
        if past.is_in_order is False and rule.is_costly:
            rule = _ignore_row_order(rule)
        if past.is_in_order is None and rule.downgrade_if_order_assumed:
            rule = _downgrade_severity(rule)
        if rule.is_costly:
            rule = _apply_evaluation_interval(rule, result_counts)
        configured.append(rule)
    return configured


def _ignore_row_order(rule: AlertRule) -> AlertRule:
    """Otherwise the anomaly detector would explain a sorted table's outliers as a drift."""
    return replace(rule, function=lambda data: rule.function(data.get_cached(_mark_unordered)))


def _mark_unordered(rule_input: RuleInput) -> RuleInput:
    return replace(rule_input, is_known_unordered=True)


def _downgrade_severity(rule: AlertRule) -> AlertRule:
    """An assumed order does not justify `distrust`."""

    def check_rule(rule_input: RuleInput) -> RuleResult:
        result = rule.function(rule_input)
        if not isinstance(result, Finding):
            return result
        return replace(result, message=f"if the rows are in order of time, then {result.message}")

    return replace(rule, function=check_rule, severity="warning")


def _apply_evaluation_interval(rule: AlertRule, result_counts: Mapping[str, int]) -> AlertRule:
    def check_rule(rule_input: RuleInput) -> RuleResult:
        count = len(rule_input.observations.values)
        is_due = (
            count <= INTERVAL_MIN_RESULTS
            or count % EVALUATION_INTERVAL_RESULTS == 0
            or count == result_counts[rule_input.outcome]
        )
        return rule.function(rule_input) if is_due else None

    return replace(rule, function=check_rule)
