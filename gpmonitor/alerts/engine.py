"""The alert life cycle: a pure function from a step and its history to alert transitions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from string import Template

from gpmonitor.alerts.base import (
    AlertRule,
    Errors,
    Finding,
    MakeHistory,
    Resolution,
    RuleInput,
    RuleResult,
    collect_error,
)
from gpmonitor.alerts.policy import AlertPolicy
from gpmonitor.alerts.verdict import decide_verdict
from gpmonitor.evaluation.step import CampaignData, StepEvaluation
from gpmonitor.records import Alert, Assessment, Record, get_open_alerts
from gpmonitor.utils.threads import limit_blas_threads


@dataclass
class RuleEvaluation:
    """The result of running the rules on one step.

    Attributes:
        outcomes: The assessments, with their verdicts.
        transitions: The alerts that fired or resolved.
        refreshed_alerts: Alerts that were open already, with current text. They are not
            transitions and cause no notification.
        open_alerts: All alerts that are open after the step, refreshed where possible.
        errors: For each rule that ran, its error or None.
    """

    outcomes: dict[str, Assessment] = field(default_factory=dict)
    transitions: list[Alert] = field(default_factory=list)
    refreshed_alerts: list[Alert] = field(default_factory=list)
    open_alerts: list[Alert] = field(default_factory=list)
    errors: Errors = field(default_factory=dict)

    def raise_first_error(self) -> None:
        for error in self.errors.values():
            if error is not None:
                raise error


@limit_blas_threads()
def run_rules(
    rules: Sequence[AlertRule],
    step: int | None,
    outcomes: Mapping[str, Assessment],
    campaign: CampaignData,
    past: Sequence[Record],
    alerts: Sequence[Alert],
    make_history: MakeHistory | None = None,
) -> RuleEvaluation:
    """Run the rules on each outcome and decide its verdict. One rule's error stops no other.

    Args:
        rules: The rules, with causes before their symptoms.
        step: The step number, or None for a dry run.
        outcomes: The step's assessments, by outcome name.
        campaign: The campaign's data, including the step's trial.
        past: The records of the recent steps, oldest first.
        alerts: The recent transitions and all open alerts.
        make_history: Builds `RuleContext.history` on demand.
    """
    evaluation = RuleEvaluation(dict(outcomes))
    get_history = cache(partial(make_history, outcomes)) if make_history else None
    verdict_rules = {rule.name for rule in rules if rule.affects_verdict}
    for index, name in enumerate(_order_outcomes(outcomes, campaign)):
        current = outcomes[name]
        own_alerts = [
            alert for alert in (*alerts, *evaluation.transitions) if alert.outcome in (name, None)
        ]
        open_alerts = {alert.rule: alert for alert in get_open_alerts(own_alerts)}
        previous = [record.outcomes[name] for record in past if name in record.outcomes]
        rule_input = RuleInput(
            name, campaign, current, previous, own_alerts, dict(open_alerts), step, get_history
        )
        for rule in rules:
            if rule.per_outcome or index == 0:
                result = _check_rule(rule, rule_input, open_alerts, evaluation.errors)
                _apply_result(rule, result, rule_input, open_alerts, evaluation)
        if current.source is not None:
            relevant = [alert for alert in open_alerts.values() if alert.rule in verdict_rules]
            with collect_error(evaluation.errors, "verdict"):
                verdict, reason = decide_verdict(rule_input, relevant, open_alerts.get("repeating"))
                evaluation.outcomes[name] = replace(current, verdict=verdict, reason=reason)
    evaluation.open_alerts = get_open_alerts(
        [*alerts, *evaluation.transitions, *evaluation.refreshed_alerts]
    )
    return evaluation


def run_user_rules(
    rules: Sequence[AlertRule],
    record: Record,
    past: Sequence[Record],
    alerts: Sequence[Alert],
    make_history: MakeHistory | None = None,
    campaign: CampaignData | None = None,
) -> RuleEvaluation:
    """Run user-defined rules on a stored step, without deciding its verdicts again."""
    outcomes = {name: replace(current, source=None) for name, current in record.outcomes.items()}
    evaluation = run_rules(
        rules,
        record.step,
        outcomes,
        campaign or CampaignData("", {}),
        past,
        alerts,
        None if make_history is None else lambda _: make_history(record.outcomes),
    )
    return replace(evaluation, outcomes=record.outcomes)


def evaluate_rules_dry_run(
    policy: AlertPolicy, evaluation: StepEvaluation, past: Sequence[Record], alerts: Sequence[Alert]
) -> tuple[dict[str, Assessment], list[Alert]]:
    """Return the assessments and the open alerts of an evaluation that is not a step.

    Raises:
        CheckError: If a rule raises.
    """
    result = run_rules(policy.rules, None, evaluation.outcomes, evaluation.campaign, past, alerts)
    result.raise_first_error()
    return result.outcomes, result.open_alerts


def make_alert(
    rule: AlertRule,
    finding: Finding,
    step: int | None,
    outcome: str | None,
    remedies: Mapping[str, str],
) -> Alert:
    """Return the firing alert for `finding`, with the host's remedy appended to its action."""
    key = f"{rule.name}/{finding.cause}" if finding.cause else rule.name
    remedy = _format_remedy(remedies.get(key, ""), finding.trials)
    return Alert(
        rule=rule.name,
        severity=finding.severity or rule.severity,
        step=step,
        outcome=outcome,
        message=finding.message,
        action=f"{finding.action} {remedy}".strip(),
        trials=tuple(map(int, finding.trials)),
        parameters=tuple(finding.parameters),
        offset=finding.offset,
        offset_interval=finding.offset_interval,
        remedy=remedy if finding.action else "",
    )


