"""Times audits of tables, and compares audits of Optuna and Ax campaigns with live monitoring.

python benchmarks/audit.py tables --rows 100 1000 5000
python benchmarks/audit.py live --seeds 1
"""

import argparse
import logging
import resource
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import gpmonitor

FAULTS = {
    "none": lambda number, rng: 0.0,
    "drift": lambda number, rng: -25.0 * (number >= 22),
    "outlier": lambda number, rng: -150.0 * (number == 21),
    "noise": lambda number, rng: 12 * rng.normal() * (number >= 20),
}


def evaluate_hill(x):
    return 100 * np.exp(-4 * np.square(x - 0.6).mean(axis=-1))


def benchmark_tables(row_counts, input_count):
    for row_count in row_counts:
        rng = np.random.default_rng(0)
        table = pd.DataFrame(x := rng.random((row_count, input_count))).add_prefix("x")
        table["y"] = evaluate_hill(x) + rng.normal(size=row_count)
        start_time = time.process_time()
        monitor = gpmonitor.audit(table, maximize="y")
        peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(
            f"{row_count} rows, {input_count} inputs: "
            f"{time.process_time() - start_time:.1f} s of CPU, "
            f"{peak_gigabytes:.1f} GB, {monitor.latest.outcomes['y'].verdict}, "
            f"{len(monitor.alerts)} alerts"
        )


def run_optuna(evaluate_point, seed, trial_count, options):
    import optuna

    optuna.logging.set_verbosity(logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed), direction="maximize")
    with gpmonitor.watch(study, **options) as live:
        study.optimize(
            lambda t: evaluate_point(t.number, [t.suggest_float(x, 0, 1) for x in "ab"]),
            trial_count,
        )
    return study, live


def run_ax(evaluate_point, seed, trial_count, options):
    from ax.api.client import Client
    from ax.api.configs import RangeParameterConfig

    logging.getLogger("ax.api.client").setLevel(logging.ERROR)
    client = Client(random_seed=seed)
    client.configure_experiment([RangeParameterConfig(x, (0.0, 1.0), "float") for x in "ab"])
    client.configure_optimization(objective="y")
    client.configure_generation_strategy(initialization_random_seed=seed)
    with gpmonitor.watch(client, **options) as live:
        for _ in range(trial_count):
            for number, point in client.get_next_trials(1).items():
                client.complete_trial(
                    number, {"y": evaluate_point(number, [point["a"], point["b"]])}
                )
    return client, live


RUNNERS = {"optuna": run_optuna, "ax": run_ax}


def compare_with_live(library, fault, seed, trial_count):
    rng = np.random.default_rng(seed)

    def evaluate_point(number, point):
        return float(evaluate_hill(np.array(point)) + rng.normal() + FAULTS[fault](number, rng))

    with tempfile.TemporaryDirectory() as directory:
        run_campaign = RUNNERS[library]
        host, live = run_campaign(
            evaluate_point, seed, trial_count, {"mlflow": False, "journal": Path(directory, "j.db")}
        )
        start_time = time.process_time()
        audited = gpmonitor.audit(host)
        seconds = time.process_time() - start_time
        audit_history = audited.history()
        live_history = live.history()
        differences = audit_history.verdict != live_history.verdict
        print(
            f"{library}, {fault}, seed {seed}: {differences.sum()} "
            f"verdicts differ, alerts {'equal' if audited.alerts == live.alerts else 'DIFFER'} "
            f"({', '.join(a.rule for a in live.alerts if a.state == 'firing')}), z within "
            f"{(audit_history.forecast_z - live_history.forecast_z).abs().max():.1g}, "
            f"{seconds:.1f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["tables", "live"])
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 1000, 5000])
    parser.add_argument("--inputs", type=int, default=6)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--trials", type=int, default=32)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("gpmonitor").addHandler(logging.NullHandler())
    if arguments.benchmark == "tables":
        benchmark_tables(arguments.rows, arguments.inputs)
    else:
        for seed, library, fault in product(range(arguments.seeds), RUNNERS, FAULTS):
            compare_with_live(library, fault, seed, arguments.trials)
