"""The example that takes a campaign from an alert back to `trust`."""

import runpy
from pathlib import Path

import optuna
from mlflow import MlflowClient

from tests.helpers.hosts import get_monitor_errors

EXAMPLE = Path(__file__).parents[2] / "examples" / "repair.py"


def test_example_returns_to_trust_in_one_run_that_records_the_repair(monkeypatch):
    tracking_uri = f"sqlite:///{Path('mlflow.db').absolute()}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)

    names = runpy.run_path(str(EXAMPLE))

    monitor = names["monitor"]
    assert not get_monitor_errors(monitor)
    assert (names["suspect"], monitor.latest.outcomes["objective"].verdict) == (24, "trust")
    assert monitor.run_id == names["first_run_id"]
    description = (
        MlflowClient(tracking_uri).get_run(monitor.run_id).data.tags["mlflow.note.content"]
    )
    original = optuna.load_study(study_name="reactor", storage=names["STORAGE"]).trials[24].value
    note = "the control measured ten times as much"
    assert note in description
    assert f"{original:.6g}" in description
    assert note in monitor.report("report.html").read_text("utf-8")
