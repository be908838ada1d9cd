"""Histories that diverge become separate campaigns, and a crash resumes the same one."""

import copy
import os
import pickle
import random
from contextlib import ExitStack, suppress
from pathlib import Path

import optuna
import pytest
import torch
from ax.api.client import Client
from botorch.models import SingleTaskGP
from gpytorch.kernels import MaternKernel

import gpmonitor
from gpmonitor.storage.campaign_store import extract_observed_values
from gpmonitor.storage.journal import Journal
from tests.helpers import workers
from tests.helpers.ax_clients import make_minimal_client
from tests.helpers.workers import RULES, get_error_transitions, get_transitions

COMMON_VALUES = [0.0, 1.0, 2.0, 3.0]  # `high` fires at the last one


def load_campaigns():
    return Journal(Path("gpmonitor.db")).list_campaigns()


def get_recorded_values():
    return [
        [
            value
            for record in store.get_records()
            for value in extract_observed_values(record).values()
        ]
        for store in load_campaigns()
    ]


def add_trials(study, values, **options):
    for value in values:
        study.optimize(lambda t, v=value: 0 * t.suggest_float("x", 0, 1) + v, 1, **options)


def watch_host(host, **options):
    return gpmonitor.watch(host, **{"mlflow": False, "rules": RULES, "mute": "no_gp"} | options)


def run_watched(study, values, **options):
    with watch_host(study, **options) as monitor:
        add_trials(study, values)
    assert not get_error_transitions(monitor.alerts)
    return monitor


def create_study(*, gp=False, **options):
    study = workers.make_study(gp=gp)
    run_watched(study, COMMON_VALUES, **options)
    return study


def assert_history_matches(monitor, study):
    assert list(monitor.history().observed) == [trial.value for trial in study.trials]


@pytest.mark.parametrize("trial_count", [1, 6])
def test_a_copy_that_runs_later_keeps_the_diagnostics_and_both_resume(trial_count):
    original = create_study(gp=True)
    duplicate = copy.deepcopy(original)
    first = run_watched(original, [0.5] * trial_count)
    second = run_watched(duplicate, [4.5] * trial_count)
    parent, fork = load_campaigns()
    assert fork.get_records()[:4] == parent.get_records()[:4]
    assert fork.get_records()[3].outcomes["objective"].source == "shadow"
    assert get_transitions(first.alerts) == [(3, "firing"), (4, "resolved")]
    assert get_transitions(second.alerts) == [(3, "firing")]
    for study in (original, duplicate):
        assert_history_matches(run_watched(study, [1.5]), study)
    assert len(load_campaigns()) == 2


@pytest.mark.parametrize("seed", range(6))
def test_any_interleaving_of_copies_restarts_and_trials_keeps_each_history(seed):
    generator = random.Random(seed)
    studies = [create_study()]
    monitors = [watch_host(studies[0])]
    for _ in range(30):
        index, draw = generator.randrange(len(studies)), generator.random()
        if draw < 0.15:
            studies.append(copy.deepcopy(studies[index]))
            monitors.append(watch_host(studies[-1]))
        elif draw < 0.35:
            monitors[index].close()
            monitors[index] = watch_host(studies[index])
        else:
            add_trials(studies[index], [generator.choice([1.0, 3.0])])
    for study in studies:
        add_trials(study, [2.0])
    for study, monitor in zip(studies, monitors, strict=True):
        monitor.close()
        assert_history_matches(monitor, study)
        assert not get_error_transitions(monitor.alerts)
    assert len(load_campaigns()) == len(studies)
    for store in load_campaigns():
        assert {len(versions) for versions in store.get_step_versions().values()} == {1}


def test_each_branch_has_its_own_run_and_no_notification_is_repeated(listener):
    from mlflow import MlflowClient

    received = []
    options = {"mlflow": True, "notify": [listener.url, received.append]}
    original = workers.make_study(gp=False)
    with watch_host(original, **options) as first:
        add_trials(original, COMMON_VALUES)
        duplicate = copy.deepcopy(original)
        with watch_host(duplicate, **options) as second:
            add_trials(original, [4.0])
            add_trials(duplicate, [0.5])
    expected = [(3, "firing"), (4, "resolved")]
    assert get_transitions(received) == expected
    assert sorted((m["step"], m["state"]) for m in listener.received) == expected
    client = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    for monitor, study in ((first, original), (second, duplicate)):
        points = workers.get_all_metric_points(client, monitor.run_id)[
            "objective/progress/observed"
        ]
        assert points == [(trial.number, trial.value) for trial in study.trials]


def run_saved_study(values, exit_mode):
    study = pickle.loads(Path("study.pickle").read_bytes())
    watch_host(study)
    add_trials(study, values)
    Path(f"{exit_mode}.pickle").write_bytes(pickle.dumps(study))
    if exit_mode == "killed":
        os._exit(0)


