"""Merging of a campaign's events and metadata from one journal into another."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from gpmonitor.storage.campaign_store import CampaignStore, Event, has_no_model
from gpmonitor.storage.event_cache import RecentEventCache
from gpmonitor.storage.serialization import MetadataKey, decode_trial, dump_json
from gpmonitor.utils.redaction import hash_text


@dataclass(frozen=True)
class CampaignContents:
    """An in-memory copy of a campaign."""

    events: list[Event]
    metadata: dict[str, Any]

    @classmethod
    def from_store(cls, store: CampaignStore) -> CampaignContents:
        with store.journal.transaction(write=False):
            return cls(store.get_events(), store.list_metadata())

    @classmethod
    def from_cache(cls, cache: RecentEventCache) -> CampaignContents:
        """Return what the cache has, for when the journal cannot be read."""
        steps = [Event(0, "step", record) for record in cache.get_recent_records()]
        alerts = [Event(0, "alert", alert) for alert in cache.open_alerts]
        actions = [Event(0, "action", action) for action in cache.acknowledgements.values()]
        return cls(steps + alerts + actions, {})

    @property
    def last_sequence(self) -> int:
        return self.events[-1].sequence if self.events else 0

    def merge_into(self, store: CampaignStore, *, only_new_steps: bool = False) -> None:
        """Add what `store` lacks. The operation is idempotent.

        Args:
            store: The same campaign in another journal.
            only_new_steps: Whether to skip other versions of the steps that `store` has.
        """
        with store.journal.transaction():
            has_added_steps = self._merge_events(store, only_new_steps)
            self._merge_metadata(store, overwrite=has_added_steps)

    def _merge_events(self, store: CampaignStore, only_new_steps: bool) -> bool:
        # Counted, because an alert can make the same transition more than once.
        unmatched_counts = Counter(map(_hash_event, store.get_events()))
        stored_steps = store.get_step_versions().keys()
        has_added_steps = False
        for event in self.events:
            event_hash = _hash_event(event)
            if unmatched_counts[event_hash]:
                unmatched_counts[event_hash] -= 1
                continue
            is_stored_step = event.kind == "step" and event.body.step in stored_steps
            if is_stored_step and (only_new_steps or has_no_model(event.body)):
                continue
            store.append_event(event.kind, event.body)
            has_added_steps |= event.kind == "step"
        return has_added_steps

    def _merge_metadata(self, store: CampaignStore, *, overwrite: bool) -> None:
        existing = store.list_metadata()
        for name, body in self.metadata.items():
            if name.startswith(MetadataKey.DELIVERY_STATE_PREFIX):
                # A cursor is a sequence number, which is valid in one file only.
                store.set_metadata(name, existing.get(name) or body | {"cursor": 0})
            elif name != MetadataKey.RESTORED_SEQUENCE and (
                name not in existing or (overwrite and not _is_pending_trial(name, body))
            ):
                store.set_metadata(name, body)


def _is_pending_trial(name: str, body: Any) -> bool:
    """Another worker may have finished it since the journals diverged."""
    return name.startswith(MetadataKey.TRIAL_PREFIX) and decode_trial(body).state == "pending"


def _hash_event(event: Event) -> str:
    return hash_text(dump_json([event.kind, event.body]), 32)
