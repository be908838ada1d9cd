"""Run the campaigns without a monitor, and store each host's trials and fitted GPs.

python -m benchmarks.realistic.record tuning held-out [--directory DIRECTORY]
"""

import argparse
import logging
import time
import traceback
import warnings
from importlib import import_module
from pathlib import Path

from benchmarks.realistic.cases import list_cases
from benchmarks.realistic.experiment import Experiment
from benchmarks.realistic.recording import (
    DEFAULT_DIRECTORY,
    SPLITS,
    Case,
    Recording,
    get_recording_path,
    save_recording,
)

HOST_MODULES = {"optuna": "optuna_study", "botorch": "botorch_loop", "ax": "ax_client"}


def record_case(case: Case, callback=lambda host: None) -> Recording:
    """`callback` receives the study or the client once, or each model of a BoTorch loop."""
    experiment = Experiment(case)
    host_module = import_module(f"benchmarks.realistic.hosts.{HOST_MODULES[case.host]}")
    host_module.run_campaign(experiment, callback)
    return experiment.to_recording()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", nargs="+", choices=SPLITS)
    parser.add_argument("--directory", type=Path, default=DEFAULT_DIRECTORY)
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)
    failure_count = 0
    for split in arguments.splits:
        output_directory = arguments.directory / split
        for case in list_cases(split):
            if get_recording_path(output_directory, case).exists():
                continue
            start_time = time.process_time()
            try:
                with warnings.catch_warnings(record=True):
                    save_recording(record_case(case), output_directory)
            except Exception:  # One failed campaign must not abort an hour of recording.
                failure_count += 1
                print(f"{case.name} failed:\n{traceback.format_exc()}", flush=True)
            else:
                print(f"{case.name}: {time.process_time() - start_time:.1f} s", flush=True)
    if failure_count:
        raise SystemExit(f"{failure_count} campaigns failed.")


if __name__ == "__main__":
    main()
