"""A raw loop whose user removes or changes rows."""

import numpy as np
import pytest
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood

import gpmonitor
from gpmonitor.report.data import ReportData
from gpmonitor.report.page import make_page
from gpmonitor.report.trial_table import make_trial_rows
from tests.helpers.hosts import get_monitor_errors
from tests.helpers.repair import POINTS, VALUES, get_only_store, get_open_rules


def observe_rows(monitor, rows, values):
    model = SingleTaskGP(torch.tensor(POINTS[rows]), torch.tensor(values[rows, None]))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    monitor.observe(model)


@pytest.mark.parametrize("has_restart", [False, True])
@pytest.mark.parametrize("kind", ["exclude", "correct"])
def test_repairing_a_drift_continues_the_campaign(kind, has_restart):
    drifted = VALUES - 30 * (np.arange(len(VALUES)) >= 26)
    monitor = gpmonitor.Monitor(mlflow=False, stop_on="drift")
    for count in range(25, 35):
        observe_rows(monitor, np.arange(count), drifted)
    assert "drift" in get_open_rules(monitor)
    if has_restart:
        monitor.close()
        monitor = gpmonitor.Monitor(mlflow=False, stop_on="drift")

    with monitor:
        observe_rows(monitor, np.arange(26 if kind == "exclude" else 34), VALUES)
        assert (get_open_rules(monitor), monitor.should_stop) == (set(), False)

    assert monitor.history().step.tolist() == list(range(11))
    (action,) = get_only_store().get_actions()
    assert (action.kind, action.trials) == (kind, tuple(range(26, 34)))
    assert not get_monitor_errors(monitor)


def test_removing_an_unflagged_row_continues_the_campaign_after_a_restart():
    with gpmonitor.Monitor(mlflow=False) as monitor:
        for count in range(8, 12):
            observe_rows(monitor, np.arange(count), VALUES)
    with gpmonitor.Monitor(mlflow=False) as monitor:
        observe_rows(monitor, np.delete(np.arange(11), 8), VALUES)
        control = monitor.suggest_control_trial()

    assert [action.trials for action in get_only_store().get_actions()] == [(8,)]
    assert np.isclose(POINTS[:11], list(control.values())).all(axis=1).any()


def test_the_report_follows_the_renumbering_after_a_row_is_removed():
    values = VALUES + 500 * (np.arange(len(VALUES)) == 11)
    kept_rows = np.delete(np.arange(16), 11)
    with gpmonitor.Monitor(mlflow=False) as monitor:
        for count in range(9, 17):
            observe_rows(monitor, np.arange(count), values)
        observe_rows(monitor, kept_rows, values)

    data = ReportData.from_store(get_only_store())
    rows = make_trial_rows(data)
    assert list(rows) == list(range(15)) and not any(row.actions for row in rows.values())
    observed = [f.observed for row in rows.values() for f in row.forecasts.values()]
    assert observed == pytest.approx(values[kept_rows[9:]])
    (removed,) = make_page(data).actions[0].trials
    assert (removed.number, removed.row_number, removed.settings) == (11, None, {})
