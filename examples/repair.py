"""From an alert, through a control trial and a repair, back to `trust`, in one MLflow run."""

import numpy as np
import optuna

import gpmonitor

STORAGE = "sqlite:///reactor.db"
rng = np.random.default_rng(0)


def measure_yield(trial):
    heat, time = trial.suggest_float("heat", 20, 120), trial.suggest_float("time", 0, 60)
    value = 90 * np.exp(-(((heat - 80) / 50) ** 2) - ((time - 25) / 30) ** 2) + rng.normal()
    return value / 10 if trial.number == 24 else value  # a misplaced decimal point


sampler = optuna.samplers.GPSampler(seed=0)
study = optuna.create_study(
    storage=STORAGE, study_name="reactor", direction="maximize", sampler=sampler
)
with gpmonitor.watch(study, stop_on="outlier") as monitor:
    study.optimize(measure_yield, n_trials=30)  # stops at the alert
    (suspect,) = next(alert.trials for alert in monitor.alerts if alert.rule == "outlier")

    study.enqueue_trial(study.trials[suspect].params)  # the control contradicts the result
    study.optimize(measure_yield, n_trials=1)

    study = monitor.exclude_trials([suspect], note="the control measured ten times as much")
    repaired_name = study.study_name
first_run_id = monitor.run_id

# After a restart, load the repaired study: the original one still has the wrong result.
sampler = optuna.samplers.GPSampler(seed=1)
study = optuna.load_study(storage=STORAGE, study_name=repaired_name, sampler=sampler)
with gpmonitor.watch(study, control_trials=True) as monitor:
    study.optimize(measure_yield, n_trials=3)
print(f"Verdict: {monitor.latest.outcomes['objective'].verdict}")
print(f"Same MLflow run: {monitor.run_id == first_run_id}")
