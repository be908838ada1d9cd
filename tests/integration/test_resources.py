"""Descriptors, memory and MLflow runs of monitors that are never closed."""

import gc
import subprocess
import sys
import threading
import weakref
from contextlib import contextmanager
from pathlib import Path

import optuna
import psutil
import pytest

import gpmonitor
from gpmonitor.storage.connection import MAX_OPEN_CONNECTIONS
from gpmonitor.storage.delivery_state import get_mlflow_state
from gpmonitor.storage.journal import Journal
from tests.helpers import workers
from tests.helpers.servers import TIMEOUT_SECONDS, FaultProxy, run_server, wait_until
from tests.helpers.sweeps import count_complete_runs, run_sweep
from tests.helpers.workers import evaluate_objective, get_error_transitions


def test_an_unclosed_sweep_is_bounded_and_complete_in_mlflow(tmp_path):
    samples, stderr = run_sweep(tmp_path, 18)
    assert count_complete_runs(tmp_path) == 18
    assert "still to be sent" not in stderr and "Traceback" not in stderr
    assert samples[-1]["campaign"]["descriptors"] <= samples[0]["campaign"]["descriptors"] + 2
    assert all(sample["monitors"] <= 1 and len(sample["senders"]) == 1 for sample in samples)
    assert samples[-1]["senders"][0]["threads"] < 18


def test_referenced_idle_monitors_share_a_bounded_number_of_descriptors(tmp_path):
    monitors = [gpmonitor.Monitor(mlflow=False, journal=f"{index}.db") for index in range(12)]
    for monitor in monitors:
        workers.make_study(gp=False).optimize(evaluate_objective, 1, callbacks=[monitor])
    paths = [Path(file.path) for file in psutil.Process().open_files()]
    assert sum(path.parent == tmp_path for path in paths) <= 3 * MAX_OPEN_CONNECTIONS
    for monitor in monitors:
        monitor.close()
        assert len(monitor.history()) == 1 and not get_error_transitions(monitor.alerts)


@pytest.mark.parametrize("is_watched", [False, True])
def test_an_unreferenced_monitor_is_closed_and_frees_its_study(is_watched):
    study = workers.make_study()
    if is_watched:
        gpmonitor.watch(study, mlflow=False)
        gc.collect()  # the study's hooks keep the monitor alive
    study.optimize(
        evaluate_objective, 3, callbacks=[] if is_watched else [gpmonitor.Monitor(mlflow=False)]
    )
    sampler_reference = weakref.ref(study.sampler)
    del study
    gc.collect()
    gpmonitor.Monitor(mlflow=False)
    gc.collect()
    (store,) = Journal(Path("gpmonitor.db")).list_campaigns()
    assert [event.kind for event in store.get_events() if event.kind != "alert"] == [
        *["step"] * 3,
        "closing",
    ]
    assert sampler_reference() is None and not get_error_transitions(store.get_alerts())


def test_a_shared_sampler_does_not_keep_watched_studies_alive():
    sampler, study_references = workers.make_study().sampler, []
    for _ in range(3):
        study = optuna.create_study(sampler=sampler)
        gpmonitor.watch(study, mlflow=False)
        study.optimize(evaluate_objective, 1)
        study_references.append(weakref.ref(study))
    del study
    gc.collect()
    gpmonitor.Monitor(mlflow=False)
    gc.collect()
    assert [reference() for reference in study_references] == [None] * 3
    assert "sample_relative" not in vars(sampler)


def test_an_unreferenced_ax_client_gets_its_final_evaluation():
    from ax import Client, RangeParameterConfig

    client = Client(random_seed=0)
    client.configure_experiment([RangeParameterConfig("x", (0.0, 1.0), "float")])
    client.configure_optimization(objective="objective")
    gpmonitor.watch(client, mlflow=False)
    for x in (0.2, 0.7):
        client.complete_trial(client.attach_trial({"x": x}), {"objective": x})
    del client
    gc.collect()
    gpmonitor.Monitor(mlflow=False)
    (store,) = Journal(Path("gpmonitor.db")).list_campaigns()
    assert store.get_latest_evaluation().outcomes["objective"].n_train == 2
    assert not get_error_transitions(store.get_alerts())


