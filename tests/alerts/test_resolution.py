"""An open alert resolves once its evidence is gone."""

from dataclasses import replace

import numpy as np
import pytest

import gpmonitor
from gpmonitor.alerts import engine
from gpmonitor.alerts.base import Finding, Resolution
from gpmonitor.alerts.fresh_fit import fit_fresh_gp
from gpmonitor.campaign import Parameter, ParameterUsage
from gpmonitor.evaluation.raw_model import DATA_CHECKSUM_KEY
from gpmonitor.records import Alert, Assessment, Forecast, get_open_alerts
from tests.helpers.alerts import evaluate_hill, sample_inputs
from tests.helpers.hosts import make_study
from tests.helpers.remedies import to_parameters
from tests.helpers.repair import POINTS, SPACE, VALUES, create_client, create_study
from tests.helpers.rule_inputs import RULES, fire_alert, make_rule_input, make_trials

HEALTHY = make_trials(POINTS, VALUES)


def check_open_alert(name, rule_input, alert=None):
    alert = alert or Alert(rule=name, severity="warning", message="", action="", trials=(3, 4))
    return RULES[name].function(replace(rule_input, open_alerts={name: alert}))


def assert_fires_and_resolves(name, faulty, repaired):
    alert = fire_alert(name, faulty)
    assert isinstance(check_open_alert(name, faulty, alert), Finding)
    assert isinstance(check_open_alert(name, repaired, alert), Resolution)


def mark_excluded(trials, numbers):
    return [replace(t, state="excluded", values={}) if t.number in numbers else t for t in trials]


def test_every_rule_resolves_in_a_healthy_study(monkeypatch):
    rule_inputs = []

    def record_input(rule_input, *alerts):
        rule_inputs.append(rule_input)
        return "trust", ""

    monkeypatch.setattr(engine, "decide_verdict", record_input)
    study = make_study(startup=14, direction="maximize")
    with gpmonitor.watch(study, mlflow=False):
        for number in range(27):
            trial = study.ask(SPACE)
            point = np.array([trial.params["a"], trial.params["b"]])
            study.tell(trial, evaluate_hill(point) + np.random.default_rng(number).normal())
        rule_input = rule_inputs[-1]
    # `converged` is true of a healthy study, and the other three apply only to a raw model.
    names = RULES.keys() - {"converged", "low_precision", "stale_model", "unscaled_inputs"}
    results = {name: check_open_alert(name, rule_input) for name in names}
    assert {n: r for n, r in results.items() if not isinstance(r, Resolution)} == {}


def test_stale_model_resolves_on_new_data():
    previous = [Assessment(signs={DATA_CHECKSUM_KEY: 1})] * 5
    faulty, repaired = (
        make_rule_input(HEALTHY, previous=previous, signs={DATA_CHECKSUM_KEY: checksum})
        for checksum in (1, 2)
    )
    assert_fires_and_resolves("stale_model", faulty, repaired)


@pytest.mark.parametrize("host", ["Optuna", "Ax"])
def test_constant_outcome_resolves_when_exclusion_leaves_six_results(host):
    values = [*VALUES[:6].tolist(), *[float(np.median(VALUES[:6]))] * 8]
    campaign = create_study() if host == "Optuna" else create_client()
    with gpmonitor.watch(campaign, mlflow=False, stop_on="constant_outcome") as monitor:
        for point, value in zip(map(to_parameters, POINTS), values, strict=False):
            if host == "Optuna":
                campaign.enqueue_trial(point)
                campaign.tell(campaign.ask(SPACE), value)
            else:
                campaign.complete_trial(campaign.attach_trial(point), {"gain": value})
        assert monitor.should_stop
        monitor.exclude_trials(range(6, 14))
        assert "constant_outcome" not in [alert.rule for alert in get_open_alerts(monitor.alerts)]
        assert not monitor.should_stop


def test_constant_outcome_resolves_when_its_value_is_a_floor():
    faulty = make_rule_input(make_trials(POINTS[:12], [0] * 12))
    repaired = make_rule_input(make_trials(POINTS[:12], [1, 2, 3, 4, *[0] * 8]))
    assert_fires_and_resolves("constant_outcome", faulty, repaired)


