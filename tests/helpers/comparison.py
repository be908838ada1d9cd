"""Builds the same data in each library. Inputs are on the unit cube; a category is its index."""

import numpy as np
import optuna
from ax.api.client import Client
from ax.api.configs import ChoiceParameterConfig, RangeParameterConfig
from botorch.fit import fit_gpytorch_mll
from gpytorch import ExactMarginalLogLikelihood

from gpmonitor.adapter import create_adapter
from gpmonitor.labels import Labels

SOLVENTS = ("water", "ethanol", "oil")


def get_toolkit(host, outcome=0, **labels):
    adapter = create_adapter(host)
    if hasattr(adapter, "read"):
        return adapter.toolkit(adapter.read(Labels(**labels))[outcome])
    campaign = adapter.campaign()
    return adapter.toolkit(adapter.shadow(campaign, campaign.trials)[outcome])


def fit_model(model):
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def make_parameterizations(x, categorical):
    return [
        {f"x{i}": SOLVENTS[int(v)] if i in categorical else v for i, v in enumerate(row)}
        for row in x.tolist()
    ]


def make_study(x, results, categorical=(), **sampler):
    study = optuna.create_study(
        sampler=optuna.samplers.GPSampler(seed=0, **sampler), directions=["minimize"] * len(results)
    )
    study.set_metric_names(list(results))
    space = {
        f"x{i}": optuna.distributions.CategoricalDistribution(SOLVENTS)
        if i in categorical
        else optuna.distributions.FloatDistribution(0, 1)
        for i in range(x.shape[1])
    }
    for row, params in enumerate(make_parameterizations(x, categorical)):
        values = [float(column[row]) for column in results.values()]
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=space, values=values)
        )
    return study


def make_ax_client(x, results, categorical=(), sem=None, objective=None, constraints=None):
    client = Client(random_seed=0)
    client.configure_experiment(
        [
            ChoiceParameterConfig(f"x{i}", list(SOLVENTS), "str", is_ordered=False)
            if i in categorical
            else RangeParameterConfig(f"x{i}", (0.0, 1.0), "float")
            for i in range(x.shape[1])
        ]
    )
    client.configure_optimization(objective or ", ".join(f"-{n}" for n in results), constraints)
    for row, params in enumerate(make_parameterizations(x, categorical)):
        raw = {name: float(column[row]) for name, column in results.items()}
        raw = raw if sem is None else {name: (value, sem) for name, value in raw.items()}
        client.complete_trial(client.attach_trial(params), raw)
    return client


def sample_data(n, noise=0.05, categorical=False):
    """A smooth function of two inputs and perhaps a category, with results of both signs."""
    rng = np.random.default_rng(0)
    x = rng.random((n, 2))
    y = np.sin(4 * x[:, 0]) + x[:, 1] - 0.7 + rng.normal(0, noise, n)
    solvent = rng.integers(0, 3, n)
    return (np.c_[x, solvent], y + 0.4 * (solvent == 1)) if categorical else (x, y)
