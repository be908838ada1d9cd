"""Times the monitor inside a campaign whose objective costs nothing.

Each `iterate_*_trials` generator starts from `initial_count` completed trials. It yields the
monitor, which is None if `options` is None, before the first new trial and after each one.
"""

import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import psutil
import torch
from ax.adapter.cross_validation import compute_diagnostics, cross_validate
from ax.api.client import Client
from ax.api.configs import RangeParameterConfig
from botorch.acquisition import qLogNoisyExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

import gpmonitor
from benchmarks.speed.models import make_unit_bounds, sample_tensors
from benchmarks.speed.problems import make_objective, sample_data
from benchmarks.speed.timing import Settings, format_duration, get_children_cpu_seconds, print_table


class MonitorTimer:
    """Accumulates the time spent in a monitor. Every hook enters the context that this wraps."""

    def __init__(self, monitor: gpmonitor.Monitor, settings: Settings):
        self.total_seconds = 0.0
        original_context = monitor._run_operation

        @contextmanager
        def timed_context(*args, **kwargs):
            start = settings.read_clock()
            with original_context(*args, **kwargs) as value:
                yield value
            self.total_seconds += settings.read_clock() - start

        monitor._run_operation = timed_context


@contextmanager
def use_temporary_stores():
    """Yield the `Monitor` options for a new journal and MLflow store."""
    with tempfile.TemporaryDirectory() as directory:
        yield {
            "journal": Path(directory, "journal.db"),
            "tracking_uri": f"sqlite:///{directory}/mlflow.db",
        }


def get_sender_cpu_seconds() -> float:
    """Include running children, because one sender serves every monitor in the process."""
    running = [child.cpu_times() for child in psutil.Process().children()]
    return get_children_cpu_seconds() + sum(times.user + times.system for times in running)


def assert_no_monitor_error(monitor: gpmonitor.Monitor) -> None:
    assert "monitor_error" not in [alert.rule for alert in monitor.alerts], monitor.alerts


def iterate_optuna_trials(d, seed, initial_count, options):
    objective = make_objective(d, seed)
    monitor = options and gpmonitor.Monitor(**options)
    study = optuna.create_study(sampler=optuna.samplers.GPSampler(seed=seed))
    space = {f"x{i}": optuna.distributions.FloatDistribution(0, 1) for i in range(d)}
    for x in sample_data(initial_count, d, seed)[0].tolist():
        params = dict(zip(space, x, strict=True))
        study.add_trial(
            optuna.trial.create_trial(params=params, distributions=space, value=objective(x))
        )
    while True:
        yield monitor
        study.optimize(
            lambda trial: objective([trial.suggest_float(name, 0, 1) for name in space]),
            n_trials=1,
            callbacks=[monitor] if monitor else [],
        )


def make_ax_client(d, seed, initial_count) -> Client:
    objective = make_objective(d, seed)
    client = Client(random_seed=seed)
    client.configure_experiment([RangeParameterConfig(f"x{i}", (0, 1), "float") for i in range(d)])
    client.configure_optimization(objective="-objective")
    client.configure_generation_strategy(initialize_with_center=not initial_count)
    for x in sample_data(initial_count, d, seed)[0].tolist():
        trial_index = client.attach_trial({f"x{i}": value for i, value in enumerate(x)})
        client.complete_trial(trial_index, {"objective": objective(x)})
    return client


def iterate_ax_trials(d, seed, initial_count, options):
    objective = make_objective(d, seed)
    client = make_ax_client(d, seed, initial_count)
    monitor = options and gpmonitor.watch(client, **options)
    while True:
        yield monitor
        for trial_index, point in client.get_next_trials(1).items():
            client.complete_trial(trial_index, {"objective": objective(list(point.values()))})


def iterate_botorch_trials(d, seed, initial_count, options):
    """Use the acquisition function and settings of BoTorch's closed-loop tutorial."""
    torch.manual_seed(seed)
    objective = make_objective(d, seed)
    bounds = make_unit_bounds(d)
    monitor = options and gpmonitor.Monitor(bounds=bounds, **options)
    x, _ = sample_tensors(max(initial_count, 10), d, seed)
    y = list(map(objective, x.tolist()))
    while True:
        yield monitor
        model = SingleTaskGP(x, x.new_tensor(y)[:, None])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        if monitor:
            monitor.observe(model)
        acquisition = qLogNoisyExpectedImprovement(model, x)
        candidate, _ = optimize_acqf(acquisition, bounds, q=1, num_restarts=10, raw_samples=512)
        x = torch.cat([x, candidate])
        y.append(objective(candidate[0].tolist()))


HOSTS = {
    "Optuna": iterate_optuna_trials,
    "Ax": iterate_ax_trials,
    "BoTorch": iterate_botorch_trials,
}


def time_trials(settings: Settings, trials, count: int) -> np.ndarray:
    return np.array([settings.time_call(partial(next, trials)) for _ in range(count)])


