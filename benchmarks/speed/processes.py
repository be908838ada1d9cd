"""Times whole Optuna processes, from interpreter start to exit, with and without a monitor."""

import os
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.speed.timing import Settings, format_duration, print_table

REPOSITORY_ROOT = Path(__file__).parents[2]


def make_environment() -> dict[str, str]:
    """Drop the variables that would send results to the user's own journal, server or channels."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("GPMONITOR_", "MLFLOW_"))
    }
    import_paths = filter(None, [str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH")])
    return environment | {
        "PYTHONPATH": os.pathsep.join(import_paths),
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }


def compare_processes(settings: Settings, study_count: int, trial_count: int) -> None:
    command = ("-m", "benchmarks.speed.optuna_script", study_count, trial_count, settings.seed)
    variants = {
        "unwatched": (),
        "watched, empty directory": ("--watch",),
        "watched, existing MLflow store": ("--watch",),  # The previous variant creates the store.
    }
    times = {name: [] for name in variants}
    for _ in range(settings.repeats):
        with tempfile.TemporaryDirectory() as directory:
            for name, flags in variants.items():
                times[name].append(
                    settings.time_python(*command, *flags, cwd=directory, env=make_environment())
                )
    medians = {name: median(seconds) for name, seconds in times.items()}
    rows = [
        [name, format_duration(seconds), f"{seconds / medians['unwatched']:.2f}x"]
        for name, seconds in medians.items()
    ]
    print_table([f"{study_count} x {trial_count} trials", "process time", "ratio"], rows)


def benchmark_study(settings: Settings) -> None:
    compare_processes(settings, study_count=1, trial_count=settings.select_size(60, 3))


def benchmark_sweep(settings: Settings) -> None:
    compare_processes(settings, *settings.select_size((30, 20), (2, 3)))
