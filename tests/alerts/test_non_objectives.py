"""A constant constraint or tracking metric is normal, and must not affect the campaign."""

import numpy as np
import pytest

import gpmonitor
from gpmonitor.records import get_worst_verdict
from tests.helpers.alerts import evaluate_hill, get_alert_sequence, sample_inputs
from tests.helpers.hosts import make_study
from tests.helpers.remedies import AxCampaign, to_parameters


def run_constrained_study(constraint_values):
    x, y = sample_inputs(len(constraint_values))
    study = make_study(direction="maximize")

    def objective(trial):
        trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0, 1)
        trial.set_constraint("limit", constraint_values[trial.number])
        return y[trial.number]

    for point in x:
        study.enqueue_trial(to_parameters(point))
    with gpmonitor.watch(study, mlflow=False, stop_on="warning") as monitor:
        study.optimize(objective, len(x))
    assert get_alert_sequence(monitor) == []
    assert len(study.trials) == len(x)
    return monitor


@pytest.mark.parametrize("value", [0.0, -2.5])
def test_a_constant_constraint_has_no_alert_and_no_verdict(value):
    outcomes = run_constrained_study([value] * 22).latest.outcomes
    assert outcomes["limit"].verdict is None
    assert [alert for alert in outcomes["limit"].findings if alert.outcome] == []
    assert get_worst_verdict(o.verdict for o in outcomes.values() if o.verdict) == "trust"


def test_a_constraint_that_settles_on_one_value_is_only_reported_as_info():
    monitor = run_constrained_study([-1.0, -3.0, *[-2.0] * 9])
    (alert,) = [alert for alert in monitor.alerts if alert.rule == "constant_outcome"]
    assert (alert.outcome, alert.severity) == ("limit", "info")


def test_a_constant_tracking_metric_in_ax():
    client = AxCampaign([], []).host
    points = sample_inputs(22)[0]

    def attach_point(point):
        index = client.attach_trial(to_parameters(point))
        client.complete_trial(index, {"gain": float(evaluate_hill(point)), "epochs": 10})

    for point in points[:-1]:
        attach_point(point)
    with gpmonitor.watch(client, mlflow=False, stop_on="warning") as monitor:
        attach_point(points[-1])
    verdicts = {name: outcome.verdict for name, outcome in monitor.latest.outcomes.items()}
    assert verdicts == {"gain": "trust", "epochs": None}
    assert not monitor.should_stop
    assert np.isfinite(monitor.history().observed).all()