def test_constant_outcome_describes_the_remaining_equal_results():
    trials = make_trials(POINTS[:9], [7] * 9)
    alert = fire_alert("constant_outcome", make_rule_input(trials))
    result = check_open_alert(
        "constant_outcome", make_rule_input(mark_excluded(trials, range(3))), alert
    )
    assert result.trials == list(range(3, 9))


@pytest.mark.parametrize(
    ("name", "faulty", "repaired"),
    [
        ("overconfident", {"loo_coverage_95": 0.4}, {"loo_coverage_95": 0.97}),
        ("low_precision", {"condition_number": 1e5}, {"condition_number": 100}),
        ("ill_conditioned", {"condition_number": 1e13}, {"condition_number": 100}),
    ],
)
def test_a_rule_resolves_when_its_metric_recovers(name, faulty, repaired):
    rule_inputs = (
        make_rule_input(HEALTHY, metrics=metrics, description={"dtype": "float32"})
        for metrics in (faulty, repaired)
    )
    assert_fires_and_resolves(name, *rule_inputs)


def test_overconfident_resolves_when_the_errors_are_negligible():
    faulty, repaired = (
        make_rule_input(
            HEALTHY,
            forecasts=tuple(Forecast(n, error, 0, error / 5, 5, 0, 0) for n in range(28, 48)),
        )
        for error in (20, 0.01)
    )
    assert_fires_and_resolves("overconfident", faulty, repaired)


@pytest.mark.parametrize(("trial_count", "r2", "nlpd"), [(10, 0, 5), (48, 0.75, 3.9)])
def test_no_signal_resolves_without_trust(trial_count, r2, nlpd):
    faulty = make_rule_input(HEALTHY, metrics={"loo_r2": 0, "loo_nlpd": 5, "loo_z_sd": 1})
    metrics = {"loo_r2": r2, "loo_nlpd": nlpd, "loo_rmse": 100, "loo_z_sd": 1}
    repaired = make_rule_input(HEALTHY[:trial_count], metrics=metrics)
    assert_fires_and_resolves("no_signal", faulty, repaired)


def test_no_signal_resolves_when_coarse_forecasts_beat_the_baseline():
    forecasts = tuple(Forecast(n, VALUES[n], VALUES[n] + 30, 1, 0, -3, 0) for n in range(28, 48))
    result = check_open_alert("no_signal", make_rule_input(HEALTHY, forecasts=forecasts))
    assert "beat the mean" in result.message


@pytest.mark.parametrize("name", ["converged", "skewed_parameter", "unmodeled_parameter"])
def test_a_rule_resolves_when_too_few_results_remain(name):
    parameter = Parameter("a", 0.001, 1)
    usages = [ParameterUsage.from_parameter(Parameter("b"), "conditional")]
    rule_input = make_rule_input(
        mark_excluded(HEALTHY, range(6, 48)),
        parameters=(parameter,),
        campaign={"all_parameters": usages},
    )
    assert isinstance(check_open_alert(name, rule_input), Resolution)


def test_skewed_outcome_resolves_when_exclusion_leaves_similar_results():
    trials = make_trials(POINTS[:16], [*10.0 ** np.arange(1, 5, 0.5), *np.linspace(1, 2, 8)])
    faulty, repaired = (
        make_rule_input(selected, description={"model": "GP"})
        for selected in (trials, mark_excluded(trials, range(8)))
    )
    assert_fires_and_resolves("skewed_outcome", faulty, repaired)


@pytest.mark.parametrize("excluded", [range(17, 20), range(8, 20)])
def test_at_boundary_resolves_when_its_trials_are_excluded(excluded):
    points = POINTS[:20] * [0.9, 1]
    points[[0, 17, 18, 19], 0] = 0.97, 1, 1, 1
    trials = make_trials(points, points[:, 0])
    repaired = make_rule_input(mark_excluded(trials, excluded))
    assert_fires_and_resolves("at_boundary", make_rule_input(trials), repaired)


