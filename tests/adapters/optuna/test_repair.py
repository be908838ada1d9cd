"""Exclusions and corrections, which continue a campaign in a new study."""

import math
import multiprocessing
import os
import signal

import optuna
import pytest
from optuna.storages import JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

import gpmonitor
from tests.helpers.hosts import get_monitor_errors
from tests.helpers.repair import (
    SPACE,
    VALUES,
    create_sampler,
    create_study,
    get_only_store,
    get_open_rules,
    get_verdict,
    run_trials,
)

STORAGES = {
    "sqlite": lambda: "sqlite:///study.db",
    "journal": lambda: JournalStorage(JournalFileBackend("study.log")),
}


def watch_short_study(storage=None, **options):
    study = create_study(storage, **options)
    run_trials(study, range(6))
    return study, gpmonitor.watch(study, mlflow=False)


@pytest.mark.parametrize("storage_name", STORAGES)
def test_repaired_study_continues_the_campaign_after_a_restart(storage_name):
    optuna.create_study(storage=STORAGES[storage_name](), study_name="another")
    study, monitor = watch_short_study(STORAGES[storage_name]())
    study.set_user_attr("operator", "A")
    study.enqueue_trial({"a": 0.5, "b": 0.5})
    original = study.trials

    repaired = monitor.exclude_trials([1], note="spilled")
    repaired = monitor.correct_trials({2: 7.5}, note="typo")
    repaired.tell(repaired.ask(SPACE), 90.0)
    assert monitor.history().step.tolist() == list(range(7))
    monitor.close()
    name, storage = repaired.study_name, STORAGES[storage_name]()
    loaded = optuna.load_study(study_name=name, storage=storage, sampler=create_sampler())
    with gpmonitor.watch(loaded, mlflow=False) as monitor:
        run_trials(loaded, [7])

    assert optuna.load_study(study_name="lab", storage=storage).trials == original
    assert [t.value for t in loaded.trials] == [VALUES[0], None, 7.5, *VALUES[3:6], 90, VALUES[7]]
    assert loaded.trials[6].params == {"a": 0.5, "b": 0.5}
    assert loaded.user_attrs == {"operator": "A"}
    assert monitor.history().observed.tolist()[2:4] == [7.5, VALUES[3]]
    actions = get_only_store().get_actions()
    assert [(a.kind, a.note, a.original_values, a.new_values) for a in actions] == [
        ("exclude", "spilled", {1: {"objective": VALUES[1]}}, {}),
        ("correct", "typo", {2: {"objective": VALUES[2]}}, {2: {"objective": 7.5}}),
    ]
    assert not get_monitor_errors(monitor)


@pytest.mark.parametrize("kind", ["exclude", "correct"])
def test_repair_resolves_a_drift_at_once(kind):
    study = create_study()
    run_trials(study, range(18))
    with gpmonitor.watch(study, mlflow=False, stop_on="critical") as monitor:
        run_trials(study, range(18, 30))
        run_trials(study, range(30, 36), offset=-30)
        assert (get_verdict(monitor), monitor.should_stop) == ("distrust", True)
        if kind == "exclude":
            study = monitor.exclude_trials(range(30, 36))
        else:
            study = monitor.correct_trials({number: VALUES[number] for number in range(30, 36)})
        assert (get_verdict(monitor), monitor.should_stop) == ("trust", False)
        run_trials(study, [36])
        assert (get_verdict(monitor), get_open_rules(monitor)) == ("trust", set())
    assert [a.state for a in monitor.alerts if a.rule == "drift"] == ["firing", "resolved"]


def test_callback_monitor_follows_the_new_study_with_a_fitted_sampler():
    def objective(trial):
        return trial.suggest_float("a", 0, 1) + trial.suggest_float("b", 0, 1)

    study = create_study(
        "sqlite:///study.db", sampler=optuna.samplers.GPSampler(seed=0, n_startup_trials=5)
    )
    with gpmonitor.Monitor(mlflow=False) as monitor:
        study.optimize(objective, 6, callbacks=[monitor])
        repaired = monitor.exclude_trials(0)
        repaired.optimize(objective, 1, callbacks=[monitor])

    assert "ask" not in vars(repaired)
    assert monitor.history()[["step", "n_train", "source"]].iloc[-1].tolist() == [6, 5, "host"]
    assert len(get_only_store().get_actions()) == 1


def test_closed_monitor_returns_an_unwatched_study():
    study, monitor = watch_short_study()
    monitor.close()

    repaired = monitor.exclude_trials([1])

    assert repaired is not study
    assert "tell" not in vars(repaired)
    assert get_only_store().get_actions()[0].trials == (1,)


