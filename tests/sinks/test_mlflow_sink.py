"""The MLflow sink against a real store, driven as the sender drives it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from mlflow.utils.validation import _validate_metric_name

from gpmonitor.metrics.registry import METRICS
from gpmonitor.sinks.delivery import DeliveryWorker
from gpmonitor.sinks.mlflow.layout import VERDICT_CHART, format_metric_key
from gpmonitor.sinks.mlflow.runs import CAMPAIGN_KEY, get_or_create_run
from gpmonitor.sinks.registry import create_sink
from gpmonitor.storage.delivery_state import (
    MlflowDestination,
    MlflowState,
)
from gpmonitor.storage.journal import Journal
from tests.helpers.delivery import send_backlog
from tests.helpers.records import get_metric_points, make_alert, make_record
from tests.helpers.workers import find_campaign_runs

NAMES = [
    "Temp (°C)",
    "Temp [°C]",
    "Temp C",
    "a/b [%]",
    "a/b",
    "a_b",
    "..",
    ".",
    "",
    " x",
    "x",
    "x.",
]
NAMES += ["é", "e\u0301", "温度", "a:b", "a\nb", "\ud800", "n" * 300, "n" * 301]


@pytest.fixture
def client(shared_store):
    return shared_store[1]


@pytest.fixture
def destination(shared_store):
    return MlflowDestination.from_tracking_uri(shared_store[0])


def test_any_name_gets_a_valid_unique_key():
    keys = [format_metric_key(outcome, f"importance/{name}") for outcome in NAMES for name in NAMES]
    assert len(set(keys)) == len(keys)
    for key in keys:
        _validate_metric_name(key)
        assert key.split("/")[1:-1] == ["importance"]


def test_keys_keep_the_metrics_name_and_health_sorts_first():
    health = "yield/health/open_alerts"
    for name in (*METRICS, "cv_r2", "elbo", "importance/time", "lengthscale/time"):
        key = format_metric_key("yield", name)
        assert key.startswith("yield/") and key.endswith(f"/{name}") and key > health


def test_a_campaign_becomes_one_run_with_a_point_per_step(campaign_store, destination, client):
    for number in (0, 2, 1):
        campaign_store.append_event("step", make_record(number, description={"kernel": "Matern"}))
    campaign_store.append_event("alert", make_alert(step=1, outcome="yield"))
    campaign_store.append_event(
        "closing", make_record(3, verdict="caution", description={"kernel": "Matern"})
    )
    run = client.get_run(send_backlog(campaign_store, destination).run_id)
    assert get_metric_points(client, run.info.run_id, "/loo_r2") == [(0, 0.0), (1, 0.1), (2, 0.2)]
    assert get_metric_points(client, run.info.run_id, "/open_alerts") == [(0, 0), (1, 1), (2, 0)]
    assert (run.info.run_name, run.info.status) == ("screen", "FINISHED")
    assert run.data.params["yield/kernel"] == "Matern"
    assert run.data.tags["gpmonitor.verdict"] == "caution"
    assert run.data.tags["gpmonitor.open_alerts"] == "low_r2 (yield)"
    campaign_store.append_event("step", make_record(3))
    assert send_backlog(campaign_store, destination, is_final=False).run_id == run.info.run_id
    assert client.get_run(run.info.run_id).info.status == "RUNNING"


def test_resending_all_events_is_idempotent(campaign_store, destination, client):
    for number in range(60):
        campaign_store.append_event("step", make_record(number))
        if number in (20, 48):
            campaign_store.append_event(
                "alert", make_alert(step=number, state="firing" if number == 20 else "resolved")
            )
            send_backlog(campaign_store, destination)
            campaign_store.append_event("alert", make_alert("monitor_error", step=number))
    run_id = send_backlog(campaign_store, destination).run_id
    # As if the sender was killed before it saved its cursor.
    MlflowState().save(campaign_store, destination)
    assert send_backlog(campaign_store, destination).run_id == run_id
    assert get_metric_points(client, run_id, "/open_alerts") == [
        (n, 20 <= n < 48) for n in range(60)
    ]
    assert get_metric_points(client, run_id, "/alerts_so_far") == [(n, n >= 20) for n in range(60)]


def test_a_replaced_step_sends_only_what_changed(campaign_store, destination, client):
    campaign_store.append_event("step", make_record(0, verdict=None, observed=5.0, best_value=5.0))
    campaign_store.append_event(
        "step", replace(make_record(0, observed=5.0, best_value=5.0, loo_r2=0.5), time=1.9e9)
    )
    campaign_store.append_event(
        "step", replace(make_record(0, observed=3.0, best_value=5.0, loo_r2=0.5), time=1.9e9)
    )
    campaign_store.append_event(
        "step", replace(make_record(0, observed=2.0, best_value=5.0, loo_r2=0.5), time=1.9e9)
    )
    run_id = send_backlog(campaign_store, destination).run_id
    assert get_metric_points(client, run_id, "/best_value") == [(0, 5.0)]
    assert get_metric_points(client, run_id, "/loo_r2") == [(0, 0.5)]
    assert client.get_run(run_id).data.metrics["yield/progress/observed"] == 2.0


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_trial_recorded_by_two_machines_has_one_point(
    campaign_store, destination, client, tmp_path, order
):
    """One machine monitored it. The other backfills it with another time and `best_value`."""
    other_store = Journal(tmp_path / "other.db").open_campaign(
        campaign_store.key, campaign_store.name, campaign_store.library
    )
    campaign_store.append_event("step", make_record(0, observed=5.0, best_value=5.0, loo_r2=0.5))
    other_store.append_event(
        "step", replace(make_record(0, verdict=None, observed=5.0, best_value=6.0), time=1e9)
    )
    (run_id,) = {
        send_backlog((campaign_store, other_store)[index], destination).run_id for index in order
    }
    for metric in ("/observed", "/best_value", "/loo_r2", VERDICT_CHART):
        assert len(get_metric_points(client, run_id, metric)) == 1


def test_a_changed_model_becomes_a_tag_and_blocks_nothing(campaign_store, destination, client):
    for number, kernel in enumerate(("RBF", "Matern")):
        campaign_store.append_event("step", make_record(number, description={"kernel": kernel}))
        state = send_backlog(campaign_store, destination)
    data = client.get_run(state.run_id).data
    assert data.params["yield/kernel"] == "RBF"
    assert data.tags["gpmonitor.now.yield/kernel"] == "Matern"
    assert state.error is None and campaign_store.get_metadata("notices") is None


def test_a_rejected_record_does_not_block_the_others(campaign_store, destination, client):
    for record in (make_record(0), replace(make_record(1), time=-5.0), make_record(2)):
        campaign_store.append_event("step", record)
    state = send_backlog(campaign_store, destination)
    assert get_metric_points(client, state.run_id, "/loo_r2") == [(0, 0.0), (2, 0.2)]
    assert (state.error, state.cursor) == (None, campaign_store.get_last_sequence())
    assert "step 1" in campaign_store.get_metadata("notices")["mlflow refusal"]


def test_a_deleted_run_is_recreated_only_by_the_next_worker(campaign_store, destination, client):
    worker = DeliveryWorker(create_sink(campaign_store, destination, destination.tracking_uri))
    campaign_store.append_event("step", make_record(0))
    worker.deliver_all(is_final=False)
    client.delete_run(first_run_id := MlflowState.load(campaign_store, destination).run_id)
    campaign_store.append_event("step", make_record(1))
    assert not worker.deliver_all(is_final=False)
    assert "deleted" in MlflowState.load(campaign_store, destination).error
    state = send_backlog(campaign_store, destination)
    assert state.run_id != first_run_id and state.error is None
    assert get_metric_points(client, state.run_id, "/loo_r2") == [(0, 0.0), (1, 0.1)]


def test_a_deleted_experiment_is_replaced_with_a_notice(campaign_store, destination, client):
    destination = replace(destination, experiment=f"it's {campaign_store.key}")
    campaign_store.append_event("step", make_record(0))
    client.delete_experiment(
        client.get_run(send_backlog(campaign_store, destination).run_id).info.experiment_id
    )
    run = client.get_run(send_backlog(campaign_store, destination).run_id)
    assert client.get_experiment(run.info.experiment_id).name == f"it's {campaign_store.key} (2)"
    assert get_metric_points(client, run.info.run_id, "/loo_r2") == [(0, 0.0)]
    assert "new run" in campaign_store.get_metadata("notices")["mlflow run"]


def test_run_precedence_is_explicit_then_stored_then_active(campaign_store, destination, client):
    active_run_id, other_run_id, explicit_run_id = (
        client.create_run("0", run_name="mine").info.run_id for _ in range(3)
    )
    campaign_store.append_event("step", make_record(0))
    assert (
        send_backlog(campaign_store, replace(destination, active_run_id=active_run_id)).run_id
        == active_run_id
    )
    assert (
        send_backlog(campaign_store, replace(destination, active_run_id=other_run_id)).run_id
        == active_run_id
    )
    assert (
        send_backlog(campaign_store, replace(destination, run_id=explicit_run_id)).run_id
        == explicit_run_id
    )
    for run in map(client.get_run, (active_run_id, explicit_run_id)):
        assert (run.info.status, run.info.run_name) == ("RUNNING", "mine")
        assert "mlflow.note.content" not in run.data.tags
        assert get_metric_points(client, run.info.run_id, "/loo_r2") == [(0, 0.0)]
    assert "has no run" in send_backlog(campaign_store, replace(destination, run_id="0" * 32)).error


def test_two_campaigns_in_one_open_run_are_not_mixed(campaign_store, destination, client):
    destination = replace(
        destination, active_run_id=client.create_run("0", run_name="mine").info.run_id
    )
    second = campaign_store.journal.open_campaign(
        campaign_store.key[::-1], campaign_store.name, "optuna"
    )
    campaign_store.append_event("step", make_record(0, loo_r2=0.25))
    second.append_event("step", make_record(0, loo_r2=0.75))
    parent, child = (
        send_backlog(campaign_store, destination).run_id,
        send_backlog(second, destination).run_id,
    )
    assert (
        client.get_run(child).data.tags["mlflow.parentRunId"] == parent == destination.active_run_id
    )
    assert get_metric_points(client, parent, "/loo_r2") == [(0, 0.25)]
    assert get_metric_points(client, child, "/loo_r2") == [(0, 0.75)]


@pytest.mark.parametrize("_", range(3))
def test_machines_that_start_together_agree_on_one_run(campaign_store, destination, client, _):
    barrier = threading.Barrier(4)

    def elect_run(_):
        barrier.wait()
        return get_or_create_run(client, campaign_store, destination).info.run_id

    with ThreadPoolExecutor(4) as pool:
        run_ids = set(pool.map(elect_run, range(4)))
    assert [run.info.run_id for run in find_campaign_runs(client, campaign_store.key)] == list(
        run_ids
    )


def test_a_claimed_run_wins_the_election_against_later_runs(
    campaign_store, destination, client, tmp_path
):
    campaign_store.append_event("step", make_record(0))
    run = client.get_run(send_backlog(campaign_store, destination).run_id)
    for _ in range(6):  # left by workers that were killed just after creating them
        client.create_run(
            run.info.experiment_id, tags={CAMPAIGN_KEY: campaign_store.key}, run_name="late"
        )
    other_store = Journal(tmp_path / "other.db").open_campaign(
        campaign_store.key, campaign_store.name, campaign_store.library
    )
    assert send_backlog(other_store, destination).run_id == run.info.run_id
    assert len(find_campaign_runs(client, campaign_store.key)) == 1


def test_user_names_are_escaped_in_the_description(campaign_store, destination, client):
    from markdown_it import MarkdownIt

    name = "<img src=x> [a](b) *c* `d`\n# e"
    campaign_store.append_event("step", make_record(0, name))
    campaign_store.append_event("alert", make_alert(message=f"{name} is off."))
    description = client.get_run(send_backlog(campaign_store, destination).run_id).data.tags[
        "mlflow.note.content"
    ]
    html = MarkdownIt().render(description)
    assert html.count("&lt;img src=x&gt; [a](b) *c* `d` # e") == 2
