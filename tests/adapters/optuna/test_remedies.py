"""Follows each piece of advice in the middle of a study that is stored in SQLite."""

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution

import gpmonitor
from tests.helpers.alerts import evaluate_hill, sample_inputs
from tests.helpers.remedies import (
    RIPPLE_BOUNDS,
    OptunaCampaign,
    assert_healthy,
    make_boundary_history,
    make_faulty_history,
    make_noisy_pairs,
    measure_ripple,
    measure_slope,
    register_advice,
    run_snippet,
    to_parameters,
)


def repeat_trial(campaign, alert, number, measure):
    run_snippet(alert, "enqueue_trial", study=campaign.host, number=number)
    campaign.run_trials(measure, 1)
    assert campaign.host.trials[-1].params == campaign.host.trials[number].params
    return campaign.host.trials[-1].value - campaign.host.trials[number].value


def change_range(campaign, alert, name, low, high):
    bounds = campaign.bounds | {name: (low, high)}
    changed = OptunaCampaign([], [], bounds, name=f"new range of {name}")
    names = {"optuna": optuna, "name": name, "distribution": FloatDistribution(low, high)}
    run_snippet(alert, "add_trials", study=campaign.host, new_study=changed.host, **names)
    changed.reload()
    return changed


@register_advice("Optuna", "outlier", "drift", "noise_increase")
@pytest.mark.parametrize(
    ("rule", "repair"),
    [
        ("outlier", "exclude_trials"),
        ("drift", "correct_trials"),
        ("noise_increase", "exclude_trials"),
    ],
)
def test_repeating_and_repairing_faulty_trials(rule, repair):
    x, y, correct = make_faulty_history(rule)
    campaign = OptunaCampaign(x, y)
    alert = campaign.trigger_alert(rule)
    number = alert.trials[-1]
    difference = repeat_trial(campaign, alert, number, evaluate_hill)
    assert difference == pytest.approx(correct[number] - y[number], abs=4)
    with gpmonitor.watch(campaign.host, mlflow=False) as monitor:
        values = {number: correct[number] for number in alert.trials}
        campaign.host = run_snippet(alert, repair, monitor=monitor, values=values)["study"]
    campaign.reload()
    campaign.run_trials(evaluate_hill)
    failed = [trial.number for trial in campaign.host.trials if trial.state.name == "FAIL"]
    assert failed == (list(alert.trials) if repair == "exclude_trials" else [])
    assert assert_healthy(campaign.host, rule).verdict == "trust"


@register_advice("Optuna", "noise_mismatch", "overconfident")
@pytest.mark.parametrize(("rule", "offset"), [("noise_mismatch", 0), ("overconfident", 1e-5)])
def test_fitting_the_noise(rule, offset):
    campaign = OptunaCampaign(*make_noisy_pairs(offset), deterministic_objective=True)
    alert = campaign.trigger_alert(rule, mute=["fit_failed", "outlier"])
    run_snippet(alert, "GPSampler(", study=campaign.host, optuna=optuna, options={"seed": 0})
    campaign.run_trials(evaluate_hill)
    outcome = assert_healthy(campaign.host, rule, "repeating")  # The history has near-duplicates.
    assert outcome.metrics["noise_sd"] == pytest.approx(6, rel=0.5)


@register_advice("Optuna", "at_boundary")
def test_widening_a_range():
    campaign = OptunaCampaign(*make_boundary_history())
    widened = change_range(campaign, campaign.trigger_alert("at_boundary"), "a", 0, 2)
    widened.run_trials(measure_slope, 3)
    assert widened.host.best_params["a"] > 1.1
    assert set(assert_healthy(widened.host, "at_boundary").importance) == {"a", "b"}


def make_failing_campaign(error):
    x = np.r_[sample_inputs(16)[0] * [0.8, 1], [[1, 0.5]] * 5]
    return OptunaCampaign(x, [*measure_slope(x[:16]), *[error] * 5])


@register_advice("Optuna", "failure_streak", "repeating")
@pytest.mark.parametrize(
    ("rule", "error"), [("failure_streak", RuntimeError), ("repeating", optuna.TrialPruned)]
)
def test_excluding_a_region_without_results(rule, error):
    campaign = make_failing_campaign(error)
    narrowed = change_range(campaign, campaign.trigger_alert(rule), "a", 0, 0.8)
    narrowed.run_trials(lambda point: error if point[0] > 0.8 else measure_slope(point))
    assert [trial.state.name for trial in narrowed.host.trials] == ["COMPLETE"] * 18
    assert_healthy(narrowed.host, rule)


