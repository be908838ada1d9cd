import copy
import pickle

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from optuna._gp.search_space import SearchSpace
from optuna.distributions import FloatDistribution
from sklearn.metrics import r2_score

import gpmonitor
from tests.helpers.hosts import (
    compute_brute_force_loo,
    evaluate_mixed_space,
    evaluate_quadratic,
    get_monitor_errors,
    get_process_state,
    make_study,
    seed_everything,
)


def ask_and_tell(study, evaluate_trial, count):
    for _ in range(count):
        trial = study.ask()
        study.tell(trial, evaluate_trial(trial))


def predict_with_sampler(study, trial, index=0):
    """Return the sampler's predictive mean and SD in user units. Call it right after `trial`."""
    model = study.sampler._gprs_cache_list[index]
    space = {name: d for name, d in sorted(trial.distributions.items()) if not d.single()}
    x = SearchSpace(space).get_normalized_params([trial])
    mean, variance = (t.item() for t in model.posterior(torch.from_numpy(x)))
    training_data = np.array([t.values[index] for t in study.trials[: trial.number] if t.values])
    sign = 1 if study.directions[index].name == "MAXIMIZE" else -1
    sd = np.sqrt(variance + model.noise_var.item())
    return training_data.mean() + sign * training_data.std() * mean, training_data.std() * sd


@pytest.mark.parametrize("mode", ["callback", "watch", "ask and tell"])
def test_the_campaign_and_the_process_are_unchanged(mode):
    def run_campaign(monitored):
        seed_everything()
        study, callbacks = make_study(), []
        if monitored:
            monitor = gpmonitor.Monitor() if mode == "callback" else gpmonitor.watch(study)
            callbacks = [monitor] if mode == "callback" else []
        if mode == "ask and tell":
            ask_and_tell(study, evaluate_mixed_space, 9)
        else:
            study.optimize(evaluate_mixed_space, n_trials=9, callbacks=callbacks)
        if monitored:
            monitor.close()
            assert not get_monitor_errors(monitor)
            assert len(monitor.history()) == 9
        trials = [(t.params, t.values, t.system_attrs, t.user_attrs) for t in study.trials]
        return trials, study.user_attrs, get_process_state()

    run_campaign(monitored=False)  # Optuna's own lazy imports add warning filters
    assert run_campaign(monitored=True) == run_campaign(monitored=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_copy_of_watched_study_is_not_watched(clone):
    study = make_study()
    with gpmonitor.watch(study, mlflow=False) as monitor:
        study.optimize(evaluate_quadratic, n_trials=7)
        assert b"gpmonitor" not in pickle.dumps(study)
        study_copy = clone(study)
        ask_and_tell(study_copy, evaluate_quadratic, 1)
        assert len(study.trials) == len(monitor.history()) == 7
        ask_and_tell(study, evaluate_quadratic, 1)
        assert study_copy.trials[7].params == study.trials[7].params
    assert not {"ask", "tell", "optimize"} & vars(study).keys()


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_forecasts_and_loo_match_the_sampler(direction):
    study, monitor, expected = make_study(direction=direction), gpmonitor.Monitor(mlflow=False), []

    def record_forecast(study, trial):
        if trial.number >= 5:
            expected.append(predict_with_sampler(study, trial))

    study.optimize(evaluate_mixed_space, n_trials=10, callbacks=[monitor, record_forecast])
    history, (means, sds) = monitor.history(), np.array(expected).T
    assert list(history.source) == ["shadow"] * 5 + ["host"] * 5
    assert list(history.n_train) == list(range(10))
    np.testing.assert_allclose(history.forecast_mean[5:], means, atol=1e-8)
    np.testing.assert_allclose(history.forecast_sd[5:], sds, atol=1e-8)
    np.testing.assert_allclose(history.forecast_z[5:], (history.observed[5:] - means) / sds)

    model, values = study.sampler._gprs_cache_list[0], history.observed[:9].to_numpy()
    covariance = model.kernel(
        model._X_train, model._X_train
    ).detach().numpy() + model.noise_var.item() * np.eye(9)
    means, sds = compute_brute_force_loo(covariance * values.var(), values - values.mean())
    diagnosis = monitor.latest.outcomes["objective"]
    np.testing.assert_allclose(diagnosis.loo["mean"], means + values.mean(), atol=1e-8)
    np.testing.assert_allclose(diagnosis.loo["sd"], sds, atol=1e-8)
    assert diagnosis.metrics["loo_r2"] == pytest.approx(r2_score(values, means + values.mean()))
    assert set(diagnosis.importance) == {"x", "rate", "layers", "dose", "solvent"}
    best = min if direction == "minimize" else max
    assert diagnosis.metrics["best_value"] == best(history.observed) == study.best_value


def test_shadow_model_matches_the_next_sampler_fit():
    study = make_study(startup=8)
    study.optimize(evaluate_mixed_space, n_trials=8)
    shadow = gpmonitor.diagnose(study).outcomes["objective"]
    study.optimize(evaluate_mixed_space, n_trials=1)
    host = gpmonitor.diagnose(study).outcomes["objective"]
    assert (shadow.source, host.source) == ("shadow", "host")
    pd.testing.assert_frame_equal(shadow.loo, host.loo, atol=1e-6)


def test_closing_counts_the_last_trial_without_adding_a_step():
    with gpmonitor.Monitor(mlflow=False) as monitor:
        make_study().optimize(evaluate_quadratic, n_trials=7, callbacks=[monitor])
        assert monitor.latest.outcomes["objective"].n_train == 6
    assert list(monitor.latest.outcomes["objective"].loo.trial) == list(range(7))
    assert list(monitor.history().step) == list(range(7))


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="named from Optuna 5")
def test_objectives_and_constraints_are_outcomes_under_their_own_names():
    def evaluate_trial(trial):
        value = evaluate_quadratic(trial)
        trial.set_constraint("heat", trial.params["y"] - 6)
        return value, trial.params["x"] * trial.params["y"]

    study = make_study(directions=["minimize", "maximize"])
    study.set_metric_names(["cost", "gain"])
    monitor = gpmonitor.Monitor(mlflow=False)
    study.optimize(evaluate_trial, n_trials=8, callbacks=[monitor])
    outcomes, last = monitor.latest.outcomes, study.trials[-1]
    assert [(name, o.source) for name, o in outcomes.items()] == [
        (name, "host") for name in ("cost", "gain", "heat")
    ]
    for index, name in enumerate(["cost", "gain"]):
        metrics = outcomes[name].metrics
        forecast = metrics["forecast_mean"], metrics["forecast_sd"]
        assert forecast == pytest.approx(predict_with_sampler(study, last, index))
    assert outcomes["heat"].metrics["forecast_mean"] == pytest.approx(last.params["y"] - 6, abs=0.5)
    feasible = [t.values[0] for t in study.trials if t.params["y"] <= 6]
    assert outcomes["cost"].metrics["best_value"] == min(feasible)
    assert "best_value" in outcomes["heat"].unavailable


