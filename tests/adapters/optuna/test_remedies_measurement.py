"""Follows the advice about suspicious, imported and extreme results in a stored study."""

import numpy as np
from optuna.distributions import FloatDistribution

import gpmonitor
from tests.helpers.alerts import evaluate_hill, sample_inputs
from tests.helpers.remedies import (
    OptunaCampaign,
    assert_healthy,
    get_open_alert,
    make_faulty_history,
    make_mixed_history,
    measure_cliff,
    register_advice,
    run_snippet,
    to_parameters,
)


@register_advice("Optuna", "control_needed")
def test_requested_control_confirms_a_drift():
    x, y, _ = make_faulty_history("control_needed")
    campaign = OptunaCampaign(x, y)
    alert = campaign.trigger_alert("control_needed")

    run_snippet(alert, "enqueue_trial", study=campaign.host)
    points, monitor = campaign.run_trials(lambda point: evaluate_hill(point) - 30, 1)

    assert points.tolist() == x[list(alert.trials)].tolist()
    assert get_open_alert(monitor, "drift").trials == (40, 41, 42)


@register_advice("Optuna", "inconsistent_data")
def test_excluding_imported_trials():
    x, y = make_mixed_history()
    campaign = OptunaCampaign(x[:16], y[:16])
    campaign.attach_history()
    space = dict.fromkeys("ab", FloatDistribution(0, 1))
    for point, value in zip(x[16:], y[16:], strict=True):
        campaign.host.enqueue_trial(to_parameters(point))
        campaign.host.tell(campaign.host.ask(space), value)
    _, monitor = campaign.run_trials(evaluate_hill, 1)
    alert = get_open_alert(monitor, "inconsistent_data")

    study = run_snippet(alert, "exclude_trials", monitor=monitor)["study"]

    assert [t.number for t in study.trials if t.state.name == "FAIL"] == list(range(16))
    assert assert_healthy(study, "inconsistent_data").metrics["loo_rmse"] < 5


@register_advice("Optuna", "discontinuity")
def test_reporting_penalized_trials_as_failed():
    x = sample_inputs(30)[0] * [0.85, 1]
    x[[12, 20, 29]] = [[0.95, 0.5], [0.97, 0.45], [0.95, 0.5]]
    campaign = OptunaCampaign(x, measure_cliff(x) + np.random.default_rng(0).normal(size=30))
    alert = campaign.trigger_alert("discontinuity")
    assert (alert.severity, alert.trials) == ("warning", (12, 20, 29))

    with gpmonitor.watch(campaign.host, mlflow=False) as monitor:
        study = monitor.exclude_trials(alert.trials)

    assert assert_healthy(study, "discontinuity").metrics["loo_rmse"] < 5