def test_returning_the_intermediate_value_instead_of_pruning():
    campaign = make_failing_campaign(optuna.TrialPruned)
    campaign.trigger_alert("repeating")
    points, _ = campaign.run_trials(lambda p: -20.0 if p[0] > 0.8 else measure_slope(p), 3)
    assert points[0, 0] > 0.8
    assert points[1:, 0].min() <= 0.8


def test_changing_a_range_keeps_constraints():
    campaign = OptunaCampaign(*make_boundary_history())
    alert = campaign.trigger_alert("at_boundary")
    constrained = OptunaCampaign([], [], name="constrained")
    for trial in campaign.host.trials:
        trial.set_constraint("heat", trial.params["b"] - 0.9)
        constrained.host.add_trial(trial)
    study = change_range(constrained, alert, "a", 0, 2).host
    trial = study.ask({"a": FloatDistribution(0, 2), "b": FloatDistribution(0, 1)})
    assert trial.params["a"] > 1
    assert [t.constraints for t in study.trials[:-1]] == [
        t.constraints for t in constrained.host.trials
    ]


@register_advice("Optuna", "no_signal")
def test_narrowing_the_ranges_of_a_rough_function():
    x = sample_inputs(40)[0]
    campaign = OptunaCampaign(x, measure_ripple(x))
    alert = campaign.trigger_alert("no_signal")
    assert repeat_trial(campaign, alert, 0, measure_ripple) == 0
    for name, bounds in RIPPLE_BOUNDS.items():
        campaign = change_range(campaign, alert, name, *bounds)
    inside = 0.5 + 0.01 * x[:20]
    campaign.history = list(zip(inside, measure_ripple(inside), strict=True))
    campaign.attach_history()
    campaign.run_trials(measure_ripple, 1)
    assert assert_healthy(campaign.host, "no_signal").verdict == "trust"


@register_advice("Optuna", "constant_outcome")
def test_repairing_a_constant_measurement():
    campaign = OptunaCampaign(sample_inputs(9)[0], np.zeros(9))
    campaign.trigger_alert("constant_outcome")
    _, monitor = campaign.run_trials(evaluate_hill, 3)
    states = [alert.state for alert in monitor.alerts if alert.rule == "constant_outcome"]
    assert states == ["firing", "resolved"]


@register_advice("Optuna", "model_ready")
def test_switching_to_the_model():
    campaign = OptunaCampaign(*sample_inputs(7), n_startup_trials=30)
    campaign.trigger_alert("model_ready")
    campaign.run_trials(evaluate_hill, auto_switch=True)
    assert assert_healthy(campaign.host, "model_ready").source == "host"


@register_advice("Optuna", "converged")
def test_repeating_the_best_trial_of_a_converged_search():
    x = np.r_[sample_inputs(36)[0], [[0.6, 0.4]], [0.6, 0.4] + 0.1 * (sample_inputs(11)[0] - 0.5)]
    campaign = OptunaCampaign(x, evaluate_hill(x) + np.random.default_rng(1).normal(0, 0.5, len(x)))
    (number,) = campaign.trigger_alert("converged").trials
    campaign.host.enqueue_trial(to_parameters(x[number]))
    points, _ = campaign.run_trials(evaluate_hill, 3)
    assert evaluate_hill(points[0]) > evaluate_hill(points[1:]).max() - 1


@register_advice("Optuna", "skewed_outcome")
@pytest.mark.parametrize("sign", [1, -1])
def test_the_code_from_compare_continues_a_stored_study_past_zero(sign, monkeypatch):
    monkeypatch.setattr("gpmonitor.evaluation.cross_validation.FOLDS", 4)

    def measure_log(point):
        return 3 * np.sin(4 * point[..., 0]) + 8 * point[..., 1]

    x = sample_inputs(24)[0]
    campaign = OptunaCampaign(x, sign * np.exp(measure_log(x)), n_startup_trials=7)
    campaign.trigger_alert("skewed_outcome")
    campaign.run_trials(lambda _: RuntimeError, 1)  # binds the sampler to this study
    names = {"study": campaign.host}
    exec(gpmonitor.compare(campaign.host).lines["objective"], names)
    campaign.host, transform = names["study"], names["transform"]
    assert [trial.value for trial in campaign.host.trials] == pytest.approx(sign * measure_log(x))
    assert campaign.host.sampler._n_startup_trials == 7
    campaign.run_trials(lambda point: transform(sign * np.exp(measure_log(point))), 1)
    assert assert_healthy(campaign.host, "skewed_outcome").verdict == "trust"
    later_results = iter([0.0, -sign * 0.5, sign * 3.0])
    campaign.run_trials(lambda _: transform(next(later_results)), 3)
    campaign.reload()
    assert [trial.state.name for trial in campaign.host.trials] == ["COMPLETE"] * 28
