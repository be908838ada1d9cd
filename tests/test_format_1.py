"""Journals that commit 1316c15 wrote: see fixtures/format_1/generate.py."""

import json
import lzma
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pytest
from ax.api.client import Client
from mlflow import MlflowClient
from typer.testing import CliRunner

import gpmonitor
from gpmonitor.cli import app
from tests.fixtures.format_1 import generate
from tests.helpers.servers import WebhookServer, run_server

HOSTS = ("optuna", "ax", "loop")
PENDING_TRIAL = generate.TRIAL_COUNT


def extract_fixture(host):
    """Unpack a fixture into the working directory, and return what the release reported."""
    for archive in (Path(generate.__file__).parent / host).iterdir():
        Path(archive.stem).write_bytes(lzma.decompress(archive.read_bytes()))
    return json.loads(Path("expected.json").read_text())


def get_campaign_status():
    (campaign,) = json.loads(CliRunner().invoke(app, ["status", "--json"]).stdout)["campaigns"]
    return campaign


def resume_campaign(host):
    """Add one step: the pending trial's result, or a model with one more row."""
    options = {"mlflow": False, "rules": generate.make_thresholds()}
    if host == "optuna":
        study = generate.open_study()
        with gpmonitor.watch(study, **options) as monitor:
            study.tell(PENDING_TRIAL, 0.25)
    elif host == "ax":
        client = Client.load_from_json_file("client.json")
        with gpmonitor.watch(client, **options) as monitor:
            client.complete_trial(PENDING_TRIAL, {"objective": 0.25})
    else:
        with gpmonitor.Monitor("loop-campaign", **options) as monitor:
            monitor.observe(generate.fit_loop_model(generate.TRIAL_COUNT + 1))
    return monitor


@pytest.mark.parametrize("host", HOSTS)
def test_status_and_report_read_the_journal_without_changing_it(host):
    expected = extract_fixture(host)
    original_bytes = Path("gpmonitor.db").read_bytes()

    campaign = get_campaign_status()
    report_result = CliRunner().invoke(app, ["report", "report.html"])

    assert campaign["name"] == f"{host}-campaign"
    assert campaign["steps"] == len(expected["history"]["step"])
    open_rules = {alert["rule"] for alert in campaign["open_alerts"]}
    assert "has_result" in open_rules
    assert "too_high" not in open_rules
    assert [delivery["backlog"] > 0 for delivery in campaign["deliveries"]] == [True, True]
    assert report_result.exit_code == 0
    assert "too_high" in Path("report.html").read_text()
    assert Path("gpmonitor.db").read_bytes() == original_bytes


@pytest.mark.parametrize("host", HOSTS)
def test_resume_keeps_the_history_and_scores_the_stored_forecast(host):
    expected = extract_fixture(host)
    expected_history = pd.DataFrame(expected["history"])

    monitor = resume_campaign(host)

    history = monitor.history()
    pd.testing.assert_frame_equal(history[expected_history.columns].iloc[:-1], expected_history)
    assert history["trial"].iloc[-1] == PENDING_TRIAL
    # A reloaded host has no fitted model, so this forecast can only come from the journal.
    assert history["source"].iloc[-1] == "host"
    assert pd.notna(history["forecast_z"].iloc[-1])
    alerts = json.loads(json.dumps([asdict(alert) for alert in monitor.alerts]))
    for alert, expected_alert in zip(alerts, expected["alerts"], strict=False):
        assert alert.items() >= expected_alert.items()
    assert [alert["state"] for alert in alerts if alert["rule"] == "has_result"] == ["firing"]
    assert get_campaign_status()["steps"] == len(history)
    assert not Path("gpmonitor.spare.db").exists()


@pytest.mark.parametrize("host", HOSTS)
def test_sync_delivers_the_backlog(host, tmp_path):
    expected = extract_fixture(host)
    tracking_uri = f"sqlite:///{tmp_path}/store.db"

    with run_server(WebhookServer()) as proxy:
        environment = os.environ | {
            "http_proxy": f"http://127.0.0.1:{proxy.server_port}",
            "GPMONITOR_NOTIFY": generate.WEBHOOK_URL,
        }
        command = [sys.executable, "-m", "gpmonitor", "sync", "--tracking-uri", tracking_uri]
        subprocess.run(command, env=environment, check=True)

    campaign = get_campaign_status()
    assert campaign["backlog"] == 0
    received = [(message["rule"], message["state"]) for message in proxy.received]
    assert received == [(alert["rule"], alert["state"]) for alert in expected["alerts"]]
    points = MlflowClient(tracking_uri).get_metric_history(
        campaign["run_id"], "objective/progress/best_value"
    )
    assert {point.step: point.value for point in points} == dict(
        zip(expected["history"]["step"], expected["history"]["best_value"], strict=True)
    )
