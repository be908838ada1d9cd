"""The current state of a campaign: its verdict, open alerts and next step.

`gpmonitor status`, `print(monitor)`, the audit command, the report and MLflow all read it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from gpmonitor.records import (
    Alert,
    AlertIdentity,
    AlertKey,
    Assessment,
    get_open_alerts_by_severity,
    get_worst_verdict,
)
from gpmonitor.report.formatting import VERDICT_TEXTS
from gpmonitor.report.pending_trials import format_pending_lines
from gpmonitor.storage.alert_updates import load_alert_updates
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import (
    REPORT_SUBJECT,
    DeliveryState,
    get_destinations,
    get_mlflow_state,
)
from gpmonitor.storage.pending_trials import ReviewedTrial, load_pending_trials
from gpmonitor.storage.snapshot import ReportSnapshot
from gpmonitor.utils.text import pluralize
lazy from gpmonitor.alerts.registry import BUILT_IN_RULES

Level = Literal["success", "neutral", "info", "warning", "critical"]
VERDICT_LEVELS: dict[str | None, Level] = {
    "trust": "success",
    "caution": "warning",
    "distrust": "critical",
    "too_early": "neutral",
    None: "neutral",
}


@dataclass(frozen=True)
class Headline:
    """The overall verdict as it is displayed. `level` selects the color."""

    level: Level
    label: str
    description: str


@dataclass(frozen=True, kw_only=True)
class CampaignSummary:
    """The state of a campaign at its latest evaluation.

    Attributes:
        outcomes: the latest assessment of each outcome.
        firing_alerts: all unresolved alerts, the most severe first. Display `open_alerts`.
        acknowledged: the rule and outcome of each alert that the user has acknowledged.
        message_steps: the step at which the text of an unresolved alert was last recomputed.
        step_count: None for a diagnosis that belongs to no stored campaign.
        evaluated_step: the step of `outcomes`; None for the final evaluation that `close()` makes.
    """

    outcomes: Mapping[str, Assessment]
    firing_alerts: Sequence[Alert]
    message_steps: Mapping[AlertIdentity, int] = field(default_factory=dict)
    acknowledged: Collection[AlertKey] = ()
    name: str = ""
    library: str = ""
    step_count: int | None = None
    last_step_time: float | None = None
    evaluated_step: int | None = None
    pending_trials: Sequence[ReviewedTrial] = ()

    @classmethod
    def from_store(cls, store: CampaignStore) -> CampaignSummary:
        """Read the summary in one read transaction."""
        with store.journal.transaction(write=False):
            latest = store.get_latest_evaluation() or next(iter(store.get_records(1)), None)
            snapshot = ReportSnapshot.load(store)
            is_final = snapshot is not None and snapshot.step is None
            stored_alerts = get_open_alerts_by_severity(store.get_alerts())
            alerts = _select_firing_alerts(store, stored_alerts, snapshot if is_final else None)
            # An alert that differs from the stored one has the text of the final evaluation.
            unchanged = [alert for alert in alerts if alert in stored_alerts]
            firing_steps = {alert.identity: alert.step for alert in unchanged}
            updates = {
                identity: update
                for identity, update in load_alert_updates(store).items()
                if identity in firing_steps and firing_steps[identity] == update.alert.step
            }
            acknowledged = set(store.get_acknowledgements())
            step_count, last_step_time = store.get_step_count_and_time()
            pending_trials = load_pending_trials(store)
        message_steps = {identity: update.step for identity, update in updates.items()}
        if latest:
            message_steps |= {a.identity: latest.step for a in alerts if a not in unchanged}
        return cls(
            outcomes=latest.outcomes if latest else {},
            firing_alerts=[
                updates[a.identity].alert if a.identity in updates else a for a in alerts
            ],
            message_steps=message_steps,
            acknowledged=acknowledged,
            name=store.name,
            library=store.library,
            step_count=step_count,
            last_step_time=last_step_time,
            evaluated_step=latest.step if latest and not is_final else None,
            pending_trials=pending_trials,
        )

    @property
    def verdicts(self) -> dict[str, str]:
        """The verdict of each outcome that has one."""
        return {name: item.verdict for name, item in self.outcomes.items() if item.verdict}

    @property
    def verdict(self) -> str | None:
        """The worst verdict of all outcomes."""
        return get_worst_verdict(self.verdicts.values()) if self.verdicts else None

    @cached_property
    def open_alerts(self) -> list[Alert]:
        """The unresolved alerts without the withdrawn advice, the most severe first."""
        return [alert for alert in self.firing_alerts if not self._is_withdrawn(alert)]

    @property
    def withdrawn_alerts(self) -> list[Alert]:
        """Unresolved advice that a warning or the verdict overrides."""
        return [alert for alert in self.firing_alerts if self._is_withdrawn(alert)]

    @property
    def campaign_warnings(self) -> list[Alert]:
        """The warnings and critical alerts about the campaign, as opposed to the monitor."""
        return [a for a in self.firing_alerts if a.severity != "info" and not a.subject]

    @property
    def needs_attention(self) -> bool:
        """Whether a warning is open or a model is distrusted, other than by acknowledged alerts."""
        warnings = [alert for alert in self.open_alerts if alert.severity != "info"]
        explained = {alert.outcome for alert in warnings}
        return any(alert.key not in self.acknowledged for alert in warnings) or any(
            verdict == "distrust" and name not in explained
            for name, verdict in self.verdicts.items()
        )

    @property
    def headline(self) -> Headline:
        """The verdict rates the model only, so `trust` is qualified while a warning is open."""
        text = VERDICT_TEXTS[self.verdict]
        if self.verdict == "trust" and self.campaign_warnings:
            return Headline(
                self.campaign_warnings[0].severity,
                "Check the search",
                "The model predicts well, but an alert about the campaign is open.",
            )
        headline = Headline(VERDICT_LEVELS[self.verdict], text.label, text.description)
        if self.verdict is None and any(item.source for item in self.outcomes.values()):
            return replace(headline, description="No outcome has a model that can be rated.")
        return headline

    def format_verdict(self, outcome: str | None = None) -> str:
        """Return an outcome's verdict, or the worst. `trust` names any warning that is open."""
        verdict = self.verdict if outcome is None else self.verdicts.get(outcome)
        warnings = self._get_warnings(outcome)
        if verdict == "trust" and warnings:
            return f"trust, but {warnings[0].rule}"
        return verdict or "no verdict"

    @property
    def next_step_alert(self) -> Alert | None:
        """The alert whose action is the next step: warnings, then monitor errors, then advice."""
        return next((alert for alert in self._get_next_step_candidates() if alert.action), None)

    @property
    def next_step(self) -> str:
        """The one action to take now, without the host's remedy."""
        if alert := self.next_step_alert:
            return alert.short_action
        if warnings := [a for a in self._get_next_step_candidates() if a.severity != "info"]:
            return f"Review the {warnings[0].rule} alert."
        return VERDICT_TEXTS[self.verdict].next_step

    def get_outcome_level(self, name: str) -> Level:
        """Return the color level of one outcome's verdict, which is not green under a warning."""
        level = VERDICT_LEVELS[self.outcomes[name].verdict]
        warnings = self._get_warnings(name)
        return warnings[0].severity if level == "success" and warnings else level

    def get_message_step(self, alert: Alert) -> int | None:
        """Return the step at which the figures in an open alert's message were computed."""
        return self.message_steps.get(alert.identity, alert.step)

    @property
    def title(self) -> str:
        """The first line of `print(monitor)`. A diagnosis has none."""
        if self.step_count is None:
            return ""
        title = f"Monitor of {self.name} ({self.library})" if self.name else "Monitor"
        steps = pluralize(self.step_count, "step") if self.step_count else "no step yet"
        return f"{title}: {steps}"

    @property
    def pending_lines(self) -> list[str]:
        return format_pending_lines(self.pending_trials)

    def _get_warnings(self, outcome: str | None) -> list[Alert]:
        # An outcome that is displayed alone has an empty name.
        return [a for a in self.campaign_warnings if not outcome or a.outcome in (outcome, None)]

    def _get_next_step_candidates(self) -> list[Alert]:
        """Return the open alerts by priority. Acknowledged ones yield to any other warning."""
        alerts = [*self.campaign_warnings, *self.open_alerts]
        # Other advice may rest on the result that a control trial would check.
        alerts.sort(key=lambda alert: alert.severity == "info" and alert.rule != "control_needed")
        unacknowledged = [alert for alert in alerts if alert.key not in self.acknowledged]
        return unacknowledged if any(a.severity != "info" for a in unacknowledged) else alerts

    def _is_withdrawn(self, alert: Alert) -> bool:
        if alert.severity != "info":
            return False
        warnings = self.campaign_warnings
        if not warnings and self.verdict == "trust":
            return False
        rule = next((rule for rule in BUILT_IN_RULES if rule.name == alert.rule), None)
        if rule is None:
            return False
        return rule.requires_trust or any(
            warning.rule in rule.suppressed_by and warning.outcome in (alert.outcome, None)
            for warning in warnings
        )


def _select_firing_alerts(
    store: CampaignStore, alerts: list[Alert], final: ReportSnapshot | None
) -> list[Alert]:
    """Return the unresolved alerts. Those of a `final` evaluation replace the stored ones."""
    if final is not None:
        # Only the alerts about the monitor itself have a subject.
        later = store.get_alerts_since_closing()  # such as those that fire at an ask
        findings = [alert for alert in (*final.findings, *later) if not alert.subject]
        alerts = get_open_alerts_by_severity([*findings, *(a for a in alerts if a.subject)])
    recovered = _get_recovered_subjects(store)
    return [a for a in alerts if not (a.rule == "monitor_error" and a.subject in recovered)]


def _get_recovered_subjects(store: CampaignStore) -> set[str]:
    """Return the destinations that work again. `sync` repairs them but writes no alert."""
    subjects = {
        subject
        for subject, destination in get_destinations(store).items()
        if not destination.is_retired
        and not DeliveryState.load(store, destination).error
        and not destination.count_backlog(store)
    }
    if (mlflow_state := get_mlflow_state(store)) and not mlflow_state.report_error:
        subjects.add(REPORT_SUBJECT)
    return subjects
