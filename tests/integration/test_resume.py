"""One campaign across many processes, and two campaigns with one name."""

import errno
import itertools
import logging
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pandas
import pytest

import gpmonitor
from gpmonitor.records import Alert
from gpmonitor.storage.event_cache import MAX_RECENT_TRANSITIONS, RecentEventCache
from gpmonitor.storage.journal import Journal
from gpmonitor_adapters.optuna.adapter import OptunaAdapter
from tests.helpers import workers
from tests.helpers.ax_clients import make_minimal_client
from tests.helpers.hosts import evaluate_quadratic, make_study
from tests.helpers.records import make_record
from tests.helpers.workers import (
    RULES,
    evaluate_objective,
    get_error_transitions,
    get_expected_transitions,
    get_transitions,
)

AX_TRIALS = 6
AX_RULES = [gpmonitor.Threshold("observed", above=0.2, name="high")]


def suggest_trial(client):
    import torch

    torch.manual_seed(len(client._experiment.trials))  # Ax's optimizer draws from it
    client.get_next_trials(max_trials=1)


def complete_last_trial(client):
    index, trial = max(client._experiment.trials.items())
    client.complete_trial(index, {"loss": float(np.sin(7 * trial.arm.parameters["x"]))})


def run_saved_client(*actions):
    from ax.api.client import Client

    logging.disable(logging.INFO)
    client = (
        Client.load_from_json_file("ax.json") if Path("ax.json").exists() else make_minimal_client()
    )
    gpmonitor.watch(client, mlflow=False, rules=AX_RULES)
    for action in actions:
        action(client)
    client.save_to_json_file("ax.json")


def test_ax_client_reloaded_for_every_trial_matches_an_uninterrupted_campaign():
    from gpmonitor.history import make_history_frame

    client = make_minimal_client()
    with gpmonitor.watch(client, mlflow=False, rules=AX_RULES, journal="reference.db") as reference:
        for action in [suggest_trial, complete_last_trial] * AX_TRIALS:
            action(client)
    # Each trial is suggested in one process and completed in the next.
    for actions in [
        (suggest_trial,),
        *[(complete_last_trial, suggest_trial)] * (AX_TRIALS - 1),
        (complete_last_trial,),
    ]:
        workers.run_in_process(run_saved_client, *actions)
    (store,) = Journal(Path("gpmonitor.db")).list_campaigns()
    resumed, expected = make_history_frame(store.get_records()), reference.history()
    pandas.testing.assert_frame_equal(resumed, expected, rtol=1e-4, check_like=True)
    assert list(resumed.source[4:]) == ["host"] * 2 and resumed.forecast_z[2:].notna().all()
    assert [(a.identity, a.step, a.state) for a in store.get_alerts()] == [
        (a.identity, a.step, a.state) for a in reference.alerts
    ]
    assert get_transitions(store.get_alerts())
    assert [len(store.get_step_revisions(n)) for n in range(AX_TRIALS)] == [1] * AX_TRIALS


def test_late_results_and_unmonitored_corrections_are_recorded():
    client = make_minimal_client()
    for x in (0.1, 0.4, 0.6, 0.9):
        client.attach_trial({"x": x})
    with gpmonitor.watch(client, mlflow=False) as monitor:
        for index in (3, 0, 2, 1):
            client.complete_trial(index, {"loss": float(index)})
        before = monitor.history().set_index("step")
        client.attach_data(1, {"loss": 7.0})
    after = monitor.history().set_index("step")
    assert list(before.n_train) == [1, 3, 2, 0] and list(after.observed) == [0, 7, 2, 3]
    assert after.forecast_mean[1] == before.forecast_mean[1]
    assert after.forecast_z[1] == pytest.approx((7 - after.forecast_mean[1]) / after.forecast_sd[1])
    client.attach_data(2, {"loss": -1.0})
    with gpmonitor.watch(client, mlflow=False) as monitor:
        assert list(monitor.history().observed) == [0, 7, -1, 3] and not get_error_transitions(
            monitor.alerts
        )


def test_a_trial_that_is_run_again_is_not_scored_by_the_forecast_of_another_point():
    from ax.api.client import Client

    client = make_minimal_client()
    for x in (0.1, 0.5, 0.9):
        client.complete_trial(client.attach_trial({"x": x}), {"loss": x})
    client.save_to_json_file("ax.json")
    for x in (0.15, 0.85):  # two runs that crash before they save
        client = Client.load_from_json_file("ax.json")
        with gpmonitor.watch(client, mlflow=False) as monitor:
            client.complete_trial(client.attach_trial({"x": x}), {"loss": x})
        assert monitor.history().forecast_mean[3] == pytest.approx(x, abs=0.2)


