"""Delivery in the campaign's process: keeps a sender running and reads the state of its sinks."""

import os
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from multiprocessing import current_process
from multiprocessing.util import Finalize, is_exiting
from typing import Any

from gpmonitor.sinks.config import DeliveryConfig
from gpmonitor.sinks.process import Job, SenderProcess
from gpmonitor.sinks.registry import AnySink, create_sink
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.connection import STORAGE_ERRORS
from gpmonitor.storage.delivery_state import (
    consume_notices,
    get_mlflow_state,
    register_destinations,
    update_user_data,
)
from gpmonitor.utils.redaction import format_exception, redact_secrets

RESTART_DELAY_SECONDS = 10.0  # between starts of a sender that keeps crashing
_MAX_SENDERS_PER_FLUSH = 2  # the first may be killed during the flush


class DeliveryManager:
    """Delivers a campaign's journal to its sinks without blocking the campaign.

    Args:
        mlflow: Whether to log to MLflow.
        tracking_uri: The MLflow store. By default, the one that MLflow is configured with.
        experiment: The name of the MLflow experiment.
        run_id: An existing MLflow run to log to.
        urls: Notification URLs.
        urls_from_environment: Whether to add the URLs in `GPMONITOR_NOTIFY`.
        tags: The user's tags for the MLflow run.
        params: The user's params for the MLflow run.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: A string is empty, a URL is malformed, or a tag or param is invalid.
    """

    waits_on_close = True  # if False, the final attempt runs in the background until exit

    def __init__(
        self,
        *,
        mlflow: bool,
        tracking_uri: str | None,
        experiment: str | None,
        run_id: str | None,
        urls: Sequence[str],
        urls_from_environment: bool = True,
        tags: Mapping[str, object] | None = None,
        params: Mapping[str, object] | None = None,
    ) -> None:
        self._config = DeliveryConfig(
            mlflow=mlflow,
            tracking_uri=tracking_uri,
            experiment=experiment,
            run_id=run_id,
            urls=urls,
            urls_from_environment=urls_from_environment,
            tags=tags,
            params=params,
        )
        self._store: CampaignStore | None = None
        self._sinks: list[AnySink] = []
        self._retired_subjects: list[str] = []
        self._sender = _SenderSession()
        self._run_id: str | None = None
        self._is_closing = False
        # A spawned worker that is still importing the user's script may never use this monitor.
        if mlflow and not getattr(current_process(), "_inheriting", False):
            with suppress(OSError):  # the first step tries again, and reports the error
                _get_or_start_sender().preload_mlflow()

    @property
    def run_id(self) -> str | None:
        """The id of the campaign's MLflow run, once the sender has created or found it."""
        if self._store and self._config.uses_mlflow:
            with suppress(*STORAGE_ERRORS):
                state = get_mlflow_state(self._store)
                self._run_id = state.run_id if state else None
        return self._run_id

    def ensure_sender(self, store: CampaignStore | None) -> None:
        """Make sure that a sender polls `store`, which is None while the journal is in memory."""
        if self._is_closing:
            return
        if store == self._store and self._sender.synchronize():
            return
        with SenderProcess.lock:
            if store != self._store:
                # After a failover, the new journal delivers the same campaign's backlog.
                is_other_campaign = bool(store and self._store and store.key != self._store.key)
                self._sender.release_jobs(retry=is_other_campaign)
                self._bind_store(store)
            if self._sinks and time.monotonic() >= self._sender.restart_time:
                self._sender.start_jobs(self._sinks)

    def get_errors(self) -> dict[str, str | None]:
        """Return a redacted message, or None if it works, for each subject that has been tried."""
        if self._store is None or not self._sinks:
            return {}
        with self._store.journal.transaction(write=False):
            states = {sink: sink.load_state() for sink in self._sinks}
        errors: dict[str, str | None] = dict.fromkeys(self._retired_subjects)
        for sink, state in states.items():
            errors |= sink.get_errors(state)
            if announcement := sink.consume_announcement(state):
                _print_notice(announcement)
        return errors | consume_notices(self._store) | {"sender": self._sender.error}

    def close(self, report: Callable[[], None] = lambda: None) -> None:
        """Wait for each sink's final attempt while it makes progress, and print what is left.

        Args:
            report: Converts the errors of that attempt to alerts, which the other sinks deliver.
        """
        if self._store is None or not self._sender.has_jobs:
            return
        store = self._store
        sinks = self._sinks
        if not self.waits_on_close:
            self._sender.start_jobs(sinks)
            self._sender.release_jobs(retry=True)
            return
        self._is_closing = True
        try:
            failed = self._sender.flush_sinks(sinks)
            last_sequence = store.get_last_sequence()
            report()
            failed |= {sink for sink in sinks if sink.load_state().error}
            if store.get_last_sequence() > last_sequence:
                failed |= self._sender.flush_sinks([sink for sink in sinks if sink not in failed])
        finally:
            self._is_closing = False
        # A backlog after a successful final attempt was written by other processes.
        _print_undelivered(store, [sink for sink in sinks if sink in failed])

    def _bind_store(self, store: CampaignStore | None) -> None:
        sinks = []
        if store:
            addresses = self._config.resolve_addresses()
            update_user_data(store, self._config.tags, self._config.params)
            registered = register_destinations(store, addresses)
            sinks = [
                create_sink(store, registered[destination.subject], address)
                for destination, address in addresses.items()
            ]
            self._retired_subjects = [
                name for name, entry in registered.items() if entry.is_retired
            ]
        self._store = store
        self._sinks = sinks


