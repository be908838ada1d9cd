from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import t

from gpmonitor.adapter import create_adapter
from gpmonitor.alerts.base import RuleInput
from gpmonitor.alerts.skill import compute_forecast_skill, compute_median_to_best_range
from gpmonitor.campaign import Observations, Outcome, Parameter
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.records import Assessment, Forecast
from tests.helpers.repair import POINTS, SPACE, create_study
from tests.helpers.rule_inputs import make_rule_input, make_trials


def test_skill_is_measured_against_students_t_of_the_earlier_results():
    y = np.random.default_rng(0).normal(1e6, 3, 12)
    data = Observations(
        Outcome("y"), (Parameter("x"),), np.arange(12), np.linspace(0, 1, 12)[:, None], y
    )
    now = Assessment(forecasts=(Forecast(11, y[11], 0, 1, 0, log_density=-1.5, crps=0),))
    skill = compute_forecast_skill(RuleInput("y", CampaignData("", {"y": data}), now, [], [], {}))
    guess = t(10, y[:11].mean(), y[:11].std(ddof=1) * np.sqrt(1 + 1 / 11)).pdf(y[11])
    assert skill.log_likelihood_ratios == pytest.approx([np.log(0.9 * np.exp(-1.5) / guess + 0.1)])


@pytest.mark.parametrize("infeasible", [(0, 10, 20), (0, 2, 4, 6, 8)])
def test_infeasible_results_do_not_widen_the_error_limit(infeasible):
    study = create_study()
    for number, (a, b) in enumerate(POINTS[:30].tolist()):
        study.enqueue_trial({"a": a, "b": b})
        trial = study.ask(SPACE)
        trial.set_constraint("slack", 1 if number in infeasible else -1)
        study.tell(trial, a + 100 * (number in infeasible))
    trials = create_adapter(study).campaign().trials
    trials = [replace(trial, values={"y": trial.values["objective"]}) for trial in trials]
    assert 0.2 < compute_median_to_best_range(make_rule_input(trials)) < 2


@pytest.mark.parametrize("limit", [0.5, 0.02, -1])
def test_a_binding_constraint_does_not_shrink_the_error_limit_to_zero(limit):
    values = POINTS[:30, 0]
    trials = make_trials(POINTS[:30], values, infeasible=np.flatnonzero(values > limit))
    assert 0.2 < compute_median_to_best_range(make_rule_input(trials)) < 1
