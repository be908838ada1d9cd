"""An Ax client that is cheap to fit."""

from ax.api.client import Client
from ax.api.configs import RangeParameterConfig


def make_minimal_client():
    """Return a client that minimizes `loss` over one parameter, `x`."""
    client = Client()
    parameters = [RangeParameterConfig(name="x", bounds=(0.0, 1.0), parameter_type="float")]
    client.configure_experiment(parameters=parameters, name="lab")
    client.configure_optimization(objective="-loss")
    client.configure_generation_strategy(initialization_budget=4, initialization_random_seed=0)
    return client
