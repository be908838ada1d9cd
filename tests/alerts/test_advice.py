from pathlib import Path

import optuna
import pytest
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

import gpmonitor
from tests.helpers.alerts import get_first_alert
from tests.helpers.hosts import get_monitor_errors, make_client, make_study, run_client


def make_linear_objective(d):
    return lambda trial: sum((i + 1) * trial.suggest_float(f"x{i}", 0, 1) for i in range(d))


def count_startup_trials(objective, n_trials, startup, **options):
    """How many trials the study ran before its sampler first fitted a GP."""
    study, had_model = make_study(startup), []
    monitor = gpmonitor.Monitor(mlflow=False, **options)
    callbacks = [monitor, lambda study, _: had_model.append(bool(study.sampler._gprs_cache_list))]
    study.optimize(objective, n_trials=n_trials, callbacks=callbacks)
    assert not get_monitor_errors(monitor)
    return had_model.count(False), monitor


def test_advice_to_switch_changes_nothing():
    count, monitor = count_startup_trials(make_linear_objective(2), 11, startup=10)
    fired, resolved = (alert for alert in monitor.alerts if alert.rule == "model_ready")
    assert count == 10
    assert (fired.step, fired.severity, resolved.step) == (4, "info", 10)
    assert "Switch to the model now" in fired.message
    assert "plans 5 more" in fired.action


def test_advice_to_keep_filling():
    _, monitor = count_startup_trials(make_linear_objective(8), 4, startup=4)
    assert (
        "Keep filling the space: 4 results in 8" in get_first_alert(monitor, "model_ready").message
    )
    assert "5 more" in get_first_alert(monitor, "model_ready").action


@pytest.mark.parametrize(("d", "expected"), [(2, 5), (10, 11)])
def test_optuna_switches_earlier_and_later_than_its_default(d, expected):
    count, monitor = count_startup_trials(
        make_linear_objective(d), expected + 1, startup=10, auto_switch=True
    )
    assert count == expected
    assert get_first_alert(monitor, "model_ready").step == expected - 1


def test_it_fills_for_as_long_as_the_results_are_constant():
    def objective(trial):
        return trial.suggest_float("x", 0, 1) * (trial.number >= 11)

    assert count_startup_trials(objective, 13, startup=10, auto_switch=True)[0] == 12


def test_a_study_that_is_loaded_again_keeps_filling():
    storage = optuna.storages.InMemoryStorage()
    for _ in range(3):
        study = make_study(10, storage=storage, study_name="wide", load_if_exists=True)
        study.sampler.reseed_rng()
        with gpmonitor.watch(study, auto_switch=True, mlflow=False) as monitor:
            study.optimize(make_linear_objective(16), n_trials=6)
    assert list(monitor.history().source) == ["shadow"] * 17 + ["host"]


def make_cube_client(d, **strategy):
    parameters = [RangeParameterConfig(f"x{i}", (0.0, 1.0), "float") for i in range(d)]
    return make_client(parameters=parameters, **strategy)


def compute_cost(point):
    return {"cost": sum(value**2 for value in point.values())}


def get_node_names(client):
    trials = client._experiment.trials.values()
    return [trial.generator_runs[0]._generation_node_name for trial in trials]


@pytest.mark.parametrize(("d", "budget", "expected"), [(2, 12, 5), (5, 3, 6)])
def test_ax_switches_earlier_and_later_than_planned(d, budget, expected):
    client = make_cube_client(d, initialization_budget=budget)
    monitor = gpmonitor.watch(client, auto_switch=True, mlflow=False)
    run_client(client, expected + 1, compute_cost)
    assert get_node_names(client).index("MBM") == expected
    assert not get_monitor_errors(monitor)


def test_a_saved_client_loads_without_gpmonitor_and_watching_restores_the_switch():
    client = make_cube_client(2)
    with gpmonitor.watch(client, auto_switch=True, mlflow=False):
        run_client(client, 5, lambda point: {"cost": 1.0})
        client.save_to_json_file("client.json")
    # Ax's JSON names each class that it needs in order to load.
    assert "gpmonitor" not in Path("client.json").read_text()
    client = Client.load_from_json_file("client.json")
    gpmonitor.watch(client, auto_switch=True, mlflow=False)
    run_client(client, 2, lambda point: {"cost": 1.0})
    run_client(client, 2, compute_cost)
    assert get_node_names(client).index("MBM") == 8


def test_auto_switch_takes_only_true_or_false():
    with pytest.raises(TypeError, match="auto_switch must be True or False"):
        gpmonitor.Monitor(auto_switch="no")
