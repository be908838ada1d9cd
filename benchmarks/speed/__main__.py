"""Times gpmonitor against baselines, and prints the speed tables of docs/benchmarks.md."""

import argparse
import logging
import os
import warnings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

from benchmarks.speed import campaigns, commands, diagnosis, families, processes, scaling
from benchmarks.speed.timing import Settings

BENCHMARKS = {
    "sizes": diagnosis.benchmark_sizes,
    "shapes": diagnosis.benchmark_shapes,
    "families": families.benchmark_families,
    "ax": campaigns.benchmark_ax_cross_validation,
    "campaigns": campaigns.benchmark_step_overhead,
    "host-slowdown": campaigns.benchmark_host_slowdown,
    "commands": commands.benchmark_commands,
    "study": processes.benchmark_study,
    "sweep": processes.benchmark_sweep,
    "close": campaigns.benchmark_close,
    "scaling": scaling.benchmark_scaling,
    "audit": commands.benchmark_audit,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
parser.add_argument("names", nargs="*", choices=BENCHMARKS, help="default: all")
parser.add_argument("--seed", type=int, default=100, help="profiling used seeds below 100")
parser.add_argument(
    "--hosts", nargs="+", choices=campaigns.HOSTS, default=campaigns.HOSTS, help="for campaigns"
)
parser.add_argument("--repeats", type=int, default=3, help="for study, sweep, close and audit")
parser.add_argument(
    "--cpu-time",
    action="store_true",
    help="measure CPU time, including that of exited child processes; use OMP_NUM_THREADS=1",
)
parser.add_argument("--smoke", action="store_true", help="use tiny sizes, to check that it runs")
arguments = parser.parse_args()
settings = Settings(
    seed=arguments.seed,
    hosts=tuple(arguments.hosts),
    repeats=1 if arguments.smoke else arguments.repeats,
    use_cpu_time=arguments.cpu_time,
    is_smoke_test=arguments.smoke,
)
logging.disable(logging.ERROR)
warnings.simplefilter("ignore")
for name in arguments.names or BENCHMARKS:
    BENCHMARKS[name](settings)
