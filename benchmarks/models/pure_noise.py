"""R² where there is nothing to predict: 20 results in 6 dimensions.

python -m benchmarks.models.pure_noise
"""

import warnings

import numpy as np
from scipy import stats

import gpmonitor
from benchmarks.models.cases import Case, Sample, format_proportion

NOISE = Case("noise", 6, 20, lambda x, rng: rng.normal(size=len(x)))
SEEDS = range(100, 130)


def main():
    models = (Sample.from_case("noise", NOISE, seed).fit_default_model() for seed in SEEDS)
    results = [gpmonitor.diagnose(model, refit=True).outcomes["objective"] for model in models]
    print("metric | median (95% interval) | above 0.1")
    for metric in ("loo_r2", "cv_r2"):
        values = np.array([outcome.metrics[metric] for outcome in results])
        low, high = stats.quantile_test(values).confidence_interval()
        median = f"{np.median(values):.2f} ({low:.2f} to {high:.2f})"
        print(metric, median, format_proportion(values > 0.1), sep=" | ")
    print("trusted:", format_proportion([outcome.verdict == "trust" for outcome in results]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
