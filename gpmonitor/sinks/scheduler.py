"""Runs the sender's jobs on a fixed number of threads, one job at a time for each destination."""

import gc
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gpmonitor.sinks.delivery import DeliveryWorker
from gpmonitor.sinks.process import FLUSH_TIMEOUT_SECONDS

POLL_SECONDS = 0.5
MAX_RETRY_SECONDS = 60.0
MAX_IDLE_POLLS_PER_SECOND = 50  # of all jobs together
# Uploads have their own threads, so that a slow upload delays no metric and no notification.
SEND_THREAD_COUNT = 6
UPLOAD_THREAD_COUNT = 2


@dataclass(eq=False)
class _Job:
    id: str
    worker: DeliveryWorker
    due_time: float = 0.0
    retry_seconds: float = POLL_SECONDS
    is_finishing: bool = False
    is_awaited: bool = False  # the parent waits for it, so a failed final attempt is not retried
    is_sent: bool = False  # its final attempt has ended, and only the upload is left
    needs_upload: bool = False
    backlog: int = 0  # at the last progress check


class Scheduler:
    def __init__(self, replies: BinaryIO) -> None:
        self._jobs: dict[str, _Job] = {}
        self._sending: dict[str, _Job] = {}  # by fingerprint
        self._uploading: dict[str, _Job] = {}
        self._condition = threading.Condition()
        self._replies: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._progress_time = time.monotonic()
        self._has_frozen_heap = False
        send_loop = partial(self._run_jobs, self._sending, self._get_send_time, self._send_backlog)
        upload_loop = partial(
            self._run_jobs, self._uploading, self._get_upload_time, self._upload_artifacts
        )
        targets: list[Callable[[], None]] = [
            *(send_loop for _ in range(SEND_THREAD_COUNT)),
            *(upload_loop for _ in range(UPLOAD_THREAD_COUNT)),
            partial(self._write_replies, replies),
            self._watch_progress,
        ]
        for target in targets:
            threading.Thread(target=target, daemon=True).start()

    def start_job(self, job_id: str, worker: DeliveryWorker, directory: str | None) -> None:
        with self._condition:
            with suppress(OSError):  # environment variables may hold relative paths
                os.chdir(directory or os.curdir)
            self._jobs[job_id] = _Job(job_id, worker, time.monotonic())
            self._condition.notify_all()

    def finish_job(self, job_id: str, *, retry: bool) -> None:
        with self._condition:
            if job := self._jobs.get(job_id):
                job.worker.request_final_attempt()
                job.is_finishing = True
                job.is_awaited = not retry
                job.due_time = min(job.due_time, time.monotonic())
                self._condition.notify_all()

    def retry_now(self) -> None:
        """End the backoff of failing jobs, whose credentials may have been renewed."""
        with self._condition:
            for job in self._jobs.values():
                if job.retry_seconds > POLL_SECONDS:
                    job.due_time = min(job.due_time, time.monotonic())
            self._condition.notify_all()

    def drain_jobs(self) -> None:
        """Finish all jobs, and wait until they are done or stall for FLUSH_TIMEOUT_SECONDS."""
        with self._condition:
            for job_id in self._jobs:
                self.finish_job(job_id, retry=False)
            self._progress_time = time.monotonic()
            while self._jobs and time.monotonic() < self._progress_time + FLUSH_TIMEOUT_SECONDS:
                self._condition.wait(POLL_SECONDS)

    def _run_jobs(
        self,
        running: dict[str, _Job],
        get_due_time: Callable[[_Job], float | None],
        run_job: Callable[[_Job], None],
    ) -> None:
        while True:
            job = self._claim_job(running, get_due_time)
            run_job(job)
            with self._condition:
                del running[job.worker.fingerprint]
                self._condition.notify_all()

    def _claim_job(
        self, running: dict[str, _Job], get_due_time: Callable[[_Job], float | None]
    ) -> _Job:
        """Block until a job is due and its destination is free. Awaited jobs go first."""
        with self._condition:
            while True:
                due_times = {
                    job: due_time
                    for job in self._jobs.values()
                    if (due_time := get_due_time(job)) is not None
                    and job.worker.fingerprint not in running
                }
                now = time.monotonic()
                if due_jobs := [job for job, due_time in due_times.items() if due_time <= now]:
                    job = min(due_jobs, key=lambda job: (not job.is_awaited, due_times[job]))
                    running[job.worker.fingerprint] = job
                    return job
                self._condition.wait(min(due_times.values()) - now if due_times else None)

    @staticmethod
    def _get_send_time(job: _Job) -> float | None:
        return None if job.is_sent else job.due_time

    @staticmethod
    def _get_upload_time(job: _Job) -> float | None:
        """Final uploads go before interim ones, which a finishing job no longer needs."""
        if job.needs_upload and job.is_sent == job.is_finishing:
            return 0.0 if job.is_sent else 1.0
        return None

    def _send_backlog(self, job: _Job) -> None:
        with self._condition:
            is_final = job.is_finishing
            is_awaited = job.is_awaited
        succeeded = False
        with suppress(Exception):  # a journal error, which the campaign's process reports
            if is_final:
                succeeded = job.worker.attempt_delivery(is_final=True)
            else:
                succeeded = job.worker.poll_journal()
        if is_final:
            job.worker.release_connection()
        with self._condition:
            job.needs_upload = succeeded and job.worker.needs_upload(is_final=is_final)
            if is_final and succeeded:
                self._record_progress(job)
            if is_final and (succeeded or is_awaited):
                job.is_sent = True
                if not job.needs_upload:
                    self._remove_job(job)
            elif (is_final, is_awaited) == (job.is_finishing, job.is_awaited):
                self._reschedule_job(job, succeeded=succeeded)

    def _reschedule_job(self, job: _Job, *, succeeded: bool) -> None:
        if job.is_finishing:
            job.worker.request_final_attempt()
        job.retry_seconds = (
            POLL_SECONDS if succeeded else min(2 * job.retry_seconds, MAX_RETRY_SECONDS)
        )
        delay = max(job.retry_seconds, len(self._jobs) / MAX_IDLE_POLLS_PER_SECOND)
        job.due_time = time.monotonic() + delay

    def _upload_artifacts(self, job: _Job) -> None:
        with self._condition:
            is_final = job.is_sent
            job.needs_upload = False
        if not self._has_frozen_heap:  # so that collections skip the libraries' objects
            self._has_frozen_heap = True
            gc.freeze()
        with suppress(Exception):  # as in `_send_backlog`
            job.worker.upload_artifacts(is_final=is_final)
        job.worker.release_connection()
        if is_final:
            with self._condition:
                if not job.worker.needs_upload(is_final=True):
                    self._record_progress(job)
                self._remove_job(job)
        gc.collect()  # an upload's reference cycles are large, but too few to trigger the GC

    def _remove_job(self, job: _Job) -> None:
        del self._jobs[job.id]
        if not self._jobs:
            with suppress(OSError):  # Windows cannot delete the working directory of a process
                os.chdir(Path(sys.executable).anchor)
        self._replies.put(f"done {job.id}")

    def _record_progress(self, job: _Job) -> None:
        self._progress_time = time.monotonic()
        self._replies.put(f"progress {job.worker.fingerprint}")

    def _watch_progress(self) -> None:
        """Detect progress inside a long attempt: a shrinking backlog, or libraries loading."""
        module_count = 0
        while True:
            time.sleep(1.0)
            is_importing = len(sys.modules) > module_count
            module_count = len(sys.modules)
            with self._condition:
                jobs = [*self._sending.values(), *self._uploading.values()]
            for job in jobs:
                with suppress(Exception):  # as in `_send_backlog`
                    previous_backlog = job.backlog
                    job.backlog = job.worker.sink.count_backlog()
                    if is_importing or job.backlog < previous_backlog:
                        self._record_progress(job)

    def _write_replies(self, replies: BinaryIO) -> None:
        """In its own thread, because the pipe fills up while the parent does not read."""
        while True:
            reply = self._replies.get()
            with suppress(OSError):  # the parent has ended
                replies.write(f"{reply}\n".encode())
