"""The status of the monitor that wrote the last step, to distinguish crashes from forks."""

import os
import socket
import sys
import uuid
from functools import cache
from multiprocessing.util import is_exiting
from typing import Any, Literal

import psutil

from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.serialization import MetadataKey

WriterStatus = Literal["open", "closed", "crashed"]
_START_TIME_TOLERANCE_SECONDS = 2.0  # a process's start time moves when the clock is adjusted


class Writer:
    """Identifies one monitor in one process."""

    def __init__(self) -> None:
        self._monitor_id = uuid.uuid4().hex

    def mark_open(self, store: CampaignStore) -> None:
        if store.get_metadata(MetadataKey.LAST_WRITER) != (entry := self._build_entry("open")):
            store.set_metadata(MetadataKey.LAST_WRITER, entry)

    def mark_finished(self, store: CampaignStore) -> None:
        """Record whether an exception ended the run, unless another monitor has written since."""
        with store.journal.transaction():
            if store.get_metadata(MetadataKey.LAST_WRITER) == self._build_entry("open"):
                store.set_metadata(
                    MetadataKey.LAST_WRITER,
                    self._build_entry("crashed" if _is_unwinding() else "closed"),
                )

    def get_last_status(self, store: CampaignStore) -> WriterStatus:
        """Return the last writer's status. One that cannot be checked counts as crashed."""
        entry = store.get_metadata(MetadataKey.LAST_WRITER)
        if entry == self._build_entry("open"):
            return "closed"  # a monitor does not compete with itself
        if entry is None or (entry["status"] == "open" and not _is_running(entry)):
            return "crashed"
        status: WriterStatus = entry["status"]
        return status

    def _build_entry(self, status: WriterStatus) -> dict[str, Any]:
        return {"monitor_id": self._monitor_id, "status": status, **_describe_process(os.getpid())}


@cache
def _describe_process(pid: int) -> dict[str, Any]:
    start_time = psutil.Process(pid).create_time()
    return {"hostname": socket.gethostname(), "pid": pid, "start_time": start_time}


def _is_running(entry: dict[str, Any]) -> bool:
    if entry["hostname"] != socket.gethostname():
        return False
    try:
        process = psutil.Process(entry["pid"])
        offset = abs(process.create_time() - entry["start_time"])
        return bool(offset < _START_TIME_TOLERANCE_SECONDS and process.status() != "zombie")
    except psutil.Error:
        return False


def _is_unwinding() -> bool:
    """Whether an exception is propagating, or has ended the interpreter."""
    error = sys.exception() or (getattr(sys, "last_exc", None) if is_exiting() else None)
    return isinstance(error, Exception | KeyboardInterrupt)
