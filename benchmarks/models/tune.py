"""How the significance thresholds of `compare` perform on the tuning cases.

python -m benchmarks.models.tune
"""

import itertools
import warnings
from collections import defaultdict
from functools import cache

import numpy as np

from benchmarks.models.cases import TUNING, WELL_SPECIFIED, Sample
from gpmonitor.adapter import create_adapter
from gpmonitor.comparison import ranking
from gpmonitor.comparison.compare import make_recommendation
from gpmonitor.evaluation.cross_validation import cross_validate
from gpmonitor.labels import Labels

SEEDS = {True: 22, False: 10}  # by whether the case is well specified
GRID = list(itertools.product((5, 15), (2, 5), (0, 1, 2)))


def evaluate_thresholds(name, case, seed):
    """For each setting: whether a change is advised and, for a mismatch, is a better model."""
    sample = Sample.from_case(name, case, seed)
    model, labels = sample.fit_default_model(), Labels(bounds=sample.bounds)
    adapter, before = create_adapter(model), sample.compute_nlpd(model)
    fit = adapter.read(labels)
    toolkit = adapter.toolkit(fit[0])
    ranked = ranking.rank_candidates(toolkit, cross_validate(adapter, fit, labels)["objective"])
    after = cache(sample.compute_nlpd_after_advice)
    for (
        ranking.DECISIVE_GAIN_NATS,
        ranking.SUGGESTIVE_GAIN_NATS,
        ranking.MIN_LIKELIHOOD_GAIN_NATS,
    ) in GRID:
        advice, lines = make_recommendation(ranked)
        yield bool(advice) and (case.kind == WELL_SPECIFIED or after(advice, lines) < before)


def main():
    results = defaultdict(list)
    for name, case in TUNING.items():
        for seed in range(SEEDS[case.kind == WELL_SPECIFIED]):
            results[case.kind].append(list(evaluate_thresholds(name, case, seed)))
    print("decisive, suggestive, confirmed", *results, sep=" | ")
    for i, setting in enumerate(GRID):
        print(setting, *(f"{np.mean(rows, axis=0)[i]:.0%}" for rows in results.values()), sep=" | ")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
