"""The run's health section, its tags in the run table, and the report artifact."""

from dataclasses import replace
from pathlib import Path

import pytest

from gpmonitor.records import Action
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.sinks.delivery import DeliveryWorker
from gpmonitor.sinks.mlflow import report
from gpmonitor.sinks.mlflow.layout import REPORT_FILE, VERDICT_CHART, build_points
from gpmonitor.sinks.registry import create_sink
from gpmonitor.sinks.sync import sync_campaign
from gpmonitor.storage.delivery_state import MlflowDestination, MlflowState, register_destinations
from tests.helpers.delivery import send_backlog
from tests.helpers.records import get_metric_points, make_alert, make_record
from tests.helpers.servers import wait_until


@pytest.fixture
def client(shared_store):
    return shared_store[1]


@pytest.fixture
def destination(shared_store, campaign_store):
    register_destinations(
        campaign_store, [destination := MlflowDestination.from_tracking_uri(shared_store[0])]
    )
    return destination


def download_report(client, run_id):
    return Path(client.download_artifacts(run_id, REPORT_FILE, ".")).read_text("utf-8")


def merge_records(*records):
    return replace(records[0], outcomes={k: v for r in records for k, v in r.outcomes.items()})


def test_with_many_outcomes_one_short_section_comes_first_and_has_every_verdict():
    importances = {f"importance/p{i}": 0.02 for i in range(50)}
    verdicts = {"yield": "trust", "Cost": "distrust", "1st pass": "too_early", "_x": "caution"}
    record = merge_records(
        *(make_record(0, name, verdict=v, **importances) for name, v in verdicts.items())
    )
    points = build_points(record, [make_alert(outcome="Cost"), make_alert("failure_streak")])
    first_section = min(key.rpartition("/")[0] for key in points)
    assert {k.rpartition("/")[2]: v for k, v in points.items() if k.startswith(first_section)} == {
        VERDICT_CHART: 2,
        "open_alerts": 2,
        "alerts_so_far": 2,
        "verdict of yield": 0,
        "verdict of Cost": 2,
        "verdict of 1st pass": -1,
        "verdict of _x": 1,
    }


def test_a_correction_updates_the_health_chart(campaign_store, destination, client):
    campaign_store.append_event("step", make_record(0, observed=50.0, best_value=50.0))
    campaign_store.append_event("step", make_record(0, observed=5.0, best_value=5.0))
    run_id = send_backlog(campaign_store, destination).run_id
    assert get_metric_points(client, run_id, "best so far") == [(0, 50.0), (0, 5.0)]


def test_campaigns_with_other_outcomes_fill_the_same_columns(campaign_store, destination, client):
    campaign_store.append_event("step", make_record(0, best_value=1.0))
    campaign_store.append_event(
        "step",
        merge_records(make_record(1, best_value=87.25), make_record(1, "cost {}", best_value=3.0)),
    )
    tags = client.get_run(send_backlog(campaign_store, destination).run_id).data.tags
    assert tags["gpmonitor.best"] == "yield: 87.25, cost {}: 3"
    assert (tags["gpmonitor.steps"], tags["gpmonitor.loo_r2"]) == ("2", "none")


def test_an_existing_experiment_gets_no_saved_view(campaign_store, destination, client):
    experiment = client.create_experiment(campaign_store.key, Path("artifacts").absolute().as_uri())
    campaign_store.append_event("step", make_record(0))
    run = client.get_run(
        send_backlog(campaign_store, replace(destination, experiment=campaign_store.key)).run_id
    )
    assert client.get_experiment(experiment).tags == {}
    assert "Compare" not in run.data.tags["mlflow.note.content"]


def test_report_uploads_are_rate_limited_except_the_final_one(campaign_store, destination, client):
    for number in range(3):
        campaign_store.append_event("step", make_record(number))
        run_id = send_backlog(campaign_store, destination, is_final=False).run_id
    assert "1 trial" in download_report(client, run_id)
    report_time = send_backlog(campaign_store, destination).report_time
    assert "3 trials" in download_report(client, run_id)
    assert send_backlog(campaign_store, destination).report_time == report_time


