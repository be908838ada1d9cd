"""The data model of a campaign: parameters, outcomes and trials, in the user's units."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gpmonitor.utils.arrays import Array, Indices, Mask

Kind = Literal["measurement", "label", "count", "preference"]
Exclusion = Literal["range_changed", "conditional", "fixed", "derived"]
PROGRESSION = "step"  # the model input that holds the progression, such as the epoch, of a result


@dataclass(frozen=True)
class Parameter:
    """One input and its range."""

    name: str
    low: float = 0.0
    high: float = 1.0
    log: bool = False
    discrete: bool = False
    choices: tuple[Any, ...] | None = None  # for a categorical; arrays hold the choice's index
    bounded: bool = True  # False: `low` and `high` are only the range of the data
    default: float | None = None  # for a point that omits this input, as a candidate omits `step`
    # The sorted values of a discrete numeric parameter, unless they are all integers in its range.
    levels: tuple[float, ...] | None = None

    @property
    def is_integer(self) -> bool:
        """Whether the parameter takes exactly the integers from `low` to `high`."""
        is_range = self.discrete and self.choices is None and self.levels is None
        return is_range and self.low % 1 == 0 and self.high % 1 == 0

    def round_values(self, values: Array) -> Array:
        """Return the nearest level or integer to each of `values`, if the parameter has those."""
        if self.levels is None:
            return values.round().clip(self.low, self.high) if self.is_integer else values
        levels = np.array(self.levels, dtype=float)
        return np.asarray(levels[np.searchsorted((levels[:-1] + levels[1:]) / 2, values)])

    def encode_value(self, value: Any) -> float:
        """Return `value` as a float or a choice index, or NaN if it cannot be converted."""
        try:
            return float(value if self.choices is None else self.choices.index(value))
        except TypeError, ValueError:
            return math.nan

    def encode_values(self, values: list[Any]) -> Array | list[float]:
        """Apply `encode_value` to each of `values`."""
        if self.choices is None:
            with suppress(TypeError, ValueError):
                return np.fromiter(values, float, len(values))
        return [self.encode_value(value) for value in values]


@dataclass(frozen=True, kw_only=True)
class ParameterUsage:
    """The ranges that a parameter has had in a campaign, and whether the host models it."""

    first: Parameter
    latest: Parameter
    envelope: Parameter  # the smallest range that contains all of its ranges
    exclusion: Exclusion | None = None  # why the host's GP omits it; None if it does not

    @classmethod
    def from_parameter(
        cls, parameter: Parameter, exclusion: Exclusion | None = None
    ) -> ParameterUsage:
        """Describe a parameter that has had only one range."""
        return cls(first=parameter, latest=parameter, envelope=parameter, exclusion=exclusion)

    @property
    def name(self) -> str:
        return self.latest.name

    def add_range(self, latest: Parameter) -> ParameterUsage:
        """Return a copy that includes the range `latest`. A change of type resets the envelope."""
        previous = self.envelope
        envelope = latest
        if previous.choices is None and latest.choices is None:
            # The union of a list of levels and a range is treated as continuous.
            has_same_type = (previous.levels is None) == (latest.levels is None)
            levels = previous.levels and latest.levels and {*previous.levels, *latest.levels}
            envelope = replace(
                latest,
                low=min(previous.low, latest.low),
                high=max(previous.high, latest.high),
                log=previous.log and latest.log,
                discrete=previous.discrete and latest.discrete and has_same_type,
                levels=tuple(sorted(levels)) if levels else None,
            )
        elif previous.choices is not None and latest.choices is not None:
            added = (choice for choice in latest.choices if choice not in previous.choices)
            envelope = replace(latest, choices=(*previous.choices, *added))
        return replace(self, latest=latest, envelope=envelope)


def tabulate_points(parameters: Sequence[Parameter], points: Sequence[Mapping[str, Any]]) -> Array:
    """Return `points` as an (n, d) array, with NaN where a point lacks a parameter."""
    table = np.empty((len(points), len(parameters)))
    for column, parameter in enumerate(parameters):
        values = [point.get(parameter.name, parameter.default) for point in points]
        table[:, column] = parameter.encode_values(values)
    return table


def scale_to_unit(parameters: Sequence[Parameter], inputs: Array) -> Array:
    """Map each column of `inputs` from its range to [0, 1]. Choice indices are unchanged."""
    bounds = np.array(
        [(p.low, p.high) if p.choices is None else (0, 1) for p in parameters], float
    ).T
    if log_columns := [i for i, p in enumerate(parameters) if p.log and p.choices is None]:
        inputs = inputs.copy()
        inputs[:, log_columns] = np.log(inputs[:, log_columns])
        bounds[:, log_columns] = np.log(bounds[:, log_columns])
    low, high = bounds.reshape(2, -1)
    with np.errstate(invalid="ignore"):  # An infinite input gives NaN, like a missing one.
        return np.asarray((inputs - low) / np.where(high == low, 1, high - low))


@dataclass(frozen=True)
class Outcome:
    """An objective, a constraint or a tracked metric."""

    name: str
    minimize: bool | None = False  # None: a constraint, or a metric that is only tracked
    # A feasible trial has lower_bound <= value <= upper_bound.
    lower_bound: float = -math.inf
    upper_bound: float = math.inf
    reference_value: float | None = None  # its coordinate of the hypervolume reference point


def get_default_outcome_names(count: int) -> list[str]:
    """Return the names of `count` objectives that the user has not named."""
    return ["objective"] if count == 1 else [f"objective_{i}" for i in range(count)]


@dataclass(frozen=True)
class Observations:
    """One outcome's measurements."""

    outcome: Outcome
    parameters: tuple[Parameter, ...]
    trials: Indices  # (n,)
    inputs: Array  # (n, d), a column for each parameter
    values: Array  # (n,), as measured: not clipped
    variances: Array | None = None  # (n,), the known noise
    kind: Kind = "measurement"
    # (n, d). For a preference, each row is a comparison: 1 if `inputs` won, 0 if the rival did.
    rivals: Array | None = None
    feasible: Mask | None = None  # (n,), whether each row meets the constraints; None: all do
    at_target: Mask | None = None  # (n,), whether each row is at the target fidelity and task
    weighted_sums: Array | None = None  # (n,), the scalarized objective, which is maximized

    @classmethod
    def from_trials(
        cls, outcome: Outcome, parameters: tuple[Parameter, ...], trials: Iterable[Trial]
    ) -> Observations:
        """Create one row for each trial that has a result for `outcome`."""
        name = outcome.name
        rows = [t for t in trials if name in t.values]
        has_known_noise = bool(rows) and all(
            not math.isnan(t.variances.get(name, math.nan)) for t in rows
        )
        is_scalarized = bool(rows) and rows[0].weighted_sum is not None
        return cls(
            outcome,
            parameters,
            trials=np.array([t.number for t in rows], dtype=np.intp),
            inputs=tabulate_points(parameters, [t.params for t in rows]),
            values=np.array([t.values[name] for t in rows], dtype=float),
            variances=np.array([t.variances[name] for t in rows]) if has_known_noise else None,
            feasible=np.array([t.feasible for t in rows], dtype=bool),
            at_target=np.array([t.at_target for t in rows], dtype=bool),
            weighted_sums=np.array([t.weighted_sum for t in rows]) if is_scalarized else None,
        )

    def select_rows(self, rows: Indices | Mask | slice) -> Observations:
        """Return a copy that has only `rows`."""
        arrays = {name: a for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        selected: dict[str, Any] = {name: array[rows] for name, array in arrays.items()}
        return replace(self, **selected)

    def compute_losses(self) -> Array:
        """Return each row's loss, which is lowest for the best row and NaN if ineligible."""
        if self.outcome.minimize is None:
            return np.full(len(self.values), np.nan)
        losses = self.values if self.outcome.minimize else -self.values
        if self.weighted_sums is not None:
            losses = -self.weighted_sums
        is_eligible = np.isfinite(losses)
        for mask in (self.feasible, self.at_target):
            if mask is not None:
                is_eligible &= mask
        return np.where(is_eligible, losses, np.nan)

    def find_best_row(self) -> int | None:
        """Return the index of the first row with the lowest loss, if any row is eligible."""
        return self._best_row

    @cached_property
    def _best_row(self) -> int | None:
        losses = self.compute_losses()
        lowest = np.fmin.reduce(losses, initial=math.inf)
        return None if lowest == math.inf else int((losses == lowest).argmax())

    @property
    def points(self) -> Array:
        """The model inputs of each row: `inputs`, followed by `rivals` if there are any."""
        return self.inputs if self.rivals is None else np.hstack([self.inputs, self.rivals])


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A finished trial."""

    number: int
    state: str  # complete, failed, pruned or excluded
    finished: float  # seconds since the epoch
    params: Mapping[str, Any]
    values: Mapping[str, float] = field(default_factory=dict)
    variances: Mapping[str, float] = field(default_factory=dict)
    feasible: bool = True
    acquisition_value: float | None = None
    is_imported: bool = False  # The user added it; the host did not suggest it.
    at_target: bool = True  # False at another fidelity or task than the one that is optimized
    weighted_sum: float | None = None  # a scalarized objective, maximized; NaN if a term is missing
    # The last values of an early-stopped trial that the host fits. They are not final results.
    partial_values: Mapping[str, float] = field(default_factory=dict)
    progressions: Mapping[str, float] = field(default_factory=dict)  # by outcome, of its last value

    @property
    def has_training_data(self) -> bool:
        return bool(self.values or self.partial_values)

    def get_model_inputs(self, outcome: str) -> Mapping[str, Any]:
        """Return `params`, plus the progression at which `outcome` was measured, if any."""
        if outcome not in self.progressions:
            return self.params
        return {PROGRESSION: self.progressions[outcome], **self.params}


def find_best_trial(outcome: Outcome, trials: Iterable[Trial]) -> Trial | None:
    """Return the eligible trial with the lowest loss for `outcome`, if there is one."""
    measured = [trial for trial in trials if outcome.name in trial.values]
    row = Observations.from_trials(outcome, (), measured).find_best_row()
    return None if row is None else measured[row]


@dataclass(frozen=True)
class PendingTrial:
    """A running or waiting trial whose parameter values are known."""

    number: int
    params: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Campaign:
    """A snapshot of a host's campaign. Fields that the host has not configured are empty."""

    name: str
    started: float | None  # when its first trial was created
    parameters: tuple[Parameter, ...]  # those that the host models
    outcomes: tuple[Outcome, ...]
    trials: Sequence[Trial]  # finished trials, ordered by finish time
    created: float = math.inf  # the number of trials, including unfinished ones
    pending: tuple[PendingTrial, ...] = ()
    all_parameters: tuple[ParameterUsage, ...] = ()  # modeled or not; empty if not reported

    def get_observations(
        self, outcome: Outcome, trials: Sequence[Trial] | None = None
    ) -> Observations:
        """Return the measurements of `outcome` in `trials`, which defaults to all trials."""
        trials = self.trials if trials is None else trials
        return Observations.from_trials(outcome, self.parameters, trials)
