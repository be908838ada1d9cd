"""User-defined rules, and the context that they share with user-defined metrics."""

import inspect
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

lazy from pandas import DataFrame

from gpmonitor.alerts.base import AlertRule, Finding, Resolution, RuleInput, RuleResult
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.records import SEVERITIES, Assessment, Severity
from gpmonitor.utils.text import format_unknown_choice


class RuleContext:
    """The input of a user-defined rule or metric function, for one outcome at one step.

    Each call gets its own copies, so modifying them has no effect on the monitor.

    Attributes:
        step: The step number.
        outcome: The outcome's name.
        metrics: The outcome's metrics at this step. An unavailable metric is absent.
        n_train: The number of training points of the outcome's model.
    """

    def __init__(
        self,
        step: int,
        outcome: str,
        assessment: Assessment,
        campaign: CampaignData,
        get_history: Callable[[], DataFrame] | None,
    ) -> None:
        self.step = step
        self.outcome = outcome
        self.metrics = dict(assessment.metrics)
        self.n_train = assessment.n_train
        self._campaign = campaign
        self._get_history = get_history

    @cached_property
    def history(self) -> DataFrame:
        """This outcome's rows of `Monitor.history()`, including the current step."""
        if self._get_history is None:
            raise RuntimeError("history is unavailable, because this step is not stored.")
        history = self._get_history()
        return history[history["outcome"] == self.outcome].reset_index(drop=True)

    @cached_property
    def trials(self) -> DataFrame:
        """A row per finished trial: `trial`, `state`, each parameter and each outcome.

        A column whose name is taken gets the prefix `params_` or `values_`.
        """
        states: dict[int, str] = {}
        columns: dict[tuple[str, str], dict[int, Any]] = {}
        for trial in self._campaign.trials:
            states[trial.number] = trial.state
            for group, cells in (("params", trial.params), ("values", trial.values)):
                for name, value in cells.items():
                    columns.setdefault((group, name), {})[trial.number] = value
        if not states:  # A raw model has observations, but no trials.
            for name, data in self._campaign.observations.items():
                numbers = data.trials.tolist()
                states |= dict.fromkeys(numbers, "complete")
                for parameter, inputs in zip(data.parameters, data.inputs.T.tolist(), strict=True):
                    column = columns.setdefault(("params", parameter.name), {})
                    column.update(zip(numbers, inputs, strict=True))
                columns["values", name] = dict(zip(numbers, data.values.tolist(), strict=True))
        table: dict[str, list[Any]] = {"trial": list(states), "state": list(states.values())}
        for group, name in sorted(columns, key=lambda key: key[0]):
            label = name
            while label in table:
                label = f"{group}_{label}"
            table[label] = [columns[group, name].get(number, math.nan) for number in states]
        return DataFrame(table)


class Rule:
    """A user-defined rule, evaluated for each outcome at each step.

    >>> Rule("slow", lambda context: "No result yet." if context.n_train == 0 else None).name
    'slow'

    Args:
        name: The name of its alerts, which `mute` and `stop_on` accept.
        check: Takes a `RuleContext`. Returns a message to fire the alert, or None to resolve it.
        severity: "info", "warning" or "critical".

    Raises:
        TypeError: If `name` is not a string or `check` is not a function of one argument.
        ValueError: If `name` is empty or `severity` is unknown.
    """

    def __init__(
        self,
        name: str,
        check: Callable[[RuleContext], str | None],
        *,
        severity: Severity = "warning",
    ) -> None:
        validate_name("rule", name)
        validate_function(f"check of rule {name!r}", check)
        if severity not in SEVERITIES:
            raise ValueError(format_unknown_choice("severity", severity, SEVERITIES))
        self.name = name
        self.check = check
        self.severity = severity

    def to_alert_rule(self) -> AlertRule:
        """Return the rule in the form that the engine runs."""
        return AlertRule(
            self.name,
            self._evaluate_step,
            self.severity,
            is_user_defined=True,
            prefix_outcome=False,
        )

    def _evaluate_step(self, rule_input: RuleInput) -> RuleResult:
        if rule_input.step is None:  # The function may keep state, so it is called once per step.
            return None
        context = RuleContext(
            rule_input.step,
            rule_input.outcome,
            rule_input.current,
            rule_input.campaign,
            rule_input.get_history,
        )
        message = self.check(context)
        if message is None:
            return Resolution(f"{rule_input.outcome}: the condition no longer holds.")
        if not isinstance(message, str) or not message.strip():
            raise TypeError(f"check must return a non-empty string or None, got {message!r}.")
        return Finding(str(message), action="")


def validate_name(kind: str, name: object) -> None:
    """Raise TypeError or ValueError unless the `name` of a rule or metric is a non-empty string."""
    if not isinstance(name, str):
        raise TypeError(f"A {kind} name must be a string, got {name!r}.")
    if not name.strip():
        raise ValueError(f"A {kind} name must not be empty, got {name!r}.")


def validate_function(label: str, function: Any) -> None:
    """Raise TypeError unless `function` is synchronous and takes one argument."""
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"{label} must be a synchronous function, got {function!r}.")
    try:
        inspect.signature(function).bind(None)
    except ValueError:
        pass  # Some built-in callables have no signature.
    except TypeError as error:
        raise TypeError(f"{label} must take one argument, a RuleContext: {error}.") from None
