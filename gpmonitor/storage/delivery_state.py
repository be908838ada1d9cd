"""A campaign's destinations and the state of delivery to each, as stored in the journal.

The string keys in this module are part of the journal format, and do not follow attribute names.
"""

import json
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from gpmonitor.records import Alert
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.serialization import MetadataKey
from gpmonitor.utils.redaction import hash_text, strip_credentials

# The subjects of `monitor_error` alerts about MLflow.
MLFLOW_SUBJECT = "mlflow"
REPORT_SUBJECT = "mlflow report"
FINGERPRINT_LENGTH = 16


class _StoredFields:
    """Converts a dataclass to and from JSON with an explicit table of keys."""

    stored_keys: ClassVar[Mapping[str, str]]  # attribute name -> JSON key

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, name) for name, key in self.stored_keys.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{name: stored[key] for name, key in cls.stored_keys.items() if key in stored})


@dataclass(frozen=True, kw_only=True)
class Destination(_StoredFields, ABC):
    """A destination without its secrets. Sending to it also requires its full address.

    Attributes:
        subject: Its name in alerts and in `gpmonitor status`.
        fingerprint: A hash of its address, under which its state is stored.
        is_retired: Whether a later process was configured with other addresses instead.
    """

    stored_keys: ClassVar[Mapping[str, str]] = {
        "subject": "subject",
        "fingerprint": "fingerprint",
        "is_retired": "retired",
    }

    subject: str
    fingerprint: str
    is_retired: bool = False

    @abstractmethod
    def count_backlog(self, store: CampaignStore) -> int:
        """Return the number of records of `store` that this destination has not received."""

    @abstractmethod
    def prepare_registration(self, store: CampaignStore, *, is_new: bool) -> Self:
        """Initialize the delivery state, and return the destination that is to be stored."""

    def is_superseded_by(self, other: Destination) -> bool:
        """Return whether a process that is configured with only `other` retires this one."""
        return False


@dataclass(frozen=True, kw_only=True)
class UrlDestination(Destination):
    """A notification URL. It receives alert transitions, and each has its own receipt."""

    @classmethod
    def from_url(cls, url: str) -> Self:
        scheme = url.partition("://")[0].lower()
        return cls(
            subject=f"notify {scheme} {hash_text(url)}",
            fingerprint=hash_text(url, FINGERPRINT_LENGTH),
        )

    def count_backlog(self, store: CampaignStore) -> int:
        return len(get_pending_messages(store, self))

    def prepare_registration(self, store: CampaignStore, *, is_new: bool) -> Self:
        """A new URL receives the open alerts, not the whole history."""
        if is_new:
            history = get_messages(store)
            latest_ids = {alert.identity: message_id for message_id, alert in history.items()}
            for message_id, alert in history.items():
                if alert.state != "firing" or latest_ids[alert.identity] != message_id:
                    mark_delivered(store, self, message_id)
        return self

    def is_superseded_by(self, other: Destination) -> bool:
        return isinstance(other, UrlDestination)


@dataclass(frozen=True, kw_only=True)
class MlflowDestination(Destination):
    """An MLflow tracking store. It receives all events, in order.

    Attributes:
        tracking_uri: The store's URI, without credentials.
        run_id: The user's `run_id=`.
        active_run_id: The user's active run, or `MLFLOW_RUN_ID`.
        legacy_fingerprint: The key under which an older journal may hold the state. Not stored.
    """

    stored_keys: ClassVar[Mapping[str, str]] = {
        **Destination.stored_keys,
        "tracking_uri": "store",
        "experiment": "experiment",
        "experiment_id": "experiment_id",
        "run_id": "run_id",
        "active_run_id": "open_run",
        "workspace": "workspace",
    }

    tracking_uri: str
    experiment: str | None = None
    experiment_id: str | None = None
    run_id: str | None = None
    active_run_id: str | None = None
    workspace: str | None = None
    legacy_fingerprint: str | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_tracking_uri(cls, uri: str, legacy_uri: str | None = None) -> Self:
        """Return the destination for `uri`, which older journals recorded as `legacy_uri`."""
        tracking_uri = strip_credentials(uri).rstrip("/")
        return cls(
            subject=MLFLOW_SUBJECT,
            fingerprint=hash_text(tracking_uri, FINGERPRINT_LENGTH),
            tracking_uri=tracking_uri,
            legacy_fingerprint=_compute_legacy_fingerprint(legacy_uri or uri),
        )

    def count_backlog(self, store: CampaignStore) -> int:
        return store.count_events(after=MlflowState.load(store, self).cursor)

    def prepare_registration(self, store: CampaignStore, *, is_new: bool) -> Self:
        """Keep the fingerprint under which the journal already has a state."""
        candidates = filter(None, (self.fingerprint, self.legacy_fingerprint))
        stored = (
            candidate
            for candidate in candidates
            if store.get_metadata(MetadataKey.DELIVERY_STATE_PREFIX + candidate)
        )
        return replace(self, fingerprint=next(stored, self.fingerprint), legacy_fingerprint=None)