def test_a_deferred_report_is_uploaded_without_a_new_trial(
    campaign_store, destination, client, monkeypatch
):
    monkeypatch.setattr(report, "MIN_INTERVAL_SECONDS", 2.0)
    monkeypatch.setattr(report, "INTERVAL_PER_CPU_SECOND", 0)
    monkeypatch.setattr(report, "INTERVAL_PER_WALL_SECOND", 0)
    campaign_store.append_event("step", make_record(0))
    run_id = send_backlog(campaign_store, destination, is_final=False).run_id
    campaign_store.append_event("step", make_record(1))
    worker = DeliveryWorker(create_sink(campaign_store, destination, destination.tracking_uri))
    assert worker.poll_journal()
    wait_until(lambda: worker.needs_upload(is_final=False))
    worker.upload_artifacts(is_final=False)
    assert "2 trials" in download_report(client, run_id)


def test_a_broken_artifact_store_blocks_no_metric_and_sync_recovers(
    campaign_store, destination, client, tmp_path
):
    (blocking_file := tmp_path / "artifacts").touch()
    client.create_experiment(campaign_store.key, (blocking_file / "runs").as_uri())
    register_destinations(campaign_store, [replace(destination, experiment=campaign_store.key)])
    campaign_store.append_event("step", make_record(0))
    results = {result.subject: result for result in sync_campaign(campaign_store, None)}
    assert not results["mlflow"].failed and results["mlflow report"].failed
    run_id = MlflowState.load(campaign_store, destination).run_id
    assert get_metric_points(client, run_id, "/loo_r2") == [(0, 0.0)]
    message = results["mlflow report"].message
    campaign_store.append_event(
        "alert", make_alert("monitor_error", subject="mlflow report", message=message)
    )
    assert len(CampaignSummary.from_store(campaign_store).open_alerts) == 1
    blocking_file.unlink()
    assert [result.failed for result in sync_campaign(campaign_store, None)] == [False]
    assert "No alert is open" in download_report(client, run_id)
    assert not CampaignSummary.from_store(campaign_store).open_alerts


def test_the_verdict_chart_ends_at_the_final_evaluation(campaign_store, destination, client):
    campaign_store.append_event("step", make_record(0, verdict="too_early"))
    campaign_store.append_event("closing", make_record(0, verdict="trust"))
    for _ in range(2):
        MlflowState().save(campaign_store, destination)  # sends every event again
        run_id = send_backlog(campaign_store, destination).run_id
        assert get_metric_points(client, run_id, VERDICT_CHART) == [(0, -1), (0, 0)]


def test_a_search_warning_qualifies_trust_until_it_resolves(campaign_store, destination, client):
    def send_alert(state, step):
        campaign_store.append_event("alert", make_alert("failure_streak", state, step=step))
        return get_tags()

    def get_tags():
        run_id = send_backlog(campaign_store, destination, is_final=False).run_id
        return client.get_run(run_id).data.tags

    campaign_store.append_event("step", make_record(0))
    tags = send_alert("firing", 3)
    assert tags["gpmonitor.verdict"] == tags["gpmonitor.verdict.yield"] != "trust"
    assert "**warning** at step 3" in tags["mlflow.note.content"]
    campaign_store.append_event(
        "action",
        Action(kind="acknowledge", time=0.0, rule="failure_streak", outcome=make_alert().outcome),
    )
    tags = get_tags()
    assert "**warning** at step 3 (acknowledged)" in tags["mlflow.note.content"]
    tags = send_alert("resolved", 5)
    assert tags["gpmonitor.verdict"] == tags["gpmonitor.verdict.yield"] == "trust"
    assert "**resolved** at step 5 (fired at step 3)" in tags["mlflow.note.content"]


def test_a_user_metric_has_its_own_section():
    points = build_points(make_record(0, **{"trust/length": 0.5, "loo_mine": 1.0}), [])
    assert {key.split("/")[1] for key in points} == {"health", "user_metrics"}
