import logging

import pytest

import gpmonitor
from gpmonitor import Threshold
from gpmonitor.alerts.custom import Rule
from gpmonitor.utils.text import as_list
from tests.helpers.alerts import (
    fit_model,
    get_alert_sequence,
    get_first_alert,
    run_study,
    sample_inputs,
)


def run_campaign(values, mute=(), **options):
    def inject_fault(number, value):
        if values[number] is None:
            raise RuntimeError
        return values[number]

    return run_study(inject_fault, len(values), mute=["model_ready", *as_list(mute)], **options)[1]


def test_it_fires_once_resolves_on_evidence_and_reaches_the_log_and_callables(caplog):
    received, rule = (
        [],
        Threshold("observed", above=10, for_steps=2, severity="critical", name="hot"),
    )
    with caplog.at_level(logging.INFO, "gpmonitor"):
        monitor = run_campaign(
            [1, 11, 2, 12, None, 13, 14, None, 3], rules=rule, notify=received.append
        )
    assert [(a.rule, a.state, a.step) for a in received] == [
        ("hot", "firing", 5),
        ("hot", "resolved", 8),
    ]
    assert received == monitor.alerts
    assert "observed is 13, above your limit of 10 for 2 steps in a row" in received[0].message
    assert [r.levelname for r in caplog.records if "hot" in r.message] == ["ERROR", "ERROR"]


def test_min_points_and_mute():
    rule = Threshold("observed", below=10, min_points=4)
    assert [alert.step for alert in run_campaign([1, 2, 3, 4, 5, 6], rules=rule).alerts] == [4]
    assert get_alert_sequence(run_campaign([1, 2, 3, 4, 5, 6], rules=rule, mute=rule.name)) == []


def test_a_callable_that_raises_is_an_alert_and_does_not_trip_stop_on():
    def raise_error(alert):
        raise ZeroDivisionError("pager is down")

    rule = Threshold("observed", above=0, severity="info")
    monitor = gpmonitor.Monitor(mlflow=False, rules=rule, notify=raise_error, stop_on="warning")
    with pytest.raises(AssertionError, match="pager is down"):
        run_study(lambda number, value: 1 + number, 4, monitor=monitor)
    assert len(monitor.history()) == 4
    assert get_alert_sequence(monitor) == ["monitor_error"]
    assert not monitor.should_stop


def test_ctrl_c_passes_through():
    def interrupt(alert):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_campaign([1, 2], rules=Threshold("observed", above=0), notify=interrupt)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (
            lambda: gpmonitor.Monitor(rules=Threshold("loo_r22", below=1)),
            "Unknown metric 'loo_r22'. Did you mean 'loo_r2'",
        ),
        (lambda: Threshold("loo_r2"), "needs below= or above="),
        (lambda: Threshold("loo_r2", below="0.7"), "below must be a number"),
        (lambda: Threshold("loo_r2", below=1, above=0), "always fires"),
        (lambda: Threshold("loo_r2", below=1, for_steps=0), "for_steps must be"),
        (lambda: Threshold("loo_r2", below=1, severity="high"), "info, warning, critical"),
        (lambda: gpmonitor.Monitor(mute="outliers"), "Did you mean 'outlier'"),
        (lambda: gpmonitor.Monitor(stop_on="monitor_error"), "stop_on: Unknown"),
        (lambda: gpmonitor.Monitor(notfy=print), "Did you mean 'notify'"),
        (lambda: gpmonitor.Monitor(rules="loo_r2"), "Threshold objects"),
        (lambda: gpmonitor.Monitor(rules=Threshold("test_r2", below=0)), "needs a hold-out set"),
        (lambda: gpmonitor.Monitor(rules=Threshold("jitter", above=0, name="drift")), "Two rules"),
    ],
)
def test_a_wrong_option_is_named_at_once(create, message):
    with pytest.raises((ValueError, TypeError), match=message):
        create()


def test_a_campaign_goes_on_once_the_alert_that_stopped_it_has_resolved():
    def inject_fault(number, value):
        return 200 if number == 2 else 1 + number

    study, monitor = run_study(
        inject_fault, 9, rules=Threshold("observed", above=100), stop_on="warning"
    )
    assert len(study.trials) == 3
    run_study(inject_fault, 4, study, monitor)
    assert len(study.trials) == 7 and monitor.should_stop


def test_every_result_of_a_batch_is_held_against_the_limit():
    x, y = sample_inputs(22)
    x[20], y[20], y[21] = (0.6, 0.4), 100, y[21] - 30
    with gpmonitor.Monitor(mlflow=False, rules=Threshold("observed", above=99)) as monitor:
        monitor.observe(fit_model(x[:20], y[:20]))
        monitor.observe(fit_model(x, y))
    assert monitor.history().observed[1] == pytest.approx(y[21])
    assert "observed is 100, above" in get_first_alert(monitor, "observed_above_99").message


def test_a_rule_that_fails_loses_neither_the_step_nor_the_other_rules():
    def check(context):
        raise ZeroDivisionError

    rules = [Rule("broken", check), Threshold("loo_r2", below=2, name="working")]
    x, y = sample_inputs(12)
    with gpmonitor.Monitor(mlflow=False, rules=rules) as monitor:
        for n in (10, 11, 12):
            monitor.observe(fit_model(x[:n], y[:n]))
    assert get_alert_sequence(monitor) == ["working", "monitor_error"]
    assert list(monitor.history().n_train) == [10, 11, 12]
    assert monitor.history().verdict.notna().all()


def test_options_that_would_do_nothing_are_refused():
    async def notify(alert): ...

    for options in ({"notify": notify}, {"mlflow": "no"}):
        with pytest.raises(TypeError, match=next(iter(options))):
            gpmonitor.Monitor(**options)
    with pytest.raises(TypeError, match="name must be a string"):
        Threshold("loo_r2", below=0, name=3)
