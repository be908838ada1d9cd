"""Many workers, copies of a monitor, Ctrl-C, notebooks, and scripts that never close."""

import copy
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import gpmonitor
from gpmonitor.sinks.mlflow.layout import format_metric_key
from gpmonitor.storage.journal import Journal
from tests.helpers import workers
from tests.helpers.records import has_ended
from tests.helpers.servers import TIMEOUT_SECONDS, wait_until
from tests.helpers.workers import (
    RULES,
    evaluate_objective,
    get_error_transitions,
    get_expected_transitions,
    get_transitions,
)

ALWAYS_FIRING_RULES = [gpmonitor.Threshold("observed", above=-1, name="always")]


def load_campaign(path="gpmonitor.db"):
    (store,) = Journal(Path(path), create=False).list_campaigns()
    return store


def run_worker(storage, barrier, monitor):
    study = workers.make_study(storage)
    barrier.wait(TIMEOUT_SECONDS)
    study.optimize(evaluate_objective, n_trials=4, callbacks=[monitor])


def run_four_workers(storage, monitors):
    workers.make_study(storage)  # Optuna's schema creation is not safe against concurrent workers
    barrier = workers.PROCESSES.Barrier(4)
    workers.join_processes(
        *[workers.start_process(run_worker, storage, barrier, monitor) for monitor in monitors]
    )


def test_four_workers_in_an_empty_directory_create_one_run_and_notify_once(listener):
    from mlflow import MlflowClient

    run_four_workers(
        "sqlite:///study.db",
        [gpmonitor.Monitor(rules=ALWAYS_FIRING_RULES, notify=listener.url)] * 4,
    )
    store = load_campaign()
    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    workers.assert_each_trial_once(client, store.key, 16)
    assert all(record.outcomes["objective"].source for record in store.get_records())
    assert [body["rule"] for body in listener.received].count("always") == 1
    assert len(set(listener.keys)) == len(listener.keys) and not get_error_transitions(
        store.get_alerts()
    )


def test_four_machines_on_postgresql_create_one_run(postgres, server, client, listener):
    if not postgres:
        pytest.skip("PostgreSQL is not installed")
    # The best trial comes first, so `best_value` does not depend on the order of the commits.
    workers.make_study(f"{postgres}optuna").optimize(evaluate_objective, n_trials=1)
    options = {"tracking_uri": server, "rules": ALWAYS_FIRING_RULES, "notify": listener.url}
    run_four_workers(
        f"{postgres}optuna", [gpmonitor.Monitor(journal=f"{n}.db", **options) for n in "abcd"]
    )
    stores = [load_campaign(f"{n}.db") for n in "abcd"]
    metric_points = workers.assert_each_trial_once(client, stores[0].key, 17, machine_count=4)
    evaluated_records = [
        r
        for store in stores
        for r in store.get_records()
        if "loo_r2" in r.outcomes["objective"].metrics
    ]
    assert metric_points[format_metric_key("objective", "loo_r2")] == sorted(
        (record.step, record.outcomes["objective"].metrics["loo_r2"])
        for record in evaluated_records
    )
    assert [body["rule"] for body in listener.received].count("always") == 4
    assert not [error for store in stores for error in get_error_transitions(store.get_alerts())]


def test_threads_lose_no_step_and_notify_once():
    received = []
    with gpmonitor.Monitor(
        mlflow=False, rules=ALWAYS_FIRING_RULES, notify=received.append
    ) as monitor:
        workers.make_study().optimize(
            evaluate_objective, n_trials=12, n_jobs=4, callbacks=[monitor]
        )
    assert list(monitor.history().source.notna()) == [True] * 12
    assert len(get_transitions(received, "always")) == 1 and not get_error_transitions(received)


def test_an_alert_in_one_worker_stops_the_others():
    study = workers.make_study(gp=False)
    options = {"mlflow": False, "rules": ALWAYS_FIRING_RULES, "stop_on": "always"}
    with gpmonitor.Monitor(**options) as first, gpmonitor.Monitor(**options) as second:
        study.tell(study.ask(), -5.0)
        second(study, study.trials[0])
        for monitor in (first, second):
            study.optimize(evaluate_objective, n_trials=5, callbacks=[monitor])
    assert len(study.trials) == 3