def resolve_alert(alert: Alert, step: int | None, message: str) -> Alert:
    """Return the transition that resolves `alert`."""
    return replace(alert, state="resolved", step=step, message=message, action="", remedy="")


def _order_outcomes(names: Collection[str], campaign: CampaignData) -> list[str]:
    """Return the first objective first, because the rules about the search receive that outcome."""
    objectives = {n for n, o in campaign.observations.items() if o.outcome.minimize is not None}
    first = next((name for name in names if name in objectives), None)
    return sorted(names, key=lambda name: name != first)


def _format_remedy(template: str, trials: Iterable[int]) -> str:
    """Replace `$trials` with code for the alert's trials, and `$last_trial` with the last."""
    numbers = [int(trial) for trial in trials]
    if not numbers:
        return Template(template).safe_substitute(trials="trials", last_trial="number")
    span = range(numbers[0], numbers[-1] + 1)
    code = repr(span if len(numbers) > 2 and numbers == list(span) else numbers)
    return Template(template).safe_substitute(trials=code, last_trial=numbers[-1])


def _check_rule(
    rule: AlertRule, rule_input: RuleInput, open_alerts: Mapping[str, Alert], errors: Errors
) -> RuleResult:
    causes = () if rule.name in open_alerts else open_alerts.keys() & rule.suppressed_by
    if any(open_alerts[cause].severity != "info" for cause in causes):
        return None
    if rule.affects_verdict and rule_input.is_constant_non_objective:
        return Resolution("it is constant and is not an objective.")
    if rule.is_applicable(rule_input):
        with collect_error(errors, f"rule {rule.name}"):
            result = rule.function(rule_input)
            # An `info` alert suppresses only another `info` alert.
            is_info = isinstance(result, Finding) and (result.severity or rule.severity) == "info"
            return None if causes and is_info else result
    return None


def _apply_result(
    rule: AlertRule,
    result: RuleResult,
    rule_input: RuleInput,
    open_alerts: dict[str, Alert],
    evaluation: RuleEvaluation,
) -> None:
    """Update `open_alerts` too, so that a cause suppresses its symptoms in the same step."""
    if result is None:
        return
    open_alert = open_alerts.get(rule.name)
    message = result.message
    if rule.per_outcome and rule.prefix_outcome:
        message = f"{rule_input.outcome}: {message}"
    if isinstance(result, Resolution):
        if open_alert is not None:
            resolved = resolve_alert(open_alerts.pop(rule.name), rule_input.step, message)
            if result.trials is not None:
                resolved = replace(resolved, trials=tuple(result.trials))
            evaluation.transitions.append(resolved)
        return
    outcome = rule_input.outcome if rule.per_outcome else None
    finding = replace(result, message=message)
    alert = make_alert(rule, finding, rule_input.step, outcome, rule_input.campaign.remedies)
    if open_alert is None or result.renotify or alert.severity != open_alert.severity:
        evaluation.transitions.append(alert)
    else:
        alert = replace(alert, step=open_alert.step)
        evaluation.refreshed_alerts.append(alert)
    open_alerts[rule.name] = alert