@pytest.mark.parametrize(("exit_mode", "campaign_count"), [("killed", 1), ("finished", 2)])
def test_a_killed_process_is_resumed_and_a_finished_one_is_forked(exit_mode, campaign_count):
    study = create_study()
    Path("study.pickle").write_bytes(pickle.dumps(study))
    workers.run_in_process(run_saved_study, [0.1, 0.2], exit_mode)
    for value in (0.7, 0.8, 0.9):  # the second start still finds a lost step
        monitor = run_watched(study, [value])
    assert_history_matches(monitor, study)
    assert len(load_campaigns()) == campaign_count
    # The steps that were classified as lost had been saved in another file.
    run_watched(pickle.loads(Path(f"{exit_mode}.pickle").read_bytes()), [0.3])
    assert sorted(values[4:] for values in get_recorded_values()) == [
        [0.1, 0.2, 0.3],
        [0.7, 0.8, 0.9],
    ]


def test_an_exception_counts_as_a_crash():
    study = create_study()
    with suppress(RuntimeError), watch_host(unsaved := copy.deepcopy(study)):
        add_trials(unsaved, [0.1])
        raise RuntimeError
    run_watched(study, [0.7])
    assert get_recorded_values() == [[*COMMON_VALUES, 0.7]]


def run_stored_study(storage, offset, barrier):
    study = workers.make_study(storage, gp=False)
    with watch_host(study):
        for index in range(5):
            barrier.wait(60)
            add_trials(study, [offset + index])


def test_two_copies_that_run_at_once_in_two_processes():
    run_watched(workers.make_study("sqlite:///a.db", gp=False), COMMON_VALUES)
    optuna.copy_study(
        from_study_name="screen", from_storage="sqlite:///a.db", to_storage="sqlite:///b.db"
    )
    barrier = workers.PROCESSES.Barrier(2)
    workers.join_processes(
        workers.start_process(run_stored_study, "sqlite:///a.db", 10, barrier),
        workers.start_process(run_stored_study, "sqlite:///b.db", 20, barrier),
    )
    assert sorted(get_recorded_values()) == [
        [*COMMON_VALUES, *range(offset, offset + 5)] for offset in (10, 20)
    ]


def test_a_copy_does_not_replace_a_result_only_step_stored_during_its_evaluation(monkeypatch):
    original = create_study()
    duplicate = copy.deepcopy(original)
    with watch_host(original), watch_host(duplicate) as monitor:
        record_step = monitor._recorder.record_step

        def record_after_original(*arguments):
            monkeypatch.setattr(monitor._recorder, "record_step", record_step)
            add_trials(original, [10.0])
            return record_step(*arguments)

        monkeypatch.setattr(monitor._recorder, "record_step", record_after_original)
        add_trials(duplicate, [20.0])
        add_trials(original, [11.0])
        add_trials(duplicate, [21.0])
    assert get_recorded_values() == [[*COMMON_VALUES, 10, 11], [*COMMON_VALUES, 20, 21]]


def test_an_outdated_copy_that_only_closes_changes_nothing():
    study = create_study()
    with watch_host(copy.deepcopy(study)):
        run_watched(study, [0.5])
        event_count = load_campaigns()[0].count_events()
    assert [store.count_events() for store in load_campaigns()] == [event_count]


def test_each_copy_is_scored_by_its_own_proposal():
    original = create_study()
    studies = [original, copy.deepcopy(original)]
    trials = []
    for seed, study in enumerate(studies):
        study.sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=2)
        with watch_host(study):
            trials.append(study.ask({"x": optuna.distributions.FloatDistribution(0, 1)}).number)
        study.sampler = optuna.samplers.GPSampler()
    for value, study in enumerate(studies):
        with watch_host(study) as monitor:
            study.tell(trials[value], value)
        assert monitor.history().source.iloc[-1] == "host"


@pytest.mark.parametrize("is_interleaved", [False, True])
@pytest.mark.parametrize("change", ["same_trial", "other_trial", "correction"])
def test_a_saved_ax_client_that_is_continued_twice(change, is_interleaved):
    client = make_minimal_client()
    with watch_host(client):
        client.complete_trial(client.attach_trial({"x": 0.1}), {"loss": 0.0})
    for x in (0.5, 0.9):
        client.attach_trial({"x": x})
    client.save_to_json_file("ax.json")
    clients = [Client.load_from_json_file("ax.json") for _ in range(2)]
    with ExitStack() as stack:
        for client in clients if is_interleaved else ():
            stack.enter_context(watch_host(client))
        for index, client in enumerate(clients):
            with ExitStack() if is_interleaved else watch_host(client):
                if change == "correction" and index == 0:
                    client.attach_data(0, {"loss": 0.25})
                else:
                    number = 1 + index * (change == "other_trial")
                    client.complete_trial(number, {"loss": 1.0 + index})
    first_expected = [0.25] if change == "correction" else [0.0, 1.0]
    assert get_recorded_values() == [first_expected, [0.0, 2.0]]
    assert not any(get_error_transitions(store.get_alerts()) for store in load_campaigns())


