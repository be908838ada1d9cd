"""A cache of a campaign's recent steps and alerts, in a journal that other workers share."""

from collections import deque
from dataclasses import replace

from gpmonitor.records import Action, Alert, AlertIdentity, Record
from gpmonitor.storage.campaign_store import CampaignStore

MAX_RECENT_TRANSITIONS = 40


class RecentEventCache:
    """What rules need of a campaign's past, at a cost per step that does not grow.

    Args:
        store: The campaign.
        history_length: The number of recent steps to keep.

    Attributes:
        acknowledgements: Those that are in effect, by rule and outcome.
        foreign_steps: The steps that other monitors wrote, until the tracker has compared them
            with its own host.
    """

    def __init__(self, store: CampaignStore, history_length: int) -> None:
        self.store = store
        self.foreign_steps: dict[int, Record] = {}
        self._history_length = history_length
        self._recent_transitions: deque[Alert] = deque(maxlen=MAX_RECENT_TRANSITIONS)
        self._open_alerts: dict[AlertIdentity, Alert] = {}
        # For each identity, one resolved alert with the trials of all its evicted transitions.
        self._evicted_resolutions: dict[AlertIdentity, Alert] = {}
        self._own_sequences = range(0)
        with store.journal.transaction(write=False):
            self._last_sequence = store.get_last_sequence()
            self._records = {
                record.step: record for record in store.get_records(last=history_length)
            }
            for alert in store.get_alerts():
                self._add_alert(alert)
            self.acknowledgements = store.get_acknowledgements()

    @property
    def open_alerts(self) -> list[Alert]:
        return list(self._open_alerts.values())

    @property
    def alerts(self) -> list[Alert]:
        """The recent transitions, after older resolved alerts with trials and older open alerts."""
        older_open = (alert for alert in self.open_alerts if alert not in self._recent_transitions)
        return [*self._evicted_resolutions.values(), *older_open, *self._recent_transitions]

    def get_recent_records(self, step: int | None = None) -> list[Record]:
        """Return the cached steps, oldest first, or only those recorded before `step`."""
        records = list(self._records.values())
        return records[: list(self._records).index(step)] if step in self._records else records

    def refresh(self) -> None:
        """Read the events that were appended since the last call."""
        for event in self.store.get_events(after=self._last_sequence):
            if isinstance(event.body, Alert):
                self._add_alert(event.body)
                self.acknowledgements.pop(event.body.key, None)
            elif isinstance(event.body, Action):
                self.acknowledgements = self.store.get_acknowledgements()
            elif event.kind == "step" and isinstance(event.body, Record):
                self._add_record(event.sequence, event.body)
            self._last_sequence = event.sequence

    def claim_new_events(self) -> None:
        """Mark the events since `refresh` as our own. Call both in one write transaction."""
        self._own_sequences = range(self._last_sequence + 1, self.store.get_last_sequence() + 1)

    def _add_alert(self, alert: Alert) -> None:
        if len(self._recent_transitions) == MAX_RECENT_TRANSITIONS:
            self._retain_trials(self._recent_transitions[0])
        self._recent_transitions.append(alert)
        self._open_alerts.pop(alert.identity, None)
        if alert.state == "firing":
            self._open_alerts[alert.identity] = alert

    def _retain_trials(self, alert: Alert) -> None:
        """Rules must not report the trials of a resolved alert again, however old it is."""
        if alert.state == "resolved" and alert.trials:
            earlier = self._evicted_resolutions.get(alert.identity, alert)
            trials = tuple(dict.fromkeys(earlier.trials + alert.trials))
            self._evicted_resolutions[alert.identity] = replace(alert, trials=trials)

    def _add_record(self, sequence: int, record: Record) -> None:
        """A late result is the newest, whatever its number. A corrected one keeps its position."""
        if sequence not in self._own_sequences:
            self.foreign_steps[record.step] = record
        if record.step in self._records or self.store.get_first_sequence(record.step) == sequence:
            self._records[record.step] = record
        while len(self._records) > self._history_length:
            del self._records[next(iter(self._records))]
