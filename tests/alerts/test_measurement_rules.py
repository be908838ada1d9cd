"""The measurement rules on arrays, without a host. test_rig_rules.py runs them in campaigns."""

import json
from dataclasses import replace

import numpy as np
import pytest

from gpmonitor.alerts.anomalies import suggest_control_trial_number
from gpmonitor.alerts.engine import run_rules
from gpmonitor.alerts.registry.data import DATA_RULES
from gpmonitor.campaign import Observations, Outcome, Parameter, Trial
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.records import Assessment
from gpmonitor.storage.serialization import decode_alert, encode_alert

PARAMETERS = (Parameter("heat", 100, 200), Parameter("time", 0, 10))
FIRST_NUMBER = 100  # Trial numbers differ from row indices.


def sample_results(count):
    rng = np.random.default_rng(0)
    unit = rng.random((count, 2))
    values = 1.3 * np.sin(4 * unit[:, 0]) + 3 * np.square(unit[:, 1] - 0.3)
    return unit * (100, 10) + (100, 0), values + 0.03 * rng.normal(size=count)


def make_campaign(points, values, imported_count=0):
    trials = [
        Trial(
            number=FIRST_NUMBER + row,
            state="complete",
            finished=row,
            params={"heat": heat, "time": time},
            values={"loss": value},
            is_imported=row < imported_count,
        )
        for row, ((heat, time), value) in enumerate(zip(points, values, strict=True))
    ]
    observations = Observations.from_trials(Outcome("loss", True), PARAMETERS, trials)
    return CampaignData("test", {"loss": observations}, trials)


def evaluate_rules(campaign, earlier=None, step=None):
    """Return the open alerts by rule name, and the new transitions."""
    outcomes = {"loss": Assessment(n_train=len(campaign.trials), source="host")}
    alerts = list(earlier.values()) if earlier else []
    result = run_rules(DATA_RULES, step, outcomes, campaign, [], alerts)
    result.raise_first_error()
    return {alert.rule: alert for alert in result.open_alerts}, result.transitions


def test_reproduced_outlier_becomes_discontinuity():
    points, values = sample_results(36)
    values[35] += 10
    before, _ = evaluate_rules(make_campaign(points, values))
    assert before["outlier"].trials == (135,)
    assert f"heat = {points[35, 0]:.4g}" in before["outlier"].message
    assert suggest_control_trial_number(make_campaign(points, values)) == 135

    rows = [*range(36), 35]
    after, _ = evaluate_rules(make_campaign(points[rows], values[rows]), before)

    assert list(after) == ["discontinuity"]
    assert (after["discontinuity"].severity, after["discontinuity"].trials) == ("info", (135, 136))


def test_outlier_notifies_only_for_new_trial():
    points, values = sample_results(45)
    values[[30, 44]] += 10, -10
    first, _ = evaluate_rules(make_campaign(points[:40], values[:40]))

    _, unchanged = evaluate_rules(make_campaign(points[:44], values[:44]), first)
    _, transitions = evaluate_rules(make_campaign(points, values), first)

    assert unchanged == []
    assert [(alert.rule, alert.trials) for alert in transitions] == [("outlier", (130, 144))]


def test_drift_resolves_after_correction_by_stored_offset():
    points, values = sample_results(40)
    values[30:] += 1
    before, _ = evaluate_rules(make_campaign(points, values))
    drift = decode_alert(json.loads(json.dumps(encode_alert(before["drift"]))))
    assert drift == before["drift"]
    assert drift.offset == pytest.approx(1, abs=0.1)

    values[np.array(drift.trials) - FIRST_NUMBER] -= drift.offset

    assert evaluate_rules(make_campaign(points, values), before)[0] == {}


def test_unsettled_suspicion_requests_control_of_earlier_trial():
    points, values = sample_results(32)
    values[30:] += 1

    alerts, _ = evaluate_rules(make_campaign(points, values))

    assert list(alerts) == ["control_needed"]
    assert alerts["control_needed"].trials[0] < 130


@pytest.mark.parametrize(("is_repeated", "states"), [(True, ["resolved"]), (False, [])])
def test_request_resolves_as_soon_as_its_control_clears_the_suspicion(is_repeated, states):
    points, values = sample_results(33)
    shifted = make_campaign(points[:32], values[:32] + (np.arange(32) >= 30))
    request = replace(evaluate_rules(shifted)[0]["control_needed"], step=31)
    rows = [*range(32), request.trials[0] - FIRST_NUMBER if is_repeated else 32]
    campaign = make_campaign(points[rows], values[rows])

    _, transitions = evaluate_rules(campaign, {"control_needed": request}, step=32)

    assert [alert.state for alert in transitions] == states


def test_failed_fit_does_not_suppress_drift():
    points, values = sample_results(40)
    values[30:] += 1
    campaign = make_campaign(points, values)
    fit_failed = replace(evaluate_rules(campaign)[0]["drift"], rule="fit_failed")

    alerts, _ = evaluate_rules(campaign, {"fit_failed": fit_failed})

    assert alerts["drift"].trials == tuple(range(130, 140))


def test_swapped_columns_in_imported_trials_are_inconsistent_data():
    points, values = sample_results(30)
    assert evaluate_rules(make_campaign(points, values, imported_count=20))[0] == {}
    points[:20] = np.column_stack([100 + 10 * points[:20, 1], (points[:20, 0] - 100) / 10])

    alerts, _ = evaluate_rules(make_campaign(points, values, imported_count=20))

    assert list(alerts) == ["inconsistent_data"]
    assert alerts["inconsistent_data"].trials == tuple(range(100, 120))


def test_trials_that_differ_in_unmodeled_parameter_are_not_repeats():
    points, values = sample_results(30)
    points[29], values[29] = points[3], values[3] + 5
    campaign = make_campaign(points, values)
    assert list(evaluate_rules(campaign)[0]) == ["outlier"]
    trials = [
        replace(trial, params={**trial.params, "solvent": "oil" if row == 29 else "water"})
        for row, trial in enumerate(campaign.trials)
    ]

    alerts, _ = evaluate_rules(replace(campaign, trials=trials))

    assert "outlier" not in alerts
