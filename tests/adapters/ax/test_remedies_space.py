"""Follows the advice about the search space in an Ax client."""

from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

from tests.helpers.remedies import (
    DECADES_BOUNDS,
    AxCampaign,
    make_decades_history,
    register_advice,
    run_snippet,
    to_parameters,
)


@register_advice("Ax", "skewed_parameter")
def test_switching_to_a_log_scale():
    x, y = make_decades_history()
    alert = AxCampaign(x, y, DECADES_BOUNDS).trigger_alert("skewed_parameter")
    assert alert.parameters == ("a",)
    client = Client(random_seed=0)
    client.configure_experiment(
        [
            RangeParameterConfig("a", DECADES_BOUNDS["a"], "float", scaling="log"),
            RangeParameterConfig("b", DECADES_BOUNDS["b"], "float"),
        ]
    )
    client.configure_optimization("gain")
    client.configure_generation_strategy(initialize_with_center=False)
    results = [(to_parameters(point), {"gain": value}) for point, value in zip(x, y, strict=True)]
    run_snippet(alert, "new_client", new_client=client, results=results)
    (parameters,) = client.get_next_trials(1).values()
    assert 1e-5 < parameters["a"] < 1e-3
