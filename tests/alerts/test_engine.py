"""The alert life cycle, and user-defined rules and metrics, without a host."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from gpmonitor.alerts.base import AlertRule, Finding, Resolution
from gpmonitor.alerts.custom import Rule
from gpmonitor.alerts.custom_metrics import compute_custom_metrics, validate_metric_values
from gpmonitor.alerts.engine import run_rules
from gpmonitor.alerts.policy import AlertPolicy
from gpmonitor.alerts.registry import validate_rule_order
from gpmonitor.alerts.threshold import Threshold
from gpmonitor.campaign import Observations, Outcome, Parameter, Trial
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.records import Assessment, Record

INPUTS = np.array([[0.1], [0.9]])
DATA = Observations(Outcome("y"), (Parameter("x"),), np.arange(2), INPUTS, np.array([3.0, 4.0]))
CAMPAIGN = CampaignData("", {"y": DATA})
OUTCOMES = {"y": Assessment(n_train=2, source="host", metrics={"observed": 4.0})}


def run_step(rules, step=0, alerts=(), campaign=CAMPAIGN, make_history=None):
    return run_rules(rules, step, OUTCOMES, campaign, [], alerts, make_history)


def make_rule(result, name="rule", **options):
    return AlertRule(name, lambda rule_input: result, "warning", **options)


@pytest.mark.parametrize(
    ("result", "expected_states", "expected_open"),
    [
        (None, [], [("y: old", 0)]),
        (Finding("new", ""), [], [("y: new", 0)]),
        (Finding("new", "", renotify=True), ["firing"], [("y: new", 1)]),
        (Resolution("fixed"), ["resolved"], []),
    ],
)
def test_life_cycle_of_an_open_alert(result, expected_states, expected_open):
    alerts = run_step([make_rule(Finding("old", ""))]).transitions
    evaluation = run_step([make_rule(result)], 1, alerts)
    assert [alert.state for alert in evaluation.transitions] == expected_states
    assert [(alert.message, alert.step) for alert in evaluation.open_alerts] == expected_open
    assert evaluation.outcomes["y"].verdict == ("caution" if expected_open else "too_early")


@pytest.mark.parametrize(("old", "new"), [("warning", "info"), ("info", "critical")])
def test_a_change_of_severity_is_a_transition(old, new):
    alerts = run_step([make_rule(Finding("", "", severity=old))]).transitions
    evaluation = run_step([make_rule(Finding("", "", severity=new))], 1, alerts)
    assert [(alert.state, alert.severity) for alert in evaluation.transitions] == [("firing", new)]


def test_a_campaign_rule_receives_the_first_objective():
    slack = replace(DATA, outcome=Outcome("slack", None, upper_bound=0))
    campaign = CampaignData("", {"slack": slack, "y": DATA})
    outcomes = dict.fromkeys(campaign.observations, OUTCOMES["y"])
    rule = AlertRule("rule", lambda r: Finding(r.outcome, ""), "warning", per_outcome=False)
    evaluation = run_rules([rule], 0, outcomes, campaign, [], [])
    assert [alert.message for alert in evaluation.transitions] == ["y"]
    assert list(evaluation.outcomes) == ["slack", "y"]


def test_the_verdict_follows_repeating_in_the_same_step():
    outcomes = {"y": Assessment(n_train=40, source="host", metrics={"test_r2": 0.99})}
    inputs = np.linspace(0, 1, 40)[:, None]
    data = replace(DATA, trials=np.arange(40), inputs=inputs, values=inputs[:, 0])
    campaign = CampaignData("", {"y": data})
    alerts = []
    for step, (result, expected) in enumerate(
        [(Finding("", ""), "caution"), (Resolution(""), "trust")]
    ):
        rule = make_rule(result, "repeating", per_outcome=False)
        evaluation = run_rules([rule], step, outcomes, campaign, [], alerts)
        alerts += evaluation.transitions
        assert evaluation.outcomes["y"].verdict == expected


def test_a_cause_suppresses_its_symptom_and_must_precede_it():
    cause = make_rule(Finding("", ""), "cause")
    symptom = make_rule(Finding("", ""), "symptom", suppressed_by=("cause",))
    assert [alert.rule for alert in run_step([cause, symptom]).transitions] == ["cause"]
    with pytest.raises(ValueError, match="'cause'"):
        validate_rule_order([symptom, cause])


@pytest.mark.parametrize("check", [lambda context: 1 / 0, lambda context: True, lambda context: ""])
def test_a_failing_rule_is_reported_by_name_and_the_others_run(check):
    policy = AlertPolicy([Rule("broken", check), Rule("working", lambda context: "text")])
    evaluation = run_step(policy.rules)
    assert [(a.rule, a.message) for a in evaluation.transitions] == [("working", "text")]
    assert [subject for subject, error in evaluation.errors.items() if error] == ["rule broken"]
    assert evaluation.outcomes["y"].verdict == "too_early"


@pytest.mark.parametrize("has_trials", [False, True])
def test_context_holds_copies_of_the_data(has_trials):
    trials = [
        Trial(number=number, state="complete", finished=0, params={"x": x}, values={"y": y})
        for number, x, y in [(0, 0.1, 3.0), (1, 0.9, 4.0)]
    ]
    history = pd.DataFrame({"outcome": ["y", "z"], "observed": [4.0, 5.0]})
    received = []

    def check(context):
        received.append((context.trials.to_dict("list"), context.history.observed.tolist()))
        context.history.loc[0, "observed"] = context.trials.loc[0, "x"] = -1
        del context.metrics["observed"]

    rules = AlertPolicy([Rule("first", check), Rule("second", check)]).user_rules
    campaign = replace(CAMPAIGN, trials=trials if has_trials else ())
    evaluation = run_step(rules, campaign=campaign, make_history=lambda outcomes: history)
    expected = {"trial": [0, 1], "state": ["complete"] * 2, "x": [0.1, 0.9], "y": [3.0, 4.0]}
    assert received == [(expected, [4.0])] * 2
    assert not any(evaluation.errors.values())


def test_metric_functions_are_isolated():
    functions = {
        "text": lambda context: "1",
        "absent": lambda context: None,
        "double": lambda context: torch.tensor([2 * context.metrics["observed"]]),
    }
    outcomes, errors = compute_custom_metrics(functions, 0, OUTCOMES, CAMPAIGN)
    assert outcomes["y"].metrics == {"observed": 4.0, "double": 8.0}
    assert list(outcomes["y"].unavailable) == ["text", "absent"]
    assert [subject for subject, error in errors.items() if error] == ["metric text"]
    assert validate_metric_values({"cost": np.int64(2), "absent": None}) == {"cost": 2.0}


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"metrics": {"loo_r2": len}}, "loo_r2"),
        ({"metrics": {"step": len}}, "step"),
        ({"rules": Rule("drift", str)}, "drift"),
        ({"rules": [Rule("own", str), Threshold("jitter", above=0, name="own")]}, "own"),
        ({"rules": Threshold("r2", below=0)}, "Did you mean '.*_r2'"),
        ({"rules": Threshold("loo_r3", below=0)}, "Did you mean 'loo_r2'"),
    ],
)
def test_reserved_and_misspelled_names_are_rejected(options, name):
    with pytest.raises(ValueError, match=name):
        AlertPolicy(**options)


def test_a_threshold_metric_that_never_appears_is_reported():
    policy = AlertPolicy(Threshold("cost", above=1))
    record = Record(step=0, trial=0, time=0, outcomes=OUTCOMES)
    assert policy.check_pending_metrics([record]) == {}
    assert policy.check_pending_metrics([record], is_final=True)["threshold metric cost"]
    record = replace(record, outcomes={"y": Assessment(metrics={"cost": 0.0})})
    assert policy.check_pending_metrics([record]) == {"threshold metric cost": None}


@pytest.mark.parametrize(
    ("cause", "symptom", "fires"),
    [("info", "warning", True), ("info", "info", False), ("warning", "critical", False)],
)
def test_an_info_alert_suppresses_only_info_alerts(cause, symptom, fires):
    rules = [
        make_rule(Finding("", "", severity=cause), "cause"),
        make_rule(Finding("", "", severity=symptom), "symptom", suppressed_by=("cause",)),
    ]
    assert ("symptom" in [alert.rule for alert in run_step(rules).transitions]) == fires