def test_correction_of_a_constraint_and_one_of_several_objectives():
    study = create_study(direction=None, directions=["maximize", "minimize"])
    for index in range(4):
        trial = study.ask(SPACE)
        trial.set_constraint("heat", 1.0)
        study.tell(trial, [index, -index])
    with gpmonitor.watch(study, mlflow=False) as monitor:
        with pytest.raises(ValueError, match="objective_0 and objective_1"):
            monitor.correct_trials({2: 5.0})
        trial = monitor.correct_trials({2: {"heat": -1.0, "objective_1": 9.0}}).trials[2]

    assert (trial.values, trial.constraints) == ([2, 9], {"heat": -1})
    assert study.trials[2].constraints == {"heat": 1}


def test_invalid_arguments_change_nothing():
    study, monitor = watch_short_study("sqlite:///study.db")
    study.tell(study.ask(SPACE), state=TrialState.FAIL)
    for repair, argument, error in [
        (monitor.exclude_trials, [1, 99], ValueError),
        (monitor.exclude_trials, [-1], ValueError),
        (monitor.exclude_trials, [6], ValueError),
        (monitor.exclude_trials, [], ValueError),
        (monitor.exclude_trials, range(5), ValueError),
        (monitor.exclude_trials, "1", TypeError),
        (monitor.exclude_trials, [True], TypeError),
        (monitor.correct_trials, {1: 2.0, 2: math.nan}, ValueError),
        (monitor.correct_trials, {1: math.inf}, ValueError),
        (monitor.correct_trials, {1: {"yield": 2.0}}, ValueError),
        (monitor.correct_trials, {1: "2"}, TypeError),
        (monitor.correct_trials, [2.0], TypeError),
    ]:
        with pytest.raises(error):
            repair(argument)
    study.ask(SPACE)
    with pytest.raises(RuntimeError, match="running"):
        monitor.exclude_trials([1])
    monitor.close()

    assert optuna.get_all_study_names("sqlite:///study.db") == ["lab"]
    assert get_only_store().get_actions() == []


def repair_until_killed(storage_name):
    _, monitor = watch_short_study(STORAGES[storage_name]())
    storage_class = RDBStorage if storage_name == "sqlite" else JournalStorage
    create_new_trial = storage_class.create_new_trial

    def create_or_kill(storage, study_id, trial):
        if trial.number == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        return create_new_trial(storage, study_id, trial)

    storage_class.create_new_trial = create_or_kill
    monitor.exclude_trials([1])


@pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("storage_name", STORAGES)
def test_killed_repair_leaves_no_partial_study(storage_name):
    context = multiprocessing.get_context("fork")
    process = context.Process(target=repair_until_killed, args=[storage_name])
    process.start()
    process.join()

    assert process.exitcode == -signal.SIGKILL
    assert optuna.get_all_study_names(STORAGES[storage_name]()) == ["lab"]
    assert get_only_store().get_actions() == []


def test_continuing_the_original_study_is_reported_until_the_repaired_one_continues():
    study, monitor = watch_short_study()
    with monitor:
        repaired = monitor.exclude_trials([1])
        run_trials(study, [6])
        (alert,) = [alert for alert in monitor.alerts if alert.rule == "monitor_error"]
        assert repaired.study_name in alert.message
        assert monitor.history().step.max() == 5
        run_trials(repaired, [6])
        states = [a.state for a in monitor.alerts if a.identity == alert.identity]
        assert states == ["firing", "resolved"]
    assert "ask" not in vars(study)


@pytest.mark.parametrize("kind", ["exclude", "correct"])
@pytest.mark.parametrize(
    "rule",
    [
        gpmonitor.Threshold("observed", above=500, name="limit"),
        gpmonitor.Threshold("peak", above=500, name="limit"),
        gpmonitor.Rule("limit", lambda c: "High." if c.trials[c.outcome].max() > 500 else None),
    ],
)
def test_repair_resolves_the_alert_of_a_user_rule(rule, kind):
    study = create_study()
    run_trials(study, range(6))
    metrics = {"peak": lambda context: context.trials[context.outcome].max()}
    options = {"rules": rule, "metrics": metrics, "stop_on": "limit"}
    with gpmonitor.watch(study, mlflow=False, **options) as monitor:
        run_trials(study, [6], offset=1000)
        monitor.exclude_trials([1])
        assert monitor.should_stop
        if kind == "exclude":
            monitor.exclude_trials([6])
        else:
            monitor.correct_trials({6: VALUES[6]})
        assert not monitor.should_stop
    assert [a.state for a in monitor.alerts if a.rule == "limit"] == ["firing", "resolved"]
    assert not get_monitor_errors(monitor)