def test_a_new_study_with_an_old_name_is_a_new_campaign():
    for trial_count in (4, 2):
        with gpmonitor.Monitor(mlflow=False, rules=RULES) as monitor:
            workers.make_study(gp=False).optimize(
                evaluate_objective, n_trials=trial_count, callbacks=[monitor]
            )
    assert len(monitor.history()) == 2 and not get_transitions(monitor.alerts)
    assert len(Journal(Path("gpmonitor.db")).list_campaigns()) == 2


def test_naming_the_outcome_later_leaves_earlier_steps_unchanged():
    study = workers.make_study()
    for name in ("objective", "yield"):
        study.set_metric_names([name])
        with gpmonitor.watch(study, mlflow=False) as monitor:
            study.optimize(evaluate_objective, n_trials=2)
    assert list(monitor.history().outcome) == ["objective"] * 2 + ["yield"] * 2


def run_in_time_zone(zone):
    os.environ["TZ"] = zone
    time.tzset()
    study = workers.make_study("sqlite:///study.db", gp=False)
    study.optimize(evaluate_objective, n_trials=2, callbacks=[gpmonitor.Monitor(mlflow=False)])


def test_a_campaign_is_the_same_in_another_time_zone():
    for zone in ("UTC0", "NPT-5:45"):
        workers.run_in_process(run_in_time_zone, zone)
    (store,) = Journal(Path("gpmonitor.db")).list_campaigns()
    assert len(store.get_records()) == 4


def test_attaching_midway_backfills_results_without_alerts():
    study = workers.make_study()
    study.optimize(evaluate_objective, n_trials=12)
    with gpmonitor.watch(study, mlflow=False, rules=RULES) as monitor:
        study.optimize(evaluate_objective, n_trials=2)
    history = monitor.history()
    assert list(history.observed) == [workers.get_trial_value(n) for n in range(14)]
    assert list(history.best_value) == list(history.observed.cummin())
    assert list(history.source.notna()) == [False] * 12 + [True] * 2
    assert get_transitions(monitor.alerts) == [(13, "firing")]


def test_a_trial_that_a_crash_left_unrecorded_is_evaluated_on_resume():
    study = workers.make_study(gp=False)
    for _ in range(3):
        with gpmonitor.Monitor(mlflow=False, rules=RULES) as monitor:
            study.optimize(evaluate_objective, n_trials=3, callbacks=[monitor])
        study.optimize(evaluate_objective, n_trials=1)
    assert get_transitions(monitor.alerts) == get_expected_transitions(11)


def test_a_late_result_is_recent_with_and_without_a_restart(tmp_path):
    store = Journal(tmp_path / "gpmonitor.db").open_campaign("ab", "screen", "Ax")
    cache = RecentEventCache(store, history_length=3)
    for number in (1, 2, 3, 4, 0, 1, 4):  # trial 0 is late, then two are corrected
        store.append_event("step", make_record(number))
        cache.refresh()
        assert (
            cache.get_recent_records()
            == RecentEventCache(store, history_length=3).get_recent_records()
        )
    assert [record.step for record in cache.get_recent_records()] == [3, 4, 0]


def build_model(*extra_inputs):
    import torch
    from botorch.models import SingleTaskGP

    inputs = torch.tensor([0.0, 0.3, 0.6, *extra_inputs], dtype=torch.float64)[:, None]
    return SingleTaskGP(inputs, torch.sin(5 * inputs)).eval()


def test_a_loop_resumes_and_its_earlier_model_still_forecasts():
    with gpmonitor.Monitor(mlflow=False, journal="reference.db") as reference:
        for extra_inputs in ((), (0.9,), (0.9, 0.5)):
            reference.observe(build_model(*extra_inputs))
            with gpmonitor.Monitor(mlflow=False) as resumed:
                resumed.observe(build_model(*extra_inputs))
    pandas.testing.assert_frame_equal(resumed.history(), reference.history())
    assert resumed.history().forecast_z[1:].notna().all()


