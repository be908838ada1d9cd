"""The test for an outcome that needs a log scale."""

import numpy as np

from gpmonitor.alerts.base import RuleInput
from gpmonitor.utils.arrays import Array, compute_mean, compute_std, is_constant

INITIAL_OBSERVATIONS = 15
MIN_GAIN_NATS_PER_OBSERVATION = 0.7  # Reached by values that span about three decades.
PENALTY_TO_QUARTILE_RATIO = 1000


def has_constant_sign(values: Array) -> bool:
    """Return whether `values` are all positive or all negative."""
    return bool((values > 0).all() or (values < 0).all())


def is_skewed(rule_input: RuleInput, initial_count: int = INITIAL_OBSERVATIONS) -> bool:
    """Return whether a Gaussian fits the logarithms of the values far better than the values.

    In a campaign only the first `initial_count` values count, because a successful search
    concentrates the later ones near the optimum.
    """
    values = rule_input.finite_values
    if rule_input.campaign.trials or rule_input.previous:
        values = values[:initial_count]
    return len(values) >= initial_count and are_values_skewed(values)


def are_values_skewed(values: Array) -> bool:
    """Return the result of that test on all of `values`, which must be finite and at least 4."""
    if not has_constant_sign(values):
        return False
    magnitudes = np.sort(np.abs(values))[:-1]  # One extreme value is an outlier, not a skew.
    logs = np.log(magnitudes)
    has_floor = magnitudes[0] == magnitudes[2]
    upper_quartile = magnitudes[3 * len(magnitudes) // 4]
    has_penalties = magnitudes[-1] > PENALTY_TO_QUARTILE_RATIO * upper_quartile
    if has_floor or has_penalties or is_constant(logs):
        return False
    gain = np.log(compute_std(magnitudes) / compute_std(logs)) - compute_mean(logs)
    return bool(gain > MIN_GAIN_NATS_PER_OBSERVATION)
