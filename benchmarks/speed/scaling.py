"""Times the calls on a running Optuna campaign at the usual size and at ten times it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.speed.campaigns import (
    assert_no_monitor_error,
    iterate_optuna_trials,
    time_trials,
    use_temporary_stores,
)
from benchmarks.speed.problems import sample_data
from benchmarks.speed.timing import Settings, format_duration, print_table

INPUT_COUNT = 6
CANDIDATE_COUNT = 8


def time_operations(settings: Settings, trial_count: int) -> Iterator[tuple[str, float]]:
    """Yield the name and time of each call, after those of the linear algebra that it needs."""
    x, _ = sample_data(trial_count, INPUT_COUNT, settings.seed)
    matrix = x @ x.T + np.eye(trial_count)
    yield "an n x n inverse", settings.time_interleaved(partial(np.linalg.inv, matrix))[0]
    points, _ = sample_data(CANDIDATE_COUNT, INPUT_COUNT, settings.seed + 1)
    candidates = [{f"x{i}": value for i, value in enumerate(point)} for point in points]
    with use_temporary_stores() as stores:
        options = {"journal": stores["journal"], "mlflow": False}
        trials = iterate_optuna_trials(INPUT_COUNT, settings.seed, trial_count - 2, options)
        with next(trials) as monitor:
            time_trials(settings, trials, 2)
            calls = {
                "`review_candidates`": partial(monitor.review_candidates, candidates),
                "`report`": partial(monitor.report, stores["journal"].with_name("report.html")),
                "`correct_trials`": partial(monitor.correct_trials, {1: 0.0}),
                "`exclude_trials`": partial(monitor.exclude_trials, 2),
            }
            for name, call in calls.items():
                yield name, settings.time_uncached(call)
        assert_no_monitor_error(monitor)


def benchmark_scaling(settings: Settings) -> None:
    sizes = settings.select_size((60, 600), (12, 14))
    dict(time_operations(settings, 12))  # Triggers the imports.
    small, large = (dict(time_operations(settings, size)) for size in sizes)
    rows = [
        [name, *map(format_duration, (seconds, large[name])), f"{large[name] / seconds:.1f}x"]
        for name, seconds in small.items()
    ]
    print_table(["call", *(f"{size} trials" for size in sizes), "growth"], rows)
