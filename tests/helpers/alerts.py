"""Campaigns with a known fault."""

import numpy as np
import optuna
import pandas as pd
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood

import gpmonitor
from tests.helpers.hosts import make_study


def evaluate_hill(x):
    """Smooth on the unit square, with its peak inside and an SD near 25."""
    return 100 * np.exp(-4 * ((x[..., 0] - 0.6) ** 2 + (x[..., 1] - 0.4) ** 2))


def run_study(inject_fault, n_trials, study=None, monitor=None, **options):
    """Maximize `hill` with an SD of 1 in noise. `inject_fault(number, value)` adds the fault."""

    def objective(trial):
        x = np.array([trial.suggest_float(name, 0, 1) for name in "ab"])
        return inject_fault(
            trial.number, evaluate_hill(x) + np.random.default_rng(trial.number).normal()
        )

    study = study or make_study(startup=10, direction="maximize")
    monitor = monitor or gpmonitor.Monitor(mlflow=False, **options)
    study.optimize(objective, n_trials=n_trials, callbacks=[monitor], catch=RuntimeError)
    assert "monitor_error" not in get_alert_sequence(monitor), monitor.alerts
    return study, monitor


def make_study_from_data(points, values, **options):
    """A study that was never monitored."""
    study = make_study(**options)
    space = {f"x{i}": optuna.distributions.FloatDistribution(0, 1) for i in range(len(points[0]))}
    for point, value in zip(points, values, strict=True):
        params = dict(zip(space, map(float, point), strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=space, value=value))
    return study


def audit_random_search(x, y):
    """The alerts of a long campaign, which would be slow to run under a real sampler."""
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)
    return gpmonitor.audit(table, maximize="y", in_order=True)


def sample_inputs(n, d=2, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((n, d))
    return x, evaluate_hill(x) + noise * rng.normal(size=n)


def fit_model(x, y, variance=None, dtype=torch.float64, **options):
    x, y = torch.tensor(x, dtype=dtype), torch.tensor(y, dtype=dtype)[:, None]
    stated = None if variance is None else torch.full_like(y, variance)
    model = SingleTaskGP(x, y, stated, **options)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def diagnose_single_outcome(host, **labels):
    (outcome,) = gpmonitor.diagnose(host, **labels).outcomes.values()
    return outcome


def get_open_rule_names(outcome):
    return [alert.rule for alert in outcome.findings if alert.severity != "info"]


def get_alert_sequence(monitor):
    """Return the rule of each transition above `info`, with a minus sign for a resolution."""
    alerts = (alert for alert in monitor.alerts if alert.severity != "info")
    return [("-" if alert.state == "resolved" else "") + alert.rule for alert in alerts]


def get_first_alert(monitor, rule):
    return next(alert for alert in monitor.alerts if alert.rule == rule)
