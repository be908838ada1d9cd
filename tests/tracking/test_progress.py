"""`hypervolume`, `feasible_fraction` and the Pareto set, through each entry point."""

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from botorch.models import ModelListGP, SingleTaskGP

import gpmonitor
from gpmonitor.records import Assessment, Record
from gpmonitor.sinks.mlflow.layout import ALL_OUTCOMES, build_points
from tests.helpers.hosts import get_monitor_errors, make_client
from tests.helpers.pareto import compute_brute_force_hypervolume, find_brute_force_pareto_rows

X = np.array([0.5, 0.1, 0.95, 0.3, 0.7, 0.2, 0.85, 0.6])
RESULTS = pd.DataFrame(
    {"purity": 10 * X, "cost": 3 + X**2 + 0.3 * np.sin(20 * X), "slack": X - 0.8}
)
SIGNS = np.array([-1, 1])
LOSSES = SIGNS * RESULTS[["purity", "cost"]].to_numpy()
IS_FEASIBLE = X <= 0.8
REFERENCE = LOSSES[:5].max(0) + 0.1 * np.ptp(LOSSES[:5], axis=0)
LABELS = {"outcome_names": list(RESULTS), "minimize": ["cost"], "constraints": {"slack": (None, 0)}}


def compute_expected_volume(count, reference=REFERENCE):
    return compute_brute_force_hypervolume(LOSSES[:count][IS_FEASIBLE[:count]], reference)


def check_diagnosis(diagnosis, reference=REFERENCE):
    for outcome in diagnosis.outcomes.values():
        assert outcome.metrics["hypervolume"] == pytest.approx(
            compute_expected_volume(8, reference)
        )
        assert outcome.metrics["feasible_fraction"] == 0.75
    is_optimal = find_brute_force_pareto_rows(LOSSES[IS_FEASIBLE])
    assert diagnosis.pareto_trials == np.flatnonzero(IS_FEASIBLE)[is_optimal].tolist()


def make_model(rows, results=RESULTS):
    return SingleTaskGP(torch.tensor(X[rows, None]), torch.tensor(results.to_numpy()[rows]))


def test_optuna_history_and_report(tmp_path):
    def evaluate_trial(trial):
        trial.suggest_float("x", 0, 1)
        return RESULTS.purity[trial.number], RESULTS.cost[trial.number]

    sampler = optuna.samplers.GPSampler(constraints_func=lambda t: [RESULTS.slack[t.number]])
    study = optuna.create_study(sampler=sampler, directions=["maximize", "minimize"])
    for x in X:
        study.enqueue_trial({"x": x})
    with gpmonitor.watch(study, mlflow=False) as monitor:
        study.optimize(evaluate_trial, 8)
        check_diagnosis(monitor.latest)
    assert not get_monitor_errors(monitor)
    check_diagnosis(monitor.latest)
    assert monitor.latest.pareto_trials == [trial.number for trial in study.best_trials]
    history = monitor.history().query("outcome == 'objective_0'")
    expected = [np.nan] * 4 + [compute_expected_volume(count) for count in range(5, 9)]
    np.testing.assert_allclose(history.hypervolume, expected)
    np.testing.assert_allclose(history.feasible_fraction, IS_FEASIBLE.cumsum() / np.arange(1, 9))
    report = monitor.report(tmp_path / "report.html").read_text("utf-8")
    assert report.count("<h4>Hypervolume</h4>") == report.count("<h4>Feasible trials</h4>") == 1


def test_ax_thresholds_are_the_reference_point():
    client = make_client("purity, -cost", ["purity >= 1.5", "cost <= 5", "slack <= 0"])
    for x, results in zip(X, RESULTS.to_dict("records"), strict=True):
        client.complete_trial(client.attach_trial({"x": float(x), "rate": 0.1}), results)
    check_diagnosis(gpmonitor.diagnose(client), np.array([-1.5, 5]))


def test_raw_model_and_model_list():
    check_diagnosis(gpmonitor.diagnose(make_model(slice(8)), **LABELS))
    models = [
        make_model(rows, RESULTS[[name]])
        for name, rows in zip(
            RESULTS, (np.arange(8), np.arange(8)[::-1], np.arange(8)), strict=True
        )
    ]
    check_diagnosis(gpmonitor.diagnose(ModelListGP(*models), **LABELS))


def test_restart_keeps_the_reference_point_after_a_correction():
    with gpmonitor.Monitor("loop", mlflow=False, **LABELS) as monitor:
        monitor.observe(make_model(slice(7)))
    corrected = RESULTS.copy()
    corrected.loc[2, "cost"] = 50  # an infeasible trial, which would move an inferred reference
    with gpmonitor.Monitor("loop", mlflow=False, **LABELS) as monitor:
        monitor.observe(make_model(slice(8), corrected))
    history = monitor.history()
    assert history.step.tolist() == [0, 0, 0, 1, 1, 1]
    assert history.hypervolume_reference.dropna().tolist() == pytest.approx(
        [*SIGNS * REFERENCE] * 2
    )
    check_diagnosis(monitor.latest)


def test_standardized_targets_have_no_progress_metrics():
    standardized = (RESULTS - RESULTS.mean()) / RESULTS.std()
    model = make_model(slice(8), standardized)
    outcome = gpmonitor.diagnose(model, **LABELS).outcomes["cost"]
    assert {"hypervolume", "feasible_fraction"} <= outcome.unavailable.keys()
    check_diagnosis(gpmonitor.diagnose(model, train=(X[:, None], RESULTS.to_numpy()), **LABELS))


def test_too_many_objectives_give_a_reason():
    results = pd.DataFrame(np.random.default_rng(0).random((8, 9)))
    outcome = gpmonitor.diagnose(make_model(slice(8), results)).outcomes["objective_0"]
    assert "hypervolume" in outcome.unavailable.keys() - outcome.metrics.keys()


def test_audit_has_hypervolume_only_with_two_objectives():
    table = RESULTS[["purity", "cost"]].assign(x=X)
    options = {"maximize": "purity", "inputs": "x", "in_order": True}
    history = gpmonitor.audit(table, minimize="cost", **options).history()
    expected = compute_brute_force_hypervolume(LOSSES, REFERENCE)
    assert history.hypervolume.iloc[-1] == pytest.approx(expected)
    assert "feasible_fraction" not in history
    assert "hypervolume" not in gpmonitor.audit(table[:5], **options).history()


def test_mlflow_health_section_has_each_metric_once():
    metrics = {"hypervolume": 2.0, "feasible_fraction": 0.5}
    assessment = Assessment(source="host", verdict="trust", metrics=metrics)
    record = Record(step=0, trial=0, time=0, outcomes=dict.fromkeys("ab", assessment))
    points = build_points(record, [])
    assert {key: value for key, value in points.items() if "/health/result" in key} == {
        f"{ALL_OUTCOMES}/health/result - {name}": value for name, value in metrics.items()
    }
