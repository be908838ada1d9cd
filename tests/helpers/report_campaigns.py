"""Simulated campaigns, for the tests and for the screenshots in the docs."""

import numpy as np
import optuna

import gpmonitor


def simulate_reaction(trial):
    """A simulated reaction's yield in percent, with an SD of 1 in noise, and its cost."""
    temperature = trial.suggest_float("temperature", 30, 110)
    time = trial.suggest_float("time", 1, 10)
    catalyst = trial.suggest_float("catalyst", 0.5, 2.5)
    trial.suggest_float("stirring", 200, 800)
    peak = np.exp(
        -(((temperature - 78) / 30) ** 2) - ((time - 6) / 6) ** 2 - ((catalyst - 1.7) / 2) ** 2
    )
    noise = np.random.default_rng(trial.number).normal(size=2)
    return 88 * peak + noise[0], 12 * catalyst + 0.1 * temperature + time + 0.3 * noise[1]


def measure_yield(trial):
    return simulate_reaction(trial)[0]


def measure_yield_with_errors(trial):
    """Two runs fail, and one result is entered with a misplaced decimal point."""
    value = measure_yield(trial)
    if trial.number in (7, 19):
        raise RuntimeError("the pump stalled")
    return value / 10 if trial.number == 31 else value


def run_campaign(
    name, objective, n_trials, directions=("maximize",), outcomes=("yield",), **options
):
    sampler = optuna.samplers.GPSampler(seed=0)
    study = optuna.create_study(study_name=name, sampler=sampler, directions=directions)
    study.set_metric_names(list(outcomes))
    with gpmonitor.Monitor(**options) as monitor:
        study.optimize(objective, n_trials=n_trials, callbacks=[monitor], catch=RuntimeError)
    return study, monitor
