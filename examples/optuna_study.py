"""Optuna: pass a Monitor as a callback. For ask and tell, call gpmonitor.watch(study) instead."""

import optuna

import gpmonitor


def objective(trial):
    rate = trial.suggest_float("rate", 1e-4, 1e-1, log=True)
    layers = trial.suggest_int("layers", 1, 6)
    activation = trial.suggest_categorical("activation", ["relu", "tanh"])
    return (rate**0.25 - 0.3) ** 2 * 10 + (layers - 4) ** 2 / 20 + 0.1 * (activation == "tanh")


study = optuna.create_study(study_name="network", sampler=optuna.samplers.GPSampler(seed=0))
study.optimize(objective, n_trials=20, callbacks=[gpmonitor.Monitor()])

diagnosis = gpmonitor.diagnose(study).outcomes["objective"]
print(diagnosis.verdict, diagnosis.reason, diagnosis.importance, sep="\n")
