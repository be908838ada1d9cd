"""Audits of tables."""

import gc
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest

import gpmonitor
from gpmonitor.tracking import replay, replay_rules
from tests.helpers.alerts import make_study_from_data, sample_inputs
from tests.helpers.hosts import get_process_state
from tests.helpers.records import get_metric_points
from tests.helpers.report_page import read_page
from tests.helpers.servers import WebhookServer, run_server
from tests.helpers.tables import (
    get_input_names,
    make_results_table,
    read_table,
    write_file,
    write_table,
)


def run_audit(table, **options):
    return gpmonitor.audit(table, maximize="yield", **options)


def get_alert_rules(monitor):
    """Return the rule of each firing or resolving alert above the severity `info`."""
    return [alert.rule for alert in monitor.alerts if alert.severity != "info"]


def get_verdict(monitor):
    return monitor.latest.outcomes["yield"].verdict


def test_audit_replays_all_rows_and_prints_notes(capsys):
    table = make_results_table(30)
    table.loc[[3, 17], "yield"] = np.nan
    before = table.copy()
    monitor = run_audit(table)
    history = monitor.history()
    stderr = capsys.readouterr().err
    assert (monitor.failed, monitor.inputs) == ([3, 17], ["dose", "solvent", "temp"])
    assert monitor.notes and all(note in stderr for note in monitor.notes)
    assert history.trial.tolist() == list(range(30)) and set(history.source) == {"shadow"}
    np.testing.assert_array_equal(history.observed, table["yield"])
    assert history.n_train.tolist() == [table["yield"][:i].count() for i in range(30)]
    assert get_verdict(monitor) == "trust" and monitor.latest.outcomes["yield"].n_train == 28
    assert table.equals(before) and not list(Path().iterdir())


def test_row_does_not_affect_earlier_forecasts():
    table = make_results_table(20)
    corrupted = table.copy()
    corrupted.loc[15, "yield"] = 1e4
    first = run_audit(table).history()
    second = run_audit(corrupted)
    np.testing.assert_array_equal(first.forecast_mean[:16], second.history().forecast_mean[:16])
    assert [(a.step, a.trials) for a in second.alerts if a.rule == "outlier"] == [(15, (15,))]


def test_drift_severity_depends_on_whether_order_is_known():
    table = make_results_table(60).assign(day=pd.date_range("2024-01-01", periods=60))
    table.loc[35:, "yield"] -= 25
    assumed = run_audit(table.drop(columns="day"))
    stated = run_audit(table, in_order=True)
    assert get_alert_rules(assumed) == get_alert_rules(stated) == ["drift"]
    assert (get_verdict(assumed), get_verdict(stated)) == ("caution", "distrust")
    drift = next(alert for alert in assumed.alerts if alert.rule == "drift")
    assert (drift.severity, drift.trials[0]) == ("warning", 35)
    by_dose = table.sort_values("dose")
    assert not {"drift", "noise_increase"} & set(
        get_alert_rules(run_audit(by_dose.drop(columns="day")))
    )
    restored = run_audit(by_dose)
    np.testing.assert_array_equal(restored.history().observed, table["yield"])
    assert restored.history().verdict.equals(stated.history().verdict)


def test_sort_column_does_not_affect_history():
    table = make_results_table(40)
    audits = [run_audit(table.sort_values(name)) for name in ("yield", "temp")]
    first, second = (monitor.history() for monitor in audits)
    assert not get_alert_rules(audits[0])
    assert first.drop(columns="trial").equals(second.drop(columns="trial"))
    np.testing.assert_array_equal(first.observed, np.sort(table["yield"])[first.trial])
    assert first.step.tolist() == list(range(40)) and get_verdict(audits[0]) == "trust"


