"""The first campaign of each kind in the alert benchmark, live and replayed."""

import pytest

from benchmarks.alerts.cases import FAULTS, make_cases
from benchmarks.alerts.record import record_case
from benchmarks.alerts.replay import EXPECTED_RULES, replay_case, select_timely_alarms


def replay_first_case(kind, fault="none", host="optuna"):
    case = next(c for c in make_cases("tuning") if (c.kind, c.fault, c.host) == (kind, fault, host))
    recording = record_case(case)
    run = replay_case(case, recording)
    live = [(a["rule"], a["state"], a["step"]) for a in recording["alerts"]]
    replayed = [(a.rule, a.state, a.step) for a in run.alerts]
    assert replayed == [alert for alert in live if alert[0] != "model_ready"]
    return run


@pytest.mark.parametrize("host", ["optuna", "botorch"])
def test_a_healthy_campaign_is_quiet_and_trusted(host):
    run = replay_first_case("smooth", host=host)
    assert not run.get_alarms()
    assert run.get_trusted_trials()


def test_pure_noise_has_no_signal():
    run = replay_first_case("flat")
    assert [rule for _, rule in run.get_alarms()] == ["no_signal"]
    assert not run.get_trusted_trials()


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_detected_in_time_by_its_rule(fault):
    run = replay_first_case("smooth", fault)
    assert select_timely_alarms(run.case, run.get_alarms())[:1] == [EXPECTED_RULES[fault]]
