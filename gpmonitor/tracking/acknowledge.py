"""Stores acknowledgements. `Monitor.acknowledge_alert` and the command line both use it."""

import time

from gpmonitor.records import Action, Alert
from gpmonitor.report.formatting import format_alert_title
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.storage.campaign_store import CampaignStore


def find_open_alerts(store: CampaignStore, rule: str, outcome: str | None) -> list[Alert]:
    """Return the open alerts of `rule` with their current evidence. None is any outcome."""
    alerts = CampaignSummary.from_store(store).firing_alerts
    return [alert for alert in alerts if alert.rule == rule and outcome in (None, alert.outcome)]


def acknowledge_alerts(
    store: CampaignStore, rule: str, outcome: str | None, note: str
) -> list[Alert]:
    """Acknowledge and return the open alerts of `rule`, in one transaction.

    Raises:
        ValueError: If there is none.
    """
    with store.journal.transaction():
        if not (alerts := find_open_alerts(store, rule, outcome)):
            raise ValueError(format_missing_alert(store, rule, outcome))
        step = next((record.step for record in store.get_records(last=1)), None)
        for alert in {alert.key: alert for alert in alerts}.values():
            action = Action(
                kind="acknowledge",
                time=time.time(),
                step=step,
                note=note,
                rule=rule,
                outcome=alert.outcome,
                alert_trials=alert.trials,
                alert_offset=alert.offset,
            )
            store.append_event("action", action)
    return alerts


def format_missing_alert(store: CampaignStore, rule: str, outcome: str | None) -> str:
    """Return the error message for a rule and outcome that have no open alert."""
    titles = map(format_alert_title, CampaignSummary.from_store(store).firing_alerts)
    qualifier = "" if outcome is None else f" for the outcome {outcome!r}"
    return (
        f"The campaign {store.name!r} has no open {rule!r} alert{qualifier}. "
        f"Open alerts: {', '.join(titles) or 'none'}."
    )