def run_forking_campaign(url):
    def run_trials():
        workers.make_study("sqlite:///study.db", gp=False).optimize(
            evaluate_objective, 3, callbacks=[monitor]
        )

    monitor = gpmonitor.Monitor(mlflow=False, rules=RULES, notify=url)
    run_trials()
    (sender,) = workers.get_live_senders()
    child = multiprocessing.get_context("fork").Process(target=run_trials)
    child.start()
    workers.join_processes(child)
    run_trials()
    assert workers.get_live_senders() == [sender]
    monitor.close()
    assert workers.get_live_senders() == [sender]


def test_active_monitor_survives_a_fork(listener):
    workers.run_in_process(run_forking_campaign, listener.url)
    sent = [(body["step"], body["state"]) for body in listener.received if body["rule"] == "high"]
    assert sent == get_transitions(load_campaign().get_alerts()) == get_expected_transitions(9)


def run_three_trials(monitor):
    workers.make_study("sqlite:///study.db", gp=False).optimize(
        evaluate_objective, 3, callbacks=[monitor]
    )


def test_active_monitor_can_be_copied_and_sent_to_a_spawned_worker(listener):
    with gpmonitor.Monitor(mlflow=False, rules=RULES, notify=listener.url) as monitor:
        run_three_trials(monitor)
        with copy.deepcopy(monitor) as monitor_copy:
            run_three_trials(monitor_copy)
        assert len(pickle.loads(pickle.dumps(monitor)).history()) == 6
        child = multiprocessing.get_context("spawn").Process(
            target=run_three_trials, args=(monitor,)
        )
        child.start()
        workers.join_processes(child)
        run_three_trials(monitor)
    sent = [(body["step"], body["state"]) for body in listener.received if body["rule"] == "high"]
    assert sent == get_transitions(monitor.alerts) == get_expected_transitions(12)


def test_ctrl_c_anywhere_in_a_step_propagates_and_loses_no_step():
    study, interrupts = workers.make_study(gp=False), []
    monitor = gpmonitor.Monitor(mlflow=False, rules=ALWAYS_FIRING_RULES)

    def call_with_interrupt(study, trial):
        countdown = iter(range(7 * trial.number))

        def raise_after_countdown(frame, event, argument):
            # Python handles signals when a function is entered or a generator resumes.
            is_monitor_frame = any(
                part in frame.f_code.co_filename for part in ("gpmonitor", "contextlib")
            )
            if is_monitor_frame and next(countdown, None) is None:
                raise KeyboardInterrupt

        sys.settrace(raise_after_countdown)
        try:
            monitor(study, trial)
        finally:
            sys.settrace(None)

    for _ in range(60):
        try:
            study.optimize(evaluate_objective, n_trials=1, callbacks=[call_with_interrupt])
        except KeyboardInterrupt as interrupt:
            interrupts.append(interrupt)  # as a notebook does
        study.optimize(evaluate_objective, n_trials=1, callbacks=[monitor])
        assert load_campaign().get_record(len(study.trials) - 1)  # on disk, for another connection
    monitor.close()
    assert len(interrupts) > 20 and list(monitor.history().step) == list(range(120))
    assert len(get_transitions(monitor.alerts, "always")) == 1 and not get_error_transitions(
        monitor.alerts
    )


