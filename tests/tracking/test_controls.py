"""Control trials in an Optuna study."""

import re

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

import gpmonitor
from gpmonitor_adapters.optuna.adapter import CONTROL_KEY
from tests.helpers.alerts import evaluate_hill
from tests.helpers.hosts import get_monitor_errors
from tests.helpers.repair import (
    POINTS,
    SPACE,
    VALUES,
    create_sampler,
    create_study,
    get_open_rules,
    run_trials,
)


def measure(trial):
    point = np.array([trial.suggest_float(name, 0, 1) for name in "ab"])
    return evaluate_hill(point) + np.random.default_rng(trial.number).normal()


def find_repeats(study):
    params = [trial.params for trial in study.trials]
    return [number for number, own in enumerate(params) if own and own in params[:number]]


@pytest.mark.parametrize("is_callback", [False, True])
def test_healthy_study_spends_at_most_one_trial_in_eight(is_callback):
    study = create_study()
    options = {"mlflow": False, "control_trials": True}
    monitor = gpmonitor.Monitor(**options) if is_callback else gpmonitor.watch(study, **options)
    with monitor:
        study.optimize(measure, 24, callbacks=[monitor] * is_callback)

    assert 1 <= len(find_repeats(study)) <= 3
    assert not get_monitor_errors(monitor)


def test_without_the_option_a_control_is_only_suggested():
    study = create_study()
    run_trials(study, range(8))
    with gpmonitor.watch(study, mlflow=False) as monitor:
        control = monitor.suggest_control_trial()
        study.optimize(measure, 1)
        assert control in [trial.params for trial in study.trials]
        assert find_repeats(study) == []
        study.enqueue_trial(control)
        assert monitor.suggest_control_trial() is None


def test_workers_share_one_pending_control_and_do_not_retry_a_failed_one():
    first = create_study("sqlite:///study.db")
    run_trials(first, range(8))
    sampler = create_sampler()
    sampler.reseed_rng()
    second = optuna.load_study(study_name="lab", storage="sqlite:///study.db", sampler=sampler)
    options = {"mlflow": False, "control_trials": True}
    with gpmonitor.watch(first, **options), gpmonitor.watch(second, **options):
        control = first.ask(SPACE)
        second.ask(SPACE)
        first.tell(control, state=TrialState.FAIL)
        second.ask(SPACE)

    assert find_repeats(first) == [8]


def create_study_with_due_control():
    study = create_study()
    run_trials(study, range(8))
    with gpmonitor.watch(study, mlflow=False) as monitor:
        control = monitor.suggest_control_trial()
    assert control is not None
    assert monitor.suggest_control_trial() == control  # also after close()
    return study, control


@pytest.mark.parametrize("method", ["ask", "optimize", "fixed"])
def test_control_stays_inside_a_narrowed_search_space(method):
    study, control = create_study_with_due_control()
    high = 0.99 * control["a"]
    space = SPACE | {"a": optuna.distributions.FloatDistribution(0, high)}
    if method == "fixed":
        study.sampler = optuna.samplers.PartialFixedSampler({"a": high}, study.sampler)

    def measure_narrowed(trial):
        a = trial.suggest_float("a", 0, 1 if method == "fixed" else high)
        return evaluate_hill(np.array([a, trial.suggest_float("b", 0, 1)]))

    with gpmonitor.watch(study, mlflow=False, control_trials=True) as monitor:
        for _ in range(8):
            if method == "ask":
                trial = study.ask(space)
                study.tell(trial, measure_narrowed(trial))
            else:
                study.optimize(measure_narrowed, 1)

    assert all(trial.params["a"] <= high for trial in study.trials[8:])
    labeled = [t.number for t in study.trials if t.user_attrs.get(CONTROL_KEY) is not None]
    assert labeled == find_repeats(study) != []
    assert not get_monitor_errors(monitor)


@pytest.mark.parametrize(
    ("low", "high", "log"), [(0, 1, False), (300, 310, False), (1e-5, 1, True)]
)
def test_a_repeat_at_the_printed_settings_clears_an_outlier(low, high, log):
    space = dict.fromkeys("ab", optuna.distributions.FloatDistribution(low, high, log=log))
    points = low * (high / low) ** POINTS if log else low + (high - low) * POINTS
    study = create_study()

    def run_trial(params, value):
        study.enqueue_trial(params)
        study.tell(study.ask(space), value)

    for point, value in zip(points[:29].tolist(), VALUES, strict=False):
        run_trial(dict(zip("ab", point, strict=True)), value)
    with gpmonitor.watch(study, mlflow=False) as monitor:
        run_trial(dict(zip("ab", points[29].tolist(), strict=True)), VALUES[29] - 150)
        (alert,) = [alert for alert in monitor.alerts if alert.rule == "outlier"]
        printed = re.findall(r"\b([ab]) = ([\d.e+-]*\d)", alert.message)
        run_trial({name: float(text) for name, text in printed}, VALUES[29] - 150)

    assert study.trials[30].params != study.trials[29].params
    (discontinuity,) = [alert for alert in monitor.alerts if alert.rule == "discontinuity"]
    assert discontinuity.trials == (29, 30) and "outlier" not in get_open_rules(monitor)
