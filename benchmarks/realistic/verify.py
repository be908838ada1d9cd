"""Check that a replay reproduces the forecasts and verdicts of a live monitor.

python -m benchmarks.realistic.verify [--host HOST] [--directory DIRECTORY]
"""

import argparse
import logging
import tempfile
import warnings
from pathlib import Path

from pandas.testing import assert_frame_equal

import gpmonitor
from benchmarks.realistic.playback import get_loop_labels, replay_recording
from benchmarks.realistic.problems import create_problem
from benchmarks.realistic.record import HOST_MODULES, record_case
from benchmarks.realistic.recording import Case, get_recording_path, load_recording, save_recording
from benchmarks.realistic.space import define_unit_columns

CASES = [
    Case("sklearn", "sgd", "optuna", 0, trial_count=12, startup_count=8),
    Case("batch", "wells3", "botorch", 0, trial_count=14, batch_size=2),
    Case("constrained", "himmelblau2_st_camel2", "botorch", 0, trial_count=12),
    Case("batch", "wells3", "ax", 1, trial_count=12, batch_size=4),
    Case("sklearn", "neighbors", "ax", 0, trial_count=8),
    Case("constrained", "himmelblau2_st_camel2", "ax", 0, trial_count=8),
]
COMPARED_COLUMNS = [
    "trial",
    "outcome",
    "n_train",
    "verdict",
    "forecast_z",
    "loo_rmse",
    "best_value",
]


def verify_case(case: Case, output_directory: Path) -> int:
    """Raise AssertionError if the histories differ. Return the number of forecasts compared."""
    monitors = []
    with tempfile.TemporaryDirectory() as directory:
        options = {"mlflow": False, "journal": Path(directory, "gpmonitor.db")}
        if case.host == "botorch":
            problem = create_problem(case)
            labels = get_loop_labels(problem.outcomes, len(define_unit_columns(problem.parameters)))
            monitors.append(gpmonitor.Monitor(**options, **labels))
            recording = record_case(case, monitors[0].observe)
        else:
            recording = record_case(
                case, lambda host: monitors.append(gpmonitor.watch(host, **options))
            )
        monitors[0].close()
        expected = monitors[0].history()
    save_recording(recording, output_directory)
    actual = replay_recording(load_recording(get_recording_path(output_directory, case))).history
    # Ax's shadow fits are not recorded.
    rows = expected.index[(expected["source"] == "host") | (case.host != "ax")]
    expected, actual = expected.loc[rows, COMPARED_COLUMNS], actual.loc[rows, COMPARED_COLUMNS]
    assert_frame_equal(actual, expected, rtol=1e-4)
    return expected["forecast_z"].count()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", choices=HOST_MODULES)
    parser.add_argument("--directory", type=Path, help="keep the recordings in this directory")
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for case in CASES:
            if arguments.host in (None, case.host):
                count = verify_case(case, arguments.directory or Path(temporary_directory))
                print(f"{case.name}: {count} forecasts are equal.")


if __name__ == "__main__":
    main()
