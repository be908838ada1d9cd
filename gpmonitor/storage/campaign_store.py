"""The queries that read and write one campaign's events and metadata."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gpmonitor.records import Action, Alert, AlertKey, Record, TrialRecord
from gpmonitor.storage.connection import Database
from gpmonitor.storage.serialization import (
    MetadataKey,
    decode_action,
    decode_alert,
    decode_record,
    decode_trial,
    dump_json,
    load_json,
)

# A `step` event replaces an earlier one with the same step number, as after a correction.
# A `closing` event holds an evaluation on all trials, at the end or after a repair. It is no step.
EventKind = Literal["step", "alert", "closing", "action"]
EventBody = Record | Alert | Action

_DECODERS: Mapping[EventKind, Callable[[Any], EventBody]] = {
    "step": decode_record,
    "alert": decode_alert,
    "closing": decode_record,
    "action": decode_action,
}
_MAX_CHARACTER = "\U0010ffff"


@dataclass(frozen=True)
class Event:
    sequence: int
    kind: EventKind
    body: EventBody


@dataclass(frozen=True)
class StepVersion:
    """The summary columns of one `step` event."""

    sequence: int
    time: float
    results: dict[str, float]


def has_no_model(body: EventBody) -> bool:
    """Return whether `body` is a step with results only, as when no monitor was attached."""
    return isinstance(body, Record) and all(part.source is None for part in body.outcomes.values())


def extract_observed_values(record: Record) -> dict[str, float]:
    """Return the finite result of each outcome of `record`."""
    return {
        name: assessment.metrics["observed"]
        for name, assessment in record.outcomes.items()
        if "observed" in assessment.metrics
    }


@dataclass(frozen=True)
class CampaignStore:
    """One campaign's part of a journal: append-only events, and replaceable metadata.

    In the queries, a unary `+` stops SQLite from choosing the index on that column.
    """

    journal: Database
    id: int
    key: str  # hexadecimal; the same on every machine that works on the campaign
    name: str
    library: str

    def append_event(self, kind: EventKind, body: EventBody) -> None:
        summary: tuple[object, ...] = (None, None, None)
        if isinstance(body, Record):
            summary = (body.time, not has_no_model(body), dump_json(extract_observed_values(body)))
        with self.journal.transaction() as connection:
            row = (self.id, kind, body.step, *summary, dump_json(body))
            connection.execute("INSERT INTO events VALUES (NULL,?,?,?,?,?,?,?)", row)

    def get_events(self, after: int = 0, limit: int = -1) -> list[Event]:
        """Return up to `limit` events whose sequence number is greater than `after`, in order."""
        return self._select_events("seq > ? ORDER BY seq LIMIT ?", after, limit)

    def get_last_sequence(self) -> int:
        """Return the sequence number of the last event, or 0 if there is none."""
        sql = "SELECT coalesce(max(seq), 0) FROM events WHERE campaign=?"
        return int(self.journal.fetch_rows(sql, self.id)[0][0])

    def count_events(self, after: int = 0) -> int:
        sql = "SELECT count(*) FROM events WHERE campaign=? AND seq > ?"
        return int(self.journal.fetch_rows(sql, self.id, after)[0][0])

    def get_step_count_and_time(self) -> tuple[int, float | None]:
        """Return the number of steps, and the time of the latest."""
        sql = "SELECT count(DISTINCT step), max(time) FROM events WHERE campaign=? AND kind='step'"
        step_count, latest_time = self.journal.fetch_rows(sql, self.id)[0]
        return step_count, latest_time

    def get_alerts(self) -> list[Alert]:
        """Return every alert transition, in order."""
        return list(self.get_alerts_by_sequence().values())

    def get_alerts_by_sequence(self) -> dict[int, Alert]:
        events = self._select_events("kind='alert' ORDER BY +seq")
        return {event.sequence: event.body for event in events if isinstance(event.body, Alert)}

    def get_alerts_since_closing(self) -> list[Alert]:
        """Return the alert transitions after the last final evaluation."""
        closing = "SELECT coalesce(max(seq), 0) FROM events WHERE campaign=? AND kind='closing'"
        events = self._select_events(f"kind='alert' AND +seq > ({closing}) ORDER BY +seq", self.id)
        return [event.body for event in events if isinstance(event.body, Alert)]

    def get_actions(self) -> list[Action]:
        """Return every acknowledgement, exclusion and correction, in order."""
        events = self._select_events("kind='action' ORDER BY +seq")
        return [event.body for event in events if isinstance(event.body, Action)]

    def get_acknowledgements(self) -> dict[AlertKey, Action]:
        """Return the acknowledgements in effect. An alert's next transition ends one."""
        acknowledgements: dict[AlertKey, Action] = {}
        if actions := self._select_events("kind='action' ORDER BY +seq LIMIT 1"):
            condition = "kind IN ('action', 'alert') AND +seq >= ? ORDER BY +seq"
            for event in self._select_events(condition, actions[0].sequence):
                if isinstance(body := event.body, Alert):
                    acknowledgements.pop(body.key, None)
                elif isinstance(body, Action) and body.rule is not None:
                    acknowledgements[body.rule, body.outcome] = body
        return acknowledgements

    def get_latest_evaluation(self) -> Record | None:
        """Return the last step or final evaluation with a model. Revised steps do not count."""
        events = self._select_events(
            "modelled AND (kind = 'closing' OR NOT EXISTS (SELECT 1 FROM events AS old WHERE "
            "(old.campaign, old.kind, old.step) = (events.campaign, 'step', events.step) "
            "AND +old.seq < events.seq AND old.modelled)) ORDER BY seq DESC LIMIT 1"
        )
        return _get_last_record(events)

    def get_observed_values(self) -> dict[int, dict[str, float]]:
        """Return each step's current results, without parsing whole records."""
        return {step: versions[-1].results for step, versions in self.get_step_versions().items()}

    def get_step_versions(self) -> dict[int, list[StepVersion]]:
        """Return every version of every step, oldest first, without parsing whole records."""
        columns = "step, seq, time, results"
        sql = f"SELECT {columns} FROM events WHERE campaign=? AND kind='step' ORDER BY seq"
        versions: dict[int, list[StepVersion]] = {}
        for step, sequence, time, results in self.journal.fetch_rows(sql, self.id):
            versions.setdefault(step, []).append(StepVersion(sequence, time, load_json(results)))
        return versions

    def get_first_sequence(self, step: int) -> int | None:
        """Return the sequence number of the first version of `step`, if it has one."""
        sql = "SELECT min(+seq) FROM events WHERE campaign=? AND kind='step' AND step=?"
        sequence: int | None = self.journal.fetch_rows(sql, self.id, step)[0][0]
        return sequence

    def get_step_revisions(self, step: int) -> list[Event]:
        """Return every version of `step`, oldest first."""
        return self._select_events("kind='step' AND step=? ORDER BY +seq", step)

    def get_records(self, last: int = -1) -> list[Record]:
        """Return the current version of all steps, or of the `last` ones, as first recorded."""
        same_step = "FROM events WHERE (campaign, kind, step) = (f.campaign, 'step', f.step)"
        rows = self.journal.fetch_rows(
            f"SELECT (SELECT body {same_step} ORDER BY seq DESC LIMIT 1) "
            "FROM events AS f INDEXED BY events_in_order "  # scans backwards up to the limit
            f"WHERE campaign=? AND kind='step' AND seq = (SELECT min(seq) {same_step}) "
            "ORDER BY seq DESC LIMIT ?",
            self.id,
            last,
        )
        return [load_json(body, decode_record) for (body,) in reversed(rows)]

    def get_record(self, step: int) -> Record | None:
        """Return the current version of `step`, if it has one."""
        return _get_last_record(self.get_step_revisions(step))

    def get_trials(self) -> list[TrialRecord]:
        """Return the stored trials in order of number. A format-1 journal has none."""
        rows = self._select_metadata(MetadataKey.TRIAL_PREFIX)
        trials: list[TrialRecord] = [load_json(body, decode_trial) for _, body in rows]
        return sorted(trials, key=lambda trial: trial.number)

    def save_trials(self, trials: Iterable[TrialRecord]) -> None:
        """Add `trials`, replacing any with the same numbers."""
        with self.journal.transaction():
            for trial in trials:
                self.set_metadata(f"{MetadataKey.TRIAL_PREFIX}{trial.number}", trial)

    def delete_trials(self, numbers: Iterable[int]) -> None:
        with self.journal.transaction():
            for number in numbers:
                self.set_metadata(f"{MetadataKey.TRIAL_PREFIX}{number}", None)

    def get_metadata(self, name: str) -> Any:
        """Return the parsed JSON of a metadata entry, or None if there is no such entry."""
        sql = "SELECT body FROM notes WHERE campaign=? AND name=?"
        rows = self.journal.fetch_rows(sql, self.id, name)
        return load_json(rows[0][0]) if rows else None

    def list_metadata(self, prefix: str = "") -> dict[str, Any]:
        """Return the metadata entries whose names start with `prefix`."""
        return {name: load_json(body) for name, body in self._select_metadata(prefix)}

    def set_metadata(self, name: str, body: object) -> None:
        """Replace a metadata entry. A `body` of None deletes it."""
        with self.journal.transaction() as connection:
            if body is None:
                connection.execute("DELETE FROM notes WHERE campaign=? AND name=?", (self.id, name))
            else:
                row = (self.id, name, dump_json(body))
                connection.execute("REPLACE INTO notes VALUES (?,?,?)", row)

    def _select_metadata(self, prefix: str) -> list[tuple[str, str]]:
        # A range uses the index, so the cost does not grow with the number of other entries.
        sql = "SELECT name, body FROM notes WHERE campaign=? AND name BETWEEN ? AND ?"
        return self.journal.fetch_rows(sql, self.id, prefix, prefix + _MAX_CHARACTER)

    def _select_events(self, condition: str, *parameters: object) -> list[Event]:
        sql = f"SELECT seq, kind, body FROM events WHERE campaign=? AND {condition}"
        return [
            Event(sequence, kind, load_json(body, _DECODERS[kind]))
            for sequence, kind, body in self.journal.fetch_rows(sql, self.id, *parameters)
        ]


def _get_last_record(events: list[Event]) -> Record | None:
    return events[-1].body if events and isinstance(events[-1].body, Record) else None
