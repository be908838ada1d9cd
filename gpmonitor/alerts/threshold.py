"""A user-defined limit on a metric."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

from gpmonitor.alerts.base import AlertRule, Finding, Resolution, RuleInput, RuleResult
from gpmonitor.metrics.registry import PER_PARAMETER_METRICS
from gpmonitor.records import SEVERITIES, Assessment, Severity
from gpmonitor.utils.text import format_unknown_choice


class Threshold:
    """A rule that fires while a metric is below or above a limit.

    >>> Threshold("loo_r2", below=0.7, for_steps=3, min_points=15).name
    'loo_r2_below_0.7'

    Args:
        metric: A metric of `Monitor.history()`, such as `loo_r2`, `importance/temperature` or a
            user-defined one. The monitor validates the name.
        below: The lower limit.
        above: The upper limit. With both limits, the rule fires outside the range between them.
        for_steps: The number of consecutive steps that must violate a limit. Steps that lack the
            metric are skipped.
        min_points: The minimum number of training points of a model that is checked.
        severity: "info", "warning" or "critical".
        outcome: The outcome to check. By default, every outcome.
        name: The rule's name. By default it is derived from the metric and the limits.

    Raises:
        TypeError: If `metric` or `name` is not a string.
        ValueError: If no limit is given, or another argument is invalid.
    """

    def __init__(
        self,
        metric: str,
        *,
        below: float | None = None,
        above: float | None = None,
        for_steps: int = 1,
        min_points: int = 0,
        severity: Severity = "warning",
        outcome: str | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(metric, str):
            raise TypeError(f"metric must be a string, got {metric!r}.")
        if not isinstance(name, str | None):
            raise TypeError(f"name must be a string, got {name!r}.")
        if severity not in SEVERITIES:
            raise ValueError(format_unknown_choice("severity", severity, SEVERITIES))
        sides = {"below": below, "above": above}
        limits = {side: limit for side, limit in sides.items() if limit is not None}
        if not limits:
            raise ValueError(f"Threshold({metric!r}) needs below= or above=.")
        for side, limit in limits.items():
            if not isinstance(limit, Real) or math.isnan(limit):
                raise ValueError(f"{side} must be a number, got {limit!r}.")
        if below is not None and above is not None and below >= above:
            raise ValueError(f"below={below} must be less than above={above}, or it always fires.")
        _validate_count("for_steps", for_steps, minimum=1)
        _validate_count("min_points", min_points, minimum=0)
        self.metric = metric
        self.below = below
        self.above = above
        self.for_steps = for_steps
        self.min_points = min_points
        self.severity = severity
        self.outcome = outcome
        suffixes = [f"{side}_{limit:g}" for side, limit in limits.items()]
        self.name = name or "_".join([metric, *suffixes])

    def check_names(self, parameters: Sequence[str] | None, outcomes: Sequence[str] | None) -> None:
        """Raise ValueError for an unknown outcome or parameter. None skips that check."""
        if outcomes and self.outcome not in (None, *outcomes):
            message = format_unknown_choice("outcome", self.outcome, outcomes)
            raise ValueError(f"{self.name}: {message}")
        group, _, parameter = self.metric.partition("/")
        if parameters and group in PER_PARAMETER_METRICS and parameter not in parameters:
            message = format_unknown_choice("parameter", parameter, parameters)
            raise ValueError(f"{self.name}: {message}")

    def to_alert_rule(self) -> AlertRule:
        """Return the rule in the form that the engine runs."""
        return AlertRule(self.name, self._evaluate_step, self.severity, is_user_defined=True)

    def _evaluate_step(self, rule_input: RuleInput) -> RuleResult:
        current = rule_input.current
        if self.outcome not in (None, rule_input.outcome):
            return None
        if current.n_train < self.min_points or self.metric not in current.metrics:
            return None
        value = self._get_value(current)
        summary = f"{self.metric} is {value:.4g}"
        violation = self._describe_violation(value)
        if violation is None:
            return Resolution(f"{summary}, back within your limit.")
        steps = [step for step in (*rule_input.previous, current) if self.metric in step.metrics]
        recent_steps = steps[-self.for_steps :]
        if len(recent_steps) < self.for_steps or not all(map(self._is_violated, recent_steps)):
            return None
        duration = f" for {self.for_steps} steps in a row" if self.for_steps > 1 else ""
        return Finding(
            f"{summary}, {violation}{duration}.",
            "Review this metric's history before you run more trials.",
        )

    def _is_violated(self, step: Assessment) -> bool:
        is_checked = step.n_train >= self.min_points
        return is_checked and self._describe_violation(self._get_value(step)) is not None

    def _get_value(self, step: Assessment) -> float:
        """A step of a raw loop can add several observations, and any can violate a limit."""
        if self.metric == "observed":
            for forecast in step.forecasts:
                if self._describe_violation(forecast.observed):
                    return forecast.observed
        return step.metrics[self.metric]

    def _describe_violation(self, value: float) -> str | None:
        if self.below is not None and value < self.below:
            return f"below your limit of {self.below:g}"
        if self.above is not None and value > self.above:
            return f"above your limit of {self.above:g}"
        return None


def _validate_count(option: str, count: object, minimum: int) -> None:
    if not isinstance(count, Integral) or int(count) < minimum:
        raise ValueError(f"{option} must be an integer of at least {minimum}, got {count!r}.")
