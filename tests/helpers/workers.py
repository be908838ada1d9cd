"""Small campaigns, and a fork server that runs them with the hosts already imported."""

import multiprocessing.util
import os
import time
from contextlib import contextmanager

import psutil

import gpmonitor
from tests.helpers.records import get_sender_processes, has_ended
from tests.helpers.servers import TIMEOUT_SECONDS

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torch", "optuna", "ax.api.client", "gpmonitor.monitor"])
# Cache it before a test sets TMPDIR to a path that is too long for a Unix socket.
multiprocessing.util.get_temp_dir()

RULES = [gpmonitor.Threshold("observed", above=2.5, name="high")]


def get_trial_value(number):
    """Return a fixed value. `high` fires at trials 3, 8, ... and resolves at 5, 10, ..."""
    return number % 5 + number / 1000


def get_expected_transitions(trial_count):
    states = {3: "firing", 0: "resolved"}
    return [(n, states[n % 5]) for n in range(1, trial_count) if n % 5 in states]


def get_transitions(alerts, rule="high"):
    return [(alert.step, alert.state) for alert in alerts if alert.rule == rule]


def get_error_transitions(alerts):
    return [(a.subject, a.state) for a in alerts if a.rule == "monitor_error"]


def evaluate_objective(trial):
    trial.suggest_float("x", 0, 1)
    return get_trial_value(trial.number)


def make_study(storage=None, *, gp=True):
    """With `gp`, each step has a shadow fit. Otherwise, no model is evaluated."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    samplers = optuna.samplers
    sampler = samplers.GPSampler(n_startup_trials=10**6) if gp else samplers.RandomSampler()
    return optuna.create_study(
        study_name="screen", storage=storage, sampler=sampler, load_if_exists=True
    )


def start_process(function, *arguments):
    process = PROCESSES.Process(
        target=_run_with_environment, args=(dict(os.environ), function, arguments)
    )
    process.start()
    return process


def join_processes(*processes):
    for process in processes:
        process.join(TIMEOUT_SECONDS)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * len(processes)


def run_in_process(function, *arguments):
    join_processes(start_process(function, *arguments))


def _run_with_environment(environment, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    function(*arguments)


def get_live_senders(parent=None):
    try:
        return [sender for sender in get_sender_processes(parent) if not has_ended(sender)]
    except psutil.NoSuchProcess:
        return []


@contextmanager
def record_sleeps():
    """Yield a list that collects the argument of each `time.sleep` call."""
    durations = []
    sleep = time.sleep

    def record_sleep(seconds):
        durations.append(seconds)
        sleep(seconds)

    time.sleep = record_sleep
    try:
        yield durations
    finally:
        time.sleep = sleep


def find_campaign_runs(client, key):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiments, f"tags.`gpmonitor.campaign` = '{key}'")


def get_all_metric_points(client, run_id):
    """Return each metric's (step, value) pairs, including duplicates."""
    return {
        key: sorted((m.step, m.value) for m in client.get_metric_history(run_id, key))
        for key in client.get_run(run_id).data.metrics
    }


def assert_each_trial_once(client, key, trial_count, machine_count=1):
    (run,) = find_campaign_runs(client, key)
    metric_points = get_all_metric_points(client, run.info.run_id)
    assert metric_points["objective/progress/observed"] == [
        (n, get_trial_value(n)) for n in range(trial_count)
    ]
    for name, pairs in metric_points.items():
        if "/health/Verdict" in name:
            # Each machine's final evaluation adds a point at the last step if its verdict differs.
            assert len(pairs) - len(set(pairs)) < machine_count, name
        else:
            assert len(dict(pairs)) == len(pairs), name
    return metric_points
