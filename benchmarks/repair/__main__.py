"""Measures control trials and repairs in live campaigns.

    python -m benchmarks.repair --split held-out --campaigns 30 --host optuna

Results are appended to `--results` as they finish, and a second run continues from there.
"""

import argparse
import json
import logging
import math
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

from benchmarks.repair.campaigns import HOSTS
from benchmarks.repair.problems import SPLITS
from benchmarks.repair.studies import STUDIES
from benchmarks.repair.summary import SUMMARIES


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=SPLITS, default="tuning")
    parser.add_argument("--campaigns", type=int, default=30, help="per figure; 0 only summarizes")
    parser.add_argument("--host", choices=HOSTS, default="optuna")
    parser.add_argument("--study", choices=STUDIES, help="by default all")
    parser.add_argument("--results", type=Path, default=Path("repair-results.jsonl"))
    parser.add_argument(
        "--cpu-minutes", type=float, default=math.inf, help="start no campaign after this time"
    )
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    arguments.results.touch()
    rows = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    studies = [arguments.study] if arguments.study else list(STUDIES)

    def select_rows(**key):
        return [row for row in rows if key.items() <= row.items()]

    for index, study in product(range(arguments.campaigns), studies):
        key = {"study": study, "host": arguments.host, "split": arguments.split, "index": index}
        start = time.process_time()
        if start < 60 * arguments.cpu_minutes and not select_rows(**key):
            with tempfile.TemporaryDirectory() as directory:
                result = STUDIES[study](arguments.host, arguments.split, index, Path(directory))
            rows.append(key | {"cpu_seconds": time.process_time() - start} | result)
            with arguments.results.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    for host, study in product(HOSTS, studies):
        if selected := select_rows(study=study, host=host, split=arguments.split):
            print(f"\n{study}, {host}, {arguments.split}, {len(selected)} campaigns")
            SUMMARIES[study](selected)


if __name__ == "__main__":
    main()
