"""The CPU time and size of a report, and the time that a step spends on the report's snapshot.

python -m benchmarks.report_cost
"""

import itertools
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from botorch.models import SingleTaskGP

import gpmonitor
from gpmonitor.adapter import create_adapter
from gpmonitor.evaluation.raw_model import evaluate_raw_model
from gpmonitor.labels import Labels
from gpmonitor.records import TrialRecord
from gpmonitor.report import write_report
from gpmonitor.storage.journal import Journal
from gpmonitor.storage.snapshot import SURFACE_INTERVAL_STEPS, save_snapshot

MAX_TRAINING_SIZE = 1000


def measure_cpu_seconds(function, repeat_count):
    durations = []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return durations


def make_model(inputs, outcome_count):
    x = torch.tensor(inputs)
    return SingleTaskGP(x, torch.sin(x[:, :1] * torch.arange(1, outcome_count + 1)))


def measure_case(directory, step_count, parameter_count, outcome_count):
    """One real step is repeated, because fitting thousands of models would measure nothing more."""
    inputs = np.random.default_rng(0).random((step_count, parameter_count))
    training_size = min(step_count, MAX_TRAINING_SIZE)
    with gpmonitor.Monitor(mlflow=False, journal=directory / "gpmonitor.db") as monitor:
        for size in (training_size - 4, training_size - 1, training_size):
            model = make_model(inputs[:size], outcome_count)
            monitor.observe(model)
    (store,) = Journal(directory / "gpmonitor.db").list_campaigns()
    record = store.get_records()[-1]
    evaluation = evaluate_raw_model(create_adapter(model), Labels(), None)
    values = dict.fromkeys(record.outcomes, 0.123456)
    steps = itertools.count(step_count)
    with store.journal.transaction():
        for number in range(3, step_count):
            store.append_event("step", replace(record, step=number, trial=number))
        store.save_trials(
            TrialRecord(number, "complete", {f"x{i}": x for i, x in enumerate(row)}, values)
            for number, row in enumerate(inputs.tolist())
        )
        snapshot_seconds = measure_cpu_seconds(
            lambda: save_snapshot(store, next(steps), evaluation), SURFACE_INTERVAL_STEPS
        )
    path = directory / "report.html"
    report_seconds = statistics.median(measure_cpu_seconds(lambda: write_report(store, path), 3))
    print(
        f"| {step_count:,} | {parameter_count} | {outcome_count} | {report_seconds:.2f} s "
        f"| {path.stat().st_size / 1e6:.2f} MB "
        f"| {1e3 * statistics.median(snapshot_seconds):.2f} ms "
        f"| {1e3 * max(snapshot_seconds):.1f} ms |"
    )


if __name__ == "__main__":
    print("| steps | parameters | outcomes | report | file | each step | step with slices |")
    for case in ((50, 4, 1), (500, 10, 2), (5000, 50, 4)):
        with tempfile.TemporaryDirectory() as directory_name:
            measure_case(Path(directory_name), *case)