def test_a_constraints_function_gives_an_outcome():
    options = {"seed": 0, "n_startup_trials": 5, "constraints_func": lambda t: [t.params["y"] - 6]}
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(**options))
    study.optimize(
        evaluate_quadratic, n_trials=8, callbacks=[monitor := gpmonitor.Monitor(mlflow=False)]
    )
    constraint = monitor.latest.outcomes["constraint_0"]
    assert constraint.source == "host"
    assert constraint.metrics["observed"] == study.trials[-1].params["y"] - 6


def test_pruned_failed_enqueued_and_infinite_trials():
    def evaluate_trial(trial):
        value = evaluate_quadratic(trial)
        if trial.number == 6:
            raise optuna.TrialPruned
        if trial.number == 7:
            raise RuntimeError
        return np.inf if trial.number == 10 else value

    study, monitor = make_study(), gpmonitor.Monitor(mlflow=False)
    study.optimize(evaluate_trial, n_trials=9, callbacks=[monitor], catch=RuntimeError)
    study.enqueue_trial({"x": 0.0, "y": 1.0})
    study.optimize(evaluate_trial, n_trials=3, callbacks=[monitor])
    history = monitor.history().set_index("step")
    assert not get_monitor_errors(monitor)
    assert list(history.index[history.forecast_z.isna()])[-3:] == [6, 7, 10]
    assert history.n_train[9] == 6  # an enqueued trial causes no refit
    last = monitor.latest.outcomes["objective"]
    assert list(last.loo.trial) == [0, 1, 2, 3, 4, 5, 8, 9, 10]
    assert "trial 10" in last.unavailable["log_marginal_likelihood"]
    assert np.isfinite(list(last.metrics.values())).all()


def test_out_of_order_results_are_scored_by_the_proposing_model():
    study = make_study()
    monitor = gpmonitor.watch(study, mlflow=False)
    ask_and_tell(study, evaluate_quadratic, 6)
    delayed_trial = study.ask()
    value = evaluate_quadratic(delayed_trial)
    ask_and_tell(study, evaluate_quadratic, 2)
    study.tell(delayed_trial, value)
    assert list(monitor.history().n_train[6:]) == [6, 6, 7]


def test_threads_never_score_a_trial_with_a_model_trained_on_it():
    study, training_data = make_study(), {}
    monitor = gpmonitor.Monitor(mlflow=False)

    def record_training_trials(study, trial):
        with monitor._lock:
            monitor(study, trial)
            training_data[trial.number] = set(monitor.latest.outcomes["objective"].loo.trial)

    study.optimize(evaluate_quadratic, n_trials=15, n_jobs=3, callbacks=[record_training_trials])
    assert not get_monitor_errors(monitor)
    assert list(monitor.history().step) == list(range(15))
    assert monitor.history().forecast_z[8:].notna().all()
    assert not [number for number, trials in training_data.items() if number in trials]


