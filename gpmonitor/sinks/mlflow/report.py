"""Uploads the HTML report as an artifact of the run, and limits the rate of uploads."""

import tempfile
import time
from pathlib import Path

from mlflow import MlflowClient

from gpmonitor.report import write_report
from gpmonitor.sinks.mlflow.layout import REPORT_FILE
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import MlflowState
from gpmonitor.utils.redaction import format_exception

MIN_INTERVAL_SECONDS = 60.0
# Reports use at most 1% of a core, and a slow store at most 10% of an upload thread's time.
INTERVAL_PER_CPU_SECOND = 100
INTERVAL_PER_WALL_SECOND = 10


def refresh_report(
    client: MlflowClient, store: CampaignStore, state: MlflowState, uri: str
) -> None:
    """Upload the report, and set the result in `state`. Errors do not propagate to the metrics."""
    assert state.run_id
    cpu_start = time.thread_time()
    wall_start = time.monotonic()
    try:
        with tempfile.TemporaryDirectory(prefix="gpmonitor-report-") as directory:
            path = write_report(store, Path(directory, REPORT_FILE))
            client.log_artifact(state.run_id, str(path))
        state.report_is_stale = False
        state.report_error = None
    except Exception as error:
        cause = format_exception(error, [uri])
        state.report_error = (
            f"The report cannot be stored with the MLflow run ({cause}). The "
            "charts are not affected, and `gpmonitor report` writes it to a file."
        )
    state.report_time = time.time()
    state.report_interval_seconds = max(
        MIN_INTERVAL_SECONDS,
        INTERVAL_PER_CPU_SECOND * (time.thread_time() - cpu_start),
        INTERVAL_PER_WALL_SECOND * (time.monotonic() - wall_start),
    )