def test_outcomes_have_separate_directions_and_missing_values():
    table = make_results_table(15).assign(cost=lambda frame: frame.dose.where(frame.index != 4) * 3)
    monitor = run_audit(table, minimize="cost")
    best = {name: o.metrics["best_value"] for name, o in monitor.latest.outcomes.items()}
    assert best == {"yield": table["yield"].max(), "cost": table.cost.min()}
    assert monitor.failed == [] and monitor.latest.outcomes["cost"].n_train == 14


def test_trials_dataframe_inputs_are_params_columns():
    frame = make_study_from_data(*sample_inputs(10)).trials_dataframe()
    assert get_input_names(read_table(frame, maximize="value")) == ["params_x0", "params_x1"]


@pytest.mark.parametrize("inputs", [None, "params_x"])
@pytest.mark.parametrize("file_format", [None, "csv", "xlsx"])
def test_intermediate_values_of_pruned_trials_are_not_results(file_format, inputs):
    def evaluate_objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.report(-50.0, step=0)
        if trial.number in (3, 9):
            raise optuna.TrialPruned
        return x

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(evaluate_objective, n_trials=10)
    frame = study.trials_dataframe()
    assert frame.value[3] == -50
    source = write_table(frame, file_format) if file_format else frame

    past = read_table(source, maximize="value", inputs=inputs)

    incomplete = {t.number: (t.state, t.values) for t in past.campaign.trials if not t.values}
    assert incomplete == {3: ("pruned", {}), 9: ("pruned", {})}
    assert any("trials that did not complete" in note for note in past.notes)


def test_trial_status_of_ax_decides_which_rows_have_results():
    statuses = ["COMPLETED"] * 8 + ["Abandoned.", "FAILED", "EARLY_STOPPED", "RUNNING"]
    past = read_table(make_results_table().assign(trial_status=statuses))
    assert [t.state for t in past.campaign.trials[7:]] == ["complete", "failed", "failed", "pruned"]
    assert [trial.number for trial in past.campaign.pending] == [11]
    assert "trial_status" not in get_input_names(past)


def test_state_column_with_other_labels_is_an_input():
    past = read_table(make_results_table().assign(state=["solid", "complete", "running"] * 4))
    assert "state" in get_input_names(past) and all(t.values for t in past.campaign.trials)


def test_long_history_is_refitted_and_evaluated_at_intervals(monkeypatch):
    monkeypatch.setattr(replay, "MODEL_REUSE_MIN_RESULTS", 20)
    monkeypatch.setattr(replay_rules, "INTERVAL_MIN_RESULTS", 30)
    table = make_results_table(70)
    table.loc[50, "yield"] -= 120
    monitor = run_audit(table)
    history = monitor.history()
    assert history.n_train[:21].tolist() == list(range(21)) and history.n_train[21:].nunique() < 15
    assert (history.n_train <= history.step).all() and (1.1 * history.n_train >= history.step).all()
    assert [(a.rule, a.step, a.trials) for a in monitor.alerts] == [("outlier", 59, (50,))]


