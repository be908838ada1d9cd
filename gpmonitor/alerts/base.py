"""The definition of a rule, its input and its result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
lazy from pandas import DataFrame

from gpmonitor.campaign import Kind, Observations
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.records import Alert, Assessment, Forecast, Severity
from gpmonitor.utils.arrays import is_constant
from gpmonitor.utils.redaction import format_exception

# Builds the campaign's full history, given the assessments of the current step.
type MakeHistory = Callable[[Mapping[str, Assessment]], DataFrame]
type GetHistory = Callable[[], DataFrame]  # As a field's annotation, it would import pandas.
# By the subject of a `monitor_error` alert. None means that the check ran without an error.
type Errors = dict[str, CheckError | None]
type FlagScope = Literal["trial", "range"]


class CheckError(Exception):
    """A rule, a metric function or the verdict could not be evaluated."""


@contextmanager
def collect_error(errors: Errors, subject: str) -> Iterator[None]:
    """Record in `errors[subject]` whether the block raised. The first error is kept."""
    try:
        yield
    except Exception as cause:
        error = CheckError(f"Evaluation of {subject} failed: {format_exception(cause)}")
        error.__cause__ = cause
        errors[subject] = errors.get(subject) or error
    else:
        errors.setdefault(subject, None)


@dataclass(frozen=True)
class RuleInput:
    """The state of one outcome at one step."""

    outcome: str
    campaign: CampaignData
    current: Assessment
    previous: Sequence[Assessment]  # The recent steps, oldest first.
    alerts: Sequence[Alert]  # The recent transitions of this outcome and of the whole campaign.
    open_alerts: Mapping[str, Alert]  # By rule name, at the start of the step.
    step: int | None = None  # None in a dry run.
    get_history: GetHistory | None = None
    is_known_unordered: bool = False  # The rows of a replayed table are not in time order.
    _cache: dict[object, Any] = field(default_factory=dict, init=False)

    @property
    def observations(self) -> Observations:
        return self.campaign.observations[self.outcome]

    @cached_property
    def finite_values(self) -> np.ndarray:
        values = self.observations.values
        return values[np.isfinite(values)]

    @cached_property
    def forecasts(self) -> list[Forecast]:
        return [forecast for step in (*self.previous, self.current) for forecast in step.forecasts]

    @cached_property
    def is_sole_objective(self) -> bool:
        outcomes = (data.outcome for data in self.campaign.observations.values())
        objectives = [outcome.name for outcome in outcomes if outcome.minimize is not None]
        return objectives == [self.outcome]

    @cached_property
    def is_constant_non_objective(self) -> bool:
        """Whether this is a constraint or tracking metric with one value in all trials.

        That is normal (a limit that is never reached, a logged setting) and leaves a model
        nothing to predict.
        """
        values = self.observations.values
        is_candidate = self.observations.outcome.minimize is None and len(values) > 1
        return bool(is_candidate and np.isfinite(values).all() and is_constant(values))

    @property
    def is_in_order(self) -> bool:
        """Whether the rows are known to be in time order. Those of a raw model may not be."""
        if self.campaign.trials:
            return not self.is_known_unordered
        newest: list[int] = self.observations.trials[-len(self.current.forecasts) :].tolist()
        return [forecast.trial for forecast in self.current.forecasts] == newest

    def holds_for_last_steps(self, predicate: Callable[[Assessment], bool], steps: int = 3) -> bool:
        """Return whether `predicate` holds for the last `steps` steps. This prevents flapping."""
        return all(map(predicate, (*self.previous, self.current)[-steps:]))

    def get_cached[T](self, function: Callable[[RuleInput], T]) -> T:
        """Return `function(self)`, computed once for all rules."""
        if function not in self._cache:
            self._cache[function] = function(self)
        result: T = self._cache[function]
        return result


@dataclass(frozen=True)
class Finding:
    """Evidence that an alert should fire. If it is open already, its text is refreshed."""

    message: str
    action: str
    trials: Sequence[int] = ()
    parameters: Sequence[str] = ()
    renotify: bool = False  # Fire again even if the alert is open.
    severity: Severity | None = None  # Overrides the rule's severity.
    cause: str | None = None  # Selects the host's remedy "rule/cause" instead of "rule".
    offset: float | None = None
    offset_interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Resolution:
    """Evidence that an open alert should resolve."""

    message: str
    trials: Sequence[int] | None = None  # By default, the trials of the open alert.


# None means no evidence either way, so the alert keeps its state.
type RuleResult = Finding | Resolution | None


@dataclass(frozen=True)
class AlertRule:
    """A rule's function and all of its properties.

    Attributes:
        name: The public, stored name, which is independent of the function's name.
        function: Evaluates the rule.
        severity: The default severity of its alerts.
        suppressed_by: Rules for possible causes. This rule does not fire while one is open,
            except that an `info` alert never suppresses a warning or a critical alert.
        per_outcome: If false, the rule is about the search and runs once per step.
        is_about_search: It needs an outcome's model but does not assess it, so it leaves the
            verdict alone.
        kinds: The kinds of observation that it applies to, or None for all.
        is_due: The schedule. By default the rule runs at every step.
        needs_time_order: A replay drops the rule if the rows are not in time order.
        downgrade_if_order_assumed: A replay that only assumes the order makes it a warning.
        is_costly: The rule fits a GP, so a long replay runs it at intervals.
        requires_trust: Its advice is displayed only while the verdict is `trust`.
        flags: Whether its alerts cast doubt on single trials or on a range of trials. None if
            they name trials only as evidence.
        is_user_defined: The rule also runs on steps without a model, and leaves the verdict alone.
        prefix_outcome: Whether the outcome's name is prepended to a per-outcome message.
    """

    name: str
    function: Callable[[RuleInput], RuleResult]
    severity: Severity
    _: KW_ONLY
    suppressed_by: tuple[str, ...] = ()
    per_outcome: bool = True
    is_about_search: bool = False
    kinds: tuple[Kind, ...] | None = ("measurement",)
    is_due: Callable[[RuleInput], bool] | None = None
    needs_time_order: bool = False
    downgrade_if_order_assumed: bool = False
    is_costly: bool = False
    requires_trust: bool = False
    flags: FlagScope | None = None
    is_user_defined: bool = False
    prefix_outcome: bool = True

    @property
    def affects_verdict(self) -> bool:
        return self.per_outcome and not self.is_about_search and not self.is_user_defined

    def is_applicable(self, rule_input: RuleInput) -> bool:
        """Return whether the rule should be evaluated on `rule_input`."""
        if self.is_user_defined:
            return True
        data = rule_input.observations
        return (
            rule_input.current.source is not None
            and (bool(data.parameters) or not self.per_outcome)
            and (self.kinds is None or data.kind in self.kinds)
            and (self.is_due is None or self.is_due(rule_input))
        )
