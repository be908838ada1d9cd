"""Follows each piece of advice in the middle of an Ax campaign that is saved and reloaded."""

import math
import re

import numpy as np
import pytest

import gpmonitor
from gpmonitor.comparison.toolkit import LOG, CannotChangeError, Kernel, ModelConfig
from tests.helpers.alerts import evaluate_hill, sample_inputs
from tests.helpers.comparison import get_toolkit, make_ax_client, sample_data
from tests.helpers.remedies import (
    RIPPLE_BOUNDS,
    UNIT_BOUNDS,
    AxCampaign,
    assert_healthy,
    make_boundary_history,
    make_faulty_history,
    make_noisy_pairs,
    make_noisy_region_history,
    measure_ripple,
    measure_slope,
    register_advice,
    run_snippet,
    to_parameters,
)


def repeat_trial(campaign, alert, point, value):
    names = run_snippet(
        alert, "= client.attach_trial", client=campaign.host, parameters=to_parameters(point)
    )
    campaign.finish_trial(names["trial_index"], value)


def replace_results(campaign, alert, values):
    corrected = {index: {"gain": value} for index, value in values}
    run_snippet(alert, "attach_data", client=campaign.host, corrected=corrected)
    campaign.reload()


def change_space(alert, x, y, **space):
    changed = AxCampaign([], [], **space)
    pairs = [(to_parameters(point), {"gain": value}) for point, value in zip(x, y, strict=True)]
    run_snippet(alert, "new_client", new_client=changed.host, results=pairs)
    changed.reload()
    return changed


@register_advice("Ax", "outlier", "drift", "noise_increase")
@pytest.mark.parametrize(("rule", "sem"), [("outlier", 1.0), ("drift", 0), ("noise_increase", 0)])
def test_repeating_and_correcting_faulty_trials(rule, sem):
    def to_result(value):
        return (float(value), sem) if sem else float(value)

    x, y, correct = make_faulty_history(rule)
    campaign = AxCampaign(x, map(to_result, y))
    alert = campaign.trigger_alert(rule)
    repeat_trial(campaign, alert, x[alert.trials[0]], to_result(evaluate_hill(x[alert.trials[0]])))
    repair = "exclude_trials" if rule == "noise_increase" else "correct_trials"
    with gpmonitor.watch(campaign.host, mlflow=False) as monitor:
        values = {index: {"gain": correct[index]} for index in alert.trials}
        run_snippet(alert, repair, monitor=monitor, values=values)
    campaign.reload()
    train_count = len(x) + 1 - (len(alert.trials) if repair == "exclude_trials" else 0)
    campaign.run_trials(lambda point: to_result(evaluate_hill(point)))
    outcome = assert_healthy(campaign.host, rule)
    assert (outcome.verdict, outcome.source, outcome.n_train) == ("trust", "host", train_count)


@register_advice("Ax", "noise_mismatch", "overconfident")
@pytest.mark.parametrize(
    ("rule", "offset", "sem"), [("noise_mismatch", 0, 6.0), ("overconfident", 1e-5, None)]
)
def test_changing_the_noise(rule, offset, sem):
    def to_result(value):
        return (float(value), sem) if sem else float(value)

    x, y = make_noisy_pairs(offset)
    campaign = AxCampaign(x, [(value, 0.1) for value in y.tolist()])
    alert = campaign.trigger_alert(rule, mute={"noise_mismatch"} - {rule})
    replace_results(campaign, alert, enumerate(map(to_result, y)))
    campaign.run_trials(lambda point: to_result(evaluate_hill(point)))
    outcome = assert_healthy(campaign.host, rule, "repeating")  # The history has near-duplicates.
    assert outcome.metrics["noise_sd"] == pytest.approx(6, rel=0.5)


@register_advice("Ax", "noise_mismatch/region")
def test_stating_the_noise_of_a_noisy_region():
    x, y, noise_sds = make_noisy_region_history()
    campaign = AxCampaign(x, y.tolist())
    alert = campaign.trigger_alert("noise_mismatch")
    replace_results(campaign, alert, enumerate(zip(y.tolist(), noise_sds.tolist(), strict=True)))
    point = x[alert.trials[0]]
    repeat_trial(campaign, alert, point, (float(evaluate_hill(point)), 70.0))
    points, _ = campaign.run_trials(lambda point: (float(evaluate_hill(point)), 1.0))
    assert evaluate_hill(points[0]) > 90
    assert_healthy(campaign.host, "noise_mismatch")