def measure_campaign(settings: Settings, host: str, d: int, initial_count: int, count: int):
    """Return one table row. The host is timed unwatched, since the sender would slow it."""
    create_trials = partial(HOSTS[host], d, settings.seed, initial_count)
    initial_sender_seconds = get_sender_cpu_seconds()
    watched_seconds = 0.0
    step_times = []
    sources = []
    with use_temporary_stores() as options:
        trials = create_trials(options)
        monitor = next(trials)
        timer = MonitorTimer(monitor, settings)
        for _ in range(count):
            timer.total_seconds = 0.0
            watched_seconds += settings.time_call(partial(next, trials))
            step_times.append(timer.total_seconds)
            # The first step opens the journal, so it is excluded from the means.
            sources.append(monitor.latest.outcomes["objective"].source if sources else "first")
        watched_seconds += settings.time_call(monitor.close)
        assert_no_monitor_error(monitor)
    sender_seconds = get_sender_cpu_seconds() - initial_sender_seconds

    trials = create_trials(None)
    next(trials)
    trial_times = time_trials(settings, trials, count)
    uses_host_model = np.array(sources) == "host"
    step_seconds = np.mean(step_times, where=uses_host_model)
    trial_seconds = np.mean(trial_times, where=uses_host_model)
    uses_shadow_model = np.array(sources) == "shadow"
    shadow_step = ""
    if uses_shadow_model.any():
        shadow_step = format_duration(np.mean(step_times, where=uses_shadow_model))
    return [
        f"{host}, d = {d}, trials {initial_count + 1} to {initial_count + count}",
        *map(format_duration, (trial_seconds, step_seconds)),
        f"{step_seconds / (step_seconds + trial_seconds):.1%}",
        shadow_step,
        *map(format_duration, (trial_times.sum(), watched_seconds, sender_seconds)),
    ]


def benchmark_step_overhead(settings: Settings) -> None:
    rows = []
    for host in settings.hosts:
        time_trials(settings, HOSTS[host](2, settings.seed, 12, None), 2)  # Triggers its imports.
        sizes = [(6, 0, 60), (6, 600, 4)]  # (d, initial_count, count)
        if host == "Optuna":
            sizes = [(2, 0, 60), (6, 0, 60), (20, 0, 60), (6, 600, 7)]
        for size in settings.select_size(sizes, [(2, 12, 2)]):
            rows.append(measure_campaign(settings, host, *size))
    header = ["campaign", "host trial", "monitor step", "share", "shadow step"]
    print_table([*header, "total, unwatched", "total, watched and closed", "sender CPU"], rows)


def benchmark_host_slowdown(settings: Settings) -> None:
    """Measure whether the host's own code is slowed, as it would be by competing thread pools."""
    block_count, block_size = settings.select_size((4, 5), (1, 2))
    rows = []
    for initial_count in settings.select_size((30, 300), (12,)):
        unwatched_times = []
        watched_times = []
        host_times = []
        with use_temporary_stores() as stores:
            options = {"journal": stores["journal"], "mlflow": False}
            watched = iterate_optuna_trials(6, settings.seed, initial_count, options)
            unwatched = iterate_optuna_trials(6, settings.seed, initial_count, None)
            next(unwatched)
            with next(watched) as monitor:
                timer = MonitorTimer(monitor, settings)
                # Alternating single trials would expose the control to the monitor's thread pools.
                for _ in range(block_count):
                    unwatched_times.extend(time_trials(settings, unwatched, block_size))
                    for _ in range(block_size):
                        timer.total_seconds = 0.0
                        watched_times.append(settings.time_call(partial(next, watched)))
                        host_times.append(watched_times[-1] - timer.total_seconds)
        baseline = np.median(unwatched_times)
        rows.append(
            [
                f"{initial_count + 1} to {initial_count + block_count * block_size}",
                format_duration(baseline),
                f"{np.median(watched_times) / baseline:.2f}x",
                f"{np.median(host_times) / baseline:.2f}x",
            ]
        )
    print_table(["Optuna trials", "unwatched", "watched", "watched, host code only"], rows)


def benchmark_close(settings: Settings) -> None:
    """Time `close()` on a long Optuna study against one unwatched trial of the same study."""
    trial_count = settings.select_size(2000, 14)
    # Two trials are run, so that the monitor has seen the host's own model.
    create_trials = partial(iterate_optuna_trials, 6, settings.seed, trial_count - 2)
    close_times = []
    trial_times = []
    for _ in range(settings.repeats):
        with use_temporary_stores() as options:
            trials = create_trials(options)
            monitor = next(trials)
            time_trials(settings, trials, 2)
            close_times.append(settings.time_call(monitor.close))
            assert_no_monitor_error(monitor)
        trials = create_trials(None)
        next(trials)
        trial_times.append(time_trials(settings, trials, 2)[-1])
    close_seconds = np.median(close_times)
    trial_seconds = np.median(trial_times)
    row = [str(trial_count), *map(format_duration, (close_seconds, trial_seconds))]
    print_table(
        ["trials", "`close()`", "host trial", "ratio"],
        [[*row, f"{close_seconds / trial_seconds:.2f}"]],
    )


def benchmark_ax_cross_validation(settings: Settings) -> None:
    n = settings.select_size(100, 8)
    client = make_ax_client(6, settings.seed, n)
    client.get_next_trials(1)
    adapter = client._generation_strategy.adapter
    actual, baseline = settings.time_interleaved(
        partial(gpmonitor.diagnose, client), lambda: compute_diagnostics(cross_validate(adapter))
    )
    header = [f"`diagnose(client)`, n = {n}", "Ax's `cross_validate`", "speedup"]
    row = [format_duration(actual), format_duration(baseline), f"{baseline / actual:.0f}x"]
    print_table(header, [row])
