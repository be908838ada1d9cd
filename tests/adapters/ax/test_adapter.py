import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig
from ax.api.protocols.metric import IMetric
from ax.api.protocols.runner import IRunner
from ax.api.types import TParameterization
from ax.core.trial_status import TrialStatus

import gpmonitor
from tests.helpers.hosts import (
    MIXED_SPACE,
    compute_brute_force_loo,
    compute_cost,
    get_monitor_errors,
    get_process_state,
    make_client,
    predict_with_ax,
    run_client,
    seed_everything,
)


class Runner(IRunner):
    def run_trial(self, trial_index, parameterization: TParameterization):
        return {"cost": compute_cost(parameterization)}

    def poll_trial(self, trial_index, trial_metadata):
        return TrialStatus.FAILED if trial_index == 3 else TrialStatus.COMPLETED


class Cost(IMetric):
    def fetch(self, trial_index, trial_metadata):
        return 0, trial_metadata["cost"]


def make_automated_client():
    client = make_client()
    client.configure_runner(Runner())
    client.configure_metrics([Cost("cost")])
    return client


def test_the_campaign_and_the_process_are_unchanged():
    def run_campaign(monitored):
        seed_everything()
        client = make_client()
        monitor = gpmonitor.watch(client) if monitored else None
        suggested = run_client(client, 7)
        if monitor:
            monitor.close()
            assert not get_monitor_errors(monitor)
            assert list(monitor.history().source) == ["shadow"] * 5 + ["host"] * 2
        return suggested, get_process_state()

    run_client(make_client(), 6)  # Ax's own lazy imports add warning filters
    assert run_campaign(monitored=True) == run_campaign(monitored=False)


def test_a_watched_client_saves_and_copies_as_before():
    client = make_client()
    monitor = gpmonitor.watch(client, mlflow=False)
    run_client(client, 3)
    client.save_to_json_file("client.json")
    assert b"gpmonitor" not in pickle.dumps(client)
    loaded = Client.load_from_json_file("client.json")
    assert loaded._experiment == client._experiment
    for client_copy in (loaded, copy.deepcopy(client), pickle.loads(pickle.dumps(client))):
        run_client(client_copy, 1)
        assert len(client_copy._experiment.trials) == 4
    assert len(client._experiment.trials) == len(monitor.history()) == 3


def test_forecasts_and_loo_match_ax_in_user_units():
    client = make_client(parameters=MIXED_SPACE, initialization_budget=8)
    run_client(client, 8)
    shadow = gpmonitor.diagnose(client).outcomes["cost"]
    monitor = gpmonitor.watch(client, mlflow=False)
    (point,) = run_client(client, 1)
    host = monitor.latest.outcomes["cost"]
    forecast = host.metrics["forecast_mean"], host.metrics["forecast_sd"]
    assert forecast == pytest.approx(predict_with_ax(client, point, "cost"), abs=1e-8)
    assert (shadow.source, host.source) == ("shadow", "host")
    pd.testing.assert_frame_equal(shadow.loo, host.loo, atol=1e-5)
    assert set(host.importance) == {"x", "rate", "solvent"}
    assert sum(host.importance.values()) == pytest.approx(1)
    assert "acquisition_value" in host.metrics

    adapter = client._generation_strategy.adapter
    model, scaling = adapter.generator.surrogate.model, adapter.transforms["StandardizeY"]
    prior = model.likelihood(model.forward(model.train_inputs[0]))
    mean, covariance = prior.mean.detach().numpy(), prior.covariance_matrix.detach().numpy()
    means, sds = compute_brute_force_loo(covariance, model.train_targets.numpy() - mean)
    shift, scale = scaling.Ymean["cost"], scaling.Ystd["cost"]
    np.testing.assert_allclose(host.loo["mean"], (means + mean) * scale + shift, atol=1e-8)
    np.testing.assert_allclose(host.loo["sd"], sds * scale, atol=1e-8)


def test_several_objectives_a_constraint_known_noise_and_a_missing_metric():
    def evaluate_point(point):
        results = {"cost": (compute_cost(point), 0.5), "benefit": 3 * point["x"]}
        return results | {"heat": (20 + 4 * point["x"], 0.1)}

    client = make_client("-cost, benefit", ["heat <= 22"])
    client.configure_tracking_metrics(["color"])
    run_client(client, 4, lambda point: evaluate_point(point) | {"color": point["x"] ** 2})
    run_client(client, 1, evaluate_point)
    monitor = gpmonitor.watch(client, mlflow=False)
    (point,) = run_client(client, 1, evaluate_point)
    outcomes = monitor.latest.outcomes
    assert not get_monitor_errors(monitor)
    assert {name: o.n_train for name, o in outcomes.items()} == (
        {"cost": 5, "benefit": 5, "color": 4, "heat": 5}
    )
    for name in ("cost", "benefit"):
        forecast = outcomes[name].metrics["forecast_mean"], outcomes[name].metrics["forecast_sd"]
        assert forecast == pytest.approx(predict_with_ax(client, point, name), abs=1e-6)
    assert outcomes["cost"].metrics["noise_sd"] == pytest.approx(0.5)
    assert outcomes["heat"].metrics["forecast_mean"] == pytest.approx(20 + 4 * point["x"], abs=1.5)
    assert "non-linear" in outcomes["heat"].unavailable["noise_sd"]
    table = client.summarize()
    assert outcomes["cost"].metrics["best_value"] == table.cost[table.heat <= 22].min()


