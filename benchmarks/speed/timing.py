"""Clocks, interleaved timing and table output."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from gpmonitor.alerts.anomaly.detection import clear_detector_cache
from gpmonitor.alerts.fresh_fit import _fit_theta
from gpmonitor.metrics.input_cache import clear_input_cache

MIN_ROUNDS = 5
MAX_ROUNDS = 200
# After a round this long, thread pools keep spinning and would slow the next call.
LONG_ROUND_SECONDS = 0.08
THREAD_COOLDOWN_SECONDS = 0.2


def get_children_cpu_seconds() -> float:
    """Return the CPU time of the child processes that have been waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass(frozen=True)
class Settings:
    """The command-line options, and the timing functions that depend on them."""

    seed: int
    hosts: tuple[str, ...]
    repeats: int
    use_cpu_time: bool
    is_smoke_test: bool

    def select_size[T](self, full: T, smoke: T) -> T:
        return smoke if self.is_smoke_test else full

    def read_clock(self) -> float:
        if self.use_cpu_time:
            return time.process_time() + get_children_cpu_seconds()
        return time.perf_counter()

    def time_call(self, call: Callable[[], object]) -> float:
        start = self.read_clock()
        call()
        return self.read_clock() - start

    def time_uncached(self, call: Callable[[], object]) -> float:
        """Time `call` as on new data. A campaign's step is different: it reuses earlier fits."""
        _fit_theta.cache_clear()
        clear_detector_cache()
        clear_input_cache()
        return self.time_call(call)

    def time_python(self, *arguments: object, **options) -> float:
        """Time a new interpreter. `options` are passed to `subprocess.run`."""
        command = [sys.executable, *map(str, arguments)]
        return self.time_call(
            lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
        )

    def time_interleaved(
        self, *calls: Callable[[], object], budget_seconds: float = 0.5
    ) -> list[float]:
        """Return the median time of each call. They alternate, after one warm-up round."""
        warmup_seconds = sum(map(self.time_call, calls))
        round_count = min(max(int(budget_seconds / warmup_seconds), MIN_ROUNDS), MAX_ROUNDS)
        times = [[] for _ in calls]
        for _ in range(self.select_size(round_count, 1)):
            for call, call_times in zip(calls, times, strict=True):
                if warmup_seconds > LONG_ROUND_SECONDS:
                    time.sleep(THREAD_COOLDOWN_SECONDS)
                call_times.append(self.time_uncached(call))
        return [median(call_times) for call_times in times]


def format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
