"""`kill -9` of the campaign and of its sender."""

import os
import random
import time
from contextlib import suppress
from pathlib import Path

import psutil

import gpmonitor
from gpmonitor.sinks.mlflow.layout import format_metric_key
from gpmonitor.storage.connection import STORAGE_ERRORS
from gpmonitor.storage.delivery_state import get_mlflow_state
from gpmonitor.storage.journal import Journal
from tests.helpers import workers
from tests.helpers.records import has_ended
from tests.helpers.servers import wait_until
from tests.helpers.workers import (
    RULES,
    evaluate_objective,
    get_error_transitions,
    get_expected_transitions,
    get_transitions,
)

STORAGE = "sqlite:///study.db"


def run_campaign(url, trial_limit):
    """Run trials up to `abs(trial_limit.value)`, and exit once that value is negative."""
    import optuna

    study = workers.make_study(STORAGE)
    Path("started").touch()
    monitor = gpmonitor.watch(study, rules=RULES, notify=url)
    unfinished = [t for t in study.trials if not t.state.is_finished()]
    while unfinished or len(study.trials) < abs(trial_limit.value) or trial_limit.value > 0:
        if unfinished:
            trial = optuna.Trial(study, unfinished.pop()._trial_id)
        elif len(study.get_trials(deepcopy=False)) < abs(trial_limit.value):
            trial = study.ask()
        else:
            time.sleep(0.1)
            continue
        study.tell(trial, evaluate_objective(trial))
        Path(f"acknowledged-{trial.number}").touch()
    monitor.close()


def load_campaign():
    with suppress(*STORAGE_ERRORS, IndexError):
        return Journal(Path("gpmonitor.db"), create=False).list_campaigns()[0]


def get_mlflow_cursor():
    return state.cursor if load_campaign() and (state := get_mlflow_state(load_campaign())) else 0


def test_twenty_kills_lose_and_duplicate_no_data(listener):
    from mlflow import MlflowClient

    workers.make_study(STORAGE)
    generator = random.Random(0)
    trial_limit = workers.PROCESSES.RawValue("i", 2)
    senders = set()
    in_flight_keys = set()

    def start_campaign():
        Path("started").unlink(missing_ok=True)
        process = workers.start_process(run_campaign, listener.url, trial_limit)
        wait_until(Path("started").exists)
        return process

    def kill_senders():
        for sender in senders:
            with suppress(psutil.NoSuchProcess):
                sender.kill()
            wait_until(lambda sender=sender: has_ended(sender))
        time.sleep(0.1)
        in_flight_keys.update(listener.keys[-1:])

    def wait_for_delivery():
        wait_until(lambda: get_mlflow_cursor() > previous_cursor)

    startup_kills = [
        ("campaign", lambda: None),
        ("both", lambda: wait_until(Path("gpmonitor.db").exists)),
        ("sender", lambda: wait_until(lambda: list(Path().glob(".gpmonitor-new-store-*")))),
        ("both", lambda: wait_until(Path("mlflow.db").exists)),
    ]
    steady_state_kills = [(target, wait_for_delivery) for target in ("sender", "both") * 4]
    steady_state_kills += [("campaign", lambda: None)] * 8
    generator.shuffle(steady_state_kills)
    process = start_campaign()
    for kill_index, (target, wait_for_trigger) in enumerate(startup_kills + steady_state_kills):
        previous_cursor = get_mlflow_cursor()
        trial_limit.value += 1  # a step restarts a dead sender
        wait_for_trigger()
        is_startup = kill_index < len(startup_kills)
        if not is_startup:
            trial_limit.value += 1
        time.sleep(generator.uniform(0, 0.1 if is_startup else 0.7))
        senders.update(workers.get_live_senders(process.pid))
        if target != "sender":
            process.kill()
            process.join()
        if target != "campaign":
            kill_senders()
        if target != "sender":
            process = start_campaign()
    trial_count = trial_limit.value
    trial_limit.value = -trial_count
    workers.join_processes(process)
    wait_until(lambda: all(map(has_ended, senders)))

    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    metric_points = workers.assert_each_trial_once(client, load_campaign().key, trial_count)
    assessments = {
        record.step: record.outcomes["objective"] for record in load_campaign().get_records()
    }
    for file in Path().glob("acknowledged-*"):
        step = int(file.name.partition("-")[2])
        assert assessments[step].source == "shadow"
        for name, value in assessments[step].metrics.items():
            assert (step, value) in metric_points[format_metric_key("objective", name)]
    assert get_transitions(load_campaign().get_alerts()) == get_expected_transitions(trial_count)
    assert not get_error_transitions(load_campaign().get_alerts())
    unique_bodies = dict(zip(listener.keys, listener.received, strict=True)).values()
    sent = [(body["step"], body["state"]) for body in unique_bodies if body["rule"] == "high"]
    assert sent == get_expected_transitions(trial_count)
    assert {key for key in listener.keys if listener.keys.count(key) > 1} <= in_flight_keys


def test_kill_between_send_and_commit_repeats_the_message_with_the_same_key(listener):
    def kill_sender_on_first_request(body):
        if not listener.received:
            (sender,) = workers.get_live_senders(os.getpid())
            sender.kill()
        return 200

    listener.get_status = kill_sender_on_first_request
    with gpmonitor.Monitor(mlflow=False, mute="no_gp", rules=RULES, notify=listener.url) as monitor:
        workers.make_study(gp=False).optimize(evaluate_objective, n_trials=4, callbacks=[monitor])
    assert listener.keys[0] == listener.keys[1]
    assert len(set(listener.keys)) == len(listener.keys) - 1
