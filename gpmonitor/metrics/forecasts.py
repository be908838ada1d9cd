"""Scores of forecasts: predictions that were made before the observation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from gpmonitor.metrics.flags import get_result_kind
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.registry import STEP_FORECAST_METRICS
from gpmonitor.metrics.scored import SCORED_COLUMNS, ScoredPredictions
from gpmonitor.metrics.scores import set_scores
from gpmonitor.records import Assessment, Forecast

FORECAST_WINDOW = 20


def add_forecast_metrics(
    assessment: Assessment, trials: Iterable[int], scored: ScoredPredictions
) -> Assessment:
    """Add a step's forecasts. Its metrics describe the one with the largest |z|."""
    rows = zip(trials, scored.to_array().T.tolist(), strict=True)
    forecasts = tuple(
        Forecast(int(trial), **dict(zip(SCORED_COLUMNS, row, strict=True)))
        for trial, row in rows
        if all(map(math.isfinite, row))
    )
    if not forecasts:
        return set_forecast_unavailable(assessment, "the result or its prediction is not finite")
    metric_set = MetricSet.from_assessment(assessment)
    worst = max(forecasts, key=lambda forecast: abs(forecast.z))
    for name, value in zip(STEP_FORECAST_METRICS, (worst.z, worst.mean, worst.sd), strict=True):
        metric_set.set_value(name, value)
    return replace(metric_set.apply_to(assessment), forecasts=forecasts)


def set_forecast_unavailable(assessment: Assessment, reason: str) -> Assessment:
    """Mark the step's forecast metrics as unavailable for `reason`."""
    metric_set = MetricSet.from_assessment(assessment)
    metric_set.set_unavailable(STEP_FORECAST_METRICS, reason)
    return replace(metric_set.apply_to(assessment), forecasts=())


def add_rolling_metrics(assessment: Assessment, earlier: Sequence[Assessment]) -> Assessment:
    """Add the `forecast_` family, over the last `FORECAST_WINDOW` forecasts."""
    recent = [f for step in (*earlier, assessment) for f in step.forecasts][-FORECAST_WINDOW:]
    metric_set = MetricSet.from_assessment(assessment)
    set_scores(metric_set, "forecast", _tabulate_forecasts(recent), get_result_kind(assessment))
    return metric_set.apply_to(assessment)


def _tabulate_forecasts(forecasts: Sequence[Forecast]) -> ScoredPredictions:
    rows = np.array(list(map(attrgetter(*SCORED_COLUMNS), forecasts)))
    return ScoredPredictions(*rows.reshape(-1, len(SCORED_COLUMNS)).T)
