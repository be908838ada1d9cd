"""Cross-validation in which the user's own model is refitted from scratch in each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpmonitor.adapter import CannotRefitError, HostAdapter, ModelAdapter
from gpmonitor.campaign import (
    Campaign,
    Observations,
    Parameter,
    Trial,
    tabulate_points,
)
from gpmonitor.evaluation.step import StepEvaluation
from gpmonitor.gp.linalg import SingularError
from gpmonitor.gp.posteriors import create_posterior
from gpmonitor.labels import Labels
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.registry import get_family_names
from gpmonitor.metrics.replicates import get_replicate_groups, label_replicate_groups
from gpmonitor.metrics.scored import SCORED_COLUMNS, ScoredPredictions
from gpmonitor.metrics.scores import set_scores
from gpmonitor.surrogate import Fit, Surrogate
from gpmonitor.utils.arrays import Array, Indices, is_constant
from gpmonitor.utils.progress import track_progress
from gpmonitor.utils.threads import limit_blas_threads

MIN_DISTINCT_POINTS = 5
MAX_OBSERVATIONS = 2000
FOLDS = 10
# With many points, fits are expensive and holding out a fifth changes the model little.
REDUCED_FOLDS = 5
MAX_POINTS_FOR_ALL_FOLDS = 150


@dataclass(frozen=True)
class Fold:
    gp: Surrogate  # fitted without these rows
    rows: Indices
    inputs: Array  # of these rows, as `gp` takes them


@dataclass(frozen=True)
class CrossValidation:
    data: Observations
    folds: Sequence[Fold]
    scored: ScoredPredictions  # a row for each row of `data`; NaN where there is no prediction

    @classmethod
    def from_folds(cls, data: Observations, folds: Sequence[Fold]) -> CrossValidation:
        table = np.full((len(SCORED_COLUMNS), len(data.values)), np.nan)
        for fold in folds:
            variances = None if data.variances is None else data.variances[fold.rows]
            with np.errstate(all="ignore"), limit_blas_threads(len(data.values)):
                prediction = create_posterior(fold.gp, {}).predict(fold.inputs)
            scored = prediction.score_observations(data.values[fold.rows], variances)
            table[:, fold.rows] = scored.to_array()
        return cls(data, folds, ScoredPredictions(*table))


ValidationResults = dict[str, CrossValidation | str]  # By outcome. A string is a skip reason.


def add_cv_metrics(
    step: StepEvaluation, adapter: HostAdapter | ModelAdapter, labels: Labels
) -> StepEvaluation:
    """Return `step` with the `cv_` metrics, over the same rows as the `loo_` metrics."""
    results = cross_validate(adapter, [model.surrogate for model in step.models.values()], labels)
    outcomes = {}
    for name, assessment in step.outcomes.items():
        metric_set = MetricSet.from_assessment(assessment)
        kind = step.models[name].surrogate.data.kind if name in step.models else "measurement"
        result = results.get(name) or assessment.unavailable["loo_r2"]
        if isinstance(result, str):
            metric_set.set_unavailable(get_family_names("cv", kind), result)
        else:
            set_scores(metric_set, "cv", result.scored, kind)
        outcomes[name] = metric_set.apply_to(assessment)
    return replace(step, outcomes=outcomes)


def cross_validate(
    adapter: HostAdapter | ModelAdapter, fit: Fit, labels: Labels
) -> ValidationResults:
    """Refit each surrogate of `fit` in each fold, and score the held-out rows."""
    reasons = {
        gp.data.outcome.name: get_skip_reason(gp.data, MIN_DISTINCT_POINTS, MAX_OBSERVATIONS)
        for gp in fit
    }
    results: ValidationResults = {name: reason for name, reason in reasons.items() if reason}
    remaining = {name: gp.data for gp in fit if (name := gp.data.outcome.name) not in results}
    while remaining:
        next_name = next(iter(remaining))
        folds: Mapping[str, Sequence[Fold] | str]
        try:
            if isinstance(adapter, HostAdapter):
                folds = _fit_host_folds(adapter, remaining)
            else:
                folds = _fit_model_folds(adapter, remaining, next_name, labels)
        except CannotRefitError as error:
            folds = {next_name: str(error)}
        for name, outcome_folds in folds.items():
            data = remaining.pop(name)
            try:
                results[name] = (
                    outcome_folds
                    if isinstance(outcome_folds, str)
                    else CrossValidation.from_folds(data, outcome_folds)
                )
            except SingularError as error:
                results[name] = f"in one fold, {error}"
    return results


def get_skip_reason(data: Observations, min_points: int, max_count: int) -> str | None:
    """Return why `data` cannot be cross-validated, or None if they can."""
    is_finite = np.isfinite(data.values)
    if reason := get_size_limit_reason(len(is_finite), max_count):
        return reason
    count = len(set(get_replicate_groups(data)[is_finite]))
    if count < min_points:
        return f"it needs finite results at {min_points} different settings and has {count}"
    if data.kind != "preference" and is_constant(data.values[is_finite]):
        return "the outcome is constant"
    return None


def get_size_limit_reason(count: int, max_count: int) -> str | None:
    return (
        f"it has {count:,} results, and the limit is {max_count:,}" if count > max_count else None
    )


def split_folds(parameters: Sequence[Parameter], inputs: Array) -> list[Indices]:
    """Return the rows that each fold holds out. The same data always give the same folds."""
    groups = label_replicate_groups(parameters, inputs)
    count = int(groups.max()) + 1
    fold_count = min(count, FOLDS if count <= MAX_POINTS_FOR_ALL_FOLDS else REDUCED_FOLDS)
    # Each block of consecutive groups is spread over all folds, so that every fold spans the
    # campaign. The order is random, so that no fold is a whole row of a grid.
    assignments = np.random.default_rng(0).permuted(
        np.tile(np.arange(fold_count), (count // fold_count + 1, 1)), axis=1
    )
    return [np.flatnonzero(assignments.ravel()[groups] == fold) for fold in range(fold_count)]


def _fit_model_folds(
    adapter: ModelAdapter, remaining: Mapping[str, Observations], name: str, labels: Labels
) -> dict[str, list[Fold]]:
    """Return the folds of outcome `name`, and of the outcomes that are fitted jointly with it."""
    data = remaining[name]
    folds: dict[str, list[Fold]] = {}
    for rows in track_progress(split_folds(data.parameters, data.inputs), f"Refitting {name}"):
        for gp in adapter.refit(labels, name, np.delete(np.arange(len(data.values)), rows)):
            if gp.data.outcome.name in remaining:
                folds.setdefault(gp.data.outcome.name, []).append(Fold(gp, rows, data.inputs[rows]))
    return folds


def _fit_host_folds(
    adapter: HostAdapter, remaining: Mapping[str, Observations]
) -> dict[str, list[Fold] | str]:
    campaign = adapter.campaign()
    trial_numbers = {number for data in remaining.values() for number in data.trials.tolist()}
    trials = sorted(
        (t for t in campaign.trials if t.number in trial_numbers), key=lambda t: t.number
    )
    folds: dict[str, list[Fold]] = {name: [] for name in remaining}
    unmodeled = set[str]()
    for held_out in track_progress(_split_trials(campaign, trials), "Refitting"):
        fit = adapter.shadow(campaign, [trial for trial in trials if trial.number not in held_out])
        models = {gp.data.outcome.name: gp for gp in fit}
        for name, data in remaining.items():
            if name not in models:
                unmodeled.add(name)
            elif fold := _make_fold(models[name], data, held_out):
                folds[name].append(fold)
    return {n: "in one fold, no model covers it" if n in unmodeled else folds[n] for n in remaining}


def _split_trials(campaign: Campaign, trials: Sequence[Trial]) -> list[dict[int, Trial]]:
    inputs = tabulate_points(campaign.parameters, [trial.params for trial in trials])
    fold_rows = split_folds(campaign.parameters, inputs)
    return [{trials[row].number: trials[row] for row in rows} for rows in fold_rows]


def _make_fold(gp: Surrogate, data: Observations, held_out: Mapping[int, Trial]) -> Fold | None:
    rows = np.flatnonzero(np.isin(data.trials, list(held_out)))
    inputs = data.inputs[rows]
    fold_parameters = gp.data.parameters
    if [(p.name, p.choices) for p in fold_parameters] != [
        (p.name, p.choices) for p in data.parameters
    ]:
        # Without these trials the host models other parameters, which some of them may lack.
        trials = [held_out[number] for number in data.trials[rows].tolist()]
        inputs = tabulate_points(
            fold_parameters, [trial.get_model_inputs(data.outcome.name) for trial in trials]
        )
    is_known = ~np.isnan(inputs).any(axis=1)
    for column, parameter in enumerate(data.parameters):
        # A fold without early-stopped trials has no `step` input, and predicts final results only.
        if parameter.default is not None and all(p.name != parameter.name for p in fold_parameters):
            is_known &= data.inputs[rows, column] == parameter.default
    return Fold(gp, rows[is_known], inputs[is_known]) if is_known.any() else None