def generate_data(seed=0):
    inputs = torch.rand(30, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return inputs, torch.sin(6 * inputs[:, :1]) + inputs[:, 1:]


def build_model(data, row_count, nu=2.5):
    inputs, targets = (tensor[:row_count] for tensor in data)
    return SingleTaskGP(inputs, targets, covar_module=MaternKernel(nu=nu)).eval()


def run_loop(data, row_counts, nu=2.5):
    with gpmonitor.Monitor(mlflow=False) as monitor:
        for row_count in row_counts:
            monitor.observe(build_model(data, row_count, nu))
    assert not get_error_transitions(monitor.alerts)


def get_row_counts():
    return [
        [r.outcomes["objective"].n_train for r in store.get_records()] for store in load_campaigns()
    ]


def branch_data(data, row_count, *, keep_inputs=False):
    other_inputs, other_targets = generate_data(seed=1)
    inputs = data[0] if keep_inputs else torch.cat([data[0][:row_count], other_inputs[row_count:]])
    return inputs, torch.cat([data[1][:row_count], other_targets[row_count:]])


@pytest.mark.parametrize("is_restarted_each_step", [False, True])
def test_two_models_of_the_same_data_are_two_campaigns(is_restarted_each_step):
    data = generate_data()
    with gpmonitor.Monitor(mlflow=False) as first, gpmonitor.Monitor(mlflow=False) as second:
        for row_count in (10, 11, 12):
            for monitor, nu in ((first, 2.5), (second, 0.5)):
                if is_restarted_each_step:
                    run_loop(data, [row_count], nu)
                else:
                    monitor.observe(build_model(data, row_count, nu))
    assert get_row_counts() == [[10, 11, 12]] * 2
    for store in load_campaigns():
        assert (
            len({r.outcomes["objective"].description["kernel"] for r in store.get_records()}) == 1
        )


def test_a_loop_resumes_with_another_kernel_or_a_corrected_value():
    inputs, targets = data = generate_data()
    run_loop(data, [10, 11])
    run_loop(data, [12], nu=0.5)
    run_loop((inputs, targets.index_fill(0, torch.tensor(11), 5.0)), [13], nu=0.5)
    assert get_row_counts() == [[10, 11, 12, 13]]


@pytest.mark.parametrize("keep_inputs", [False, True])
def test_a_loop_restarted_from_a_checkpoint_forks_and_both_resume(keep_inputs):
    data = generate_data()
    branch = branch_data(data, 12, keep_inputs=keep_inputs)
    run_loop(data, range(10, 15))
    run_loop(branch, [14])
    run_loop(data, [15])
    run_loop(branch, [15])
    assert get_row_counts() == [[10, 11, 12, 13, 14, 15], [10, 11, 12, 14, 15]]
    parent, fork = load_campaigns()
    assert fork.get_records()[:3] == parent.get_records()[:3]


def test_a_crashed_loop_resumes_without_its_last_row():
    data = generate_data()
    with suppress(RuntimeError), gpmonitor.Monitor(mlflow=False) as monitor:
        for row_count in (10, 11, 12):
            monitor.observe(build_model(data, row_count))
        raise RuntimeError
    run_loop(branch_data(data, 11), [12, 13])
    assert get_row_counts() == [[10, 11, 12, 12, 13]]


@pytest.mark.parametrize("second_loop", ["other_inputs", "other_results", "same_initial_design"])
def test_a_reused_monitor_begins_a_new_campaign(second_loop):
    data = generate_data()
    other_data = {
        "other_inputs": generate_data(seed=1),
        "other_results": branch_data(data, 0, keep_inputs=True),
        "same_initial_design": branch_data(data, 10),
    }[second_loop]
    with gpmonitor.Monitor(mlflow=False) as monitor:
        for row_count in range(10, 16):
            monitor.observe(build_model(data, row_count))
        for row_count in (10, 11):
            monitor.observe(build_model(other_data, row_count))
    assert get_row_counts() == [[*range(10, 16)], [10, 11]]


@pytest.mark.parametrize(
    "transform",
    [
        lambda x, y: (x, y.exp()),
        lambda x, y: (x / 2, y),
        lambda x, y: (x[:, :1], -y),
        lambda x, y: (x[7:], y[7:]),
    ],
    ids=["transformed_results", "rescaled_inputs", "dropped_parameter", "subset"],
)
def test_a_loop_that_transforms_its_data_stays_one_campaign(transform):
    data = generate_data()
    with gpmonitor.Monitor(mlflow=False) as monitor:
        monitor.observe(build_model(data, 10))
        monitor.observe(build_model(transform(*data), 11))
    assert get_row_counts() == [[10, 11]]


def test_a_callback_reused_for_another_study_records_separate_campaigns():
    studies = [workers.make_study(gp=False) for _ in range(2)]
    with gpmonitor.Monitor(mlflow=False) as monitor:
        for value in range(4):
            add_trials(studies[value % 2], [float(value)], callbacks=[monitor])
    assert get_recorded_values() == [[0.0, 2.0], [1.0, 3.0]]
