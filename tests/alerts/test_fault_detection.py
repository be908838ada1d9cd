import re

import numpy as np
import pytest

import gpmonitor
from tests.helpers.alerts import (
    audit_random_search,
    diagnose_single_outcome,
    fit_model,
    get_alert_sequence,
    get_first_alert,
    get_open_rule_names,
    make_study_from_data,
    run_study,
    sample_inputs,
)


def parse_number_after(words, alert):
    return float(re.search(words + r" (-?[\d.]+\d|\d)", alert.message)[1])


def test_a_healthy_campaign_has_no_alert_and_becomes_trusted():
    _, monitor = run_study(lambda number, value: value, 45)
    assert get_alert_sequence(monitor) == []
    verdicts = list(monitor.history().verdict)
    assert set(verdicts[:10]) == {"too_early"}
    assert set(verdicts[25:]) == {"trust"}
    reason = monitor.latest.outcomes["objective"].reason
    assert re.search(r"forecasts had an RMSE.*% of the space", reason)


@pytest.mark.parametrize(("error", "advice"), [(-80, "Check the entry"), (80, "keep it")])
def test_an_extreme_value_is_one_alert(error, advice):
    study, monitor = run_study(lambda number, value: value + error * (number == 25), 40)
    alert = get_first_alert(monitor, "outlier")
    assert get_alert_sequence(monitor) == ["outlier"]
    assert alert.trials == (25,)
    assert alert.step <= 27
    assert advice in alert.action
    assert "enqueue_trial" in alert.action
    assert parse_number_after("point to", alert) == pytest.approx(
        study.trials[25].value - error, abs=8
    )
    assert monitor.latest.outcomes["objective"].verdict == "caution"


@pytest.mark.parametrize("penalty", [-1e6, -1e30])
def test_repeated_penalty_becomes_discontinuity_and_other_fault_is_outlier(penalty):
    faults = {12: penalty, 15: penalty, 16: penalty, 30: 900}
    _, monitor = run_study(lambda number, value: faults.get(number, value), 34)
    assert get_alert_sequence(monitor) == ["outlier", "-outlier", "discontinuity", "outlier"]
    assert get_first_alert(monitor, "discontinuity").trials == (12, 15)
    assert [a.trials for a in monitor.alerts if a.rule == "outlier"] == [(12,), (12,), (30,)]


def test_a_step_is_dated_and_sized_and_resolves_after_a_recalibration():
    _, monitor = run_study(lambda number, value: value - 20 * (28 <= number < 40), 60)
    fired, resolved = (alert for alert in monitor.alerts if alert.rule == "drift")
    assert get_alert_sequence(monitor) == ["drift", "-drift"]
    assert fired.trials[0] == 28
    assert fired.offset == pytest.approx(-20, abs=4)
    assert fired.offset_interval[0] < -20 < fired.offset_interval[1]
    assert "lower" in fired.message
    assert 40 <= resolved.step <= 43
    assert resolved.trials == tuple(range(28, 40))
    assert set(monitor.history().verdict[fired.step : resolved.step]) == {"distrust"}


def test_a_step_of_many_sds_is_no_stream_of_outliers():
    x, y = sample_inputs(45, noise=0.1)
    y[30:] -= 300
    alarms = get_alert_sequence(audit_random_search(x, y))
    assert "drift" in alarms and alarms.count("outlier") <= 2


def test_a_ramp_is_a_drift_with_a_rate():
    _, monitor = run_study(lambda number, value: value - 2 * max(0, number - 30), 55)
    assert get_alert_sequence(monitor) == ["drift"]
    assert abs(get_first_alert(monitor, "drift").trials[0] - 31) <= 3


def test_a_rise_in_noise_is_reported():
    extra = np.random.default_rng(99).normal(0, 12, 60)
    _, monitor = run_study(lambda number, value: value + extra[number] * (number >= 30), 55)
    assert get_alert_sequence(monitor) == ["noise_increase"]
    assert parse_number_after(
        "SD of about", get_first_alert(monitor, "noise_increase")
    ) == pytest.approx(12, rel=0.5)


def test_a_restart_replays_to_the_same_alerts_and_verdicts():
    def inject_fault(number, value):
        return value - 80 * (number == 22) - 20 * (number >= 32)

    _, uninterrupted = run_study(inject_fault, 44, journal="one.db")
    study = None
    for _ in range(11):
        study, resumed = run_study(inject_fault, 4, study, journal="many.db")
        resumed.close()
    assert get_alert_sequence(uninterrupted) == ["outlier", "drift"]
    assert resumed.alerts == uninterrupted.alerts
    assert list(resumed.history().verdict) == list(uninterrupted.history().verdict)


@pytest.mark.parametrize("n", [40, 300])
def test_diagnose_finds_an_outlier_anywhere_in_the_data(n):
    x, y = sample_inputs(n)
    assert get_open_rule_names(diagnose_single_outcome(fit_model(x, y))) == []
    y[20] += 150
    outcome = diagnose_single_outcome(fit_model(x, y))
    assert get_open_rule_names(outcome) == ["outlier"]
    assert outcome.findings[0].trials == (20,)


def test_diagnose_finds_a_drift_only_where_the_order_is_known():
    x, y = sample_inputs(50)
    y[35:] += 20
    assert get_open_rule_names(diagnose_single_outcome(make_study_from_data(x, y))) == ["drift"]
    assert "drift" not in get_open_rule_names(diagnose_single_outcome(fit_model(x, y)))


def test_a_loop_that_adds_batches():
    x, y = sample_inputs(48)
    y[36:] += 20
    monitor = gpmonitor.Monitor(mlflow=False)
    for n in range(24, 49, 6):
        monitor.observe(fit_model(x[:n], y[:n]))
    assert get_alert_sequence(monitor) == ["drift"]
    assert get_first_alert(monitor, "drift").trials[0] == 36


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1e-3), (0, -1e9)])
def test_the_units_of_the_outcome_do_not_matter(shift, scale):
    x, y = sample_inputs(50)
    y[35:] += 20
    outcome = diagnose_single_outcome(make_study_from_data(x, shift + scale * y))
    assert get_open_rule_names(outcome) == ["drift"]
    assert outcome.findings[0].trials == tuple(range(35, 50))


def test_a_long_campaign_names_its_outlier_and_no_other_trial():
    x, y = sample_inputs(130)
    y[110] -= 150
    monitor = audit_random_search(x, y)
    assert get_alert_sequence(monitor) == ["outlier"]
    assert get_first_alert(monitor, "outlier").trials == (110,)


def test_an_outlying_zero_does_not_implicate_the_ordinary_zeros():
    x, y = sample_inputs(60, noise=0.5)
    x[50], y = (0.6, 0.4), np.maximum(y - 40, 0)
    y[50] = 0
    assert np.count_nonzero(y == 0) > 10
    # Zero is a common value of this function, so only a repeat can prove this one wrong.
    alerts = audit_random_search(x, y).alerts
    named = {(a.rule, a.trials) for a in alerts if a.rule in ("outlier", "control_needed")}
    assert named == {("control_needed", (50,))}


def test_results_at_a_floor_are_not_skewed():
    x, y = sample_inputs(20)
    monitor = audit_random_search(x, np.where(y > 70, y, 0.1))
    assert "skewed_outcome" not in [alert.rule for alert in monitor.alerts]
