"""The advice of the rules about the search, followed in Ax."""

import gpmonitor
from tests.helpers.alerts import sample_inputs
from tests.helpers.remedies import (
    AxCampaign,
    get_open_alert,
    register_advice,
    run_snippet,
    to_parameters,
)


@register_advice("Ax", "no_feasible_trial")
def test_relaxing_an_outcome_constraint():
    def attach_rows(rows):
        for point, gain in zip(x[rows], y[rows], strict=True):
            results = {"gain": float(gain), "purity": float(point[0])}
            client.complete_trial(client.attach_trial(to_parameters(point)), results)

    x, y = sample_inputs(16)
    client = AxCampaign([], []).host
    client.configure_optimization("gain", ["purity >= 2"])
    attach_rows(slice(14))
    with gpmonitor.watch(client, mlflow=False) as monitor:
        attach_rows(slice(14, 15))
        alert = get_open_alert(monitor, "no_feasible_trial")
        assert alert.trials == (x[:15, 0].argmax(),)
        names = {"objective": "gain", "outcome_constraints": ["purity >= 0.5"]}
        run_snippet(alert, "configure_optimization", client=client, **names)
        attach_rows(slice(15, 16))
    assert [a.state for a in monitor.alerts if a.rule == alert.rule] == ["firing", "resolved"]
