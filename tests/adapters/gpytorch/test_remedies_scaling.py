"""Follows the advice about the scale of the targets in the middle of a BoTorch loop."""

from botorch.models.transforms import Standardize

from tests.helpers.alerts import fit_model, sample_inputs
from tests.helpers.remedies import (
    assert_healthy,
    continue_loop,
    get_open_alert,
    observe_models,
    register_advice,
    run_snippet,
)


@register_advice("BoTorch", "unscaled_outcome")
def test_standardizing_the_targets_for_every_fit():
    x, y = sample_inputs(20)
    monitor = observe_models(fit_model(x, y, outcome_transform=None))
    alert = get_open_alert(monitor, "unscaled_outcome")

    def fit_advised_model(x, y):
        names = run_snippet(alert, "Standardize(", Standardize=Standardize)
        return fit_model(x, y, outcome_transform=names["outcome_transform"])

    _, model, monitor = continue_loop(fit_advised_model, x, y)
    assert assert_healthy(model, "unscaled_outcome").verdict == "trust"
    assert "unscaled_outcome" not in [a.rule for a in monitor.latest.outcomes["objective"].findings]
