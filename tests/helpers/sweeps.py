"""A script of many one-trial studies whose monitors are never closed."""

import gc
import json
import resource
import subprocess
import sys
from pathlib import Path

import optuna
import psutil

import gpmonitor

SAMPLE_COUNT = 6


def run_sweep(directory, study_count):
    """Run this file as a script, and return its resource samples and its stderr."""
    command = [sys.executable, "-P", __file__, str(study_count)]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def count_complete_runs(directory):
    """Count the runs that are FINISHED and have the trial's result and the report."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{Path(directory).absolute()}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("gpmonitor").experiment_id])
    return sum(
        run.info.status == "FINISHED"
        and "objective/progress/observed" in run.data.metrics
        and [file.path.endswith(".html") for file in client.list_artifacts(run.info.run_id)]
        == [True]
        for run in runs
    )


def measure_process(process):
    return {
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "megabytes": process.memory_info().rss >> 20,
    }


def main(study_count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for index in range(1, study_count + 1):
        study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=index))
        study.optimize(lambda t: t.suggest_float("x", 0, 1), 1, callbacks=[gpmonitor.Monitor()])
        if index % (study_count // SAMPLE_COUNT) == 0:
            sample = {
                "studies": index,
                "monitors": sum(type(item).__name__ == "Monitor" for item in gc.get_objects()),
                "campaign": measure_process(psutil.Process()),
                "senders": [measure_process(child) for child in psutil.Process().children()],
            }
            print(json.dumps(sample), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
