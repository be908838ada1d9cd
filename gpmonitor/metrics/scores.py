"""The scores that summarize each family of predictions, such as `loo_` or `test_`."""

import math

import numpy as np
lazy from scipy.stats import kendalltau

from gpmonitor.campaign import Kind
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.registry import get_family_names
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.utils.arrays import Array, compute_mean, compute_std, is_constant

MIN_POINTS = 3
Z_95 = 1.959963984540054
_MAX_POINTS_TO_COUNT_PAIRS = 700  # Above this, SciPy's O(n log n) algorithm is faster.


def compute_r2(observed: Array, predicted: Array) -> float | None:
    """Return the coefficient of determination, or None if `observed` is constant."""
    if is_constant(observed):
        return None
    return float(
        1 - np.divide(compute_mean(np.square(observed - predicted)), compute_std(observed) ** 2)
    )


def compute_kendall_tau(a: Array, b: Array) -> float | None:
    """Return Kendall's tau-b, or None if `a` or `b` is constant."""
    if is_constant(a) or is_constant(b):
        return None
    if len(a) > _MAX_POINTS_TO_COUNT_PAIRS:
        return float(kendalltau(a, b).statistic)
    # A rank here is the number of smaller values, so ranks add up to the pairs that are not tied.
    a_ranks, b_ranks = (np.sort(v).searchsorted(v).astype(np.int16) for v in (a, b))
    is_above = a_ranks[:, None] > a_ranks
    concordant = np.count_nonzero(is_above & (b_ranks[:, None] > b_ranks))
    discordant = np.count_nonzero(is_above & (b_ranks[:, None] < b_ranks))
    return (concordant - discordant) / math.sqrt(int(a_ranks.sum()) * int(b_ranks.sum()))


def compute_auc(labels: Array, probabilities: Array) -> float | None:
    """Return the probability that a 1 ranks above a 0, or None if all labels are equal."""
    positives, negatives = probabilities[labels == 1], np.sort(probabilities[labels == 0])
    if not len(positives) or not len(negatives):
        return None
    # This is over ten times faster than scipy.stats.mannwhitneyu on typical sizes.
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(
        negatives, positives, "right"
    )
    return float(below.mean() / (2 * len(negatives)))


def set_scores(
    metric_set: MetricSet, prefix: str, scored: ScoredPredictions, kind: Kind = "measurement"
) -> None:
    """Set the scores of the family `prefix`, excluding rows with a non-finite value."""
    scored = scored.select_finite()
    observed, mean, z = scored.observed, scored.mean, scored.z
    if len(z) < MIN_POINTS:
        metric_set.set_unavailable(
            get_family_names(prefix, kind), f"it needs {MIN_POINTS} finite results and has {len(z)}"
        )
        return
    if kind in ("label", "preference"):
        metric_set.set_value(f"{prefix}_log_loss", -compute_mean(scored.log_density))
        metric_set.set_value(f"{prefix}_brier", np.square(observed - mean).mean())
        agreement = np.sign(mean - 0.5) * (2 * observed - 1)
        metric_set.set_value(f"{prefix}_accuracy", (agreement.mean() + 1) / 2)
        if kind == "label":
            metric_set.set_value(
                f"{prefix}_auc", compute_auc(observed, mean), "the labels are all the same"
            )
        return
    with np.errstate(all="ignore"):
        metric_set.set_value(f"{prefix}_r2", compute_r2(observed, mean), "the results are constant")
        tau = compute_kendall_tau(observed, mean)
        metric_set.set_value(
            f"{prefix}_kendall_tau", tau, "the results or the predictions are constant"
        )
        metric_set.set_value(f"{prefix}_rmse", math.sqrt(compute_mean(np.square(observed - mean))))
        metric_set.set_value(f"{prefix}_crps", compute_mean(scored.crps))
        metric_set.set_value(f"{prefix}_coverage_95", compute_mean(np.abs(z) <= Z_95))
        metric_set.set_value(f"{prefix}_z_sd", compute_std(z))
        metric_set.set_value(f"{prefix}_nlpd", -compute_mean(scored.log_density))
