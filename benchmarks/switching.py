"""When to leave space-filling: regret at equal budget, for `auto_switch` and for other rules.

python -m benchmarks.switching [--seeds 4]
"""

import argparse
import json
import logging
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import optuna
from scipy import stats

import gpmonitor
from benchmarks.alerts.cases import RECORDINGS, Case, FunctionObjective
from benchmarks.alerts.functions import HELD_OUT
from benchmarks.alerts.replay import print_table

BUDGET, NOISES = 50, (0.0, 0.1)
MIN_REGRET_SD = 1e-3  # SDs: a smaller regret is no better in practice
AUTO_SWITCH = "auto_switch"


def run_campaign(
    case: Case, startup: int, prepare=lambda study: None, after_trial=lambda study: None
) -> float:
    """The regret of the point that measured best."""
    objective = FunctionObjective(case)
    sampler = optuna.samplers.GPSampler(seed=case.seed, n_startup_trials=startup)
    study = optuna.create_study(sampler=sampler)
    prepare(study)
    for _ in range(BUDGET):
        trial = study.ask()
        point = [trial.suggest_float(f"x{i:02}", 0, 1) for i in range(objective.dim)]
        study.tell(trial, objective.measure_point(trial.number, point))
        after_trial(study)
    return objective.function.compute_regret(objective.points[study.best_trial.number])


run_with_fixed_count = cache(run_campaign)


def run_with_auto_switch(case: Case) -> float:
    with tempfile.TemporaryDirectory() as directory:
        options = {"auto_switch": True, "mlflow": False, "journal": Path(directory, "journal.db")}
        monitors = []
        regret = run_campaign(
            case, 10, lambda study: monitors.append(gpmonitor.watch(study, **options))
        )
        monitors[0].close()
    return regret


def run_with_r2_criterion(case: Case) -> float:
    def update_after_trial(study):
        if study.sampler._n_startup_trials > len(study.trials) >= 5:
            metrics = gpmonitor.diagnose(study).outcomes["objective"].metrics
            if metrics.get("loo_r2", 0) > 0.7:
                study.sampler._n_startup_trials = 0

    return run_campaign(case, BUDGET, after_trial=update_after_trial)


def load_regrets(case: Case) -> dict[str, float]:
    path, d = RECORDINGS / f"switching-{case.name}-{case.noise}.json", HELD_OUT[case.problem].dim
    if not path.exists():
        counts = {"5": 5, "10": 10, "2d": 2 * d, "10d": min(10 * d, BUDGET)}
        regrets = {AUTO_SWITCH: run_with_auto_switch(case), "R² > 0.7": run_with_r2_criterion(case)}
        path.write_text(
            json.dumps(regrets | {k: run_with_fixed_count(case, n) for k, n in counts.items()})
        )
    return json.loads(path.read_text())


def format_geometric_mean(logs: np.ndarray) -> str:
    """With a 95% interval from Student's t."""
    low, high = stats.t.interval(0.95, len(logs) - 1, logs.mean(), stats.sem(logs))
    return f"{np.exp(logs.mean()):.3g} ({np.exp(low):.3g}-{np.exp(high):.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    RECORDINGS.mkdir(exist_ok=True)
    problems = [name for name, function in HELD_OUT.items() if function.kind != "flat"]
    cases = [
        Case(problem, "optuna", 20_000 + 100 * seed + 2 * i + j, noise)
        for seed in range(parser.parse_args().seeds)
        for i, problem in enumerate(problems)
        for j, noise in enumerate(NOISES)
    ]
    results = [load_regrets(case) for case in cases]
    logs = {rule: np.log([max(r[rule], MIN_REGRET_SD) for r in results]) for rule in results[0]}
    is_noisy = np.array([case.noise > 0 for case in cases])
    print(f"{len(cases)} campaigns for each rule.\n")
    print_table(
        ["rule", "regret in SDs", f"ratio to {AUTO_SWITCH}", "without noise", "with noise"],
        [
            [rule, format_geometric_mean(own)]
            + [
                ""
                if rule == AUTO_SWITCH
                else format_geometric_mean((own - logs[AUTO_SWITCH])[rows])
                for rows in (slice(None), ~is_noisy, is_noisy)
            ]
            for rule, own in logs.items()
        ],
    )


if __name__ == "__main__":
    main()
