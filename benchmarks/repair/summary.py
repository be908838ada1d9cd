"""Prints the figures of a study from its stored results."""

from collections import Counter

import numpy as np
from scipy.stats import bootstrap

from benchmarks.repair.studies import DETECTION_TRIAL_COUNT, EXPECTED_RULES

MEASUREMENT_RULES = {"outlier", "drift", "noise_increase", "inconsistent_data"}


def print_detection_summary(rows):
    for fault in EXPECTED_RULES:
        count = get_values(rows, fault, "is_detected").sum()
        print(f"{fault} detected within {DETECTION_TRIAL_COUNT} trials: {count} of {len(rows)}")
    warnings = [
        {a["rule"] for a in row["arms"]["healthy"]["alerts"] if a["severity"] != "info"}
        for row in rows
    ]
    false_alarm_count = sum(bool(rules & MEASUREMENT_RULES) for rules in warnings)
    print(f"healthy, with a false measurement alarm: {false_alarm_count} of {len(rows)}")
    counts = dict(Counter(rule for rules in warnings for rule in sorted(rules)))
    print(f"healthy, with any warning: {sum(map(bool, warnings))} of {len(rows)} {counts}")
    shares = get_values(rows, "healthy", "control_count") / get_values(
        rows, "healthy", "trial_count"
    )
    print(f"controls in healthy campaigns: mean {shares.mean():.1%}, maximum {shares.max():.1%}")
    costs = get_values(rows, "healthy", "regret") - get_values(rows, "unmonitored", "regret")
    estimate = format_estimate(np.mean, [costs], "+.3f")
    print(f"regret cost of controls in SDs: mean {estimate}, median {np.median(costs):+.3f}")


def print_recovery_summary(rows):
    for fault in rows[0]["faults"]:
        arms = ("healthy", f"{fault}-ignored", f"{fault}-repaired")
        healthy, ignored, repaired = (get_values(rows, arm, "regret") for arm in arms)
        share = format_estimate(compute_recovered_share, [healthy, ignored, repaired], ".0%")
        print(
            f"{fault}: mean regret in SDs {healthy.mean():.3f} healthy, {ignored.mean():.3f} "
            f"ignored, {repaired.mean():.3f} repaired\n"
            f"  loss if ignored: {format_estimate(np.mean, [ignored - healthy], '.3f')}\n"
            f"  recovered: {share}\n"
            f"  repeats per campaign: {get_values(rows, arms[2], 'control_count').mean():.1f}"
        )


SUMMARIES = {
    "detection": print_detection_summary,
    "recovery": print_recovery_summary,
    "recovery-with-controls": print_recovery_summary,
}


def get_values(rows, arm, field):
    return np.array([row["arms"][arm][field] for row in rows])


def compute_recovered_share(healthy, ignored, repaired):
    return np.mean(ignored - repaired) / np.mean(ignored - healthy)


def format_estimate(statistic, samples, number_format):
    """Return `statistic` with its 95% percentile bootstrap interval, which resamples seeds."""
    estimate = format(statistic(*samples), number_format)
    if len(samples[0]) < 2:
        return estimate
    result = bootstrap(samples, statistic, paired=True, method="percentile", rng=0)
    low, high = (format(limit, number_format) for limit in result.confidence_interval)
    return f"{estimate} (95% interval {low} to {high})"
