import io
from dataclasses import replace

import pytest
from IPython.core.formatters import DisplayFormatter
from rich.console import Console

import gpmonitor
from gpmonitor.report.display import iterate_lines
from gpmonitor.report.status import get_campaign_status
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.storage.alert_updates import save_alert_updates
from tests.helpers import alerts
from tests.helpers.hosts import evaluate_quadratic, make_study
from tests.helpers.records import make_alert, make_record
from tests.helpers.report_page import make_store

NAME = "[red]<b>y\x1b[2J"


@pytest.fixture(scope="module")
def diagnosis():
    return gpmonitor.diagnose(
        alerts.fit_model(*alerts.sample_inputs(30, d=7)), outcome_names=[NAME]
    )


def render_in_terminal(displayed):
    console = Console(file=io.StringIO(), force_terminal=True, color_system="standard", width=500)
    console.print(displayed)
    return console.file.getvalue()


def test_notebook_and_terminal_display_the_verdict_and_one_next_step(faulty_campaign):
    monitor = faulty_campaign[1]
    outcome = monitor.latest.outcomes["yield"]
    for displayed in (monitor, monitor.latest, outcome):
        formats = DisplayFormatter().format(displayed)[0]
        for text in (
            formats["text/html"],
            " ".join(formats["text/plain"].split()),
            render_in_terminal(displayed),
        ):
            assert "caution" in text.lower() and outcome.reason in text
            assert f"{outcome.metrics['loo_r2']:.3g}" in text
            assert text.count("Next step:") == 1
        assert max(map(len, repr(displayed).splitlines())) <= 100
    assert repr(monitor).startswith("Monitor of screen (Optuna): 34 steps\nyield: CAUTION\n")
    assert "\x1b[1;33myield: CAUTION" in render_in_terminal(monitor)


def test_a_name_is_neither_markup_nor_a_control_code(diagnosis):
    for text in (repr(diagnosis), render_in_terminal(diagnosis)):
        assert "[red]<b>y" in text and "\x1b[2J" not in text
    assert "[red]&lt;b&gt;y" in diagnosis._repr_html_()


def test_only_the_leading_parameters_are_named(diagnosis):
    shares = diagnosis.outcomes[NAME].importance
    first = max(shares, key=shares.get)
    assert f"Importance: {first} {shares[first]:.0%}, " in repr(diagnosis)
    assert "and 2 more" in repr(diagnosis)


def test_a_monitor_with_no_step_shows_its_error_and_writes_nodisplayed(tmp_path):
    with gpmonitor.Monitor(mlflow=False) as monitor:
        assert repr(monitor) == "Monitor: no step yet"
        monitor.observe("not a model")
        assert "monitor_error" in repr(monitor) and "monitor_error" in monitor._repr_html_()
    assert not list(tmp_path.iterdir())


CONVERGED = make_alert("converged", severity="info", outcome="yield", action="Stop.")


def test_advice_is_the_next_step_of_a_trusted_model():
    summary = CampaignSummary.from_store(make_store(make_record(0), CONVERGED))
    assert summary.open_alerts == [CONVERGED]
    assert (summary.next_step, summary.headline.level) == ("Stop.", "success")
    assert not summary.needs_attention


def test_a_control_trial_precedes_other_advice():
    ready, control = (make_alert(r, severity="info") for r in ("model_ready", "control_needed"))
    summary = CampaignSummary.from_store(make_store(make_record(0), ready, control))
    assert summary.next_step_alert == control


@pytest.mark.parametrize("verdict", ["caution", "distrust", "too_early"])
def test_advice_to_stop_is_withdrawn_unless_the_model_is_trusted(verdict):
    summary = CampaignSummary.from_store(make_store(make_record(0, verdict=verdict), CONVERGED))
    assert (summary.open_alerts, summary.withdrawn_alerts) == ([], [CONVERGED])
    assert summary.next_step != CONVERGED.action


def test_a_search_warning_withdraws_advice_and_the_green_headline_until_it_resolves():
    warning = make_alert("failure_streak", action="Check the pump.")
    store = make_store(make_record(0), CONVERGED, warning)
    summary = CampaignSummary.from_store(store)
    assert summary.verdict == "trust"
    assert summary.headline.level == summary.get_outcome_level("yield") == "warning"
    assert not any("green" in style for _, style in iterate_lines(summary))
    status = get_campaign_status(store, summary)
    assert [alert["rule"] for alert in status["open_alerts"]] == ["failure_streak"]
    assert (status["next_step"], status["needs_attention"]) == (warning.action, True)
    store.append_event("alert", replace(warning, state="resolved"))
    assert CampaignSummary.from_store(store).open_alerts == [CONVERGED]


def test_an_open_alert_has_its_latest_text_until_it_fires_again():
    store = make_store(make_record(0), CONVERGED)
    refreshed = replace(CONVERGED, message="Trial 21 is the best.", trials=(21,), offset=2.0)
    save_alert_updates(store, 22, [refreshed])
    summary = CampaignSummary.from_store(store)
    assert (summary.open_alerts, summary.get_message_step(refreshed)) == ([refreshed], 22)
    store.append_event("alert", fired_again := replace(CONVERGED, step=30))
    assert CampaignSummary.from_store(store).open_alerts == [fired_again]


def test_the_alert_of_a_removed_rule_is_not_open():
    def get_open_rules(monitor):
        return [alert.rule for alert in monitor._get_summary().open_alerts]

    study = make_study()
    rule = gpmonitor.Threshold("observed", above=-1e9, name="removed")
    with gpmonitor.watch(study, mlflow=False, rules=rule) as monitor:
        study.optimize(evaluate_quadratic, 4)
    assert "removed" in get_open_rules(monitor)
    with gpmonitor.watch(study, mlflow=False) as monitor:
        assert "removed" not in get_open_rules(monitor)
        assert monitor.report("report.html").is_file()