@dataclass(kw_only=True)
class DeliveryState(_StoredFields):
    """The state that every destination has. Only the holder of the sink's lock writes it.

    Attributes:
        error: The redacted error message of the last attempt, if it failed.
        has_succeeded: Whether any attempt has succeeded.
        completed_time: When an attempt last failed or a final attempt ended, in epoch seconds.
    """

    stored_keys: ClassVar[Mapping[str, str]] = {
        "error": "problem",
        "has_succeeded": "works",
        "completed_time": "settled",
    }

    error: str | None = None
    has_succeeded: bool = False
    completed_time: float = 0.0

    @classmethod
    def load(cls, store: CampaignStore, destination: Destination) -> Self:
        return cls.from_json(
            store.get_metadata(MetadataKey.DELIVERY_STATE_PREFIX + destination.fingerprint) or {}
        )

    def save(self, store: CampaignStore, destination: Destination) -> None:
        store.set_metadata(
            MetadataKey.DELIVERY_STATE_PREFIX + destination.fingerprint, self.to_json()
        )


@dataclass(kw_only=True)
class MlflowState(DeliveryState):
    """The state of delivery to MLflow.

    Attributes:
        cursor: The sequence number of the last delivered event.
        is_run_owned: Whether gpmonitor created the run, and so sets its status and description.
        report_is_stale: Whether the run's report lacks events that its charts have.
        report_time: When the report was last uploaded or its upload failed, in epoch seconds.
    """

    stored_keys: ClassVar[Mapping[str, str]] = {
        **DeliveryState.stored_keys,
        "cursor": "cursor",
        "run_id": "run_id",
        "is_run_owned": "owned",
        "link": "link",
        "report_is_stale": "report_is_stale",
        "report_error": "report_problem",
        "report_time": "reported",
        "report_interval_seconds": "report_pause",
    }

    cursor: int = 0
    run_id: str | None = None
    is_run_owned: bool = False
    link: str | None = None
    report_is_stale: bool = False
    report_error: str | None = None
    report_time: float = 0.0
    report_interval_seconds: float = 0.0

    @property
    def report_is_due(self) -> bool:
        elapsed_seconds = time.time() - self.report_time  # negative if the clock was set back
        return self.report_is_stale and not 0 <= elapsed_seconds < self.report_interval_seconds


def parse_destination(stored: Mapping[str, Any]) -> Destination:
    """Return the destination whose `to_json` is `stored`."""
    destination_class = MlflowDestination if stored["subject"] == MLFLOW_SUBJECT else UrlDestination
    return destination_class.from_json(stored)


def get_destinations(store: CampaignStore) -> dict[str, Destination]:
    """Return the campaign's destinations by subject, including the retired ones."""
    stored = store.get_metadata(MetadataKey.DESTINATIONS) or {}
    return {subject: parse_destination(entry) for subject, entry in stored.items()}


def register_destinations(
    store: CampaignStore, destinations: Iterable[Destination]
) -> dict[str, Destination]:
    """Add a process's destinations to the journal, and return all that the campaign has."""
    with store.journal.transaction():
        previous = get_destinations(store)
        added = {
            destination.subject: destination.prepare_registration(
                store, is_new=destination.subject not in previous
            )
            for destination in destinations
        }
        merged = {
            subject: replace(old, is_retired=True)
            if any(map(old.is_superseded_by, added.values()))
            else old
            for subject, old in previous.items()
        } | added
        if merged != previous:
            store.set_metadata(
                MetadataKey.DESTINATIONS, {name: entry.to_json() for name, entry in merged.items()}
            )
    return merged


def get_mlflow_destination(store: CampaignStore) -> MlflowDestination | None:
    destination = get_destinations(store).get(MLFLOW_SUBJECT)
    return destination if isinstance(destination, MlflowDestination) else None


def get_mlflow_state(store: CampaignStore) -> MlflowState | None:
    destination = get_mlflow_destination(store)
    return MlflowState.load(store, destination) if destination else None


def _compute_legacy_fingerprint(uri: str) -> str:
    """Older journals hashed the text between the last "@" and the first "?key="."""
    scheme, separator, remainder = re.sub(r"(?s)\?[\w.-]+=.*", "", uri).partition("://")
    address = remainder if remainder.startswith("/") else remainder.rpartition("@")[2]
    return hash_text((scheme + separator + address).rstrip("/"), FINGERPRINT_LENGTH)


