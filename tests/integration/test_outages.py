"""An MLflow server that is down, hangs, or loses the run."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import gpmonitor
from gpmonitor.storage.delivery_state import (
    get_mlflow_state,
)
from gpmonitor.storage.journal import Journal
from tests.helpers import workers
from tests.helpers.servers import TcpProxy, run_server, run_smtp_server, wait_until
from tests.helpers.workers import RULES, evaluate_objective, get_error_transitions


@pytest.fixture
def proxy(server):
    with run_server(TcpProxy(server)) as proxy:
        yield proxy


def open_store():
    return Journal(Path("gpmonitor.db"), create=False).list_campaigns()[0]


def run_cli(*arguments, **environment):
    command = [sys.executable, "-m", "gpmonitor", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize("mode", ["down", "hang"])
def test_outage_blocks_no_step_is_reported_once_and_leaves_no_gap(mode, proxy, client, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3")
    study, received = workers.make_study(gp=False), []
    with gpmonitor.Monitor(tracking_uri=proxy.uri, notify=received.append) as monitor:
        study.optimize(evaluate_objective, n_trials=3, callbacks=[monitor])
        wait_until(lambda: get_mlflow_state(open_store()).has_succeeded)
        proxy.mode = mode
        for _ in range(2):
            with workers.record_sleeps() as sleep_durations:
                study.optimize(evaluate_objective, n_trials=3, callbacks=[monitor])
            assert not sleep_durations
            wait_until(lambda: get_mlflow_state(open_store()).error)
        proxy.mode = "up"
        wait_until(lambda: not get_mlflow_state(open_store()).error)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")  # a loaded server is no outage
        study.optimize(evaluate_objective, n_trials=3, callbacks=[monitor])
    assert get_error_transitions(received) == [("mlflow", "firing"), ("mlflow", "resolved")]
    workers.assert_each_trial_once(client, open_store().key, 12)


def test_exit_reports_the_backlog_and_sync_sends_it_without_leaking_secrets(
    proxy, client, listener, monkeypatch, capfd, caplog
):
    caplog.set_level(logging.DEBUG, "gpmonitor")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3")
    uri = proxy.uri.replace("://", "://ann:hunter2@")
    proxy.mode = "hang"

    def raise_with_url(alert):
        raise OSError(f"cannot reach {listener.url}")

    with run_smtp_server() as (port, inbox):
        mail_url = f"mailto://127.0.0.1:{port}?from=gp@example.org&to=me@example.org"
        monkeypatch.setenv("GPMONITOR_NOTIFY", mail_url)
        options = {"tracking_uri": uri, "rules": RULES, "notify": [listener.url, raise_with_url]}
        with gpmonitor.Monitor(**options) as monitor:
            workers.make_study(gp=False).optimize(
                evaluate_objective, n_trials=4, callbacks=[monitor]
            )
            outputs = [" ".join(sender.cmdline()) for sender in workers.get_live_senders()]
    assert len(workers.get_live_senders()) == 1 and monitor.run_id is None
    outputs += [*capfd.readouterr(), caplog.text, str(listener.received), *map(str, inbox)]
    assert "for mlflow" in "".join(outputs) and "gpmonitor sync" in "".join(outputs)
    # The outage is first detected during `close`, and must still be notified.
    assert [body["subject"] for body in listener.received].count("mlflow") == 1
    assert len(inbox) == len(listener.received)
    proxy.mode = "up"
    sync_result = run_cli("sync", MLFLOW_TRACKING_URI=uri, MLFLOW_HTTP_REQUEST_TIMEOUT="60")
    assert sync_result.returncode == 0
    workers.assert_each_trial_once(client, open_store().key, 4)
    outputs += [sync_result.stdout, sync_result.stderr, run_cli("status", "--json").stdout]
    outputs += [
        str(run.data.to_dictionary())
        for run in workers.find_campaign_runs(client, open_store().key)
    ]
    outputs += [str(file.read_bytes()) for file in Path().rglob("*") if file.is_file()]
    assert not [text for text in outputs if "hunter2" in text or "s3cr3t" in text]


def leave_three_monitors_open(uri):
    from gpmonitor.sinks import process

    process.FLUSH_TIMEOUT_SECONDS = 1.0
    os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"] = "999"
    for _ in range(3):
        monitor = gpmonitor.Monitor(tracking_uri=uri, mute="no_gp")
        workers.make_study(gp=False).optimize(evaluate_objective, n_trials=1, callbacks=[monitor])
    Path("sender").write_text(str(*[sender.pid for sender in workers.get_live_senders()]))
    sys.stderr = Path("stderr").open("w")  # noqa: SIM115


def test_exit_times_out_on_an_unresponsive_server_and_leaves_no_sender(proxy):
    proxy.mode = "hang"
    workers.run_in_process(leave_three_monitors_open, proxy.uri)
    assert Path("stderr").read_text().count("are still to be sent") == 3
    assert not psutil.pid_exists(int(Path("sender").read_text()))


def test_a_deleted_run_is_reported_once_and_the_next_start_sends_the_whole_history(server, client):
    study = workers.make_study(gp=False)
    with gpmonitor.Monitor(tracking_uri=server) as monitor:
        study.optimize(evaluate_objective, n_trials=2, callbacks=[monitor])
        wait_until(lambda: get_mlflow_state(open_store()).has_succeeded)
        client.delete_run(first_run_id := monitor.run_id)
        study.optimize(evaluate_objective, n_trials=2, callbacks=[monitor])
    assert get_error_transitions(monitor.alerts) == [("mlflow", "firing")]
    with gpmonitor.Monitor(tracking_uri=server) as monitor:
        study.optimize(evaluate_objective, n_trials=2, callbacks=[monitor])
    assert get_error_transitions(monitor.alerts) == [("mlflow", "firing"), ("mlflow", "resolved")]
    assert monitor.run_id != first_run_id
    workers.assert_each_trial_once(client, open_store().key, 6)