def test_attached_trials_batches_failures_and_a_clipped_value():
    client = make_client()
    monitor = gpmonitor.watch(client, mlflow=False)
    for x in np.linspace(-2, 2, 7):
        point = {"x": float(x), "rate": float(10 ** -abs(x))}
        client.complete_trial(
            client.attach_trial(point), {"cost": 900 if x == 0 else compute_cost(point)}
        )
    run_client(client, 1)  # the center of the space
    batch = client.get_next_trials(3)
    client.mark_trial_failed(9)
    for index in (10, 8):
        client.complete_trial(index, {"cost": compute_cost(batch[index])})
    history = monitor.history().set_index("step")
    assert not get_monitor_errors(monitor)
    assert list(history.index) == list(range(11))
    assert list(history.n_train[8:]) == [8, 8, 8]
    assert list(history.forecast_z[8:].notna()) == [True, False, True]
    last = monitor.latest.outcomes["cost"]
    assert last.metrics["n_clipped"] == 1
    assert last.loo.observed[3] == 900


def test_run_trials_is_tracked_and_unchanged():
    def run_campaign(monitored):
        seed_everything()
        client = make_automated_client()
        monitor = gpmonitor.watch(client, mlflow=False) if monitored else None
        client.run_trials(max_trials=8, initial_seconds_between_polls=0)
        return monitor, [trial.arm.parameters for trial in client._experiment.trials.values()]

    monitor, suggested = run_campaign(monitored=True)
    assert suggested == run_campaign(monitored=False)[1]
    history = monitor.history()
    assert not get_monitor_errors(monitor)
    assert list(history.step) == list(range(8))
    assert list(history.observed.isna()) == [step == 3 for step in range(8)]
    assert history.source.iloc[-1] == "host"
    assert history.forecast_z[4:].notna().all()


def test_stop_on_ends_run_trials_cleanly():
    client = make_automated_client()
    rule = gpmonitor.Threshold("observed", above=0, min_points=2, name="halt")
    monitor = gpmonitor.watch(client, mlflow=False, rules=[rule], stop_on="halt")
    client.run_trials(max_trials=20, initial_seconds_between_polls=0)
    assert monitor.should_stop
    assert [trial.status.name for trial in client._experiment.trials.values()] == ["COMPLETED"] * 3


def test_a_strategy_with_no_gp_gets_one_alert():
    client = make_client(method="random_search")
    with gpmonitor.watch(client, mlflow=False) as monitor:
        run_client(client, 4)
    assert [alert.rule for alert in monitor.alerts] == ["no_gp"]


def test_invalid_options_are_rejected_at_attach_time():
    client = make_client()
    with pytest.raises(ValueError, match=r"Unknown outcome 'cots'.*cost"):
        gpmonitor.watch(client, rules=gpmonitor.Threshold("loo_r2", below=0, outcome="cots"))
    with pytest.raises(TypeError, match="only for raw models"):
        gpmonitor.watch(client, minimize=True)
    assert "complete_trial" not in vars(client)


def test_best_value_satisfies_a_constraint_relative_to_the_baseline():
    client = make_client(constraints=["purity >= 0.95 * baseline"])
    with gpmonitor.watch(client, mlflow=False) as monitor:
        index = client.attach_baseline({"x": 0.0, "rate": 0.1})
        client.complete_trial(index, {"cost": 10, "purity": 80})
        for x, price, purity in [(1.0, 5, 75.9), (-1.0, 7, 76.1)]:
            index = client.attach_trial({"x": x, "rate": 0.1})
            client.complete_trial(index, {"cost": price, "purity": purity})
    assert list(monitor.history().query("outcome == 'cost'").best_value) == [10, 10, 7]


def test_dependent_parameters_are_forecast_as_ax_predicts_them():
    branches = {"dry": ["x"], "wet": ["rate"]}
    process = ChoiceParameterConfig("process", list(branches), "str", dependent_parameters=branches)
    client = make_client(parameters=[process, *MIXED_SPACE[:2]])
    with gpmonitor.watch(client, mlflow=False) as monitor:
        run_client(client, 6, lambda p: {"cost": p.get("x", 0) ** 2 + p.get("rate", 0)})
        trial = client._experiment.trials[5]
        full = trial._get_candidate_metadata(trial.arm.name)["full_parameterization"]
        mean, sd = predict_with_ax(client, full, "cost")
    last = monitor.history().iloc[-1]
    assert not get_monitor_errors(monitor) and last.source == "host"
    assert last.forecast_z == pytest.approx((last.observed - mean) / sd, rel=1e-6)
    assert monitor.history().forecast_z[2:].notna().all()


def test_infinite_startup_result_is_reported_as_outlier():
    client, values = make_client(initialization_budget=9), iter([1, 2, 3, float("inf"), 4, 5])
    with gpmonitor.watch(client, mlflow=False) as monitor:
        run_client(client, 6, lambda point: {"cost": next(values)})
    assert [(a.rule, a.trials) for a in monitor.alerts if a.severity != "info"] == [
        ("outlier", (3,))
    ]