def load_user_data(store: CampaignStore) -> tuple[dict[str, str], dict[str, str]]:
    """Return the user's tags and params for the MLflow run."""
    stored = store.get_metadata(MetadataKey.USER_RUN_DATA) or {}
    return stored.get("tags", {}), stored.get("params", {})


def update_user_data(
    store: CampaignStore, tags: Mapping[str, str], params: Mapping[str, str]
) -> None:
    """Merge `tags` and `params` into the stored ones."""
    if tags or params:
        with store.journal.transaction():
            old_tags, old_params = load_user_data(store)
            merged = {"tags": {**old_tags, **tags}, "params": {**old_params, **params}}
            store.set_metadata(MetadataKey.USER_RUN_DATA, merged)


def mark_announced(store: CampaignStore, run_id: str) -> bool:
    """Record that the run's link has been printed. Return False if it already was."""
    if (
        store.get_metadata(MetadataKey.ANNOUNCED_RUN) == run_id
    ):  # the usual case needs no write lock
        return False
    with store.journal.transaction():
        is_first = bool(store.get_metadata(MetadataKey.ANNOUNCED_RUN) != run_id)
        store.set_metadata(MetadataKey.ANNOUNCED_RUN, run_id)
    return is_first


def get_messages(store: CampaignStore) -> dict[str, Alert]:
    """Return each alert transition by message id: a content hash, on which all journals agree."""
    alerts: dict[str, Alert] = {}
    occurrences: Counter[object] = Counter()
    for alert in store.get_alerts():
        content = (alert.identity, alert.state, alert.severity, alert.step)
        occurrences[content] += 1
        alerts[hash_text(repr((store.key, content, occurrences[content])), 32)] = alert
    return alerts


def get_pending_messages(store: CampaignStore, destination: Destination) -> dict[str, Alert]:
    """Return the alert transitions that have no receipt, by message id."""
    with store.journal.transaction(write=False):
        receipts = store.list_metadata(_format_receipt_key(destination, ""))
        return {
            message_id: alert
            for message_id, alert in get_messages(store).items()
            if _format_receipt_key(destination, message_id) not in receipts
        }


def mark_delivered(store: CampaignStore, destination: Destination, message_id: str) -> None:
    with store.journal.transaction():
        store.set_metadata(_format_receipt_key(destination, message_id), True)
        save_target_receipts(store, destination, message_id, ())


def _format_receipt_key(destination: Destination, message_id: str) -> str:
    return f"{MetadataKey.MESSAGE_RECEIPT_PREFIX}{destination.fingerprint} {message_id}"


def _format_targets_key(destination: Destination, message_id: str) -> str:
    return f"{MetadataKey.TARGET_RECEIPTS_PREFIX}{destination.fingerprint} {message_id}"


def load_target_receipts(
    store: CampaignStore, destination: Destination, message_id: str
) -> set[str]:
    """Return the receipts of the targets that have accepted a partly delivered message."""
    return set(store.get_metadata(_format_targets_key(destination, message_id)) or ())


def save_target_receipts(
    store: CampaignStore, destination: Destination, message_id: str, receipts: Iterable[str]
) -> None:
    store.set_metadata(_format_targets_key(destination, message_id), sorted(receipts) or None)


def load_retry_time(store: CampaignStore, destination: Destination) -> float:
    """Return the end of the URL's `Retry-After` period, whichever campaign received it."""
    rows = store.journal.fetch_rows(
        "SELECT body FROM notes WHERE name=?",
        MetadataKey.RETRY_TIME_PREFIX + destination.fingerprint,
    )
    return float(max((json.loads(body) for (body,) in rows), default=0.0))


def save_retry_time(store: CampaignStore, destination: Destination, timestamp: float) -> None:
    store.set_metadata(MetadataKey.RETRY_TIME_PREFIX + destination.fingerprint, timestamp)


def add_notice(store: CampaignStore, subject: str, text: str) -> None:
    """Report to the campaign's process an error that occurred once and is not retried."""
    with store.journal.transaction():
        store.set_metadata(
            MetadataKey.NOTICES, (store.get_metadata(MetadataKey.NOTICES) or {}) | {subject: text}
        )


def consume_notices(store: CampaignStore) -> dict[str, str | None]:
    """Return each notice's text on one call, and None, which resolves its alert, on the next."""
    if not store.get_metadata(MetadataKey.NOTICES):  # the usual case needs no write lock
        return {}
    with store.journal.transaction():
        notices: dict[str, str | None] = store.get_metadata(MetadataKey.NOTICES) or {}
        reported = {subject: None for subject, text in notices.items() if text}
        store.set_metadata(MetadataKey.NOTICES, reported or None)
    return notices
