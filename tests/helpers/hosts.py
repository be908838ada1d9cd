"""Small campaigns, and the checks that the tests of several hosts share."""

import logging
import os
import random
import warnings

import numpy as np
import optuna
import threadpoolctl
import torch
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from ax.core import ObservationFeatures


def seed_everything():
    random.seed(1)
    np.random.seed(1)
    torch.manual_seed(1)


def get_process_state():
    """Return the global state that the monitor must not modify."""
    return {
        "python": random.getstate(),
        "numpy": repr(np.random.get_state()[1].tolist()) + repr(np.random.get_state()[2:]),
        "torch": torch.get_rng_state().tolist(),
        "environment": {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"},
        "threads": (
            torch.get_num_threads(),
            {pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        ),
        "warnings": list(warnings.filters),
        "logging": (logging.root.level, list(logging.root.handlers)),
    }


def get_monitor_errors(monitor):
    return [alert for alert in monitor.alerts if alert.rule == "monitor_error"]


def compute_brute_force_loo(covariance, y):
    """The mean and SD of each zero-mean target, by a separate solve on the others."""
    means, sds = [], []
    for i in range(len(y)):
        other_rows = np.arange(len(y)) != i
        weights = np.linalg.solve(
            covariance[np.ix_(other_rows, other_rows)], covariance[other_rows, i]
        )
        means.append(weights @ y[other_rows])
        sds.append(np.sqrt(covariance[i, i] - weights @ covariance[other_rows, i]))
    return np.array(means), np.array(sds)


def make_study(startup=5, **options):
    sampler = optuna.samplers.GPSampler(seed=0, n_startup_trials=startup)
    return optuna.create_study(sampler=sampler, **options)


def evaluate_quadratic(trial):
    x, y = trial.suggest_float("x", -2, 2), trial.suggest_float("y", 0, 10)
    return 100 + 7 * (x - 0.5) ** 2 + np.sin(y)


def evaluate_mixed_space(trial):
    """A noisy objective with every parameter type."""
    x, rate = trial.suggest_float("x", -2, 2), trial.suggest_float("rate", 1e-4, 1, log=True)
    layers, dose = trial.suggest_int("layers", 1, 6), trial.suggest_float("dose", 0, 1, step=0.25)
    solvent = trial.suggest_categorical("solvent", ["water", "ethanol", None])
    trial.suggest_int("fixed", 3, 3)
    noise = np.random.default_rng(trial.number).normal()
    return 50 + 5 * x**2 + np.log(rate) + layers + dose + 3 * (solvent == "water") + noise


MIXED_SPACE = (
    RangeParameterConfig("x", (-2.0, 2.0), "float"),
    RangeParameterConfig("rate", (1e-4, 1.0), "float", scaling="log"),
    ChoiceParameterConfig("solvent", ["water", "ethanol", "oil"], "str", is_ordered=False),
)


def make_client(
    objective="-cost", constraints=None, parameters=MIXED_SPACE[:2], storage=None, **strategy
):
    client = Client(storage, random_seed=0)
    client.configure_experiment(list(parameters), name="bench")
    client.configure_optimization(objective=objective, outcome_constraints=constraints)
    client.configure_generation_strategy(initialization_random_seed=0, **strategy)
    return client


def predict_with_ax(client, point, name):
    means, covariances = client._generation_strategy.adapter.predict(
        [ObservationFeatures(dict(point))], use_posterior_predictive=True
    )
    return means[name][0], np.sqrt(covariances[name][name][0])


def compute_cost(point):
    extra = 3 * (point.get("solvent") == "water")
    return float(50 + 5 * point["x"] ** 2 + np.log(point["rate"]) + extra)


def run_client(client, rounds, measure=lambda point: {"cost": compute_cost(point)}, batch=1):
    suggested = []
    for _ in range(rounds):
        for index, point in client.get_next_trials(batch).items():
            client.complete_trial(index, measure(point))
            suggested.append(point)
    return suggested
