"""Faulty searches that the rules were not tuned on, and healthy controls.

python -m benchmarks.search_situations [--seeds 1]

The loops select from a pool of candidates and refit at intervals, so each takes about a second.
"""

import argparse
import logging
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import torch
from botorch.acquisition import LogExpectedImprovement, PosteriorMean, UpperConfidenceBound
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood

import gpmonitor
from gpmonitor.alerts.registry.search import SEARCH_RULES

FIRST_SEED = 500
REFIT_INTERVAL_STEPS = 6
POOL_SIZE = 400


def measure_bowl(x):
    return -10 * ((x - 0.65) ** 2).sum(-1, keepdim=True)


def measure_waves(x):
    return 20 + (torch.sin(5 * x) + 0.5 * x).sum(-1, keepdim=True)


def make_log_ei(model, y, offset=0.0):
    return LogExpectedImprovement(model, y.max() + offset)


def run_loop(
    monitor,
    seed,
    *,
    measure=measure_bowl,
    make_acquisition=make_log_ei,
    dimension=3,
    step_count=18,
    search_width=1.0,
    design_widths=1.0,
    batch_size=1,
    stale_step=None,
):
    """Maximize `measure` on the unit cube. A batch is one candidate with tiny perturbations."""
    torch.manual_seed(seed)
    sample = partial(torch.rand, dtype=torch.float64)
    x = sample(4 * dimension, dimension) * torch.as_tensor(design_widths)
    y = measure(x) + 0.02 * torch.randn(len(x), 1)
    hyperparameters = {}
    for step in range(step_count):
        if stale_step is None or step <= stale_step:
            model = SingleTaskGP(x, y)
            model.load_state_dict(hyperparameters, strict=False)
            if step % REFIT_INTERVAL_STEPS == 0:
                fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
                hyperparameters = dict(model.named_parameters())
        monitor.observe(model)
        pool = (1.2 * sample(POOL_SIZE, dimension) - 0.1).clamp(0, 1)
        pool *= search_width * torch.as_tensor(design_widths)
        with torch.no_grad():
            best = pool[make_acquisition(model, y)(pool[:, None]).argmax()]
        batch = best * (1 - 1e-5 * sample(batch_size, dimension))
        x = torch.cat([x, batch])
        y = torch.cat([y, measure(batch) + 0.02 * torch.randn(batch_size, 1)])


def run_study(monitor, seed, objective, *, trial_count=26, queue=(), constraints_func=None):
    """Run a study of random and queued trials, which the monitor follows with a shadow model."""
    sampler = optuna.samplers.GPSampler(
        seed=seed, n_startup_trials=trial_count, constraints_func=constraints_func
    )
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=10, callbacks=[monitor])
    for index in queue:
        study.enqueue_trial(study.trials[index].params)
    study.optimize(objective, n_trials=len(queue) or trial_count - 10, callbacks=[monitor])


def evaluate_trial(trial):
    return (trial.suggest_float("a", 0, 4) - 1) ** 2 + trial.suggest_float("b", -1, 1)


def prune_late_trials(trial):
    value = evaluate_trial(trial)
    if trial.number >= 6:
        raise optuna.TrialPruned
    return value


def saturate_trial(trial):
    return max(evaluate_trial(trial), 50.0 if trial.number >= 8 else -1.0)


def make_ucb(beta, *, maximize=True):
    return lambda model, y: UpperConfidenceBound(model, beta, maximize=maximize)


def make_reversed_log_ei(model, y):
    return LogExpectedImprovement(model, y.min(), maximize=False)


# The name, the expected rule (None for a control), the driver and its options.
SITUATIONS = [
    ("reversed UCB", "wrong_direction", run_loop,
     {"make_acquisition": make_ucb(2, maximize=False)}),
    ("reversed LogEI, 5 inputs", "wrong_direction", run_loop,
     {"make_acquisition": make_reversed_log_ei, "measure": measure_waves, "dimension": 5}),
    ("best_f in larger units", "over_exploration", run_loop,
     {"make_acquisition": partial(make_log_ei, offset=100.0), "dimension": 4, "step_count": 24}),
    ("beta of 400", "over_exploration", run_loop,
     {"make_acquisition": make_ucb(400), "measure": measure_waves, "step_count": 24}),
    ("acquisition bounds too narrow", "under_exploration", run_loop, {"search_width": 0.15}),
    ("posterior mean only", "under_exploration", run_loop,
     {"make_acquisition": lambda model, y: PosteriorMean(model), "measure": measure_waves}),
    ("one input in other units", "under_exploration", run_loop,
     {"design_widths": (1, 0.05, 1), "step_count": 4}),
    ("updates stop midway", "stale_model", run_loop, {"stale_step": 4, "step_count": 11}),
    ("batches without X_pending", "repeating", run_loop, {"batch_size": 3, "step_count": 6}),
    ("cycle over three settings", "repeating", run_study,
     {"objective": evaluate_trial, "queue": [2, 5, 7] * 4}),
    ("saturated result", "repeating", run_study, {"objective": saturate_trial, "trial_count": 22}),
    ("pruner stops everything", "failure_streak", run_study,
     {"objective": prune_late_trials, "trial_count": 30}),
    ("contradictory constraints", "no_feasible_trial", run_study,
     {"objective": evaluate_trial,
      "constraints_func": lambda trial: [trial.params["a"] - 1, 2 - trial.params["a"]]}),
    ("LogEI", None, run_loop, {"measure": measure_waves}),
    ("UCB with beta of 4", None, run_loop, {"make_acquisition": make_ucb(4), "step_count": 24}),
]  # fmt: skip


def get_fired_rules(driver, options, seed) -> set[str]:
    """Return the search rules that raised a warning or a critical alert."""
    labels = {"bounds": [(0, 1)] * options.get("dimension", 3)} if driver is run_loop else {}
    with tempfile.TemporaryDirectory() as directory:
        journal = Path(directory, "gpmonitor.db")
        with gpmonitor.Monitor("search", mlflow=False, journal=journal, **labels) as monitor:
            driver(monitor, seed, **options)
        fired = {alert.rule for alert in monitor.alerts if alert.severity != "info"}
    return fired & {"monitor_error", *(rule.name for rule in SEARCH_RULES)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds per situation")
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().seeds)
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    detections, false_alarms = [], []
    for name, expected, driver, options in SITUATIONS:
        for seed in seeds:
            fired = get_fired_rules(driver, options, seed)
            print(f"{name}, seed {seed}: expected {expected}, got {sorted(fired)}", flush=True)
            if expected is None:
                false_alarms.append(bool(fired))
            else:
                detections.append(expected in fired)
    print(f"Right rule: {sum(detections)} of {len(detections)} ({np.mean(detections):.0%}).")
    print(f"Controls with a search alert: {sum(false_alarms)} of {len(false_alarms)}.")


if __name__ == "__main__":
    main()
