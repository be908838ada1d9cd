"""Opens a store, and finds or creates a campaign's run, safely against concurrent workers."""

import os
import threading
from contextlib import suppress
from importlib import import_module
from itertools import count
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.environment_variables import MLFLOW_ENABLE_WORKSPACES
from mlflow.exceptions import MlflowException

from gpmonitor.sinks.base import DeliveryError, call_with_retries
from gpmonitor.sinks.config import format_sqlite_uri, get_sqlite_path, is_databricks
from gpmonitor.sinks.mlflow.layout import build_experiment_tags
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import MlflowDestination

DEFAULT_EXPERIMENT = "gpmonitor"
DEFAULT_DATABRICKS_EXPERIMENT = "/Shared/gpmonitor"  # names there are absolute workspace paths
CAMPAIGN_KEY = "gpmonitor.campaign"  # as a tag it finds the run, and as a param it claims it
OWNED_TAG = "gpmonitor.created_run"
PARENT_RUN_TAG = "mlflow.parentRunId"
_DUPLICATE = "duplicate"
_MAX_ELECTIONS = 5
# Alembic keeps the running migration in a global, so two threads would write to each other's store.
_MIGRATION_LOCK = threading.Lock()


class _ElectionError(DeliveryError):
    """A concurrent worker changed the candidate runs during an election."""


def create_client(uri: str) -> MlflowClient:
    """Return a client for `uri`, and create the store if it is a missing SQLite file."""
    if (path := get_sqlite_path(uri)) and not path.exists():
        _create_store(path)
    return MlflowClient(uri)


def _create_store(path: Path) -> None:
    """Create the store atomically: MLflow's own setup survives neither a race nor a kill."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")), _MIGRATION_LOCK:
        if path.exists():
            return
        for abandoned in path.parent.glob(".gpmonitor-new-store-*"):
            if abandoned.name.removesuffix("-journal").endswith(f"-{path.name}"):
                abandoned.unlink()
        temporary_path = path.with_name(f".gpmonitor-new-store-{os.urandom(4).hex()}-{path.name}")
        # The public client cannot close its connections, and an open file cannot move on Windows.
        store_class = import_module("mlflow.store.tracking.sqlalchemy_store").SqlAlchemyStore
        artifact_root = (path.parent / "mlruns").as_uri()
        store_class(format_sqlite_uri(temporary_path), artifact_root).engine.dispose()
        try:
            path.hardlink_to(temporary_path)  # unlike a rename, it never overwrites a new store
        except OSError:
            if not path.exists():  # a file system without links
                temporary_path.rename(path)
        temporary_path.unlink(missing_ok=True)


def get_active_run(client: MlflowClient, run_id: str) -> Run | None:
    """Return the run, or None if it does not exist or has been deleted."""
    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise
    return run if run.info.lifecycle_stage == "active" else None


def claim_run(client: MlflowClient, run: Run, value: str) -> bool:
    """Set the campaign param if it is unset, and return whether it equals `value`.

    This is an atomic compare-and-set, because MLflow lets a param be written only once.
    """
    if CAMPAIGN_KEY not in run.data.params:
        try:
            client.log_param(run.info.run_id, CAMPAIGN_KEY, value, synchronous=True)
            return True
        except MlflowException:
            run = client.get_run(run.info.run_id)
            if CAMPAIGN_KEY not in run.data.params:
                raise
    return bool(run.data.params[CAMPAIGN_KEY] == value)


def get_or_create_run(
    client: MlflowClient,
    store: CampaignStore,
    destination: MlflowDestination,
    parent: Run | None = None,
) -> Run:
    """Return the campaign's run. Workers that create one concurrently all elect the same.

    A run is claimed only after every other visible run has been marked as a duplicate. A worker
    that sees the later of two runs also sees the earlier, so two runs are never both claimed.
    """
    experiment_id = (
        parent.info.experiment_id if parent else _get_or_create_experiment(client, destination)
    )

    def search_runs() -> list[Run]:
        runs = client.search_runs([experiment_id], f"tags.`{CAMPAIGN_KEY}` = '{store.key}'")
        return sorted(runs, key=lambda run: run.info.run_id)

    def run_election() -> Run:
        if not (runs := search_runs()):
            tags = {CAMPAIGN_KEY: store.key, OWNED_TAG: "true"}
            if parent:
                tags[PARENT_RUN_TAG] = parent.info.run_id
            client.create_run(experiment_id, tags=tags, run_name=store.name[:250] or "campaign")
            runs = search_runs()
        with suppress(MlflowException):  # another worker has just deleted a duplicate
            if runs and (elected := _elect_run(client, runs, store.key)):
                return elected
        raise _ElectionError(f"Cannot claim a run for the campaign in {destination.tracking_uri}.")

    return call_with_retries(
        run_election,
        max_attempts=_MAX_ELECTIONS,
        is_retryable=lambda error: isinstance(error, _ElectionError),
    )


def _elect_run(client: MlflowClient, runs: list[Run], key: str) -> Run | None:
    elected = next((run for run in runs[1:] if not claim_run(client, run, _DUPLICATE)), runs[0])
    if not claim_run(client, elected, key):
        client.delete_run(elected.info.run_id)  # it lost to a run that we have not seen yet
        return None
    for run in runs:
        if run is not elected and claim_run(client, run, _DUPLICATE):
            client.delete_run(run.info.run_id)
    return elected


def _get_or_create_experiment(client: MlflowClient, destination: MlflowDestination) -> str:
    default = (
        DEFAULT_DATABRICKS_EXPERIMENT
        if is_databricks(destination.tracking_uri)
        else DEFAULT_EXPERIMENT
    )
    requested_name = destination.experiment or default
    if destination.experiment_id:
        requested_name = client.get_experiment(destination.experiment_id).name
    # By default, a local store puts artifacts under the sender's working directory.
    path = get_sqlite_path(destination.tracking_uri)
    # A workspace has its own artifact root, and rejects any other.
    has_workspaces = MLFLOW_ENABLE_WORKSPACES.get()  # type: ignore[no-untyped-call]
    artifact_location = (path.parent / "mlruns").as_uri() if path and not has_workspaces else None
    for attempt in count(1):  # a deleted experiment keeps its name
        name = requested_name if attempt == 1 else f"{requested_name} ({attempt})"
        if (experiment := client.get_experiment_by_name(name)) is None:
            try:
                return str(
                    client.create_experiment(name, artifact_location, build_experiment_tags())
                )
            except MlflowException:
                if (experiment := client.get_experiment_by_name(name)) is None:
                    raise
        if experiment.lifecycle_stage == "active":
            break
    assert experiment
    return str(experiment.experiment_id)
