"""The sender: a child process that delivers the journals of all of its parent's campaigns.

It is a process because MLflow and Apprise draw from Python's global random generator, and MLflow's
timeouts are set for a whole process.
"""

import gc
import json
import logging
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import psutil

from gpmonitor.sinks.delivery import DeliveryWorker, preload_client
from gpmonitor.sinks.mlflow.sink import MlflowSink
from gpmonitor.sinks.registry import create_sink
from gpmonitor.sinks.scheduler import Scheduler
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import parse_destination
from gpmonitor.storage.journal import Journal

NICENESS = 5  # the campaign has priority, and a busy machine still does not starve the sender
GC_THRESHOLD = 50_000  # allocations; at Python's default, collections slow the import of MLflow
# Each destination has its own workspace, and MLflow would apply this one to those with none.
_REMOVED_VARIABLES = {"MLFLOW_WORKSPACE": None}


def prepare_process() -> None:
    """Apply the process-wide settings of MLflow and Apprise. Call it before importing them."""
    update_environment({})
    logging.getLogger().addHandler(logging.NullHandler())


def update_environment(changes: Mapping[str, str | None]) -> None:
    """Apply the parent's changes, where None deletes a variable, and keep our own settings."""
    defaults = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
        "PGCONNECT_TIMEOUT": "10",
    }
    overrides = {
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # we retry, from the journal
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_CONFIGURE_LOGGING": "false",  # both libraries log URLs with their secrets
    }
    if not any(name.startswith("MLFLOW_SQLALCHEMYSTORE_") for name in os.environ):
        # MLflow never disposes of an engine, so a pool would keep each store open forever.
        defaults["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"
    missing = dict.fromkeys(defaults.keys() - os.environ.keys())
    for name, value in {**missing, **changes, **overrides}.items():
        if (value := defaults.get(name) if value is None else value) is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _lower_priority() -> None:
    with suppress(psutil.Error):
        process = psutil.Process()
        if sys.platform == "win32":
            process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        else:
            process.nice(max(process.nice(), NICENESS))


def main() -> None:
    """Serve the requests on standard input. `SenderProcess` describes the protocol."""
    # The parent imports it lazily. Here, an ImportError must end the process, which the parent
    # reports: inside a job it would be suppressed as a journal error.
    import_module("filelock")
    gc.set_threshold(GC_THRESHOLD)
    prepare_process()
    update_environment(_REMOVED_VARIABLES)
    _lower_priority()  # before any thread starts: on Linux, each has its own priority
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # libraries may print
    scheduler = Scheduler(replies)
    for line in sys.stdin.buffer:
        if not line.endswith(b"\n"):  # the parent was killed while it wrote
            break
        match json.loads(line):
            case {"preload": True} if "mlflow" not in sys.modules:
                threading.Thread(target=preload_client, args=(MlflowSink,), daemon=True).start()
            case {"environment": changes}:
                update_environment(changes | _REMOVED_VARIABLES)
                scheduler.retry_now()
            case {"start": job_id, "directory": directory} as request:
                journal = Journal(Path(request["journal"]), create=False)
                store = CampaignStore(journal, *request["campaign"])
                destination = parse_destination(request["destination"])
                sink = create_sink(store, destination, request["address"])
                scheduler.start_job(job_id, DeliveryWorker(sink), directory)
            case {"finish": job_id, "retry": retry}:
                scheduler.finish_job(job_id, retry=retry)
    scheduler.drain_jobs()  # the parent was killed, or exited without closing its monitors
    os._exit(0)  # a thread may hang on a socket, and the libraries' exit hooks are slow


if __name__ == "__main__":
    main()
