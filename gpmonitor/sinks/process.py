"""The parent's handle to the sender process."""

import json
import os
import subprocess
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from gpmonitor.sinks.launcher import build_module_command, get_working_directory
from gpmonitor.sinks.registry import AnySink

FLUSH_TIMEOUT_SECONDS = 30.0  # how long `close`, or an orphaned sender, waits without progress
_POLL_SECONDS = 0.005
_STDERR_TAIL_BYTES = 2000


@dataclass(frozen=True, eq=False)
class Job:
    """A request that the sender run `sink` until `SenderProcess.finish_job`."""

    sink: AnySink
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def fingerprint(self) -> str:
        return str(self.sink.destination.fingerprint)


class SenderProcess:
    """One child serves all monitors for the life of the process, as MLflow costs 200 MB to load.

    Requests are JSON lines on its standard input, so no secret is on a command line, and the end
    of that input tells it that this process has ended. It replies on its standard output with
    `done <job id>` and `progress <fingerprint>`.
    """

    lock: ClassVar = threading.RLock()
    # Jobs that no monitor waits for, by id. They outlive a crashed sender, and exit waits for them.
    background_jobs: ClassVar[dict[str, Job]] = {}
    current: ClassVar[SenderProcess | None] = None

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self._job_ids: set[str] = set()
        self._stalled_seconds: dict[str, float] = defaultdict(float)  # by fingerprint
        self._partial_reply = b""
        self._crash_message: str | None = None
        self._is_inherited = False
        # Not the parent's streams, whose reader would then wait for the sender to exit too.
        self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115
        command, environment = build_module_command("gpmonitor.sinks.worker")
        self._child = subprocess.Popen(
            command,
            env=environment,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr_file,
            # Ctrl-C and a notebook's interrupt go to the whole process group, and on Windows
            # closing a console ends every process that is attached to it. Not a new session:
            # Linux shares the CPU equally among sessions, whatever the priority of their processes.
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
            | getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        assert self._child.stdout
        os.set_blocking(self._child.stdout.fileno(), False)

    @classmethod
    def get_or_start(cls) -> SenderProcess:
        """Return the running sender. A new one takes over the background jobs."""
        with cls.lock:
            if cls.current is None or not cls.current.is_alive:
                if cls.current:
                    cls.current.stop_process()
                cls.current = cls()
                for job in list(cls.background_jobs.values()):
                    cls.current.start_job(job)
                    cls.current.finish_job(job, retry=True)
            return cls.current

    @property
    def is_alive(self) -> bool:
        return not self._is_inherited and self._child.poll() is None

    @property
    def job_count(self) -> int:
        return len(self._job_ids)

    def has_job(self, job: Job) -> bool:
        return job.id in self._job_ids

    def preload_mlflow(self) -> None:
        self._send_request({"preload": True})

    def start_job(self, job: Job) -> None:
        store = job.sink.store
        with self.lock:
            self.synchronize()
            self._send_request(
                {
                    "start": job.id,
                    "journal": os.fspath(store.journal.path),
                    "campaign": (store.id, store.key, store.name, store.library),
                    "destination": job.sink.destination.to_json(),
                    "address": job.sink.address,
                    "directory": get_working_directory(),
                }
            )
            self._job_ids.add(job.id)

    def finish_job(self, job: Job, *, retry: bool = False) -> None:
        """Request the final attempt. With `retry`, it is repeated until it succeeds."""
        with self.lock:
            self.synchronize()
            if retry and self.has_job(job):
                self.background_jobs[job.id] = job
            self._send_request({"finish": job.id, "retry": retry})

    def synchronize(self) -> None:
        """Read the replies, and forward changes of the environment, such as a renewed token."""
        with self.lock:
            self._read_replies()
            if (environment := dict(os.environ)) != self._environment:
                changes = dict.fromkeys(self._environment.keys() - environment.keys())
                changes |= dict(environment.items() - self._environment.items())
                self._send_request({"environment": changes})
                self._environment = environment

    def wait_for_jobs(self, jobs: Collection[Job], *, reset_timeout: bool) -> None:
        """Block until each job is done, or its destination stalls for `FLUSH_TIMEOUT_SECONDS`.

        Without `reset_timeout`, the time that earlier calls waited for a destination counts too.
        """
        if reset_timeout:
            for job in jobs:
                self._stalled_seconds.pop(job.fingerprint, None)
        while True:
            is_alive = self.is_alive  # before the read, so that no reply of a dead sender is missed
            self._read_replies()
            destinations = {job.fingerprint for job in jobs if self.has_job(job)}
            stalled_seconds = (self._stalled_seconds[key] for key in destinations)
            if not is_alive or all(seconds >= FLUSH_TIMEOUT_SECONDS for seconds in stalled_seconds):
                return
            start_time = time.monotonic()
            time.sleep(_POLL_SECONDS)
            for destination in destinations:
                self._stalled_seconds[destination] += time.monotonic() - start_time

    def stop_process(self) -> str | None:
        """End the process. If it had crashed by itself, return the last line of its stderr."""
        with self.lock:
            if not self._is_inherited and not self._stderr_file.closed:
                self._child.kill()
                exit_code = self._child.wait()
                self._read_replies()
                self._stderr_file.seek(
                    max(0, self._stderr_file.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES)
                )
                lines = self._stderr_file.read().decode(errors="replace").strip().splitlines()
                self._close_files()
                # On Windows, `kill` itself gives a positive exit code, with nothing on stderr.
                self._crash_message = lines[-1] if exit_code > 0 and lines else None
            return self._crash_message

    def _send_request(self, request: dict[str, Any]) -> None:
        assert self._child.stdin
        data = json.dumps(request).encode() + b"\n"
        with self.lock, suppress(OSError, ValueError):  # it has exited, which `is_alive` reports
            while data:
                data = data[self._child.stdin.write(data) :]

    def _read_replies(self) -> None:
        assert self._child.stdout
        with self.lock, suppress(OSError, ValueError):
            while data := self._child.stdout.read(65536):
                *lines, self._partial_reply = (self._partial_reply + data).split(b"\n")
                for line in lines:
                    kind, _, key = line.decode(errors="replace").strip().partition(" ")
                    if kind == "done":
                        self._job_ids.discard(key)
                        self.background_jobs.pop(key, None)
                    elif kind == "progress":
                        self._stalled_seconds.pop(key, None)

    def _close_files(self) -> None:
        for file in (self._child.stdin, self._child.stdout, self._stderr_file):
            assert file
            file.close()

    @classmethod
    def _reset_after_fork(cls) -> None:
        """A forked worker must not keep its parent's sender alive; it starts its own."""
        cls.lock = threading.RLock()
        if sender := cls.current:
            sender._is_inherited = True
            sender._child.returncode = 0  # or Popen warns that it still runs
            sender._close_files()
        cls.current = None
        cls.background_jobs = {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SenderProcess._reset_after_fork)
