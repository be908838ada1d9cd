"""Follows the advice about a noisy region in the middle of a stored study."""

import numpy as np

import gpmonitor
from tests.helpers.alerts import evaluate_hill
from tests.helpers.remedies import (
    OptunaCampaign,
    assert_healthy,
    make_noisy_region_history,
    register_advice,
    run_snippet,
)


@register_advice("Optuna", "noise_mismatch/region")
def test_averaging_measurements_in_a_noisy_region():
    x, y, noise_sds = make_noisy_region_history()
    campaign = OptunaCampaign(x, y)
    alert = campaign.trigger_alert("noise_mismatch")
    run_snippet(alert, "enqueue_trial", study=campaign.host)
    points, _ = campaign.run_trials(evaluate_hill, 1)
    assert points.tolist() == [x[y.argmax()].tolist()]

    means = evaluate_hill(x) + noise_sds * np.random.default_rng(2).normal(size=(100, len(x))).mean(
        axis=0
    )
    values = {int(row): means[row] for row in np.flatnonzero(noise_sds > 1)}
    with gpmonitor.watch(campaign.host, mlflow=False) as monitor:
        campaign.host = run_snippet(alert, "correct_", monitor=monitor, values=values)["study"]
    campaign.reload()
    points, _ = campaign.run_trials(evaluate_hill)
    assert evaluate_hill(points).max() > 90
    assert_healthy(campaign.host, "noise_mismatch")
