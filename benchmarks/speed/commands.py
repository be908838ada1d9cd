"""Times the other public calls, each against the nearest alternative that a user has."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import optuna
import pandas as pd
import plotly.io
from mlflow import MlflowClient
from optuna import visualization

import gpmonitor
from benchmarks.speed.models import fit_model, sample_tensors
from benchmarks.speed.problems import make_objective, make_optuna_objective, sample_data
from benchmarks.speed.timing import Settings, format_duration, print_table

STARTUP_COMMANDS = {
    "`import gpmonitor`": ("-c", "import gpmonitor"),
    "and then `Monitor()`": ("-c", "import gpmonitor; gpmonitor.Monitor()"),
    "`gpmonitor --help`": ("-m", "gpmonitor", "--help"),
}


def render_optuna_plots(study) -> None:
    for plot in (visualization.plot_optimization_history, visualization.plot_slice):
        plotly.io.to_html(plot(study))


def log_metrics_manually(history, tracking_uri: str) -> None:
    client = MlflowClient(tracking_uri)
    run_id = client.create_run("0").info.run_id
    for step, row in history.select_dtypes(float).iterrows():
        for key, value in row.dropna().items():
            client.log_metric(run_id, key, value, step=step)


def time_commands(settings: Settings, directory: Path):
    """Yield the name and time of each call, and those of its baseline."""
    journal = directory / "journal.db"
    trial_count = settings.select_size(60, 4)
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=settings.seed))
    objective = make_optuna_objective(6, settings.seed)
    with gpmonitor.Monitor(mlflow=False, journal=journal) as monitor:
        baseline = settings.time_call(
            partial(study.optimize, objective, n_trials=trial_count, callbacks=[monitor])
        )
    actual = settings.time_uncached(partial(gpmonitor.audit, study))
    yield f"`audit`, {trial_count} trials", actual, "running them", baseline

    actual, baseline = settings.time_interleaved(
        partial(monitor.report, directory / "report.html"), partial(render_optuna_plots, study)
    )
    yield f"`report`, {trial_count} trials", actual, "two of Optuna's plots as HTML", baseline

    sync_options = ("--journal", journal, "--tracking-uri", f"sqlite:///{directory}/sync.db")
    actual = settings.time_python("-m", "gpmonitor", "sync", *sync_options)
    baseline = settings.time_call(
        partial(log_metrics_manually, monitor.history(), f"sqlite:///{directory}/manual.db")
    )
    yield f"`gpmonitor sync`, {trial_count} trials", actual, "`log_metric` per point", baseline

    for n in settings.select_size((30, 100), (8,)):
        data = sample_tensors(n, 6, settings.seed)
        (baseline,) = settings.time_interleaved(partial(fit_model, *data))
        actual = settings.time_call(partial(gpmonitor.compare, fit_model(*data)))
        yield f"`compare`, n = {n}", actual, "one fit", baseline

    def time_startup(*arguments):
        return median(settings.time_python(*arguments) for _ in range(settings.select_size(5, 1)))

    baseline = time_startup("-c", "import numpy")
    for name, arguments in STARTUP_COMMANDS.items():
        yield name, time_startup(*arguments), "`import numpy`", baseline


def benchmark_commands(settings: Settings) -> None:
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            [name, format_duration(actual), baseline_name, f"{actual / baseline:.2g}"]
            for name, actual, baseline_name, baseline in time_commands(settings, Path(directory))
        ]
    print_table(["call", "time", "baseline", "ratio to the baseline"], rows)


def benchmark_audit(settings: Settings) -> None:
    """Audit a table with many replicates. The baseline is this benchmark on another commit."""
    row_count, point_count = settings.select_size((3000, 300), (20, 10))
    points, _ = sample_data(point_count, 4, settings.seed)
    x = points[np.random.default_rng(settings.seed).integers(point_count, size=row_count)]
    table = pd.DataFrame(x).add_prefix("x")
    table["objective"] = list(map(make_objective(4, settings.seed), x))
    seconds = median(
        settings.time_uncached(partial(gpmonitor.audit, table, maximize="objective"))
        for _ in range(settings.repeats)
    )
    row = [str(row_count), str(point_count), format_duration(seconds)]
    print_table(["rows", "distinct points", "`audit`"], [row])
