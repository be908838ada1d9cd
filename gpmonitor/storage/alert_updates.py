"""The current text and figures of open alerts, which change without a transition."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpmonitor.records import Alert, AlertIdentity
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.serialization import MetadataKey, decode_alert


@dataclass(frozen=True)
class AlertUpdate:
    """An open alert as recomputed at `step`. `alert.step` is still that of its firing."""

    step: int
    alert: Alert


def save_alert_updates(store: CampaignStore, step: int, alerts: Sequence[Alert]) -> None:
    if alerts:
        updates = load_alert_updates(store) | {a.identity: AlertUpdate(step, a) for a in alerts}
        entries = [{"step": update.step, "alert": update.alert} for update in updates.values()]
        store.set_metadata(MetadataKey.ALERT_UPDATES, entries)


def load_alert_updates(store: CampaignStore) -> dict[AlertIdentity, AlertUpdate]:
    """Return the last update of each alert, which may have resolved or fired again since."""
    entries = store.get_metadata(MetadataKey.ALERT_UPDATES) or []
    updates = [AlertUpdate(entry["step"], decode_alert(entry["alert"])) for entry in entries]
    return {update.alert.identity: update for update in updates}
