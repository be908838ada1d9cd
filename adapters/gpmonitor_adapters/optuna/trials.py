"""Converts an Optuna study's trials, parameters and outcomes to a `Campaign`."""

from bisect import insort
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState

from gpmonitor.campaign import (
    Campaign,
    Exclusion,
    Outcome,
    Parameter,
    ParameterUsage,
    PendingTrial,
    Trial,
    get_default_outcome_names,
)
from gpmonitor_adapters.optuna.internals import get_study_system_attrs

SearchSpace = dict[str, BaseDistribution]
# System attributes of a repaired study: {its name: the original study's name}, and a trial's flag.
CAMPAIGN_NAME_KEY = "gpmonitor:campaign_name"
EXCLUDED_KEY = "gpmonitor:excluded"
MAX_LEVEL_COUNT = 1000  # A range with more steps is treated as continuous.
_FINISHED_STATES = {
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}


class StudyReader:
    """Reads a study incrementally. A finished trial is immutable, so it is converted once."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._name: str | None = None
        self._reset_cache([])

    def _reset_cache(self, objectives: list[Outcome]) -> None:
        self._objectives = objectives
        self._trials: list[Trial] = []  # ordered by finish time
        self._spaces = _SearchSpaceHistory()
        self._latest_distributions: dict[str, tuple[int, BaseDistribution]] = {}  # with its trial
        self._next_number = 0
        self._unfinished_numbers: list[int] = []  # all below _next_number

    def read_campaign(self, fixed_names: Collection[str] = ()) -> Campaign:
        """Return the study's current state. The sampler does not model `fixed_names`."""
        study = self._study
        directions = study.directions
        names = get_objective_names(study)
        self._name = self._name or get_campaign_name(study)
        objectives = [
            Outcome(name, direction.name == "MINIMIZE")
            for name, direction in zip(names, directions, strict=True)
        ]
        if objectives != self._objectives:
            self._reset_cache(objectives)
        frozen_trials = study.get_trials(deepcopy=False)
        unfinished = self._read_changed_trials(frozen_trials, names)
        last_values = next((t.values for t in reversed(self._trials) if t.values), {})
        constraints = [
            Outcome(name, None, upper_bound=0.0) for name in last_values if name not in names
        ]
        space = _select_modeled(self._spaces.intersection or {}, fixed_names)
        started = next((t.datetime_start for t in frozen_trials if t.datetime_start), None)
        return Campaign(
            name=self._name,
            started=started.timestamp() if started else None,
            parameters=convert_search_space(space),
            outcomes=(*objectives, *constraints),
            trials=self._trials.copy(),
            created=frozen_trials[-1].number + 1 if frozen_trials else 0,
            pending=_convert_pending_trials(unfinished, space),
            all_parameters=self._spaces.get_usages(fixed_names),
        )

    def get_latest_space(self) -> SearchSpace:
        """Return each parameter's distribution in the newest trial that has it, finished or not."""
        return {name: entry[1] for name, entry in self._latest_distributions.items()}

    def get_params(self, number: int) -> Mapping[str, Any]:
        """Return the parameter values of the finished trial `number`."""
        return next(trial.params for trial in self._trials if trial.number == number)

    def get_modeled_space(
        self, trials: Iterable[Trial], fixed_names: Collection[str]
    ) -> SearchSpace:
        """Return the search space that GPSampler models, given the complete `trials`."""
        spaces = (self._spaces.by_trial[trial.number] for trial in trials)
        intersection = None
        for space in {id(space): space for space in spaces}.values():
            intersection = _intersect_spaces(intersection, space)
        return _select_modeled(intersection or {}, fixed_names)

    def _read_changed_trials(
        self, frozen_trials: Sequence[FrozenTrial], objective_names: Sequence[str]
    ) -> list[FrozenTrial]:
        """Cache the trials that finished since the last call, and return the unfinished ones."""
        # A listing can skip a trial that another worker is creating. Then index != number.
        is_contiguous = not frozen_trials or frozen_trials[-1].number == len(frozen_trials) - 1
        candidates = frozen_trials
        if is_contiguous:
            numbers = [*self._unfinished_numbers, *range(self._next_number, len(frozen_trials))]
            candidates = [frozen_trials[number] for number in numbers]
        unfinished = []
        for frozen in candidates:
            for name, distribution in frozen.distributions.items():
                if frozen.number >= self._latest_distributions.get(name, (0,))[0]:
                    self._latest_distributions[name] = frozen.number, distribution
            if frozen.state not in _FINISHED_STATES:
                unfinished.append(frozen)
            elif frozen.number not in self._spaces.by_trial:
                trial = _convert_trial(frozen, objective_names)
                self._spaces.add_trial(frozen)
                insort(self._trials, trial, key=attrgetter("finished", "number"))
        if is_contiguous:
            self._unfinished_numbers = [frozen.number for frozen in unfinished]
            self._next_number = len(frozen_trials)
        return unfinished


