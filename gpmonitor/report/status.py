"""One campaign's entry in `gpmonitor status --json`."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from gpmonitor.report.summary import CampaignSummary
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import (
    DeliveryState,
    get_destinations,
    get_mlflow_state,
)


def get_campaign_status(store: CampaignStore, summary: CampaignSummary) -> dict[str, Any]:
    """Return the campaign's summary and delivery state under the documented JSON keys."""
    with store.journal.transaction(write=False):
        mlflow_state = get_mlflow_state(store)
        deliveries: list[dict[str, Any]] = [
            {
                "to": subject,
                "backlog": destination.count_backlog(store),
                "problem": DeliveryState.load(store, destination).error,
            }
            for subject, destination in get_destinations(store).items()
            if not destination.is_retired
        ]
    return {
        "name": summary.name,
        "id": store.key,
        "library": summary.library,
        "steps": summary.step_count,
        "last_activity": _format_timestamp(summary.last_step_time),
        "verdict": summary.verdict,
        "next_step": summary.next_step,
        "outcomes": {
            name: {"verdict": assessment.verdict, "reason": assessment.reason}
            for name, assessment in summary.outcomes.items()
        },
        "open_alerts": [
            asdict(alert) | {"acknowledged": alert.key in summary.acknowledged}
            for alert in summary.open_alerts
        ],
        "pending_trials": [trial.to_json() for trial in summary.pending_trials],
        "run_id": mlflow_state and mlflow_state.run_id,
        "link": mlflow_state and mlflow_state.link,
        "backlog": sum(delivery["backlog"] for delivery in deliveries),
        "deliveries": deliveries,
        "needs_attention": summary.needs_attention or any(d["problem"] for d in deliveries),
    }


def _format_timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
