"""Acknowledgements, from the monitor and from the command line."""

import json
import logging

import pytest
from typer.testing import CliRunner

import gpmonitor
from gpmonitor.alerts.acknowledgement import renotify_on_new_evidence
from gpmonitor.alerts.engine import RuleEvaluation
from gpmonitor.cli import app
from gpmonitor.records import Action
from gpmonitor.report.summary import CampaignSummary
from tests.helpers.repair import create_study, get_only_store, get_verdict, run_trials


def run_command(*arguments):
    return CliRunner().invoke(app, arguments)


def watch_healthy_study(**options):
    study = create_study()
    run_trials(study, range(29))
    return study, gpmonitor.watch(study, mlflow=False, **options)


def test_acknowledged_drift_stays_open_until_it_grows():
    study, monitor = watch_healthy_study(stop_on="drift")
    run_trials(study, range(29, 34), offset=-12)
    assert (monitor.should_stop, run_command("status").exit_code) == (True, 1)

    assert run_command("acknowledge", "drift", "--note", "new batch").exit_code == 0
    assert not monitor.should_stop
    run_trials(study, [34], offset=-12)
    status = run_command("status", "--json")
    (entry,) = json.loads(status.stdout)["campaigns"]
    assert (monitor.should_stop, status.exit_code, entry["verdict"]) == (False, 0, "distrust")
    assert [a["acknowledged"] for a in entry["open_alerts"] if a["rule"] == "drift"] == [True]

    monitor.close()
    with gpmonitor.watch(study, mlflow=False, stop_on="drift") as monitor:
        assert not monitor.should_stop
        for number in range(35, 43):
            run_trials(study, [number], offset=-12 - 4 * (number - 34))
        assert (monitor.should_stop, run_command("status").exit_code) == (True, 1)
    assert [(a.rule, a.note) for a in get_only_store().get_actions()] == [("drift", "new batch")]


@pytest.mark.parametrize(("offset", "is_new"), [(6, False), (2, False), (9, True), (-6, True)])
def test_drift_that_grows_or_reverses_is_new_evidence(offset, is_new):
    alert = gpmonitor.Alert(
        rule="drift",
        severity="critical",
        message="",
        action="",
        offset=offset,
        offset_interval=(offset - 1, offset + 1),
    )
    acknowledgements = {alert.key: Action(kind="acknowledge", time=0, alert_offset=5)}
    result = renotify_on_new_evidence(RuleEvaluation(refreshed_alerts=[alert]), acknowledgements, 1)
    assert bool(result.transitions) == is_new


def test_another_outlier_ends_the_acknowledgement():
    study, monitor = watch_healthy_study(stop_on="outlier")
    with monitor:
        run_trials(study, [29], offset=-150)
        for rule, outcome in [("outlir", None), ("drift", None), ("outlier", "yield")]:
            with pytest.raises(ValueError, match="Open alerts: outlier"):
                monitor.acknowledge_alert(rule, outcome=outcome)
        assert run_command("acknowledge", "drift").exit_code == 2
        monitor.acknowledge_alert("outlier", outcome="objective")
        run_trials(study, [30, 31])
        assert (monitor.should_stop, get_verdict(monitor)) == (False, "caution")
        run_trials(study, [32], offset=-150)
        assert monitor.should_stop


@pytest.mark.parametrize(("level", "expected_count"), [(logging.NOTSET, 1), (logging.WARNING, 0)])
def test_advice_is_printed_unless_logging_is_configured(level, expected_count, monkeypatch, capsys):
    logger = logging.getLogger("gpmonitor")
    monkeypatch.setattr(logger, "propagate", False)  # pytest has handlers on the root logger
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "level", level)
    study = create_study()
    rule = gpmonitor.Rule("reminder", lambda context: "Order reagents.", severity="info")
    with gpmonitor.watch(study, mlflow=False, rules=rule):
        run_trials(study, range(3))

    assert capsys.readouterr().err.count("Order reagents.") == expected_count


def test_acknowledged_alert_is_marked_and_another_warning_supplies_the_next_step():
    study = create_study()
    rules = [
        gpmonitor.Threshold("observed", above=-1e9, name="first", severity="critical"),
        gpmonitor.Rule("second", lambda context: "Order reagents."),
    ]
    with gpmonitor.watch(study, mlflow=False, rules=rules) as monitor:
        run_trials(study, [0])
        assert CampaignSummary.from_store(get_only_store()).next_step_alert.rule == "first"
        monitor.acknowledge_alert("first")
        assert "second" in CampaignSummary.from_store(get_only_store()).next_step
        for text in (repr(monitor), monitor._repr_html_()):
            assert text.count("(acknowledged)") == 1


def test_alert_that_fires_after_a_final_evaluation_is_open_and_can_be_acknowledged():
    study = create_study()
    run_trials(study, range(6))
    monitor = gpmonitor.watch(study, mlflow=False)
    monitor.close()
    store = get_only_store()
    with store.journal.transaction():
        alert = gpmonitor.Alert(
            rule="repeating", severity="warning", step=6, message="Duplicates.", action=""
        )
        store.append_event("alert", alert)

    assert alert in CampaignSummary.from_store(store).open_alerts
    monitor.acknowledge_alert("repeating")
    assert alert.key in store.get_acknowledgements()


def test_an_acknowledgement_has_the_current_offset_of_a_growing_drift():
    study, monitor = watch_healthy_study(stop_on="drift")
    with monitor:
        for number in range(29, 42):
            run_trials(study, [number], offset=-4 * (number - 28))
        first_offset = next(a.offset for a in monitor.alerts if a.rule == "drift")
        monitor.acknowledge_alert("drift")
        run_trials(study, [42], offset=-52)
        assert not monitor.should_stop
    (action,) = get_only_store().get_actions()
    assert action.alert_offset == pytest.approx(-52, rel=0.2) and first_offset > -30
