"""Outages, long campaigns and sweeps: `python -m benchmarks.durability {pace,flatness,sweep}`."""

import argparse
import gc
import os
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from types import FunctionType, ModuleType

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import optuna
import torch
from botorch.models import SingleTaskGP

import gpmonitor
from gpmonitor.storage.delivery_state import get_mlflow_state
from gpmonitor.storage.journal import Journal
from gpmonitor.tracking.recorder import StepRecorder
from tests.helpers.servers import TcpProxy, run_mlflow_server, run_server, wait_until
from tests.helpers.sweeps import count_complete_runs, run_sweep

WINDOW_SIZE = 12
LONG_STEP_COUNT = 5000
TIMED_STEP_COUNT = 200


def make_model(step):
    """Return a model of the last WINDOW_SIZE points, whose cost is the same at every step."""
    inputs = (torch.arange(step, step + WINDOW_SIZE, dtype=torch.float64)[:, None] * 0.618034) % 1
    return SingleTaskGP(inputs, torch.sin(6 * inputs)).eval()


def time_call(action, *arguments):
    start_time = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start_time


def benchmark_outages(directory, steps=200):
    """Time steps during outages. The campaigns are interleaved to equalize machine load."""
    from mlflow import MlflowClient

    with ExitStack() as stack:
        uri = stack.enter_context(run_mlflow_server(directory, f"sqlite:///{directory}/mlflow.db"))
        proxies = {
            mode: stack.enter_context(run_server(TcpProxy(uri))) for mode in ("up", "down", "hang")
        }
        monitors = {
            mode: gpmonitor.Monitor(mode, tracking_uri=proxy.uri, journal=directory / f"{mode}.db")
            for mode, proxy in proxies.items()
        }
        times = {mode: [] for mode in proxies}
        for step in range(steps):
            if step == steps // 2:
                for mode, proxy in proxies.items():
                    (campaign_store,) = Journal(directory / f"{mode}.db").list_campaigns()
                    wait_until(
                        lambda campaign_store=campaign_store: (
                            get_mlflow_state(campaign_store).has_succeeded
                        )
                    )
                    proxy.mode = mode
            model, modes = make_model(step), list(proxies)
            for mode in modes[step % 3 :] + modes[: step % 3]:
                times[mode].append(time_call(monitors[mode].observe, model))
            time.sleep(0.12)  # so that the outage outlasts a request's timeout
        for proxy in proxies.values():
            proxy.mode = "up"
        baseline_seconds = median(times["up"][steps // 2 :])
        for mode, monitor in monitors.items():
            monitor.close()
            outage_times = times[mode][steps // 2 :]
            stored = MlflowClient(uri).get_metric_history(
                monitor.run_id, "objective/leave_one_out/loo_r2"
            )
            print(
                f"{mode:5} median {1e3 * median(outage_times):.1f} ms "
                f"({median(outage_times) / baseline_seconds:.2f} x up), "
                f"longest {1e3 * max(outage_times):.0f} ms, "
                f"{len(stored)} of {steps} points in MLflow"
            )


def measure_kilobytes(root, excluded=()):
    seen, stack, total = {id(item) for item in excluded}, [root], 0
    while stack:
        item = stack.pop()
        if id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen.add(id(item))
            total += sys.getsizeof(item)
            stack += gc.get_referents(item)
    return total / 1000


@contextmanager
def time_recorder():
    """Time the bookkeeping: rule evaluation, storage and sender supervision."""
    times = []
    record_step = StepRecorder.record_step

    def record_timed_step(*arguments, **keywords):
        start_time = time.perf_counter(), time.thread_time()
        stored = record_step(*arguments, **keywords)
        times.append((time.perf_counter() - start_time[0], time.thread_time() - start_time[1]))
        return stored

    StepRecorder.record_step = record_timed_step
    yield times
    StepRecorder.record_step = record_step


class LoopCampaign:
    def __init__(self, **options):
        self.monitor = gpmonitor.Monitor(**options)
        self.steps = 0

    def run_step(self):
        self.steps += 1
        return time_call(self.monitor.observe, make_model(self.steps))

    def format_memory(self):
        return f"{measure_kilobytes(self.monitor):.0f} kB"


class StudyCampaign:
    """Random sampling, as no GP can be fitted 5,000 times to thousands of points."""

    def __init__(self, **options):
        self.monitor = gpmonitor.Monitor(mute="no_gp", **options)
        self.study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))

    def run_step(self):
        trial = self.study.ask()
        return time_call(
            self.monitor, self.study, self.study.tell(trial, trial.suggest_float("x", 0, 1))
        )

    def format_memory(self):
        monitor_kilobytes = measure_kilobytes(
            self.monitor, [self.study, self.monitor._host_tracker.adapter]
        )
        adapter_kilobytes = measure_kilobytes(
            self.monitor._host_tracker.adapter
        ) - measure_kilobytes(self.study)
        return (
            f"{monitor_kilobytes:.0f} kB, and {adapter_kilobytes:.0f} kB of trials in the adapter"
        )


def benchmark_long_campaigns(directory):
    """Time the last steps of a long campaign, interleaved with the early steps of a new one."""
    for campaign_class in (LoopCampaign, StudyCampaign):
        campaigns = {}
        for steps in (2 * TIMED_STEP_COUNT, LONG_STEP_COUNT):
            campaigns[steps] = campaign_class(
                journal=directory / f"{campaign_class.__name__}-{steps}.db",
                tracking_uri=f"sqlite:///{directory}/mlflow.db",
            )
            for _ in range(steps - TIMED_STEP_COUNT):
                campaigns[steps].run_step()
        with time_recorder() as bookkeeping:
            step_times = [
                campaign.run_step()
                for _ in range(TIMED_STEP_COUNT)
                for campaign in campaigns.values()
            ]
        for index, (steps, campaign) in enumerate(campaigns.items()):
            wall, cpu = (1e3 * median(item) for item in zip(*bookkeeping[index::2], strict=True))
            print(
                f"{campaign_class.__name__:13} {steps:4} steps: "
                f"bookkeeping {wall:.2f} ms ({cpu:.2f} CPU), "
                f"whole step {1e3 * median(step_times[index::2]):.2f} ms, "
                f"{campaign.format_memory()}",
                flush=True,
            )
            campaign.monitor.close()


def benchmark_sweep(directory, study_count=600):
    """Unclosed one-trial studies under a limit of 1,024 descriptors, then MLflow after exit."""
    start_time = time.perf_counter()
    samples, stderr = run_sweep(directory, study_count)
    print(*samples, sep="\n")
    print(
        f"{count_complete_runs(directory)} of {study_count} runs are complete after "
        f"{time.perf_counter() - start_time:.0f} s; "
        f"{stderr.count('still to be sent')} were reported as undelivered"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["pace", "flatness", "sweep"])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        benchmarks = {
            "pace": benchmark_outages,
            "flatness": benchmark_long_campaigns,
            "sweep": benchmark_sweep,
        }
        benchmarks[parser.parse_args().benchmark](Path(directory))
