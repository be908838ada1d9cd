import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from gpmonitor.cli import app
from gpmonitor.storage.delivery_state import (
    MlflowDestination,
    MlflowState,
    UrlDestination,
    register_destinations,
)
from gpmonitor.storage.journal import Journal
from tests.helpers.records import get_metric_points, make_alert, make_record
from tests.helpers.servers import WebhookServer, get_free_port, run_server

NAME = "[red]screen\x1b[2J :smile:"


@pytest.fixture
def campaign_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GPMONITOR_JOURNAL", raising=False)
    campaign_store = Journal(tmp_path / "gpmonitor.db").open_campaign("ab", NAME, "optuna")
    campaign_store.append_event("step", make_record(0))
    return campaign_store


def invoke_status(*arguments):
    return CliRunner().invoke(app, ["status", *arguments])


def run_cli(*arguments, **environment):
    command = [sys.executable, "-m", "gpmonitor", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_help_loads_nothing_heavy():
    done = run_cli("--help", PYTHONPROFILEIMPORTTIME="1")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "notify-test" in done.stdout and "typer" in loaded
    assert not loaded & {"pandas", "mlflow", "apprise", "torch"}


def test_status_tells_cron_whether_a_person_is_needed(campaign_store):
    campaign_store.append_event("alert", make_alert("advice", severity="info"))
    assert invoke_status().exit_code == 0
    campaign_store.append_event("alert", make_alert())
    assert invoke_status().exit_code == 1 and "low_r2: R² is low. Look." in invoke_status().stdout
    campaign_store.append_event("alert", make_alert(state="resolved"))
    assert invoke_status().exit_code == 0
    assert "[red]screen [2J :smile: (optuna): trust" in invoke_status().stdout


def test_status_as_json(campaign_store):
    register_destinations(
        campaign_store, [MlflowDestination.from_tracking_uri("http://127.0.0.1:1")]
    )
    campaign_store.append_event("step", make_record(1, verdict="distrust"))
    campaign_store.append_event("alert", make_alert())
    campaign_store.journal.open_campaign("cd", "other", "ax")
    result = invoke_status("--json", "--campaign", NAME)
    (entry,) = json.loads(result.stdout)["campaigns"]
    assert (entry["name"], entry["steps"], entry["verdict"]) == (NAME, 2, "distrust")
    assert entry["last_activity"] == "2027-01-15T08:00:01+00:00"
    assert [a["rule"] for a in entry["open_alerts"]] == ["low_r2"]
    assert entry["deliveries"] == [{"to": "mlflow", "backlog": 3, "problem": None}]
    assert result.exit_code == 1 and invoke_status("--campaign", "other").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--journal", "missing.db"], "There is no journal at"),
        (["--journal", "junk.db"], "not a database"),
        (["--campaign", "scren"], "has no campaign 'scren'"),
    ],
)
def test_what_cannot_be_read_is_named_and_not_modified(
    campaign_store, tmp_path, arguments, message
):
    (tmp_path / "junk.db").write_text("junk" * 100)
    result = invoke_status(*arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert (tmp_path / "junk.db").read_text() == "junk" * 100
    assert not (tmp_path / "missing.db").exists()


def test_sync_sends_what_it_has_the_addresses_for(campaign_store, tmp_path):
    from mlflow import MlflowClient

    with run_server(WebhookServer()) as listener:
        dead = f"http://ann:hunter2@127.0.0.1:{get_free_port()}"
        register_destinations(
            campaign_store,
            [UrlDestination.from_url(listener.url), MlflowDestination.from_tracking_uri(dead)],
        )
        campaign_store.append_event("alert", make_alert("monitor_error", subject="mlflow"))
        failed = run_cli("sync", MLFLOW_TRACKING_URI=dead)
        assert failed.returncode == 1 and "not in GPMONITOR_NOTIFY" in failed.stdout
        assert "Cannot send to MLflow at http://127.0.0.1" in failed.stdout
        assert "hunter2" not in failed.stdout + failed.stderr + invoke_status("--json").stdout
        assert invoke_status().exit_code == 1
        store = f"sqlite:///{tmp_path}/new.db"
        done = run_cli("sync", "--tracking-uri", store, GPMONITOR_NOTIFY=listener.url)
    run_id = MlflowState.load(campaign_store, MlflowDestination.from_tracking_uri(store)).run_id
    assert done.returncode == 0 and run_id in done.stdout
    assert get_metric_points(MlflowClient(store), run_id, "/loo_r2") == [(0, 0.0)]
    assert [run_id in body["link"] for body in listener.received] == [True]
    assert invoke_status().exit_code == 0


def test_notify_test_tries_each_url_and_shows_none():
    with run_server(WebhookServer()) as listener:
        dead = f"json://127.0.0.1:{get_free_port()}/hunter2"
        done = run_cli("notify-test", GPMONITOR_NOTIFY=f"{dead} {listener.url}")
    first, second = done.stdout.splitlines()
    assert done.returncode == 1 and "failed" in first and second.endswith("sent")
    assert [body["rule"] for body in listener.received] == ["notify_test"]
    assert not any(secret in done.stdout + done.stderr for secret in ("hunter2", "s3cr3t"))
    assert run_cli("notify-test", GPMONITOR_NOTIFY="").returncode == 2
