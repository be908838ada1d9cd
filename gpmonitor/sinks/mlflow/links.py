"""Builds the URLs of a run's pages in the MLflow UI."""

import os
import shlex
import subprocess
from urllib.parse import urlencode

lazy from mlflow.utils.databricks_utils import get_databricks_host_creds

from gpmonitor.sinks.config import is_databricks
from gpmonitor.sinks.urls import is_http_url
from gpmonitor.storage.delivery_state import MlflowDestination

_LOCAL_SERVER = "http://127.0.0.1:5000"
_WORKFLOW_QUERY = "workflowType=machine_learning"


def format_page_query(workspace: str | None) -> str:
    return (
        f"{_WORKFLOW_QUERY}&{urlencode({'workspace': workspace})}" if workspace else _WORKFLOW_QUERY
    )


def format_charts_path(experiment_id: str, run_id: str, workspace: str | None = None) -> str:
    """Return the path of the run's charts. MLflow's front page shows traces, not runs."""
    return f"experiments/{experiment_id}/runs/{run_id}/model-metrics?{format_page_query(workspace)}"


def get_run_link(uri: str, experiment_id: str, run_id: str, workspace: str | None = None) -> str:
    if is_databricks(uri):
        credentials = get_databricks_host_creds(uri)  # type: ignore[no-untyped-call]
        host = credentials.host.partition("?")[0].rstrip("/")
        query = f"?o={credentials.workspace_id}" if credentials.workspace_id else ""
        return f"{host}/ml/experiments/{experiment_id}/runs/{run_id}{query}"
    server = uri if is_http_url(uri) else _LOCAL_SERVER
    return f"{server}/#/{format_charts_path(experiment_id, run_id, workspace)}"


def format_ui_instructions(destination: MlflowDestination, link: str) -> str:
    """Return how to open `link`, including the command that starts the UI of a local store."""
    if is_http_url(destination.tracking_uri) or is_databricks(destination.tracking_uri):
        return f"open {link}"
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    options = ["--host", "127.0.0.1", *(["--enable-workspaces"] if destination.workspace else [])]
    command = join(["mlflow", "ui", "--backend-store-uri", destination.tracking_uri, *options])
    return f"run\n  {command}\nand open\n  {link}"
