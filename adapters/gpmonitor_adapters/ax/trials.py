"""Converts an Ax experiment's trials and parameters to a `Campaign`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import attrgetter
from statistics import fmean
from typing import Any

from ax.core import ChoiceParameter, Experiment, FixedParameter, ObservationFeatures, RangeParameter
from ax.core.trial_status import TrialStatus

from gpmonitor.campaign import Campaign, Parameter, ParameterUsage, PendingTrial, Trial
from gpmonitor_adapters.ax.goals import Goals
from gpmonitor_adapters.ax.internals import get_candidate_metadata, get_data_rows

EXCLUDED_REASON = "Excluded with gpmonitor."  # the `status_reason` of an excluded trial
_FINISHED_STATES = {
    TrialStatus.COMPLETED: "complete",
    TrialStatus.FAILED: "failed",
    TrialStatus.STALE: "failed",
    TrialStatus.ABANDONED: "pruned",
    TrialStatus.EARLY_STOPPED: "pruned",
}


class ExperimentReader:
    """Reads an experiment incrementally.

    Ax allows edits to finished trials, so a cached trial is converted again when its status, its
    data, the optimization config or the set of parameters changes.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self._rows: list[Any] = []
        self._final_rows: dict[int, dict[str, Any]] = {}  # by trial index, then by metric name
        self._arm_signatures: dict[int, list[str]] = {}
        self._cache: dict[int, tuple[TrialStatus, Trial]] = {}
        self._cache_key: object = None

    def read_campaign(self) -> Campaign:
        """Return the experiment's current state."""
        experiment = self.experiment
        trials = experiment.trials
        self._read_changed_rows()
        goals = Goals.from_experiment(experiment, self._compute_baseline(trials))
        cache_key = goals, list(experiment.search_space.parameters)
        if cache_key != self._cache_key:
            self._cache.clear()
            self._cache_key = cache_key
        finished, pending = [], []
        for index, trial in trials.items():
            status = trial.status
            cached = self._cache.get(index)
            if cached is not None and cached[0] is status:
                finished.append(cached[1])
            elif status in _FINISHED_STATES:
                converted = _convert_trial(trial, self._final_rows.get(index, {}), goals)
                self._cache[index] = status, converted
                finished.append(converted)
            elif params := get_trial_params(trial):
                pending.append(PendingTrial(index, params))
        first_trial = next(iter(trials.values()), None)
        parameters = convert_search_space(experiment.search_space)
        return Campaign(
            name=experiment.name if experiment.has_name else "ax",
            started=first_trial.time_created.timestamp() if first_trial else None,
            parameters=parameters,
            outcomes=goals.make_outcomes(sorted(experiment.metrics)),
            trials=sorted(finished, key=attrgetter("finished", "number")),
            created=max(trials, default=-1) + 1,
            pending=tuple(pending),
            all_parameters=_get_parameter_usages(experiment.search_space, parameters),
        )

    def _read_changed_rows(self) -> None:
        """Update `_final_rows`, and evict the trials whose data changed."""
        rows = list(get_data_rows(self.experiment))
        # Ax keeps its row objects, appends new data, and replaces the row that is corrected.
        if rows[: len(self._rows)] != self._rows:
            self._rows = []
            self._final_rows.clear()
            self._cache.clear()
        for (index, name), row in get_final_rows(rows[len(self._rows) :]).items():
            final_rows = self._final_rows.setdefault(index, {})
            if _supersedes(row, final_rows.get(name)):
                final_rows[name] = row
                self._cache.pop(index, None)
        self._rows = rows

    def _compute_baseline(self, trials: Mapping[int, Any]) -> dict[str, float]:
        """Return each metric's mean over the trials of the status quo."""
        if self.experiment.status_quo is None:
            return {}
        status_quo_signatures = [self.experiment.status_quo.signature]
        means = defaultdict(list)
        for index, final_rows in self._final_rows.items():
            if index not in self._arm_signatures and index in trials:
                self._arm_signatures[index] = [arm.signature for arm in trials[index].arms]
            if self._arm_signatures.get(index) == status_quo_signatures:
                for name, row in final_rows.items():
                    means[name].append(row.mean)
        return {name: fmean(values) for name, values in means.items()}


