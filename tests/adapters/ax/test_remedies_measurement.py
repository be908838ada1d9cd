"""Follows the advice about suspicious and imported results in a saved and reloaded client."""

from ax.core.arm import Arm
from ax.core.generator_run import GeneratorRun

import gpmonitor
from tests.helpers.alerts import evaluate_hill
from tests.helpers.remedies import (
    AxCampaign,
    assert_healthy,
    get_open_alert,
    make_faulty_history,
    make_mixed_history,
    register_advice,
    run_snippet,
    to_parameters,
)


@register_advice("Ax", "control_needed")
def test_requested_control_confirms_a_drift():
    x, y, _ = make_faulty_history("control_needed")
    campaign = AxCampaign(x, y)
    alert = campaign.trigger_alert("control_needed")
    point = x[alert.trials[0]]

    with gpmonitor.watch(campaign.host, mlflow=False) as monitor:
        names = {"client": campaign.host, "parameters": to_parameters(point)}
        index = run_snippet(alert, "attach_trial", **names)["trial_index"]
        campaign.finish_trial(index, evaluate_hill(point) - 30)

    assert get_open_alert(monitor, "drift").trials == (40, 41, 42)


@register_advice("Ax", "inconsistent_data")
def test_excluding_imported_trials():
    x, y = make_mixed_history()
    campaign = AxCampaign(x[:16], y[:16])
    campaign.attach_history()
    # Attached trials count as imported, so the campaign's own come from generator runs.
    for point, value in zip(x[16:], y[16:], strict=True):
        trial = campaign.host._experiment.new_trial(GeneratorRun([Arm(to_parameters(point))]))
        campaign.finish_trial(trial.mark_running(no_runner_required=True).index, value)
    campaign.history = [(x[-1], y[-1] + 1)]
    alert = campaign.trigger_alert("inconsistent_data")
    assert alert.trials == tuple(range(16))

    with gpmonitor.watch(campaign.host, mlflow=False) as monitor:
        run_snippet(alert, "exclude_trials", monitor=monitor)

    outcome = assert_healthy(campaign.host, "inconsistent_data")
    assert outcome.n_train == 21
    assert outcome.metrics["loo_rmse"] < 5
