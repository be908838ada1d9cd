"""Watched campaigns whose trials the test chooses, so that the host fits no model."""

import numpy as np
import optuna
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig

from gpmonitor.storage.journal import Journal, get_default_path
from tests.helpers.alerts import sample_inputs
from tests.helpers.remedies import to_parameters

SPACE = {name: optuna.distributions.FloatDistribution(0, 1) for name in "ab"}
POINTS, VALUES = sample_inputs(48)


def create_study(storage=None, **options):
    """Its startup phase outlasts the test, so that suggestions are cheap."""
    options = {"direction": "maximize", "sampler": create_sampler()} | options
    return optuna.create_study(study_name="lab", storage=storage, **options)


def create_sampler():
    return optuna.samplers.GPSampler(seed=0, n_startup_trials=1000)


def run_trials(study, numbers, offset=0.0):
    for number in numbers:
        study.enqueue_trial(to_parameters(POINTS[number]))
        study.tell(study.ask(SPACE), VALUES[number] + offset)


def create_client(storage=None):
    client = Client(storage, random_seed=0)
    client.configure_experiment(
        [RangeParameterConfig(n, (0.0, 1.0), "float") for n in "ab"], name="lab"
    )
    client.configure_optimization("gain")
    client.configure_generation_strategy(initialization_budget=100, initialization_random_seed=0)
    return client


def attach_trials(client, numbers, offset=0.0, sem=None):
    for number in numbers:
        value = float(VALUES[number] + offset)
        index = client.attach_trial(to_parameters(POINTS[number]))
        client.complete_trial(index, {"gain": (value, sem) if sem else value})


def to_point(params):
    return np.array([params["a"], params["b"]])


def get_only_store():
    """Return the journal's campaign, and fail if it was forked."""
    (store,) = Journal(get_default_path().absolute(), create=False).list_campaigns()
    return store


def get_open_rules(monitor):
    findings = [a for outcome in monitor.latest.outcomes.values() for a in outcome.findings]
    return {alert.rule for alert in findings if alert.severity != "info"}


def get_verdict(monitor):
    (outcome,) = monitor.latest.outcomes.values()
    return outcome.verdict
