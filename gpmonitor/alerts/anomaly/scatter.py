"""A rise in noise that the repeats of one setting show without a model.

On a rough function the GP explains little, so its test weighs a few controls against many errors
of its own. This F-test compares the repeats with each other only.
"""

import math

import numpy as np
lazy from scipy.special import chdtri, fdtrc

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.reference_gp import NOISE_FLOOR_VARIANCE
from gpmonitor.alerts.anomaly.results import Change
from gpmonitor.alerts.anomaly.screening import compute_prior_decay
from gpmonitor.alerts.anomaly.series import Series
from gpmonitor.utils.arrays import Array


def find_scatter_increase(series: Series, scale: float) -> Change | None:
    """Return the most significant ongoing increase at any setting that was measured recently."""
    counts = np.bincount(series.setting_ids)
    recent_settings = np.unique(series.setting_ids[-thresholds.RECENT_COUNT :])
    changes = [
        change
        for setting in recent_settings[counts[recent_settings] >= 2 * thresholds.MIN_SCATTER_COUNT]
        if (change := _test_setting(series, int(setting), scale))
    ]
    return max(changes, key=lambda change: change.log_odds, default=None)


def _test_setting(series: Series, setting: int, scale: float) -> Change | None:
    rows = np.flatnonzero(series.setting_ids == setting)[-thresholds.REPEAT_COUNT :]
    values = (series.values[rows] - series.values[rows[0]]) / scale
    values = np.clip(values, -thresholds.CLIP_SD, thresholds.CLIP_SD)
    splits = range(thresholds.MIN_SCATTER_COUNT, len(rows) - thresholds.MIN_SCATTER_COUNT + 1)
    p_value, split = min((_compute_p_value(values[:i], values[i:]), i) for i in splits)
    start = int(series.indices[rows[split - 1]]) + 1
    max_p_value = thresholds.SCATTER_P_VALUE * math.exp(compute_prior_decay(start)) / len(splits)
    if p_value > max_p_value:
        return None
    count = len(rows) - split
    sd = float(values[split:].std(ddof=1)) * scale
    low, high = (sd * np.sqrt((count - 1) / chdtri(count - 1, [0.025, 0.975]))).tolist()
    return Change(
        kind="noise",
        status="active",
        start=start,
        stop=int(series.indices[-1]) + 1,
        size=sd,
        interval=(low, high),
        baseline_noise_sd=float(values[:split].std(ddof=1)) * scale,
        repeat_count=count,
        log_odds=math.log(max_p_value / max(p_value, np.finfo(float).tiny)),
    )


def _compute_p_value(before: Array, after: Array) -> float:
    """Return the p-value of equal variances, or 1 if the difference is small or is not noise."""
    baseline_variance = before.var(ddof=1) + NOISE_FLOOR_VARIANCE
    variance = after.var(ddof=1)
    if variance < max(thresholds.MIN_CHANGE_SD**2, thresholds.DISCORDANT_Z**2 * baseline_variance):
        return 1.0
    errors = after - before.mean()
    is_discordant = np.square(errors) > thresholds.DISCORDANT_Z**2 * baseline_variance
    # If the baseline is small by chance, ordinary values are discordant too.
    second, largest = np.sort(np.abs(errors))[-2:]
    is_single_outlier = is_discordant.sum() < thresholds.MIN_REPEAT_COUNT
    is_single_outlier |= largest > thresholds.MAX_SCATTER_ERROR_RATIO * second
    has_ended = not is_discordant[-thresholds.MIN_SCATTER_COUNT :].any()
    # A step or a ramp moves all repeats to one side, and the change test measures it.
    is_drift = abs(errors.mean()) > thresholds.MAX_SCATTER_OFFSET_RATIO * math.sqrt(variance)
    if is_single_outlier or has_ended or is_drift or not is_discordant[0]:
        return 1.0
    return float(fdtrc(len(after) - 1, len(before) - 1, variance / baseline_variance))
