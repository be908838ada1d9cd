"""Follows the advice about the search space in a study that is stored in SQLite."""

import numpy as np
import optuna
from optuna.distributions import FloatDistribution

import gpmonitor
from tests.helpers.alerts import sample_inputs
from tests.helpers.remedies import (
    DECADES_BOUNDS,
    OptunaCampaign,
    get_open_alert,
    make_decades_history,
    measure_decades,
    measure_slope,
    register_advice,
    run_snippet,
)


def suggest_with_distribution(campaign, alert, distribution):
    """Copy the trials to a study that has `distribution` for a. Return its next suggestion."""
    study = OptunaCampaign([], [], name="changed").host
    names = {"optuna": optuna, "name": "a", "distribution": distribution}
    run_snippet(alert, "add_trials", study=campaign.host, new_study=study, **names)
    assert len(study.trials) == len(campaign.host.trials)
    params = study.ask({"a": distribution, "b": FloatDistribution(0, 1)}).params
    (outcome,) = gpmonitor.diagnose(study).outcomes.values()
    assert "lengthscale/a" in outcome.metrics
    assert alert.rule not in [finding.rule for finding in outcome.findings]
    return np.array([params["a"], params["b"]])


@register_advice("Optuna", "unmodeled_parameter")
def test_copying_the_trials_after_a_range_changed():
    x = sample_inputs(14)[0]
    campaign = OptunaCampaign(x, measure_slope(x))
    campaign.attach_history()
    campaign.bounds = campaign.bounds | {"a": (0.0, 2.0)}
    campaign.host.enqueue_trial({"a": 2.0, "b": 0.5})
    _, monitor = campaign.run_trials(measure_slope, 1)
    alert = get_open_alert(monitor, "unmodeled_parameter")
    assert alert.parameters == ("a",)
    assert monitor.latest.outcomes["objective"].verdict == "caution"
    point = suggest_with_distribution(campaign, alert, FloatDistribution(0, 2))
    assert measure_slope(point) > measure_slope(x).max()


@register_advice("Optuna", "skewed_parameter")
def test_switching_to_a_log_scale():
    x, y = make_decades_history()
    campaign = OptunaCampaign(x, y, DECADES_BOUNDS)
    alert = campaign.trigger_alert("skewed_parameter")
    assert alert.parameters == ("a",)
    point = suggest_with_distribution(campaign, alert, FloatDistribution(1e-6, 1, log=True))
    assert measure_decades(point) > y.max()