class _SenderSession:
    """One monitor's jobs in the shared sender process, and the last crash of that process."""

    def __init__(self) -> None:
        self.error: str | None = None
        self.restart_time = 0.0
        self._process: SenderProcess | None = None
        self._jobs: list[Job] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_process": None, "_jobs": []}

    @property
    def has_jobs(self) -> bool:
        return self._process is not None

    def synchronize(self) -> bool:
        """Exchange updates with the sender. Return False if no sender runs the jobs."""
        if self._process is None or not self._process.is_alive:
            return False
        self._process.synchronize()
        return True

    def start_jobs(self, sinks: Collection[AnySink]) -> None:
        """Start a job for each sink, unless the current jobs are still running."""
        if self._process:
            if self._process.is_alive:
                return
            self._reap_process(self._process)
        self._jobs = [Job(sink) for sink in sinks]
        try:
            self._process = _get_or_start_sender()
        except OSError as error:
            self._record_crash(format_exception(error))
            return
        for job in self._jobs:
            self._process.start_job(job)

    def release_jobs(self, *, retry: bool) -> None:
        """Request the final attempt of each job, without waiting for it."""
        process = self._process
        self._process = None
        if process and process.is_alive:
            for job in self._jobs:
                process.finish_job(job, retry=retry)

    def flush_sinks(self, sinks: Collection[AnySink]) -> set[AnySink]:
        """Wait for the final attempts, and return the sinks whose attempt did not end."""
        if not sinks:
            return set()
        for _ in range(_MAX_SENDERS_PER_FLUSH):
            with SenderProcess.lock:
                self.start_jobs(sinks)
                process = self._process
                jobs = self._jobs
                self.release_jobs(retry=False)
            if process is None:
                break
            # Ctrl-C interrupts this wait, and the sender finishes within its own timeout.
            process.wait_for_jobs(jobs, reset_timeout=not is_exiting())
            if process.is_alive:
                unfinished = {job.sink for job in jobs if process.has_job(job)}
                self.error = None
                with SenderProcess.lock:
                    if unfinished and process.job_count == len(unfinished) and not is_exiting():
                        process.stop_process()  # nothing else frees a thread blocked on a socket
                return unfinished
            self._reap_process(process)
            if self.error:
                break
        return set(sinks)

    def _reap_process(self, process: SenderProcess) -> None:
        if stderr_tail := process.stop_process():
            addresses = [job.sink.address for job in self._jobs]
            self._record_crash(redact_secrets(stderr_tail, addresses))

    def _record_crash(self, cause: str) -> None:
        self.error = f"The process that sends to MLflow and to URLs cannot run ({cause})."
        self.restart_time = time.monotonic() + RESTART_DELAY_SECONDS


def _get_or_start_sender() -> SenderProcess:
    _register_sender_shutdown(os.getpid())
    return SenderProcess.get_or_start()


@cache
def _register_sender_shutdown(process_id: int) -> None:
    Finalize(None, shut_down_sender, exitpriority=99)  # after the monitors have closed


def shut_down_sender() -> None:
    """Wait for the background jobs, stop the sender, and print what was not delivered."""
    jobs = list(SenderProcess.background_jobs.values())
    unfinished = set(jobs)
    if jobs:
        with suppress(OSError):
            sender = SenderProcess.get_or_start()
            for job in jobs:
                sender.finish_job(job)
            sender.wait_for_jobs(jobs, reset_timeout=False)
            unfinished = {job for job in jobs if sender.has_job(job)}
    if SenderProcess.current:
        SenderProcess.current.stop_process()
    SenderProcess.background_jobs.clear()
    for job in jobs:
        with suppress(*STORAGE_ERRORS):
            if job in unfinished or any(job.sink.get_errors(job.sink.load_state()).values()):
                _print_undelivered(job.sink.store, [job.sink])


def _print_undelivered(store: CampaignStore, sinks: Collection[AnySink]) -> None:
    if backlogs := ", ".join(filter(None, (sink.describe_backlog() for sink in sinks))):
        _print_notice(
            f"records of {store.name!r} are still to be sent: {backlogs}. They are stored in "
            f"{store.journal.path}. `gpmonitor sync` sends them, and so does resuming the campaign."
        )


def _print_notice(text: str) -> None:
    # `logging` drops records below WARNING by default, and a worker exits without flushing.
    with suppress(OSError, ValueError):
        print(f"gpmonitor: {text}", file=sys.stderr, flush=True)