def test_audit_has_no_side_effects(monkeypatch, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("GPMONITOR_JOURNAL", "live.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///live-mlflow.db")
    table = make_results_table(12)
    received = []
    table.loc[10, "yield"] = 1e6
    run_audit(table)  # Its imports may add warning filters
    with run_server(WebhookServer()) as ambient, run_server(WebhookServer()) as explicit:
        monkeypatch.setenv("GPMONITOR_NOTIFY", ambient.url)
        before = get_process_state()
        monitor = run_audit(table, notify=[received.append, explicit.url], stop_on="outlier")
        assert get_process_state() == before
    assert received == monitor.alerts and monitor.should_stop and len(monitor.history()) == 12
    assert not ambient.received and [body["rule"] for body in explicit.received] == ["outlier"]
    assert list(tmp_path.iterdir()) == [temporary] and monitor.run_id is None
    del monitor
    gc.collect()
    assert not list(temporary.glob("gpmonitor-audit-*"))


def test_each_logged_audit_creates_a_new_run(tmp_path):
    from mlflow import MlflowClient

    store = f"sqlite:///{tmp_path}/runs.db"
    first, second = (
        run_audit(make_results_table(), tracking_uri=store, journal="kept.db") for _ in range(2)
    )
    assert first.run_id != second.run_id
    scores = second.history().dropna(subset="loo_r2")
    logged = get_metric_points(MlflowClient(store), second.run_id, "/loo_r2")
    assert logged == list(zip(scores.step, scores.loo_r2, strict=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "maximize.*temp, dose, solvent, yield"),
        ({"maximize": "yield", "minimize": "Yield"}, "named twice"),
        ({"maximize": "yield", "inputs": ["temp", "yield"]}, "named twice"),
        ({"maximize": "solvent"}, "'solvent', index 0"),
        ({"maximise": "yield"}, "Did you mean 'maximize'"),
        ({"maximize": "yield", "study": "a"}, "study cannot be used with a table"),
        ({"maximize": "yield", "mute": "drfit"}, "Did you mean 'drift'"),
        ({"maximize": "yield", "order_by": "solvent"}, "'solvent', index 0.*date"),
    ],
)
def test_invalid_option_raises_with_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gpmonitor.audit(make_results_table(), **options)


def test_table_audit_needs_no_optional_dependency():
    write_file(make_results_table().to_csv())
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'optuna', 'ax', 'botorch']))\n"
        "import gpmonitor\n"
        "print(len(gpmonitor.audit('results.csv', maximize='yield').history()))\n"
        "gpmonitor.audit('sqlite:///study.db')"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout == "12\n" and "with its extra [optuna]" in process.stderr


@pytest.mark.parametrize("values", [[5.0] * 12, [np.inf, *range(11)], [1e300, *range(11)]])
def test_degenerate_results_are_not_trusted(values):
    assert get_verdict(run_audit(make_results_table().assign(**{"yield": values}))) in (
        "caution",
        "distrust",
    )


def test_pure_noise_is_distrusted():
    table = make_results_table(50)
    table["yield"] = np.random.default_rng(0).normal(size=50)
    assert get_verdict(run_audit(table)) == "distrust"


def test_drift_is_detected_in_newest_first_batches_with_planned_rows():
    table = make_results_table(56).assign(batch=np.arange(56) // 4 + 1)
    table.loc[35:, "yield"] -= 25
    table.loc[50:, "yield"] = np.nan
    monitor = run_audit(write_file(table[::-1].to_csv(index=False)))
    assert get_alert_rules(monitor) == ["drift"]
    assert (get_verdict(monitor), monitor.failed) == ("distrust", [])


def test_every_outlier_between_two_evaluations_is_named(monkeypatch):
    monkeypatch.setattr(replay, "MODEL_REUSE_MIN_RESULTS", 20)
    monkeypatch.setattr(replay_rules, "INTERVAL_MIN_RESULTS", 30)
    table = make_results_table(90)
    table.loc[[61, 63, 64, 67], "yield"] += [50, -45, 55, -60]
    findings = run_audit(table).latest.outcomes["yield"].findings
    assert [(a.rule, a.trials) for a in findings] == [("outlier", (61, 63, 64, 67))]


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
def test_planned_rows_are_reviewed_as_candidates(file_format):
    table = make_results_table(24)
    planned = table.loc[[3, 4]].drop(columns="yield")
    planned.loc[4, "temp"] = 300
    monitor = run_audit(write_table(pd.concat([table, planned]), file_format))
    review = monitor.review_candidates()
    assert (monitor.failed, review.trial.tolist()) == ([], [24, 25])
    assert review.is_duplicate.tolist() == [True, False]
    assert review.is_extrapolation.tolist() == [False, True]
    assert review.lower[0] < table["yield"][3] < review.upper[0]
    assert [trial.number for trial in read_page(monitor).pending] == [24, 25]