def test_exit_prints_no_traceback_when_closing_is_the_first_to_import_torch():
    script = (
        "import optuna, gpmonitor\n"
        "study = optuna.create_study(sampler=optuna.samplers.GPSampler())\n"
        "gpmonitor.watch(study, mlflow=False)\n"
        "for value in (1.0, 2.0):\n"
        "    study.tell(study.ask({'x': optuna.distributions.FloatDistribution(0, 1)}), value)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0 and "Traceback" not in result.stderr
    (store,) = Journal(Path("gpmonitor.db")).list_campaigns()
    assert store.get_latest_evaluation().outcomes["objective"].n_train == 2


@contextmanager
def run_proxy(upstream, intercept):
    with run_server(FaultProxy(upstream)) as proxy:
        proxy.intercept = intercept
        yield proxy


def test_a_renewed_token_reaches_the_sender(server, client, monkeypatch):
    def check_token(request):
        return None if request.headers.get("Authorization") == f"Bearer {token}" else (401, {})

    study, token = workers.make_study(gp=False), "first"
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", token)
    with (
        run_proxy(server, check_token) as proxy,
        gpmonitor.Monitor(tracking_uri=proxy.uri) as monitor,
    ):
        study.optimize(evaluate_objective, 1, callbacks=[monitor])
        (store,) = Journal(Path("gpmonitor.db")).list_campaigns()
        wait_until(lambda: get_mlflow_state(store).has_succeeded)
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", token := "second")
        study.optimize(evaluate_objective, 2, callbacks=[monitor])
    workers.assert_each_trial_once(client, store.key, 3)


def test_metrics_arrive_while_the_report_upload_is_blocked(server, client):
    upload_started, upload_allowed = threading.Event(), threading.Event()

    def block_upload(request):
        if request.command == "PUT":
            upload_started.set()
            upload_allowed.wait(TIMEOUT_SECONDS)

    study = workers.make_study(gp=False)
    with (
        run_proxy(server, block_upload) as proxy,
        gpmonitor.Monitor(tracking_uri=proxy.uri) as monitor,
    ):
        study.optimize(evaluate_objective, 1, callbacks=[monitor])
        assert upload_started.wait(TIMEOUT_SECONDS)
        study.optimize(evaluate_objective, 2, callbacks=[monitor])
        (store,) = Journal(Path("gpmonitor.db")).list_campaigns()
        wait_until(lambda: get_mlflow_state(store).cursor == store.get_last_sequence())
        assert not get_mlflow_state(store).report_time
        upload_allowed.set()
    assert not get_mlflow_state(store).report_is_stale
    assert len(client.list_artifacts(monitor.run_id)) == 1


def leave_unreferenced_monitors(uri):
    for _ in range(3):
        workers.make_study(gp=False).optimize(
            evaluate_objective, 1, callbacks=[gpmonitor.Monitor(tracking_uri=uri, mute="no_gp")]
        )
    sys.stderr = Path("stderr").open("w")  # noqa: SIM115


def test_exit_reports_each_unreferenced_monitor_that_was_not_delivered():
    with run_proxy("", lambda request: (401, {})) as proxy:
        workers.run_in_process(leave_unreferenced_monitors, proxy.uri)
    assert Path("stderr").read_text().count("still to be sent") == 3


def run_nested_trials(uri):
    import mlflow

    mlflow.set_tracking_uri(uri)
    study = workers.make_study(gp=False)
    with gpmonitor.watch(study) as monitor, mlflow.start_run() as parent:
        for _ in range(2):
            with mlflow.start_run(nested=True), mlflow.start_run(nested=True):
                trial = study.ask()
                study.tell(trial, evaluate_objective(trial))
    assert monitor.run_id == parent.info.run_id


def test_the_campaign_is_logged_to_the_parent_of_the_trials_nested_runs(server):
    workers.run_in_process(run_nested_trials, server)