@register_advice("Ax", "at_boundary")
def test_widening_a_range():
    x, y = make_boundary_history()
    alert = AxCampaign(x, y).trigger_alert("at_boundary")
    widened = change_space(alert, x, y, bounds=UNIT_BOUNDS | {"a": (0.0, 2.0)})
    points, _ = widened.run_trials(lambda point: float(measure_slope(point)))
    assert measure_slope(points[0]) > y.max()
    assert_healthy(widened.host, "at_boundary")


@register_advice("Ax", "failure_streak")
def test_excluding_a_failing_region():
    x = np.r_[sample_inputs(12)[0] * 0.6, [[1, 0.5]] * 4]
    y = measure_slope(x[:12])
    alert = AxCampaign(x, [*y, *[None] * 4]).trigger_alert("failure_streak")
    narrowed = change_space(alert, x[:12], y, parameter_constraints=["a + b <= 1.2"])
    narrowed.run_trials(lambda p: None if p.sum() > 1.25 else float(measure_slope(p)))
    assert set(narrowed.host.summarize().trial_status) == {"COMPLETED"}
    assert assert_healthy(narrowed.host, "failure_streak").source == "host"


@register_advice("Ax", "no_signal")
def test_narrowing_the_ranges_of_a_rough_function():
    x = sample_inputs(40)[0]
    campaign = AxCampaign(x, measure_ripple(x))
    alert = campaign.trigger_alert("no_signal")
    repeat_trial(campaign, alert, x[0], float(measure_ripple(x[0])))
    inside = 0.5 + 0.01 * x[:20]
    narrowed = change_space(alert, inside, measure_ripple(inside), bounds=RIPPLE_BOUNDS)
    narrowed.run_trials(lambda point: float(measure_ripple(point)))
    assert assert_healthy(narrowed.host, "no_signal").verdict == "trust"


@register_advice("Ax", "skewed_outcome")
def test_the_code_from_compare_survives_later_results_of_zero_and_below(monkeypatch):
    monkeypatch.setattr("gpmonitor.evaluation.cross_validation.FOLDS", 4)
    x, y = sample_inputs(24, noise=0.5)
    campaign = AxCampaign(x, np.exp(y / 8))
    campaign.trigger_alert("skewed_outcome")
    exec(gpmonitor.compare(campaign.host).lines["gain"], {"client": campaign.host})
    campaign.reload()
    assert assert_healthy(campaign.host, "skewed_outcome").verdict == "trust"
    later_results = iter([0.0, -0.5, 3.0])
    _, monitor = campaign.run_trials(lambda _: next(later_results), 3)
    assert monitor.history().observed.tolist()[-3:] == [0.0, -0.5, 3.0]


def test_a_new_client_replaces_log_y_where_results_have_a_sem():
    x, y = sample_data(12)
    toolkit = get_toolkit(make_ax_client(x, {"cost": np.exp(y)}, sem=0.01))
    with pytest.raises(CannotChangeError) as refusal:
        toolkit.lines(ModelConfig(Kernel(2.5), LOG, "stated"))
    (code,) = re.findall("`(.+?)`", str(refusal.value))
    values = [eval(code, {"math": math, "value": v}) for v in [*np.exp(y[:-1]), 0.0]]
    assert values[:-1] == pytest.approx(y[:-1])
    assert make_ax_client(x, {"cost": values}).get_next_trials(1)


def test_log_y_is_refused_for_an_objective_threshold_of_zero():
    x, y = sample_data(10)
    values = {"gain": np.exp(y), "purity": x[:, 0]}
    client = make_ax_client(x, values, objective="gain, purity", constraints=["gain >= 0"])
    with pytest.raises(CannotChangeError):
        get_toolkit(client).lines(ModelConfig(Kernel(2.5), LOG, "fitted"))
