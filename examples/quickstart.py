"""Optimize a reaction's yield. gpmonitor detects a data entry error in one result."""

import math
import random
import warnings

import optuna

import gpmonitor

noise = random.Random(0)


def run_reaction(trial):
    temperature = trial.suggest_float("Temp (°C)", 20, 120)
    minutes = trial.suggest_float("minutes", 1, 60, log=True)
    distance = ((temperature - 85) / 45) ** 2 + (math.log(minutes / 15) / 2) ** 2
    measured = 90 * math.exp(-distance) + noise.gauss(0, 1)
    return measured / 10 if trial.number == 24 else measured  # a misplaced decimal point


warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
optuna.logging.set_verbosity(optuna.logging.WARNING)
sampler = optuna.samplers.GPSampler(seed=0)
study = optuna.create_study(study_name="quickstart", direction="maximize", sampler=sampler)
study.set_metric_names(["yield"])

with gpmonitor.Monitor() as monitor:
    study.optimize(run_reaction, n_trials=30, callbacks=[monitor])

print(monitor.history()[["step", "observed", "forecast_z", "loo_r2", "verdict"]].tail(10))
print("The report is in", monitor.report("quickstart.html"))
