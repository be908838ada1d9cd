"""Resolves the user's options and environment to destinations, in the campaign's process."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit
lazy from urllib.request import url2pathname

from gpmonitor.sinks.mlflow.user_data import validate_params, validate_tags
from gpmonitor.sinks.urls import get_environment_urls, validate_urls
from gpmonitor.storage.delivery_state import Destination, MlflowDestination, UrlDestination

_SQLITE_PREFIX = "sqlite:///"
DEFAULT_TRACKING_URI = f"{_SQLITE_PREFIX}mlflow.db"


class DeliveryConfig:
    """A monitor's validated delivery options. `DeliveryManager` documents the arguments."""

    def __init__(
        self,
        *,
        mlflow: bool,
        tracking_uri: str | None,
        experiment: str | None,
        run_id: str | None,
        urls: Sequence[str],
        urls_from_environment: bool,
        tags: Mapping[str, object] | None,
        params: Mapping[str, object] | None,
    ) -> None:
        options = {"tracking_uri": tracking_uri, "experiment": experiment, "run_id": run_id}
        for name, value in options.items():
            if value is not None and not isinstance(value, str):
                raise TypeError(f"{name} must be a string, not {type(value).__name__}.")
            if value is not None and not value.strip():
                raise ValueError(f"{name} is empty. Give a value or omit it.")
        self.tags = validate_tags(tags)
        self.params = validate_params(params)
        environment_urls = get_environment_urls() if urls_from_environment else []
        validate_urls(urls, "notify")
        validate_urls(environment_urls, "GPMONITOR_NOTIFY")
        self._urls = [*urls, *environment_urls]
        self._mlflow_options = (Path.cwd(), tracking_uri, experiment, run_id)
        self._mlflow = resolve_mlflow_destination(*self._mlflow_options) if mlflow else None

    @property
    def uses_mlflow(self) -> bool:
        return self._mlflow is not None

    def resolve_addresses(self) -> dict[Destination, str]:
        """Return each destination's full URL. An MLflow run that has since been opened is used."""
        addresses: dict[Destination, str] = {UrlDestination.from_url(u): u for u in self._urls}
        if self._mlflow:
            current, uri = resolve_mlflow_destination(*self._mlflow_options)
            if current.active_run_id and not self._mlflow[0].active_run_id:
                # The caller may be inside a trial, whose own run is nested in the campaign's.
                run_id = _get_outermost_run_id() or current.active_run_id
                self._mlflow = replace(current, active_run_id=run_id), uri
            destination, uri = self._mlflow
            addresses[destination] = uri
        return addresses


def resolve_mlflow_destination(
    directory: Path, tracking_uri: str | None, experiment: str | None, run_id: str | None
) -> tuple[MlflowDestination, str]:
    """Return the destination and its full URI. The active run is that of the calling thread."""
    configured_uri = os.environ.get("MLFLOW_TRACKING_URI")
    active_run = None
    mlflow = sys.modules.get("mlflow")
    if mlflow is not None and hasattr(mlflow, "active_run"):
        active_run = mlflow.active_run()
        if active_run or mlflow.is_tracking_uri_set():
            configured_uri = mlflow.get_tracking_uri()
    destination, uri = resolve_store(
        tracking_uri or configured_uri or DEFAULT_TRACKING_URI, directory
    )
    active_run_id = experiment_id = None
    # An id is valid only in the store that MLflow is configured with.
    if not configured_uri or _is_same_store(configured_uri, directory, destination):
        # MLFLOW_RUN_ID is the run that `mlflow.start_run()` would open. It stays set for that call.
        active_run_id = active_run.info.run_id if active_run else os.environ.get("MLFLOW_RUN_ID")
        if experiment is None:
            # `mlflow.set_experiment` sets this variable, which overrides MLFLOW_EXPERIMENT_NAME.
            experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
    destination = replace(
        destination,
        experiment=experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or None,
        experiment_id=experiment_id or None,
        run_id=run_id,
        active_run_id=active_run_id or None,
        workspace=get_workspace(),
    )
    return destination, uri


def _get_outermost_run_id() -> str | None:
    """Return the first run that this thread has open. MLflow's public API gives only the last."""
    fluent = sys.modules.get("mlflow.tracking.fluent")
    runs = fluent._active_run_stack.get() if fluent else []
    return str(runs[0].info.run_id) if runs else None


def get_workspace() -> str | None:
    """Return the MLflow workspace that is active on this thread."""
    if context := sys.modules.get("mlflow.utils.workspace_context"):
        return context.get_request_workspace() or None
    return os.environ.get("MLFLOW_WORKSPACE", "").strip() or None


def resolve_store(uri: str, directory: Path) -> tuple[MlflowDestination, str]:
    """Return the destination for `uri` and its full URI, resolved against `directory`."""
    absolute_uri = make_uri_absolute(uri, directory)
    legacy_uri = absolute_uri if uri.startswith(_SQLITE_PREFIX) else uri
    return MlflowDestination.from_tracking_uri(absolute_uri, legacy_uri), absolute_uri


def _is_same_store(uri: str, directory: Path, destination: MlflowDestination) -> bool:
    try:
        return resolve_store(uri, directory)[0].tracking_uri == destination.tracking_uri
    except ValueError:  # a malformed URI that `tracking_uri=` overrides
        return False


def make_uri_absolute(uri: str, directory: Path) -> str:
    """Return a URI of the same store that does not depend on the working directory."""
    if (path := get_sqlite_path(uri)) is not None:
        location = format_sqlite_uri(directory / path).removeprefix("sqlite")
        return uri.partition(":")[0] + location + "".join(uri.partition("?")[1:])
    if (path := get_file_store_path(uri)) is not None and not path.is_absolute():
        return (directory / path).as_uri()
    return uri


def get_sqlite_path(uri: str) -> Path | None:
    """Return the file of a SQLite store, or None for any other store."""
    # As SQLAlchemy parses it. Importing that would cost the campaign's process 0.3 s.
    match = re.match(r"sqlite(?:\+\w+)?:///([^?]*)", uri)
    return Path(unquote(match[1])) if match else None


def get_file_store_path(uri: str) -> Path | None:
    """Return the directory of a file store as MLflow reads it, or None for any other store."""
    if uri.startswith("file:"):
        parts = urlsplit(uri)
        return None if parts.netloc else Path(url2pathname(parts.path))
    # A one-letter scheme is a Windows drive.
    if is_databricks(uri) or re.match(r"[A-Za-z][\w+.-]+:", uri):
        return None
    return Path(unquote(uri))


def is_databricks(uri: str) -> bool:
    return uri.partition("://")[0] in ("databricks", "databricks-uc")


def format_sqlite_uri(path: Path) -> str:
    """Return the tracking URI of the SQLite file at `path`."""
    return _SQLITE_PREFIX + path.as_posix().replace("%", "%25").replace("?", "%3F")