class _SearchSpaceHistory:
    """The search spaces of the finished trials."""

    def __init__(self) -> None:
        self.by_trial: dict[int, SearchSpace] = {}  # consecutive equal spaces share one object
        self.intersection: SearchSpace | None = None  # of the complete trials
        self._last_space: SearchSpace = {}
        self._usages: dict[str, ParameterUsage] = {}
        self._first_distributions: SearchSpace = {}  # of the complete trials
        self._changed_names: set[str] = set()

    def add_trial(self, trial: FrozenTrial) -> None:
        space = trial.distributions
        if space != self._last_space:
            self._last_space = space
            for parameter in convert_search_space(space):
                usage = self._usages.get(parameter.name) or ParameterUsage.from_parameter(parameter)
                self._usages[parameter.name] = usage.add_range(parameter)
        self.by_trial[trial.number] = self._last_space
        if trial.state == TrialState.COMPLETE:
            self.intersection = _intersect_spaces(self.intersection, space)
            for name, distribution in space.items():
                if self._first_distributions.setdefault(name, distribution) != distribution:
                    self._changed_names.add(name)

    def get_usages(self, fixed_names: Collection[str]) -> tuple[ParameterUsage, ...]:
        return tuple(
            replace(usage, exclusion=self._get_exclusion(name, fixed_names))
            for name, usage in sorted(self._usages.items())
        )

    def _get_exclusion(self, name: str, fixed_names: Collection[str]) -> Exclusion | None:
        if name in fixed_names:
            return "fixed"
        if self.intersection is None:
            return None
        if name not in self.intersection:
            return "range_changed" if name in self._changed_names else "conditional"
        return "fixed" if self.intersection[name].single() else None


def get_campaign_name(study: Study) -> str:
    """Return the study's name or, for a repaired study, that of the original."""
    original_names = get_study_system_attrs(study).get(CAMPAIGN_NAME_KEY, {})
    return str(original_names.get(study.study_name, study.study_name))


def get_objective_names(study: Study) -> list[str]:
    return list(study.metric_names or get_default_outcome_names(len(study.directions)))


def get_constraint_keys(trial: FrozenTrial, objective_names: Sequence[str]) -> dict[str, str]:
    """Return Optuna's key of each of the trial's constraints, by outcome name."""
    return {
        f"constraint_{key}" if key.isdigit() or key in objective_names else key: key
        for key in _get_constraint_values(trial)
    }


def convert_search_space(space: SearchSpace) -> tuple[Parameter, ...]:
    """Return one `Parameter` per distribution, in the order of `space`."""
    return tuple(
        Parameter(name, choices=tuple(d.choices), discrete=True)
        if isinstance(d, CategoricalDistribution)
        else _convert_range(name, d.low, d.high, d.log, d.step)
        for name, d in space.items()
    )


@lru_cache(maxsize=256, typed=True)
def _convert_range(name: str, low: float, high: float, log: bool, step: float | None) -> Parameter:
    """Optuna has already lowered `high` to the last multiple of `step`."""
    if step == 1 and low % 1 == 0:
        return Parameter(name, low, high, log, discrete=True)
    if step is None or (level_count := round((high - low) / step) + 1) > MAX_LEVEL_COUNT:
        return Parameter(name, low, high, log)
    levels = (*(low + index * step for index in range(level_count - 1)), high)
    return Parameter(name, low, high, log, discrete=True, levels=levels)


def _intersect_spaces(intersection: SearchSpace | None, space: SearchSpace) -> SearchSpace:
    if intersection is None:
        return space
    return {name: d for name, d in intersection.items() if space.get(name) == d}


def _select_modeled(space: SearchSpace, fixed_names: Collection[str]) -> SearchSpace:
    """Drop the fixed parameters and sort the others by name, as GPSampler does."""
    return {
        name: space[name]
        for name in sorted(space)
        if not space[name].single() and name not in fixed_names
    }


def _convert_pending_trials(
    unfinished: Iterable[FrozenTrial], space: SearchSpace
) -> tuple[PendingTrial, ...]:
    """Keep the trials that have a suggested or enqueued value for every modeled parameter."""
    pending = []
    for trial in unfinished:
        params = trial.system_attrs.get("fixed_params", {}) | trial.params
        if params and space.keys() <= params.keys():
            pending.append(PendingTrial(trial.number, params))
    return tuple(pending)


def _convert_trial(trial: FrozenTrial, objective_names: Sequence[str]) -> Trial:
    values: dict[str, float] = {}
    constraints: Mapping[str, float] = {}
    if trial.state == TrialState.COMPLETE:
        constraints = _get_constraint_values(trial)
        values = dict(zip(objective_names, trial.values, strict=True))
        for name, key in get_constraint_keys(trial, objective_names).items():
            values[name] = float(constraints[key])
    is_excluded = not values and EXCLUDED_KEY in trial.system_attrs
    end = trial.datetime_complete
    return Trial(
        number=trial.number,
        state="excluded" if is_excluded else _FINISHED_STATES[trial.state],
        finished=end.timestamp(),
        params=trial.params,
        values=values,
        # `create_trial` sets both times to one instant. In MySQL's whole seconds, a quick trial
        # has equal times too.
        is_imported=trial.datetime_start == end and end.microsecond > 0,
        feasible=all(value <= 0 for value in constraints.values()),
    )


def _get_constraint_values(trial: FrozenTrial) -> Mapping[str, float]:
    """Use the order of the sampler's constraint models. Before Optuna 5 they have no names."""
    if hasattr(trial, "constraints"):
        return dict(sorted(trial.constraints.items()))
    return {str(i): value for i, value in enumerate(trial.system_attrs.get("constraints") or ())}