def run_until_interrupted(url):
    def interrupt_fifth_trial(trial):
        if trial.number == 4:
            os.killpg(0, signal.SIGINT)  # as a terminal does
            signal.pause()
        return evaluate_objective(trial)

    os.setpgid(0, 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    monitor = gpmonitor.Monitor(mlflow=False, rules=RULES, notify=url)
    with pytest.raises(KeyboardInterrupt):
        workers.make_study(gp=False).optimize(interrupt_fifth_trial, callbacks=[monitor])
    (sender,) = workers.get_live_senders()
    assert os.getsid(sender.pid) == os.getsid(0)  # or Linux ignores its lower priority


def test_ctrl_c_in_a_terminal_does_not_stop_the_sender(listener):
    workers.run_in_process(run_until_interrupted, listener.url)
    states = [record.state for record in load_campaign().get_records()]
    assert states == ["complete"] * 4 + ["failed"]
    assert "high" in [body["rule"] for body in listener.received]


def test_notebook_interrupt_and_shutdown_lose_no_step(server, client):
    from jupyter_client.manager import start_new_kernel

    manager, kernel = start_new_kernel(startup_timeout=TIMEOUT_SECONDS)

    def run_cell(code):
        return kernel.execute_interactive(textwrap.dedent(code), timeout=TIMEOUT_SECONDS)["content"]

    try:
        setup_code = f"""
            import gpmonitor, optuna, pathlib, time
            study = optuna.create_study()
            monitor = gpmonitor.Monitor(tracking_uri={server!r})
            f = lambda t: t.suggest_float("x", 0, 1) * 0 + t.number % 5 + t.number / 1000
            study.optimize(f, 3, callbacks=[monitor])
        """
        assert run_cell(setup_code)["status"] == "ok"
        (sender,) = workers.get_live_senders(manager.provisioner.pid)
        kernel.execute("pathlib.Path('busy').touch(); time.sleep(999)", stop_on_error=False)
        wait_until(Path("busy").exists)
        manager.interrupt_kernel()
        assert run_cell("study.optimize(f, 3, callbacks=[monitor])")["status"] == "ok"
        assert not has_ended(sender)
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    wait_until(lambda: has_ended(sender))
    workers.assert_each_trial_once(client, load_campaign().key, 6)


SCRIPTS = {
    "optuna": """
        import optuna
        sampler = optuna.samplers.GPSampler(seed=0, n_startup_trials=4)
        study, monitor = optuna.create_study(sampler=sampler), gpmonitor.Monitor()
        objective = lambda trial: f(*(trial.suggest_float(n, 0, 1) for n in NAMES))
        study.optimize(objective, 5, callbacks=[monitor])
    """,
    "ax": """
        from ax import Client, RangeParameterConfig as Range
        client = Client(random_seed=0)
        client.configure_experiment([Range(n, (0.0, 1.0), "float") for n in NAMES])
        client.configure_optimization(objective="objective")
        monitor = gpmonitor.watch(client)
        for _ in range(5):
            for index, point in client.get_next_trials(max_trials=1).items():
                client.complete_trial(index, {"objective": f(*point.values())})
    """,
    "botorch": """
        import botorch, torch
        monitor = gpmonitor.Monitor(parameter_names=NAMES)
        X = torch.rand(8, 2, dtype=torch.float64)
        for n in range(4, 9):
            monitor.observe(botorch.models.SingleTaskGP(X[:n], f(*X[:n].T)[:, None]))
    """,
}


@pytest.mark.parametrize("host", SCRIPTS)
def test_a_script_that_never_closes_has_its_history_in_mlflow(host):
    from mlflow import MlflowClient

    script = (
        "import gpmonitor\nNAMES = ['Temp (°C)', 'a/b [%]']\nf = lambda a, b: a * a + b\n"
        f"{textwrap.dedent(SCRIPTS[host])}"
        "import json; print(json.dumps(monitor.history().to_dict('records')))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0 and "monitor_error" not in process.stderr, process.stderr
    assert process.stderr.count("mlflow ui") == 1 and "still to be sent" not in process.stderr
    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    (run,) = workers.find_campaign_runs(client, load_campaign().key)
    expected = {}
    for row in json.loads(process.stdout.splitlines()[-1]):
        for name, value in row.items():
            if name != "verdict" and isinstance(value, float) and value == value:
                expected.setdefault(format_metric_key("objective", name), []).append(
                    (row["step"], value)
                )
    metric_points = workers.get_all_metric_points(client, run.info.run_id)
    assert {key: pairs for key, pairs in metric_points.items() if "/health/" not in key} == expected
    assert (
        sum("/importance/" in key for key in metric_points) == 2 and run.info.status == "FINISHED"
    )
    assert any(name.startswith("objective/") for name in run.data.params)
