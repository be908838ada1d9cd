"""How a campaign finds its store, workspace and run, against real stores and a real server."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from mlflow import MlflowClient
from mlflow.utils.workspace_context import ServerWorkspaceContext
from sqlalchemy import make_url

from gpmonitor.sinks.config import get_sqlite_path, resolve_mlflow_destination
from gpmonitor.sinks.mlflow.description import DESCRIPTION_TAG
from gpmonitor.sinks.mlflow.runs import create_client
from gpmonitor.sinks.mlflow.sink import MlflowSink
from gpmonitor.sinks.sync import sync_campaign
from gpmonitor.storage.delivery_state import (
    MLFLOW_SUBJECT,
    MlflowDestination,
    MlflowState,
    get_destinations,
    register_destinations,
)
from gpmonitor.utils.redaction import hash_text
from tests.helpers.records import get_metric_points, make_record
from tests.helpers.servers import FaultProxy, run_mlflow_server, run_server


@pytest.fixture(scope="module")
def server_uri(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    with run_mlflow_server(directory, f"sqlite:///{directory}/a.db", "--enable-workspaces") as uri:
        yield uri


@pytest.fixture
def proxy(server_uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")  # as in the sender
    with run_server(FaultProxy(server_uri)) as server:
        yield server


def resolve_destination(tracking_uri):
    return resolve_mlflow_destination(Path.cwd(), tracking_uri, None, None)


def send_step(campaign_store, destination, uri):
    destination = register_destinations(campaign_store, [destination])[MLFLOW_SUBJECT]
    campaign_store.append_event("step", make_record(campaign_store.get_step_count_and_time()[0]))
    state = MlflowState.load(campaign_store, destination)
    sink = MlflowSink(campaign_store, destination, uri)
    sink.send_backlog(state, is_final=False)
    return sink.upload_artifacts(is_final=False)


def store_legacy_destination(campaign_store, store):
    """Write a destination as journals without `workspace` and `legacy_fingerprint` hold it."""
    fields = {"subject": MLFLOW_SUBJECT, "fingerprint": hash_text(store, 16), "store": store}
    campaign_store.set_metadata("routes", {MLFLOW_SUBJECT: fields})
    return MlflowDestination.from_json(fields)


@pytest.mark.parametrize(
    ("uri", "legacy_store"),
    [
        ("https://ann:pw@host/mlflow/", "https://host/mlflow"),
        ("https://hub/user/ana@lab/proxy/5000", "https://lab/proxy/5000"),
        ("postgresql://me:hunter2?p=4@host/db", "postgresql://me:hunter2"),
        ("postgresql://me:pw@host/db$1", "postgresql://host/db$1"),
        ("sqlite+pysqlite:///a.db", "sqlite+pysqlite:///a.db"),
        ("./mlruns", "./mlruns"),
    ],
)
def test_a_stored_destination_keeps_its_fingerprint_cursor_and_run(
    campaign_store, uri, legacy_store
):
    stored = store_legacy_destination(campaign_store, legacy_store)
    MlflowState(cursor=7, run_id="abc").save(campaign_store, stored)
    requested, _ = resolve_destination(uri)
    for _ in range(2):
        destination = register_destinations(campaign_store, [requested])[MLFLOW_SUBJECT]
        assert (destination.fingerprint, destination.tracking_uri) == (
            stored.fingerprint,
            requested.tracking_uri,
        )
        assert MlflowState.load(campaign_store, destination) == MlflowState(cursor=7, run_id="abc")
    assert "hunter2" not in str(campaign_store.list_metadata())


def test_sync_does_not_show_a_password_that_a_stored_destination_holds(campaign_store):
    store_legacy_destination(campaign_store, "postgresql://me:hunter2")
    campaign_store.append_event("step", make_record(0))
    (result,) = sync_campaign(campaign_store, None)
    assert result.failed
    assert "hunter2" not in str(result) + str(campaign_store.list_metadata("progress"))


@pytest.mark.parametrize("uri", ["runs", "./runs", "file:runs", "file:./runs"])
@pytest.mark.parametrize("is_legacy", [False, True])
def test_a_relative_file_store_stays_in_its_directory(
    campaign_store, tmp_path, monkeypatch, uri, is_legacy
):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    destination, address = resolve_destination(uri)
    state = send_step(campaign_store, destination, address)
    if is_legacy:
        state.save(campaign_store, store_legacy_destination(campaign_store, uri))
    campaign_store.append_event("step", make_record(1))
    (tmp_path / "other").mkdir()
    monkeypatch.chdir("other")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert [result.failed for result in sync_campaign(campaign_store, None)] == [False]
    assert not list(Path.cwd().iterdir())
    assert (
        MlflowState.load(campaign_store, get_destinations(campaign_store)[MLFLOW_SUBJECT]).run_id
        == state.run_id
    )
    assert (
        len(get_metric_points(MlflowClient(str(tmp_path / "runs")), state.run_id, "/loo_r2")) == 2
    )


def test_a_relative_sqlite_store_with_a_driver_becomes_absolute(tmp_path):
    _, uri = resolve_destination("sqlite+pysqlite:///a%3Fb.db?timeout=5")
    assert get_sqlite_path(uri) == tmp_path / "a?b.db" and uri.endswith("?timeout=5")


def test_mlflow_run_id_is_joined_like_an_active_run(campaign_store, shared_store, monkeypatch):
    uri, client = shared_store
    run_id = client.create_run("0", run_name="mine").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    assert (
        send_step(campaign_store, *resolve_destination(uri)).run_id
        == run_id
        == os.environ["MLFLOW_RUN_ID"]
    )
    second_store = campaign_store.journal.open_campaign(campaign_store.key[::-1], "second", "ax")
    child = client.get_run(send_step(second_store, *resolve_destination(uri)).run_id)
    assert child.data.tags["mlflow.parentRunId"] == run_id


def test_an_unknown_mlflow_run_id_is_reported_and_loses_nothing(
    campaign_store, shared_store, monkeypatch
):
    monkeypatch.setenv("MLFLOW_RUN_ID", "0" * 32)
    state = send_step(campaign_store, *resolve_destination(shared_store[0]))
    assert state.cursor == campaign_store.get_last_sequence()
    assert "0" * 32 in campaign_store.get_metadata("notices")["mlflow run"]


def test_the_workspace_comes_from_mlflow_or_the_environment(monkeypatch):
    monkeypatch.setenv("MLFLOW_WORKSPACE", "from-variable")
    with ServerWorkspaceContext("from-thread"):
        assert resolve_destination(None)[0].workspace == "from-thread"
    monkeypatch.delitem(sys.modules, "mlflow.utils.workspace_context")
    assert resolve_destination(None)[0].workspace == "from-variable"


def test_one_process_sends_campaigns_to_their_own_workspaces(campaign_store, server_uri):
    client, workspaces = MlflowClient(server_uri), ("team-a", "team-b")

    def send_to_workspace(workspace):
        client.create_workspace(workspace)
        destination = replace(MlflowDestination.from_tracking_uri(server_uri), workspace=workspace)
        return send_step(
            campaign_store.journal.open_campaign(workspace, workspace, "ax"),
            destination,
            server_uri,
        )

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(send_to_workspace, workspaces))
    for workspace, state in zip(workspaces, results, strict=True):
        with ServerWorkspaceContext(workspace):
            (run,) = client.search_runs([client.get_experiment_by_name("gpmonitor").experiment_id])
            assert len(client.list_artifacts(run.info.run_id)) == 1
        assert run.info.run_id == state.run_id
        assert state.link.endswith(f"&workspace={workspace}")
        assert run.data.tags[DESCRIPTION_TAG].count(f"&workspace={workspace}") == 3


def test_a_503_is_retried_within_the_attempt(campaign_store, proxy):
    error_responses = [
        (503, {"error_code": "TEMPORARILY_UNAVAILABLE"}),
        (503, "a load balancer's page"),
    ]
    proxy.intercept = lambda request: (
        error_responses and request.path.endswith("log-batch") and error_responses.pop()
    )
    state = send_step(campaign_store, *resolve_destination(proxy.uri))
    assert not error_responses
    assert get_metric_points(MlflowClient(proxy.uri), state.run_id, "/loo_r2") == [(0, 0.0)]


def test_databricks_gets_an_absolute_experiment_and_its_own_links(
    campaign_store, proxy, monkeypatch
):
    monkeypatch.setenv("DATABRICKS_HOST", proxy.uri)
    monkeypatch.setenv("DATABRICKS_TOKEN", "test-token")
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
    state = send_step(campaign_store, *resolve_destination("databricks"))
    client = MlflowClient(proxy.uri)
    run = client.get_run(state.run_id)
    assert client.get_experiment(run.info.experiment_id).name == "/Shared/gpmonitor"
    page = f"/ml/experiments/{run.info.experiment_id}/runs/{state.run_id}"
    assert state.link == proxy.uri + page
    assert f"({page}/" in run.data.tags[DESCRIPTION_TAG]


@pytest.mark.parametrize(
    "uri",
    [
        "sqlite:///",
        "sqlite:///runs/a b+c.db",
        "sqlite+pysqlite:////runs/a%3Fb%25.db?timeout=5",
        "sqlite:///C:\\runs\\a@b#c.db",
    ],
)
def test_sqlite_path_is_parsed_as_sqlalchemy_parses_it(uri):
    assert get_sqlite_path(uri) == Path(make_url(uri).database)


def test_threads_create_different_stores_at_once():
    uris = [f"sqlite:///{Path.cwd()}/{name}.db" for name in "ab"]
    with ThreadPoolExecutor(len(uris)) as pool:
        clients = list(pool.map(create_client, uris))

    for client in clients:
        run_id = client.create_run("0").info.run_id
        client.log_metric(run_id, "loss", 1.0)
        assert client.get_run(run_id).data.metrics == {"loss": 1.0}


@pytest.mark.parametrize(("failure_count", "has_error"), [(1, False), (2, True)])
def test_only_a_repeated_failure_of_the_upload_is_a_report_error(
    campaign_store, proxy, failure_count, has_error
):
    failures = [(503, {})] * failure_count
    proxy.intercept = lambda request: request.command == "PUT" and failures and failures.pop()
    state = send_step(campaign_store, *resolve_destination(proxy.uri))
    assert not failures
    assert bool(state.report_error) == state.report_is_stale == has_error
