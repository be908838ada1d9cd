"""The metrics of the whole campaign, `hypervolume` and `feasible_fraction`, and the Pareto set."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpmonitor.campaign import Observations, Outcome
from gpmonitor.evaluation.constraints import get_values_at, is_constrained
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.progress import (
    REFERENCE_RESULT_COUNT,
    HypervolumeLimitError,
    compute_hypervolume,
    find_pareto_rows,
    infer_reference_point,
)
from gpmonitor.metrics.registry import CAMPAIGN_METRICS
from gpmonitor.records import Assessment, Record
from gpmonitor.utils.arrays import Array, Indices, Mask

REFERENCE_METRIC = "hypervolume_reference"


@dataclass(frozen=True)
class _ObjectiveTable:
    """The trials that have a finite result for each of two or more objectives."""

    objectives: list[Outcome]
    signs: Array  # (objectives,): a loss is sign * value
    trials: Indices  # (n,)
    losses: Array  # (n, objectives)
    is_eligible: Mask  # (n,): feasible, and at the target fidelity and task

    @classmethod
    def from_data(cls, data: CampaignData) -> _ObjectiveTable | None:
        columns = [
            o
            for o in data.observations.values()
            if o.outcome.minimize is not None and o.kind in ("measurement", "count")
        ]
        if len(columns) < 2 or any(o.weighted_sums is not None for o in columns):
            return None
        base = max(columns, key=lambda o: len(o.values))
        signs = np.array([1.0 if o.outcome.minimize else -1.0 for o in columns])
        losses = signs * np.column_stack([_align_values(o, base, data) for o in columns])
        rows = np.isfinite(losses).all(axis=1)
        is_eligible = ~np.isnan(base.compute_losses())
        objectives = [o.outcome for o in columns]
        return cls(objectives, signs, base.trials[rows], losses[rows], is_eligible[rows])


def add_progress_metrics(
    outcomes: Mapping[str, Assessment], data: CampaignData, past: Sequence[Record] = ()
) -> dict[str, Assessment]:
    """Add the campaign's metrics to every outcome, where there are objectives or constraints.

    Args:
        outcomes: The assessments of one step.
        data: The campaign's data at that step.
        past: Earlier steps. A reference point in `outcomes` or in these is kept.
    """
    shared = MetricSet()
    references: dict[str, float] = {}
    if table := _ObjectiveTable.from_data(data):
        sources = [outcomes, *(record.outcomes for record in reversed(past))]
        references = _set_hypervolume(shared, table, data, sources)
    _set_feasible_fraction(shared, data)
    updated = dict(outcomes)
    for name, assessment in outcomes.items() if shared.metrics or shared.unavailable else ():
        metric_set = MetricSet.from_assessment(assessment)
        for metric, value in shared.metrics.items():
            metric_set.set_value(metric, value)
        for metric, reason in shared.unavailable.items():
            metric_set.set_unavailable([metric], reason)
        if name in references:
            metric_set.set_value(REFERENCE_METRIC, references[name])
        updated[name] = metric_set.apply_to(assessment)
    return updated


def has_progress_metrics(outcomes: Mapping[str, Assessment]) -> bool:
    return any(
        name in assessment.metrics or name in assessment.unavailable
        for assessment in outcomes.values()
        for name in CAMPAIGN_METRICS
    )


def find_pareto_trials(data: CampaignData) -> list[int]:
    """Return the nondominated feasible trials. It is empty with fewer than two objectives."""
    if (table := _ObjectiveTable.from_data(data)) is None:
        return []
    is_optimal = find_pareto_rows(table.losses[table.is_eligible])
    return sorted(table.trials[table.is_eligible][is_optimal].tolist())


def _set_hypervolume(
    metric_set: MetricSet,
    table: _ObjectiveTable,
    data: CampaignData,
    sources: Sequence[Mapping[str, Assessment]],
) -> dict[str, float]:
    """Set `hypervolume`, and return the reference point by objective, in the user's units."""
    for name, reason in data.unknown_units.items():
        outcome = data.observations[name].outcome
        if outcome in table.objectives or is_constrained(outcome):
            metric_set.set_unavailable(["hypervolume"], reason)
            return {}
    reference = table.signs * [_get_reference_value(o, sources) for o in table.objectives]
    if np.isnan(reference).any():
        if (count := len(table.losses)) < REFERENCE_RESULT_COUNT:
            reason = f"its reference point needs {REFERENCE_RESULT_COUNT} results and has {count}"
            metric_set.set_unavailable(["hypervolume"], reason)
            return {}
        reference = np.where(np.isnan(reference), infer_reference_point(table.losses), reference)
    try:
        volume = compute_hypervolume(table.losses[table.is_eligible], reference)
        metric_set.set_value("hypervolume", volume)
    except HypervolumeLimitError as error:
        metric_set.set_unavailable(["hypervolume"], str(error))
    values = (table.signs * reference).tolist()
    return {outcome.name: value for outcome, value in zip(table.objectives, values, strict=True)}


def _get_reference_value(outcome: Outcome, sources: Sequence[Mapping[str, Assessment]]) -> float:
    """Return the host's reference value, else the first one in `sources`, else NaN."""
    if outcome.reference_value is not None:
        return outcome.reference_value
    stored = (source[outcome.name].metrics for source in sources if outcome.name in source)
    return next((m[REFERENCE_METRIC] for m in stored if REFERENCE_METRIC in m), math.nan)


def _set_feasible_fraction(metric_set: MetricSet, data: CampaignData) -> None:
    constrained = [name for name, o in data.observations.items() if is_constrained(o.outcome)]
    masks = [o.feasible for o in data.observations.values() if o.feasible is not None]
    # A constraint on a weighted sum belongs to no outcome, and shows only in the masks.
    if not constrained and all(mask.all() for mask in masks):
        return
    if data.trials:
        is_feasible = [trial.feasible for trial in data.trials if trial.values]
    else:
        is_feasible = max(masks, key=len).tolist() if masks else []
    if reasons := [data.unknown_units[name] for name in constrained if name in data.unknown_units]:
        metric_set.set_unavailable(["feasible_fraction"], reasons[0])
    else:
        fraction = sum(is_feasible) / len(is_feasible) if is_feasible else None
        metric_set.set_value("feasible_fraction", fraction, "no trial has a result yet")


def _align_values(source: Observations, base: Observations, data: CampaignData) -> Array:
    """Return the values of `source` at the rows of `base`, with NaN where it has none."""
    if not data.trials:  # the models of a list number their rows independently
        return source.values if source is base else get_values_at(source, base.inputs)
    values = np.full(len(base.values), np.nan)
    _, base_rows, rows = np.intersect1d(base.trials, source.trials, return_indices=True)
    values[base_rows] = source.values[rows]
    return values
