"""Reviews points before they run: predictions, probabilities, duplicates and extrapolations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
lazy from pandas import DataFrame

from gpmonitor.campaign import (
    Campaign,
    Observations,
    Parameter,
    PendingTrial,
    scale_to_unit,
    tabulate_points,
)
from gpmonitor.evaluation.candidates import Point, check_points, parse_candidates
from gpmonitor.evaluation.constraints import is_constrained
from gpmonitor.evaluation.model import ModelEvaluation, ModelEvaluations
from gpmonitor.evaluation.review_record import CandidateReview
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.metrics.replicates import DUPLICATE_RANGE_FRACTION, REPLICATE_TOLERANCE
from gpmonitor.utils.arrays import Array, Indices, Mask
from gpmonitor.utils.threads import limit_blas_threads

INTERVAL_PROBABILITY = 0.95
_PREDICTION_COLUMNS = ("mean", "lower", "upper", "probability_of_improvement", "within_bounds")


@dataclass(frozen=True)
class ReviewContext:
    """The models and the finished trials against which points are reviewed."""

    models: ModelEvaluations
    data: CampaignData
    campaign: Campaign | None = None  # None for a raw model

    @property
    def base(self) -> Observations:
        """The data of the outcome that has most parameters, then most rows."""
        return max(self.data.observations.values(), key=lambda o: o.inputs.shape[::-1])

    @property
    def unmodeled_parameters(self) -> list[Parameter]:
        usages = self.campaign.all_parameters if self.campaign else ()
        return [usage.envelope for usage in usages if usage.exclusion]


def review_candidates(context: ReviewContext, candidates: Any) -> DataFrame:
    """Return the result of `Monitor.review_candidates`, which documents the arguments."""
    _check_models(context)
    campaign = context.campaign
    if candidates is not None:
        parameters = context.base.parameters
        points = parse_candidates(candidates, None if campaign else [p.name for p in parameters])
        modeled = [p for m in context.models.values() for p in m.surrogate.data.parameters]
        optional_names = [p.name for p in context.unmodeled_parameters]
        check_points(points, list(dict.fromkeys([*parameters, *modeled])), optional_names)
        trials = [PendingTrial(index, point) for index, point in enumerate(points)]
    elif campaign is not None:
        trials = list(campaign.pending)
    else:
        raise ValueError("A raw model has no pending trials. Pass the points as candidates.")
    columns = [field.name for field in fields(CandidateReview)]
    return DataFrame([vars(row) for row in review_trials(context, trials)], columns=columns)


@limit_blas_threads()
def review_trials(context: ReviewContext, trials: Sequence[PendingTrial]) -> list[CandidateReview]:
    """Return a row for each trial and outcome. A trial that a model cannot encode gets NaN."""
    if not trials:
        return []
    points = [trial.params for trial in trials]
    observations = context.data.observations
    with np.errstate(all="ignore"):
        predictions = {
            name: _predict_points(context.models.get(name), data, points)
            for name, data in observations.items()
        }
        nearest_trials, is_duplicate = _compare_with_trials(context, points)
        is_extrapolation = _find_extrapolations(context.base.parameters, points)
    probability_feasible = np.ones(len(points))
    for name, data in observations.items():
        within_bounds = predictions[name].pop("within_bounds")
        if is_constrained(data.outcome):
            probability_feasible *= np.nan if name in context.data.unknown_units else within_bounds
    return [
        CandidateReview(
            trial=trial.number,
            outcome=name,
            **{column: float(values[index]) for column, values in columns.items()},
            probability_feasible=float(probability_feasible[index]),
            nearest_trial=nearest_trials[index],
            is_duplicate=is_duplicate[index],
            is_extrapolation=bool(is_extrapolation[index]),
        )
        for index, trial in enumerate(trials)
        for name, columns in predictions.items()
    ]


def _check_models(context: ReviewContext) -> None:
    models = context.models.values()
    if not models:
        count = sum(trial.has_training_data for trial in context.data.trials)
        raise ValueError(f"There is no model yet to review with: {count} trials have a result.")
    if all(model.surrogate.data.kind == "preference" for model in models):
        raise ValueError("A preference model predicts comparisons, so it cannot review a point.")
    if all(model.posterior is None for model in models):
        reason = next(iter(models)).assessment.unavailable["jitter"]
        raise ValueError(f"The model cannot predict: {reason}.")


def _predict_points(
    model: ModelEvaluation | None, data: Observations, points: Sequence[Point]
) -> dict[str, Array]:
    """Return the `_PREDICTION_COLUMNS` of one outcome."""
    columns = {name: np.full(len(points), np.nan) for name in _PREDICTION_COLUMNS}
    if model is None or model.posterior is None or data.kind == "preference":
        return columns
    parameters = model.surrogate.data.parameters
    inputs = tabulate_points(parameters, points)
    rows = np.isfinite(scale_to_unit(parameters, inputs)).all(axis=1)
    if not rows.any():
        return columns
    distribution = model.posterior.predict(inputs[rows])
    columns["mean"][rows] = distribution.compute_mean()
    if distribution.likelihood is not None:
        return columns
    outcome = data.outcome
    interval = distribution.compute_interval(INTERVAL_PROBABILITY)
    columns["lower"][rows], columns["upper"][rows] = interval
    if is_constrained(outcome):
        bounds = outcome.lower_bound, outcome.upper_bound
        columns["within_bounds"][rows] = distribution.compute_probability_between(*bounds)
    if data.weighted_sums is None and (best_row := data.find_best_row()) is not None:
        best = float(data.values[best_row])
        bounds = (-math.inf, best) if outcome.minimize else (best, math.inf)
        columns["probability_of_improvement"][rows] = distribution.compute_probability_between(
            *bounds
        )
    return columns


def _compare_with_trials(
    context: ReviewContext, points: Sequence[Point]
) -> tuple[list[int | None], list[bool]]:
    """Return each point's nearest finished trial, and whether it repeats any earlier one."""
    parameters, numbers, finished = _tabulate_finished_trials(context, points)
    unit_inputs = scale_to_unit(
        parameters, np.vstack([finished, tabulate_points(parameters, points)])
    )
    is_categorical = np.array([p.choices is not None for p in parameters], dtype=bool)
    nearest_trials: list[int | None] = []
    is_duplicate = []
    for row in range(len(finished), len(unit_inputs)):
        differences = np.abs(unit_inputs[:row] - unit_inputs[row])
        # Another category, or a missing value, is as distant as the whole range of a number.
        differences[~np.isfinite(differences) | (is_categorical & (differences > 0))] = 1
        is_duplicate.append(bool((differences <= DUPLICATE_RANGE_FRACTION).all(axis=1).any()))
        distances = np.square(differences[: len(finished)]).sum(axis=1)
        nearest_trials.append(int(numbers[distances.argmin()]) if len(numbers) else None)
    return nearest_trials, is_duplicate


