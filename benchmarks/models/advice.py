"""How often `compare` finds a planted mismatch, and how often it advises a needless change.

python -m benchmarks.models.advice
"""

import warnings
from collections import defaultdict

import numpy as np

import gpmonitor
from benchmarks.models.cases import HELD_OUT, WELL_SPECIFIED, Sample, format_proportion

SEEDS = range(200, 215)


def run_case(name, case, seed):
    """Whether a change is advised, and what it then gains on the hold-out set."""
    sample = Sample.from_case(name, case, seed)
    model = sample.fit_default_model()
    results = gpmonitor.compare(model, bounds=sample.bounds)
    advice, lines = results.advice["objective"], results.lines["objective"]
    return bool(advice), sample.compute_nlpd(model) - sample.compute_nlpd_after_advice(
        advice, lines
    ) if lines else 0.0


def print_summary(title, trials):
    advised, gains = map(np.array, zip(*trials, strict=True))
    median = f"{np.median(gains[advised]):.2f}" if advised.any() else "-"
    print(
        title,
        format_proportion(advised),
        format_proportion(gains > 0),
        median,
        sep=" | ",
        flush=True,
    )


def main():
    print("case | change advised | advised, and better on the hold-out set | its median gain")
    pooled = defaultdict(list)
    for name, case in HELD_OUT.items():
        trials = [run_case(name, case, seed) for seed in SEEDS]
        print_summary(name, trials)
        pooled[case.kind] += trials
        if case.kind != WELL_SPECIFIED:
            pooled["all mismatches"] += trials
    for kind, trials in pooled.items():
        print_summary(kind, trials)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