def convert_search_space(search_space: Any) -> tuple[Parameter, ...]:
    """Return the modeled parameters, which excludes the fixed and derived ones."""
    parameters = []
    for name, p in search_space.parameters.items():
        if isinstance(p, RangeParameter):
            is_integer = p.python_type is int
            parameters.append(Parameter(name, p.lower, p.upper, p.log_scale, discrete=is_integer))
        elif isinstance(p, ChoiceParameter) and p.is_ordered and p.python_type in (int, float):
            levels = tuple(sorted(p.values))
            parameters.append(
                Parameter(name, levels[0], levels[-1], p.log_scale, discrete=True, levels=levels)
            )
        elif isinstance(p, ChoiceParameter):
            parameters.append(Parameter(name, choices=tuple(p.values), discrete=True))
    return tuple(parameters)


def get_trial_params(trial: Any) -> Mapping[str, Any]:
    """Return the parameter values that the model sees, or {} unless the trial has one arm."""
    if len(arms := trial.arms) != 1:
        return {}
    space = trial.experiment.search_space
    params: Mapping[str, Any] = arms[0].parameters
    # The model also sees inactive parameters. The length check is cheaper than `is_hierarchical`.
    if len(params) < len(space.parameters) and space.is_hierarchical:
        features = ObservationFeatures(params, metadata=get_candidate_metadata(trial, arms[0]))
        params = space.flatten_observation_features(features, True).parameters
    return params


def get_final_rows(rows: Iterable[Any]) -> dict[tuple[int, str], Any]:
    """Return the data row that holds each result, by trial index and metric name."""
    final_rows: dict[tuple[int, str], Any] = {}
    for row in rows:
        key = row.trial_index, row.metric_name
        if not math.isnan(row.mean) and _supersedes(row, final_rows.get(key)):
            final_rows[key] = row
    return final_rows


def _supersedes(row: Any, previous: Any | None) -> bool:
    return previous is None or _get_progression(row) >= _get_progression(previous)


def _get_parameter_usages(
    search_space: Any, modeled: tuple[Parameter, ...]
) -> tuple[ParameterUsage, ...]:
    """Ax stores only the current range of each parameter."""
    usages = {parameter.name: ParameterUsage.from_parameter(parameter) for parameter in modeled}
    for name, p in search_space.parameters.items():
        if isinstance(p, FixedParameter):
            fixed = Parameter(name, choices=(p.value,), discrete=True)
            usages[name] = ParameterUsage.from_parameter(fixed, "fixed")
        elif name not in usages:
            usages[name] = ParameterUsage.from_parameter(Parameter(name, bounded=False), "derived")
    return tuple(usages.values())


def _get_progression(row: Any) -> float:
    """As in Ax, a row without a progression is the final one."""
    return math.inf if row.step is None or math.isnan(row.step) else float(row.step)


def _convert_trial(trial: Any, final_rows: Mapping[str, Any], goals: Goals) -> Trial:
    params = get_trial_params(trial)
    is_early_stopped = trial.status is TrialStatus.EARLY_STOPPED
    has_training_data = params and (trial.status is TrialStatus.COMPLETED or is_early_stopped)
    rows = final_rows if has_training_data else {}
    means = {name: float(row.mean) for name, row in rows.items()}
    values = {} if is_early_stopped else means
    progressions = {name: _get_progression(row) for name, row in rows.items()}
    metadata = next((run.gen_metadata for run in trial.generator_runs), None) or {}
    acquisition = metadata.get("expected_acquisition_value")
    is_excluded = not rows and trial.status_reason == EXCLUDED_REASON
    return Trial(
        number=trial.index,
        state="excluded" if is_excluded else _FINISHED_STATES[trial.status],
        finished=(trial.time_completed or trial.time_created).timestamp(),
        params=params,
        values=values,
        variances={name: rows[name].se ** 2 for name in values if rows[name].se is not None},
        feasible=goals.is_feasible(values),
        acquisition_value=acquisition[0] if isinstance(acquisition, list) else acquisition,
        is_imported=any(run.generator_run_type == "MANUAL" for run in trial.generator_runs),
        at_target=goals.is_at_target(params),
        weighted_sum=goals.compute_scalarized_objective(values),
        partial_values=means if is_early_stopped else {},
        progressions={name: step for name, step in progressions.items() if math.isfinite(step)},
    )
