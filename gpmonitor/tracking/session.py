"""One monitor's reads and writes of its campaign."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gpmonitor.records import Action, Alert, AlertKey, get_open_alerts
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.event_cache import RecentEventCache
from gpmonitor.storage.failover import FailoverStore
from gpmonitor.storage.journal import MemoryJournal
from gpmonitor.storage.writer import Writer


class StoreSession:
    """Runs operations on the active journal. It never raises alerts or calls user code.

    An operation is repeated on a fallback journal after a storage error, so it must have no effect
    outside its transaction.
    """

    def __init__(self, path: Path, history_length: int) -> None:
        self.failover = FailoverStore(path, history_length)
        self.writer = Writer()
        self._unsaved_alerts: list[Alert] = []  # stored by the next successful write

    @property
    def is_open(self) -> bool:
        """Whether the campaign is known."""
        return self.failover.cache is not None

    def get_open_alerts(self) -> list[Alert]:
        """Return the open alerts from the cache, without a query."""
        stored = self.failover.cache.open_alerts if self.failover.cache else []
        return get_open_alerts([*stored, *self._unsaved_alerts])

    def get_acknowledgements(self) -> dict[AlertKey, Action]:
        """Return the acknowledgements in effect from the cache, without a query."""
        return dict(self.failover.cache.acknowledgements) if self.failover.cache else {}

    def get_unacknowledged_alerts(self) -> list[Alert]:
        """Return the open alerts that `stop_on` applies to."""
        acknowledgements = self.get_acknowledgements()
        return [alert for alert in self.get_open_alerts() if alert.key not in acknowledgements]

    def get_alerts(self) -> list[Alert]:
        """Return every alert transition, in order."""
        stored = self.read_store(CampaignStore.get_alerts) if self.is_open else []
        return [*stored, *self._unsaved_alerts]

    def read_store[T](self, operation: Callable[[CampaignStore], T]) -> T:
        """Apply `operation` to the store. Until the campaign is known, it has only alerts."""
        if self.is_open:
            return self.failover.run_with_failover(lambda cache: operation(cache.store))
        store = MemoryJournal().open_campaign("", "", "")
        for alert in self._unsaved_alerts:
            store.append_event("alert", alert)
        return operation(store)

    def read_cache[T](self, operation: Callable[[RecentEventCache], T]) -> T:
        """Apply `operation` to the refreshed cache, in one read transaction."""

        def run_transaction(cache: RecentEventCache) -> T:
            with cache.store.journal.transaction(write=False):
                cache.refresh()
                return operation(cache)

        return self.failover.run_with_failover(run_transaction)

    def write_store[T](self, operation: Callable[[CampaignStore], T]) -> T:
        """Apply `operation` to the store, in one write transaction."""
        return self.run_transaction(lambda cache: operation(cache.store))

    def run_transaction[T](self, operation: Callable[[RecentEventCache], T]) -> T:
        """Apply `operation` to the refreshed cache, while other workers wait for the write lock."""

        def run_locked(cache: RecentEventCache) -> T:
            with cache.store.journal.transaction():
                cache.refresh()
                _append_transitions(cache, self._unsaved_alerts)
                result = operation(cache)
                cache.claim_new_events()
                return result

        result = self.failover.run_with_failover(run_locked)
        self._unsaved_alerts = []
        self.failover.run_with_failover(RecentEventCache.refresh)
        return result

    def save_alerts(self, alerts: Sequence[Alert]) -> Sequence[Alert]:
        """Store `alerts`, and return those that no other worker had stored. It never raises."""
        if not alerts:
            return alerts
        try:
            return self.run_transaction(lambda cache: _append_transitions(cache, alerts))
        except Exception:  # for example, no campaign is open yet
            self._unsaved_alerts += alerts
            return alerts


def _append_transitions(cache: RecentEventCache, alerts: Sequence[Alert]) -> list[Alert]:
    """Append and return the `alerts` that change an alert's state.

    Workers that share a journal detect the same outage, and only the first reports it.
    """
    appended: list[Alert] = []
    for alert in alerts:
        identities = {other.identity for other in get_open_alerts([*cache.open_alerts, *appended])}
        if (alert.identity in identities) != (alert.state == "firing"):
            cache.store.append_event("alert", alert)
            appended.append(alert)
    return appended
