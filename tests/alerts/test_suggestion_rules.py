"""The rules about suggestions, under constraints and replicates."""

from dataclasses import replace

import numpy as np
import pytest

import gpmonitor
from gpmonitor.alerts.base import Finding, Resolution
from gpmonitor.evaluation.suggestions import SuggestionScore
from tests.helpers.hosts import get_monitor_errors, make_study
from tests.helpers.repair import POINTS, SPACE
from tests.helpers.rule_inputs import (
    RULES,
    fire_alert,
    make_rule_input,
    make_suggestion_steps,
    make_trials,
)

GOOD = SuggestionScore(0, 0.1, 0, improvement=1, available_improvement=1, mean=1, best_mean=1)
FAULTY_SCORES = {
    "wrong_direction": replace(GOOD, mean_rank=1, reverse_rank=1),
    "over_exploration": replace(GOOD, sd_rank=1, improvement=0),
    "under_exploration": replace(GOOD, improvement=0),
}
SUGGESTED = range(10, 30)
CONFINED_POINTS = np.r_[POINTS[:10], 0.3 + 0.05 * POINTS[10:30]]
# Trial 0 has the best result, and trial 1 a poor one.
VALUES = np.r_[2, -1, POINTS[2:30, 0]]


def make_search(score, infeasible=(), points=CONFINED_POINTS, **options):
    return make_rule_input(
        make_trials(points, VALUES, infeasible),
        previous=make_suggestion_steps(SUGGESTED, score) if score else [],
        **{"metrics": {"loo_r2": 0.9}} | options,
    )


@pytest.mark.parametrize("name", FAULTY_SCORES)
@pytest.mark.parametrize(
    ("infeasible", "fires"),
    [([], True), ([1], True), ([0], False), ([29], False)],
    ids=["none", "earlier", "binding", "in the window"],
)
def test_only_a_constraint_that_can_explain_the_suggestions_silences_a_rule(
    name, infeasible, fires
):
    result = RULES[name].function(make_search(FAULTY_SCORES[name], infeasible))
    assert isinstance(result, Finding) == fires


@pytest.mark.parametrize("name", FAULTY_SCORES)
@pytest.mark.parametrize("infeasible", [[], [0], [1], [29]])
def test_good_suggestions_resolve_an_alert_under_any_constraint(name, infeasible):
    alert = fire_alert(name, make_search(FAULTY_SCORES[name]))
    rule_input = make_search(GOOD, infeasible, POINTS[:30], open_alerts=[alert])
    assert isinstance(RULES[name].function(rule_input), Resolution)


@pytest.mark.parametrize("name", FAULTY_SCORES)
def test_missing_scores_resolve_no_alert(name):
    alert = fire_alert(name, make_search(FAULTY_SCORES[name]))
    assert RULES[name].function(make_search(None, open_alerts=[alert])) is None


def test_wrong_direction_resolves_if_only_poor_points_are_feasible():
    alert = fire_alert("wrong_direction", make_search(FAULTY_SCORES["wrong_direction"]))
    rule_input = make_search(replace(GOOD, mean_rank=0.7), [0], open_alerts=[alert])
    assert isinstance(RULES["wrong_direction"].function(rule_input), Resolution)


def test_replicates_do_not_make_exploration_look_excessive():
    metrics = {"loo_r2": 0.99, "grouped_r2": 0.1}
    rule_input = make_search(FAULTY_SCORES["over_exploration"], metrics=metrics)
    assert RULES["over_exploration"].function(rule_input) is None


def test_a_study_that_may_only_use_the_worst_region_raises_no_alert_about_its_suggestions():
    study = make_study(startup=10, direction="maximize")
    with gpmonitor.watch(study, mlflow=False) as monitor:
        for _ in range(26):
            trial = study.ask(SPACE)
            total = sum(trial.params.values())
            trial.set_constraint("slack", total - 0.3)
            study.tell(trial, total)
    assert not get_monitor_errors(monitor)
    assert FAULTY_SCORES.keys().isdisjoint(alert.rule for alert in monitor.alerts)