def test_conditional_space_is_evaluated_on_shared_parameters():
    def evaluate_trial(trial):
        value = evaluate_quadratic(trial)
        if trial.suggest_categorical("extra", [False, True]):
            value += trial.suggest_float("amount", 0, 1)
        return value

    monitor = gpmonitor.Monitor(mlflow=False)
    make_study().optimize(evaluate_trial, n_trials=9, callbacks=[monitor])
    assert not get_monitor_errors(monitor)
    assert monitor.latest.outcomes["objective"].source == "host"
    assert set(monitor.latest.outcomes["objective"].importance) == {"x", "y", "extra"}


def test_hyperband_with_one_model_per_bracket():
    def evaluate_trial(trial):
        value = evaluate_quadratic(trial)
        for epoch in range(9):
            trial.report(value + 9 - epoch, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    pruner = optuna.pruners.HyperbandPruner(max_resource=9)
    study = make_study(startup=3, pruner=pruner, study_name="brackets")
    monitor = gpmonitor.Monitor(mlflow=False)
    study.optimize(evaluate_trial, n_trials=24, callbacks=[monitor])
    history = monitor.history()
    assert not get_monitor_errors(monitor)
    assert list(history.step) == list(range(24))
    assert (history.source == "host").sum() >= 5


def test_the_default_sampler_gets_one_no_gp_alert():
    monitor = gpmonitor.Monitor(mlflow=False)
    optuna.create_study().optimize(evaluate_quadratic, n_trials=12, callbacks=[monitor])
    monitor.close()
    (alert,) = monitor.alerts
    assert alert.rule == "no_gp"
    assert "TPESampler" in alert.message
    assert "GPSampler()" in alert.action
    assert monitor.history().best_value.notna().all()


def test_a_hold_out_set_is_matched_by_name():
    study = make_study()
    study.optimize(evaluate_quadratic, n_trials=8)
    points = pd.DataFrame({"y": [1.0, 5.0, 9.0, 2.0], "x": [0.0, -1.0, 1.5, 0.3]})
    space = {"x": FloatDistribution(-2, 2), "y": FloatDistribution(0, 10)}
    true_values = [
        evaluate_quadratic(optuna.trial.FixedTrial(point)) for point in points.to_dict("records")
    ]
    forecasts = []
    for point in points.to_dict("records"):
        trial = optuna.trial.create_trial(params=point, distributions=space, value=0)
        trial.number = 7
        forecasts.append(predict_with_sampler(study, trial)[0])
    metrics = gpmonitor.diagnose(study, test=(points, true_values)).outcomes["objective"].metrics
    assert metrics["test_r2"] == pytest.approx(r2_score(true_values, forecasts))
    with pytest.raises(ValueError, match="bare array"):
        gpmonitor.watch(study, test=(points.to_numpy(), true_values))
    with pytest.raises(ValueError, match="lacks x"):
        gpmonitor.watch(study, test=(points[["y"]], true_values))


def test_changing_every_range_is_one_alert_and_loses_no_step():
    study = make_study()
    with gpmonitor.watch(study, mlflow=False, mute="model_ready") as monitor:
        study.optimize(evaluate_quadratic, n_trials=8)
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=8)
        assert list(monitor.history().step) == list(range(16))
    assert [(alert.rule, alert.state) for alert in monitor.alerts] == [("no_gp", "firing")]
    assert monitor.latest.outcomes["objective"].verdict is None
    audit = gpmonitor.audit(study, mute="model_ready")
    assert len(audit.history()) == 16 and not audit.alerts


def test_closing_does_not_resolve_no_gp():
    with gpmonitor.Monitor(mlflow=False) as monitor:
        optuna.create_study().optimize(evaluate_quadratic, n_trials=1, callbacks=[monitor])
    assert [(alert.rule, alert.state) for alert in monitor.alerts] == [("no_gp", "firing")]


def test_a_callback_on_a_watched_study_keeps_its_own_options():
    study, received = make_study(), []
    rule = gpmonitor.Threshold("observed", above=0, min_points=6, name="halt")
    second = gpmonitor.Monitor(mlflow=False, rules=rule, stop_on="halt", notify=received.append)
    with gpmonitor.watch(study, mlflow=False) as first, second:
        study.optimize(evaluate_quadratic, n_trials=20, callbacks=[second])
    assert len(study.trials) == 7
    assert received == first.alerts
    assert [alert.state for alert in received if alert.rule == "halt"] == ["firing"]
