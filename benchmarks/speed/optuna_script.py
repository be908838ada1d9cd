"""The process that `processes` times: Optuna studies with or without a default monitor."""

import argparse

import optuna

from benchmarks.speed.problems import make_optuna_objective

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("study_count", type=int)
parser.add_argument("trial_count", type=int)
parser.add_argument("seed", type=int)
parser.add_argument("--watch", action="store_true")
arguments = parser.parse_args()
optuna.logging.set_verbosity(optuna.logging.ERROR)

for seed in range(arguments.seed, arguments.seed + arguments.study_count):
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))
    objective = make_optuna_objective(6, seed)
    if arguments.watch:
        import gpmonitor

        with gpmonitor.Monitor() as monitor:
            study.optimize(objective, n_trials=arguments.trial_count, callbacks=[monitor])
        assert "monitor_error" not in [alert.rule for alert in monitor.alerts], monitor.alerts
    else:
        study.optimize(objective, n_trials=arguments.trial_count)