def test_two_loops_that_diverge_lose_no_step_and_are_not_mixed():
    with gpmonitor.Monitor(mlflow=False) as first, gpmonitor.Monitor(mlflow=False) as second:
        first.observe(build_model())
        second.observe(build_model())
        first.observe(build_model(0.9))
        second.observe(build_model(0.1))
        first.observe(build_model(0.9, 0.8))
    assert list(first.history().n_train) == [3, 3, 4, 5]
    assert list(second.history().n_train) == [3, 3, 4]
    assert second.history().observed.iloc[-1] == pytest.approx(np.sin(0.5))


@pytest.mark.parametrize("copied_trials", [[0, 1, 2, 3, 4, 5, 7], [0, 1, 2]], ids=["gap", "prefix"])
def test_a_copy_of_some_trials_is_a_new_resumable_campaign(copied_trials):
    original_study, copied_study = make_study(study_name="screen"), make_study(study_name="screen")
    with gpmonitor.watch(original_study, mlflow=False) as original:
        original_study.optimize(evaluate_quadratic, n_trials=8)
    before = original.history()
    copied_study.add_trials([original_study.trials[number] for number in copied_trials])
    copied_study.sampler = optuna.samplers.GPSampler(seed=1)
    for _ in range(2):
        with gpmonitor.Monitor(mlflow=False) as copy_monitor:
            copied_study.optimize(evaluate_quadratic, n_trials=1, callbacks=[copy_monitor])
    assert original.history().equals(before)
    assert list(copy_monitor.history().sort_values("step").observed) == [
        t.value for t in copied_study.trials
    ]
    assert len(Journal(Path("gpmonitor.db")).list_campaigns()) == 2


def test_a_correction_after_an_sql_reload_keeps_the_hosts_evaluation():
    client = make_minimal_client()
    with gpmonitor.watch(client, mlflow=False) as monitor:
        for x in (0.1, 0.5, 0.9, 0.3):
            client.complete_trial(client.attach_trial({"x": x}), {"loss": x})
        suggest_trial(client)
        suggest_trial(client)  # attached trials may not exhaust the initialization budget
        complete_last_trial(client)
    index = max(client._experiment.trials)
    expected = monitor.history().set_index("step").loc[index]
    for trial in client._experiment.trials.values():  # as Ax's SQL storage does
        if trial.time_completed:
            trial._time_completed = trial.time_completed.replace(microsecond=0)
    with gpmonitor.watch(client, mlflow=False) as monitor:
        client.attach_data(index, {"loss": -0.5})
    corrected = monitor.history().set_index("step").loc[index]
    assert (expected.source, corrected.source, corrected.observed) == ("host", "host", -0.5)
    assert corrected.forecast_mean == expected.forecast_mean


def test_the_trials_of_resolved_alerts_outlive_the_window_of_transitions(tmp_path):
    store = Journal(tmp_path / "gpmonitor.db").open_campaign("ab", "screen", "Ax")
    cache = RecentEventCache(store, history_length=3)
    template = Alert(rule="outlier", severity="info", message="", action="", state="resolved")
    for trial in range(3 * MAX_RECENT_TRANSITIONS):
        store.append_event("alert", replace(template, trials=(trial,)))
    cache.refresh()
    assert cache.alerts == RecentEventCache(store, history_length=3).alerts
    assert [t for alert in cache.alerts for t in alert.trials] == [
        *range(3 * MAX_RECENT_TRANSITIONS)
    ]
    assert len(cache.alerts) == MAX_RECENT_TRANSITIONS + 1


@pytest.mark.parametrize("failing_call", range(4))
def test_an_error_of_the_hosts_storage_does_not_fork_the_campaign(failing_call, monkeypatch):
    study = workers.make_study(gp=False)
    with gpmonitor.Monitor(mlflow=False) as monitor:
        study.optimize(evaluate_objective, n_trials=6, callbacks=[monitor])
    calls, read_campaign = itertools.count(), OptunaAdapter.campaign

    def fail_once(adapter):
        if next(calls) == failing_call:
            raise OSError(errno.ESTALE, "Stale file handle")
        return read_campaign(adapter)

    monkeypatch.setattr(OptunaAdapter, "campaign", fail_once)
    with gpmonitor.Monitor(mlflow=False) as monitor:
        study.optimize(evaluate_objective, n_trials=3, callbacks=[monitor])

    (store,) = Journal(Path("gpmonitor.db")).list_campaigns()
    assert sorted(record.step for record in store.get_records()) == list(range(9))
    subjects = {subject for subject, _ in get_error_transitions(monitor.alerts)}
    assert subjects and "journal" not in subjects
