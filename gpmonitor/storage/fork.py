"""The part of a campaign's history that a fork inherits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gpmonitor.records import Alert
from gpmonitor.storage.campaign_store import CampaignStore, Event
from gpmonitor.storage.delivery_state import (
    MLFLOW_SUBJECT,
    Destination,
    get_destinations,
    get_messages,
    mark_delivered,
)


@dataclass(frozen=True)
class CommonHistory:
    events: list[Event]
    metadata: Mapping[str, Any]
    notified_destinations: list[Destination]  # the parent delivers the inherited alerts to these

    @classmethod
    def extract(
        cls, parent: CampaignStore, is_common: Callable[[Event], bool], metadata: Mapping[str, Any]
    ) -> CommonHistory:
        """Select the step events that satisfy `is_common`, and what follows each."""
        events: list[Event] = []
        firing_identities = set()
        follows_common_step = True
        for event in parent.get_events():
            if event.kind == "step":
                if follows_common_step := is_common(event):
                    events.append(event)
            elif isinstance(alert := event.body, Alert) and follows_common_step:
                if alert.state == "firing":
                    firing_identities.add(alert.identity)
                elif alert.identity in firing_identities:
                    firing_identities.remove(alert.identity)
                else:  # it fired on the other branch
                    continue
                events.append(event)
            elif event.kind == "action" and follows_common_step:
                events.append(event)
        notified = [
            destination
            for subject, destination in get_destinations(parent).items()
            if subject != MLFLOW_SUBJECT
        ]
        return cls(events, metadata, notified)

    def copy_into(self, fork: CampaignStore) -> None:
        """Initialize the fork, unless another worker has done so. Call it in a transaction."""
        if fork.get_last_sequence():
            return
        for event in self.events:
            fork.append_event(event.kind, event.body)
        for name, body in self.metadata.items():
            fork.set_metadata(name, body)
        for message_id in get_messages(fork):
            for destination in self.notified_destinations:
                mark_delivered(fork, destination, message_id)