def test_model_ready_retracts_its_advice_when_too_few_results_remain():
    faulty, repaired = (
        make_rule_input(HEALTHY[:count], campaign={"remaining_startup_trials": 4})
        for count in (6, 3)
    )
    assert_fires_and_resolves("model_ready", faulty, repaired)


def test_no_feasible_trial_does_not_name_an_excluded_trial():
    trials = make_trials(POINTS[:16], VALUES[:16], infeasible=range(16))
    alert = fire_alert("no_feasible_trial", make_rule_input(trials))
    remaining = make_rule_input(mark_excluded(trials, range(11)))
    assert "None of the 5" in check_open_alert("no_feasible_trial", remaining, alert).message


@pytest.mark.parametrize("faults", [["failed"] * 4, ["pruned"] * 20], ids=["failed", "pruned"])
def test_failure_streak_resolves_under_an_ordinary_pruner(faults):
    values = [*range(5), *faults]
    later = [*values, *[1, *["pruned"] * 4] * 6]
    faulty, repaired = (
        make_rule_input(make_trials(sample_inputs(len(v))[0], v)) for v in (values, later)
    )
    assert_fires_and_resolves("failure_streak", faulty, repaired)


def test_noise_mismatch_resolves_when_its_replicates_are_excluded():
    points = np.r_[POINTS[:20], POINTS[[0] * 8]]
    trials = make_trials(points, evaluate_hill(points) + np.r_[np.zeros(20), [5, -5] * 4])
    faulty, repaired = (
        make_rule_input(selected, metrics={"noise_sd": 0.5})
        for selected in (trials, mark_excluded(trials, range(20, 28)))
    )
    assert_fires_and_resolves("noise_mismatch", faulty, repaired)


REPEATED_POINTS = np.r_[POINTS[:10], POINTS[[10] * 5]]


def test_repeating_resolves_when_its_trials_are_excluded():
    trials = make_trials(REPEATED_POINTS, VALUES[:15])
    repaired = make_rule_input(mark_excluded(trials, range(10, 15)))
    assert_fires_and_resolves("repeating", make_rule_input(trials), repaired)


def test_repeating_resolves_when_identical_results_are_corrected():
    faulty = make_rule_input(make_trials(POINTS[:20], [*range(10), *[50] * 10]))
    assert_fires_and_resolves("repeating", faulty, make_rule_input(HEALTHY[:20]))


def test_repeating_resolves_in_a_search_with_planned_replicates():
    trials = make_trials(np.r_[REPEATED_POINTS, POINTS[11:17].repeat(2, 0)], VALUES[:27])
    assert_fires_and_resolves("repeating", make_rule_input(trials[:15]), make_rule_input(trials))


@pytest.mark.parametrize("name", ["unscaled_inputs", "unscaled_outcome"])
@pytest.mark.parametrize(("nlpd_excess", "resolves"), [(0, True), (0.1, False)])
def test_a_scale_is_harmless_if_a_fresh_fit_is_no_better(name, nlpd_excess, resolves):
    trials = make_trials(*sample_inputs(48, noise=6))
    fresh_nlpd = -fit_fresh_gp(make_rule_input(trials).observations).left_out.log_density.mean()
    rule_input = make_rule_input(
        trials,
        metrics={"loo_r2": 0.9, "loo_nlpd": fresh_nlpd + nlpd_excess},
        signs={"span/a": 100, "target_mean": 50, "target_sd": 25},
    )
    assert isinstance(check_open_alert(name, rule_input), Resolution) == resolves


@pytest.mark.parametrize("name", ["unscaled_inputs", "unscaled_outcome"])
def test_replicates_do_not_resolve_an_alert_about_a_scale(name):
    rule_input = make_rule_input(
        HEALTHY,
        metrics={"loo_r2": 0.99, "grouped_r2": 0.85},
        signs={"span/a": 100, "target_mean": 50, "target_sd": 25},
    )
    assert check_open_alert(name, rule_input) is None