def _tabulate_finished_trials(
    context: ReviewContext, points: Sequence[Point]
) -> tuple[list[Parameter], Indices, Array]:
    """Return the parameters that distinguish trials, and each trial's number and inputs."""
    base = context.base
    if context.campaign is None:
        return list(base.parameters), base.trials, base.inputs
    unmodeled = [p for p in context.unmodeled_parameters if all(p.name in x for x in points)]
    parameters = [*base.parameters, *unmodeled]
    trials = context.data.trials
    numbers = np.array([trial.number for trial in trials], dtype=np.intp)
    return parameters, numbers, tabulate_points(parameters, [trial.params for trial in trials])


def _find_extrapolations(parameters: Sequence[Parameter], points: Sequence[Point]) -> Mask:
    """Return whether each point is outside a parameter's range, or has a new category."""
    is_outside = np.zeros(len(points), dtype=bool)
    for parameter, values in zip(parameters, tabulate_points(parameters, points).T, strict=True):
        if parameter.choices is not None:
            is_outside |= np.isnan(values) & [parameter.name in point for point in points]
            continue
        low, high = parameter.low, parameter.high
        scales = (low, high) if parameter.log else (high - low, high - low)
        is_outside |= values < low - REPLICATE_TOLERANCE * scales[0]
        is_outside |= values > high + REPLICATE_TOLERANCE * scales[1]
    return is_outside
