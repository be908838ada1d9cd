"""Users' metrics and rules, stored trials, and the recorder's locking."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from botorch.models import SingleTaskGP

import gpmonitor
from gpmonitor.alerts.engine import run_rules
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.journal import Journal
from tests.helpers import workers

INPUTS = torch.rand(12, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
VALUES = INPUTS.sum(dim=1, keepdim=True).sin()


def make_model(row_count, values=VALUES):
    return SingleTaskGP(INPUTS[:row_count], values[:row_count])


def load_trials(path="gpmonitor.db"):
    (store,) = Journal(Path(path), create=False).list_campaigns()
    return store.get_trials()


def test_observed_metric_reaches_history_threshold_report_and_mlflow(tmp_path):
    from mlflow import MlflowClient

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    rule = gpmonitor.Threshold("trust_region_length", below=0.1, name="collapsed")
    lengths = [0.8, torch.tensor(0.25), np.float32(0.0625)]
    with gpmonitor.Monitor(
        tracking_uri=uri, rules=rule, tags={"method": "turbo"}, params={"seed": 3}
    ) as monitor:
        for step, length in enumerate(lengths):
            monitor.observe(make_model(6 + step), metrics={"trust_region_length": length})

    assert monitor.history().trust_region_length.tolist() == [0.8, 0.25, 0.0625]
    assert workers.get_transitions(monitor.alerts, "collapsed") == [(2, "firing")]
    assert not workers.get_error_transitions(monitor.alerts)
    assert "trust_region_length" in monitor.report("report.html").read_text("utf-8")
    client = MlflowClient(uri)
    experiment_id = client.get_run(monitor.run_id).info.experiment_id
    (run,) = client.search_runs([experiment_id], "params.seed = '3' and tags.method = 'turbo'")
    (key,) = [key for key in run.data.metrics if key.endswith("trust_region_length")]
    assert workers.get_all_metric_points(client, monitor.run_id)[key] == [
        (0, 0.8),
        (1, 0.25),
        (2, 0.0625),
    ]


@pytest.mark.parametrize("invalid", [{"length": "long"}, {"loo_r2": 1.0}, {"step": 1.0}])
def test_invalid_observed_metric_gives_one_error_and_keeps_the_step(invalid):
    monitor = gpmonitor.Monitor(mlflow=False)
    for step, extra in enumerate([invalid, invalid, {}]):
        monitor.observe(make_model(6 + step), metrics={"valid": step, **extra})

    assert monitor.history().valid.tolist() == [0, 1, 2]
    fired, resolved = [alert for alert in monitor.alerts if alert.rule == "monitor_error"]
    assert next(iter(invalid)) in fired.message
    assert (resolved.state, resolved.step) == ("resolved", 2)


def test_failing_functions_give_one_error_each_and_resolve():
    def count_trials(context):
        return "many" if context.step in (1, 2) else len(context.trials)

    def check_history(context):
        if context.step < 2:
            raise RuntimeError
        return "Four steps." if len(context.history) == 4 else None

    study = workers.make_study(gp=False)
    options = {"metrics": {"size": count_trials}, "rules": gpmonitor.Rule("four", check_history)}
    with gpmonitor.watch(study, mlflow=False, **options) as monitor:
        study.optimize(workers.evaluate_objective, n_trials=5)

    np.testing.assert_array_equal(monitor.history()["size"], [1, np.nan, np.nan, 4, 5])
    assert workers.get_transitions(monitor.alerts, "four") == [(3, "firing"), (4, "resolved")]
    assert workers.get_error_transitions(monitor.alerts) == [
        ("rule four", "firing"),
        ("metric size", "firing"),
        ("rule four", "resolved"),
        ("metric size", "resolved"),
    ]


def test_audit_computes_user_metrics_and_stores_pending_rows():
    table = pd.DataFrame({"x": [0.3, 0.9, 0.1, 0.5, 0.7], "y": [1.0, 0.2, 2.0, 1.5, None]})
    metrics = {"doubled": lambda context: 2 * context.metrics["observed"]}
    audit = gpmonitor.audit(table, maximize="y", in_order=True, metrics=metrics, journal="a.db")

    assert audit.history().doubled.tolist() == [2.0, 0.4, 4.0, 3.0]
    assert [trial.state for trial in load_trials("a.db")] == [*["complete"] * 4, "pending"]


def test_rules_run_outside_the_write_lock_and_again_after_a_conflict():
    steps = []

    def check_unlocked(context):
        with closing(sqlite3.connect("gpmonitor.db", timeout=0)) as connection:
            connection.execute("BEGIN IMMEDIATE")
        steps.append(context.step)
        if len(steps) == 1:
            (store,) = Journal(Path("gpmonitor.db")).list_campaigns()
            alert = gpmonitor.Alert(rule="other", severity="info", message="", action="")
            store.append_event("alert", alert)

    monitor = gpmonitor.Monitor(mlflow=False, rules=gpmonitor.Rule("probe", check_unlocked))
    monitor.observe(make_model(6))
    monitor.observe(make_model(7))

    assert steps == [0, 0, 1]
    assert monitor.history().step.tolist() == [0, 1]
    assert not workers.get_error_transitions(monitor.alerts)


def test_rules_run_outside_the_write_lock_after_a_correction(monkeypatch):
    study = workers.make_study()
    monitor = gpmonitor.watch(study, mlflow=False)
    study.optimize(workers.evaluate_objective, n_trials=6)
    steps = []

    def run_unlocked(rules, step, *arguments):
        with closing(sqlite3.connect("gpmonitor.db", timeout=0)) as connection:
            connection.execute("BEGIN IMMEDIATE")
        steps.append(step)
        return run_rules(rules, step, *arguments)

    monkeypatch.setattr("gpmonitor.tracking.recorder.run_rules", run_unlocked)
    monitor.correct_trials({2: 0.5})

    assert steps == [None]


def test_reads_do_not_call_back_when_the_journal_is_damaged():
    received = []
    monitor = gpmonitor.Monitor(mlflow=False, notify=received.append)
    monitor.observe(make_model(6))
    monitor.close()
    received.clear()
    Path("gpmonitor.db").write_bytes(b"damaged" * 1000)

    assert len(monitor.history()) == 1
    assert not workers.get_error_transitions(monitor.alerts)
    assert repr(monitor)
    assert not received


def test_host_trials_are_stored_including_backfilled_ones():
    study = workers.make_study(gp=False)
    study.optimize(workers.evaluate_objective, n_trials=6)
    with gpmonitor.watch(study, mlflow=False):
        study.optimize(workers.evaluate_objective, n_trials=2)
        stored = [(t.number, t.params, t.values["objective"]) for t in load_trials()]

    assert stored == [(trial.number, trial.params, trial.value) for trial in study.trials]


def test_raw_loop_stores_only_changed_rows(monkeypatch, no_leaked_monitors):
    saved_numbers = []
    save_trials = CampaignStore.save_trials

    def record_call(store, trials):
        saved_numbers.append([trial.number for trial in trials])
        save_trials(store, trials)

    monkeypatch.setattr(CampaignStore, "save_trials", record_call)
    corrected = VALUES.clone()
    corrected[2] += 0.1
    monitor = gpmonitor.Monitor(mlflow=False, parameter_names=["a", "b"])
    for model in (
        make_model(8),
        make_model(10),
        make_model(11, corrected),
        make_model(10, corrected),
    ):
        monitor.observe(model)

    assert saved_numbers == [list(range(8)), [8, 9], [2, 10], []]
    stored = [[t.params["a"], t.params["b"], t.values["objective"]] for t in load_trials()]
    np.testing.assert_allclose(stored, torch.hstack([INPUTS, corrected])[:10])
