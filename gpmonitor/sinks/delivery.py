"""One delivery attempt of one sink: locking, error handling and storing the result."""

import sqlite3
import threading
import time
from contextlib import suppress
from dataclasses import replace

from gpmonitor.sinks.base import DeliveryError
from gpmonitor.sinks.registry import AnySink
from gpmonitor.storage.serialization import MetadataKey
from gpmonitor.utils.redaction import format_exception

_import_lock = threading.Lock()  # MLflow's circular imports can deadlock two threads


class DeliveryWorker:
    """Runs the delivery attempts of one sink, and stores their results."""

    def __init__(self, sink: AnySink) -> None:
        self.sink = sink
        self._state = sink.state_class()  # as of the last attempt or upload
        self._final_request_time = float("inf")
        self._sent_sequence: int | None = None
        self._has_imported_client = False

    @property
    def fingerprint(self) -> str:
        return str(self.sink.destination.fingerprint)

    def needs_upload(self, *, is_final: bool) -> bool:
        return self.sink.needs_upload(self._state, is_final=is_final)

    def request_final_attempt(self) -> None:
        """From now on, a failure of any process's attempt counts as the final attempt."""
        self._final_request_time = time.time()

    def release_connection(self) -> None:
        self.sink.store.journal.release_connection()

    def poll_journal(self) -> bool:
        """Send the new events, if there are any. Return False after a failure."""
        last_sequence = self.sink.store.get_last_sequence()
        if last_sequence != self._sent_sequence:
            self._sent_sequence = None  # stays None if the attempt raises
            if self.attempt_delivery(is_final=False):
                self._sent_sequence = last_sequence
        return self._sent_sequence is not None

    def attempt_delivery(self, *, is_final: bool) -> bool:
        """Try once to send the backlog, store the result, and return whether it succeeded."""
        sink = self.sink
        try:
            acquired_lock = sink.create_lock().acquire()
        except OSError as error:
            self._save_lock_error(error)
            return False
        with acquired_lock:
            state = self._state = sink.load_state()
            has_backlog = sink.count_backlog() > 0
            is_completed = state.completed_time > self._final_request_time  # by any process
            if is_completed and (state.error or not has_backlog):
                return not state.error
            previous_state = replace(state)
            if has_backlog or sink.needs_attempt(state, is_final=is_final):
                # Raises if the journal is not writable: unrecorded records would be sent again.
                sink.store.set_metadata(MetadataKey.LAST_DELIVERY_ATTEMPT, time.time())
                state.error = self._send_backlog(is_final=is_final)
            else:
                state.error = None
            if is_final or state.error:
                state.completed_time = time.time()
            if state != previous_state:
                state.save(sink.store, sink.destination)
            return state.error is None

    def upload_artifacts(self, *, is_final: bool) -> None:
        self._import_client()
        self._state = self.sink.upload_artifacts(is_final=is_final)

    def deliver_all(self, *, is_final: bool) -> bool:
        """Run `attempt_delivery` and then any upload that is due, on the calling thread."""
        succeeded = self.attempt_delivery(is_final=is_final)
        if succeeded and self.needs_upload(is_final=is_final):
            self.upload_artifacts(is_final=is_final)
        return succeeded

    def _save_lock_error(self, error: OSError) -> None:
        sink = self.sink
        with sink.store.journal.transaction():  # it replaces the lock
            state = sink.load_state()
            state.error = f"Cannot lock the delivery to {sink.display_name} ({error})."
            state.completed_time = time.time()
            state.save(sink.store, sink.destination)

    def _send_backlog(self, *, is_final: bool) -> str | None:
        """Return the redacted error message, or None on success."""
        try:
            self._import_client()
            self.sink.send_backlog(self._state, is_final=is_final)
        except sqlite3.Error:  # an error of the journal, not of the destination
            raise
        except DeliveryError as error:
            return str(error)
        except Exception as error:
            cause = format_exception(error, [self.sink.address])
            return f"Cannot send to {self.sink.display_name} ({cause})."
        self._state.has_succeeded = True
        return None

    def _import_client(self) -> None:
        if not self._has_imported_client:
            with _import_lock:
                self.sink.import_client()
            self._has_imported_client = True


def preload_client(sink_class: type[AnySink]) -> None:
    """Import the client library before the first attempt needs it."""
    with _import_lock, suppress(Exception):  # the first attempt raises again, and reports it
        sink_class.import_client()
