"""The evidence that earns `trust`, the coverage and `converged`, on constructed histories."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from gpmonitor.alerts.base import Finding, Resolution, RuleInput
from gpmonitor.alerts.coverage import compute_coverage
from gpmonitor.alerts.rules.converged import check_converged
from gpmonitor.alerts.rules.no_signal import check_no_signal
from gpmonitor.alerts.skill import compute_forecast_skill
from gpmonitor.alerts.verdict import decide_verdict
from gpmonitor.campaign import Observations, Outcome, Parameter
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.records import Alert, Assessment, Forecast
from tests.helpers.alerts import diagnose_single_outcome, evaluate_hill, fit_model, sample_inputs

UNIT_SQUARE = (Parameter("a"), Parameter("b"))


def make_rule_input(x, y, means, sd=1.0, parameters=UNIT_SQUARE, lengthscale=0.5, minimize=False):
    """Each step forecasts one row of `y` with `means` and `sd`."""
    metrics = {f"lengthscale/{parameter.name}": lengthscale for parameter in parameters}
    sds = np.broadcast_to(sd, y.shape)
    densities = norm.logpdf(y, means, sds)
    *previous, current = (
        Assessment(
            n_train=row,
            source="host",
            metrics=metrics,
            forecasts=(Forecast(row, y[row], means[row], sds[row], 0, densities[row], 0),),
        )
        for row in range(len(y))
    )
    data = Observations(Outcome("y", minimize), parameters, np.arange(len(y)), x, y)
    return RuleInput("y", CampaignData("", {"y": data}), current, previous, [], {})


def get_verdict(rule_input):
    return decide_verdict(rule_input, [])[0]


def get_scored_trials(rule_input):
    return [forecast.trial for forecast in compute_forecast_skill(rule_input).forecasts]


def open_alert(rule_input, rule):
    alert = Alert(rule=rule, severity="info", message="", action="")
    return replace(rule_input, open_alerts={rule: alert})


def test_accurate_forecasts_earn_trust_unless_the_search_is_repeating():
    x, y = sample_inputs(30)
    rule_input = make_rule_input(x, y, evaluate_hill(x))
    assert get_verdict(rule_input) == "trust"
    alert = Alert(rule="repeating", severity="warning", message="", action="")
    assert decide_verdict(rule_input, [], alert)[0] == "caution"


@pytest.mark.parametrize(("sign", "expected"), [(-1, "caution"), (1, "trust")])
def test_a_skewed_parameter_denies_trust_if_the_best_trial_is_at_its_lower_end(sign, expected):
    x = sample_inputs(30)[0]
    y = sign * 100 * x[:, 0]
    rule_input = make_rule_input(x, y, y, parameters=(Parameter("a", 1e-6, 1), Parameter("b")))
    alert = Alert(
        rule="skewed_parameter", severity="info", message="", action="", parameters=("a",)
    )
    assert decide_verdict(rule_input, [alert])[0] == expected


@pytest.mark.parametrize("seed", range(5))
def test_forecasts_of_replicates_earn_nothing(seed):
    rng = np.random.default_rng(seed)
    x, levels = rng.random((20, 2)).repeat(3, axis=0), rng.normal(0, 10, 20).repeat(3)
    is_new = np.arange(60) % 3 == 0
    y = levels + rng.normal(0, 0.5, 60)
    rule_input = make_rule_input(x, y, np.where(is_new, 0, levels), np.where(is_new, 10, 0.5))
    assert get_scored_trials(rule_input) == list(range(15, 60, 3))
    assert get_verdict(rule_input) == "caution"


@pytest.mark.parametrize("seed", range(2))
def test_a_diagnosis_leaves_replicates_out_together(seed):
    x, signal = sample_inputs(24, seed=seed)
    rng = np.random.default_rng(seed)
    signal_outcome, noise_outcome = (
        diagnose_single_outcome(fit_model(x.repeat(2, axis=0), y.repeat(2) + rng.normal(size=48)))
        for y in (signal, rng.permutation(signal))
    )
    assert signal_outcome.verdict == "trust"
    assert noise_outcome.metrics["loo_r2"] > 0.9
    assert noise_outcome.verdict != "trust"


def test_a_baseline_that_one_extreme_result_inflates_earns_nothing():
    x, y = sample_inputs(30)
    y[3] = -1e6
    rule_input = make_rule_input(x, y, np.full(30, 50.0), sd=30)
    assert compute_forecast_skill(rule_input).log_likelihood_ratios.sum() > 100
    assert get_verdict(rule_input) == "caution"
    assert get_verdict(make_rule_input(x, y, evaluate_hill(x))) == "trust"


def test_forecasts_of_a_model_with_a_dropped_parameter_earn_nothing():
    x, y = sample_inputs(30)
    rule_input = make_rule_input(x, y, evaluate_hill(x))
    data = replace(rule_input.observations, parameters=UNIT_SQUARE[:1], inputs=x[:, :1])
    rule_input = replace(rule_input, campaign=CampaignData("", {"y": data}))
    assert get_scored_trials(rule_input) == []
    assert get_verdict(rule_input) == "caution"


def test_forecasts_in_earlier_units_earn_nothing():
    x, y = sample_inputs(30)
    rule_input = make_rule_input(x, y, evaluate_hill(x))
    previous = []
    for step in rule_input.previous:
        sd = y[: step.n_train or 1].std() * (1000 if step.n_train < 25 else 1)
        metrics = step.metrics | {"loo_r2": 0.96, "loo_rmse": 0.2 * sd}
        previous.append(replace(step, metrics=metrics))
    assert get_scored_trials(replace(rule_input, previous=previous)) == list(range(25, 30))


def test_coverage_does_not_follow_a_runaway_lengthscale():
    x, y = sample_inputs(40)
    assert compute_coverage(make_rule_input(x, y, y, lengthscale=1e3)) == 1
    narrow = np.column_stack([x[:, 0], 0.5 + 0.02 * x[:, 1]])
    coverage = compute_coverage(make_rule_input(narrow, y, y, lengthscale=1e3))
    assert coverage == pytest.approx(0.02 + 2 * 0.15, abs=0.08)


def test_coverage_counts_orders_of_magnitude_around_the_best_trial():
    x = sample_inputs(40)[0]
    x[0, 0] = 1e-6
    parameters = (Parameter("a", 1e-6, 1), Parameter("b"))
    lower, upper = (
        compute_coverage(make_rule_input(x, y, y, parameters=parameters, lengthscale=2))
        for y in (-x[:, 0], x[:, 0])
    )
    assert lower < 0.7 < upper


def make_converged_history(noise):
    x = np.r_[sample_inputs(36)[0], [[0.6, 0.4]], [0.6, 0.4] + 0.1 * (sample_inputs(11)[0] - 0.5)]
    return x, evaluate_hill(x) + np.random.default_rng(1).normal(0, noise, len(x))


@pytest.mark.parametrize("sign", [1, -1])
def test_converged_names_a_trial_near_the_optimum(sign):
    x, y = make_converged_history(noise=0.5)
    finding = check_converged(
        make_rule_input(x, sign * y, sign * evaluate_hill(x), minimize=sign < 0)
    )
    assert isinstance(finding, Finding)
    assert evaluate_hill(x[finding.trials[0]]) > 100 - 0.05 * 25


def test_converged_needs_trials_throughout_the_ranges():
    x, y = make_converged_history(noise=0.5)
    parameters = (Parameter("a", 0, 20), Parameter("b"))
    rule_input = make_rule_input(x, y, evaluate_hill(x), parameters=parameters, lengthscale=1e3)
    assert check_converged(rule_input) is None
    assert isinstance(check_converged(open_alert(rule_input, "converged")), Resolution)


def test_a_search_that_is_stuck_in_noise_has_not_converged():
    x = make_converged_history(noise=0)[0]
    y = np.random.default_rng(0).normal(size=len(x))
    assert check_converged(make_rule_input(x, y, np.zeros(len(x)))) is None


@pytest.mark.parametrize("repeated_rows", [[], [3, 3]])
def test_control_trials_do_not_make_no_signal_fire_earlier(repeated_rows):
    x, y = (column[[*range(21), *repeated_rows]] for column in sample_inputs(21))
    rule_input = make_rule_input(x, y, np.full(len(y), y.mean()), sd=y.std())
    family = "grouped" if repeated_rows else "loo"
    metrics = {f"{family}_r2": 0.0, f"{family}_z_sd": 1.0, f"{family}_nlpd": 10.0}
    rule_input = replace(rule_input, current=replace(rule_input.current, metrics=metrics))

    assert check_no_signal(rule_input) is None
    assert isinstance(check_no_signal(replace(rule_input, previous=[])), Finding)
