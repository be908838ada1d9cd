"""Run the benchmark's campaigns under a real monitor, and keep what it measured at each step.

python -m benchmarks.alerts.record held-out [--part 1/2]
"""

import argparse
import gzip
import json
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import hypergeom

import gpmonitor
from benchmarks.alerts.cases import (
    RECORDINGS,
    Case,
    FunctionObjective,
    TableObjective,
    get_recording_path,
    make_cases,
)
from benchmarks.alerts.hosts import DRIVERS
from gpmonitor.storage.journal import Journal
from gpmonitor.storage.serialization import encode_alert, encode_record


def compute_fisher_p(loo) -> float | None:
    """Ax's test: do the top halves of the results and of their predictions overlap by chance?"""
    if len(loo) < 4:
        return None
    half = len(loo) // 2
    top = [set(np.argsort(loo[column].to_numpy())[-half:]) for column in ("observed", "mean")]
    return float(hypergeom.sf(len(top[0] & top[1]) - 1, len(loo), half, half))


def record_case(case: Case) -> dict:
    objective = (TableObjective if case.kind == "real" else FunctionObjective)(case)
    with tempfile.TemporaryDirectory() as directory:
        options = {"mlflow": False, "journal": Path(directory, "gpmonitor.db")}
        monitors = []
        if case.host == "botorch":
            monitors.append(
                gpmonitor.Monitor(bounds=[[0] * objective.dim, [1] * objective.dim], **options)
            )
            attach = monitors[0].observe
        else:

            def attach(host):
                monitors.append(gpmonitor.watch(host, **options))

        steps = DRIVERS[case.host](case, objective, attach)
        p_values = [compute_fisher_p(monitors[0].latest.outcomes["objective"].loo) for _ in steps]
        monitors[0].close()
        (store,) = Journal(options["journal"]).list_campaigns()
        recording = {
            "records": list(map(encode_record, store.get_records())),
            "alerts": list(map(encode_alert, store.get_alerts())),
            "fisher_p": p_values,
        }
    return json.loads(
        json.dumps(recording | {"points": objective.points, "values": objective.measured})
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=["tuning", "held-out"])
    parser.add_argument("--part", default="1/1", help="which share to run, for several processes")
    arguments = parser.parse_args()
    part, parts = map(int, arguments.part.split("/"))
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    RECORDINGS.mkdir(parents=True, exist_ok=True)
    for case in make_cases(arguments.split)[part - 1 :: parts]:
        if not get_recording_path(case).exists():
            get_recording_path(case).write_bytes(
                gzip.compress(json.dumps(record_case(case)).encode())
            )
            print(case.name, flush=True)


if __name__ == "__main__":
    main()
