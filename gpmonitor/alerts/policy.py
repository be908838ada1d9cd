"""The active rules and metric functions, and the alerts that stop the campaign."""

from collections.abc import Sequence
from difflib import get_close_matches
from itertools import combinations
from typing import Any

from gpmonitor.alerts.base import CheckError, Errors
from gpmonitor.alerts.custom import Rule
from gpmonitor.alerts.custom_metrics import validate_metric_functions
from gpmonitor.alerts.registry import BUILT_IN_RULES
from gpmonitor.alerts.threshold import Threshold
from gpmonitor.metrics.registry import (
    METRICS,
    PER_PARAMETER_METRICS,
    SCORE_SPECS,
    is_built_in_metric,
)
from gpmonitor.records import SEVERITIES, Alert, Record
from gpmonitor.utils.text import as_list, check_choices, format_unknown_choice

MIN_HISTORY_STEPS = 60
# Some steps lack a threshold's metric, so it needs a longer history than its `for_steps`.
HISTORY_STEPS_PER_THRESHOLD_STEP = 3
PENDING_METRIC_TIMEOUT_STEPS = 10
# A difflib ratio. It makes "loo_r3" a misspelling of "loo_r2", but not "loo_mae" of "loo_rmse".
MISSPELLING_SIMILARITY = 0.83

# Alerts about the monitor itself, which the recorder raises.
MONITOR_ERROR = "monitor_error"
NO_GP = "no_gp"


class AlertPolicy:
    """The validated options `rules`, `mute`, `stop_on` and `metrics` of a monitor.

    Attributes:
        rules: All unmuted rules, in evaluation order.
        user_rules: The unmuted user-defined rules.
        thresholds: The `Threshold` objects in `rules=`.
        metric_functions: The user's metric functions, by metric name.
        muted: The names of the muted rules.

    Raises:
        TypeError: If an option has a wrong type.
        ValueError: If a name is unknown, reserved or used twice.
    """

    def __init__(
        self, rules: Any = (), mute: Any = (), stop_on: Any = None, metrics: Any = None
    ) -> None:
        definitions = as_list(rules)
        _validate_user_rules(definitions)
        self.metric_functions = validate_metric_functions(metrics)
        self.thresholds = [rule for rule in definitions if isinstance(rule, Threshold)]
        all_rules = [*BUILT_IN_RULES, *(rule.to_alert_rule() for rule in definitions)]
        names = [*dict.fromkeys(rule.name for rule in all_rules), NO_GP]

        self.muted: list[str] = as_list(mute)
        check_choices("mute", "rule", self.muted, names)
        self.rules = [rule for rule in all_rules if rule.name not in self.muted]
        self.user_rules = [rule for rule in self.rules if rule.is_user_defined]

        self._stop_on: list[str] = as_list(stop_on)
        choices = [*SEVERITIES, *(name for name in names if name not in self.muted)]
        check_choices("stop_on", "severity or unmuted rule", self._stop_on, choices)

        # Metrics that thresholds name, and that only `observe(metrics=)` can supply.
        self._undeclared_metrics = [
            threshold.metric
            for threshold in self.thresholds
            if not _is_monitored_metric(threshold.metric)
            and threshold.metric not in self.metric_functions
        ]
        self._observed_metrics: set[str] = set()
        for name in self._undeclared_metrics:
            if self._is_misspelled(name):
                raise ValueError(self._format_unknown_metric(name))

    @property
    def history_length(self) -> int:
        """The number of past steps that the rules need."""
        longest = max((threshold.for_steps for threshold in self.thresholds), default=0)
        return max(MIN_HISTORY_STEPS, HISTORY_STEPS_PER_THRESHOLD_STEP * longest)

    def require_declared_metrics(self) -> None:
        """Raise ValueError if a threshold's metric is neither built in nor in `metrics`."""
        if self._undeclared_metrics:
            raise ValueError(self._format_unknown_metric(self._undeclared_metrics[0]))

    def check_pending_metrics(self, records: Sequence[Record], *, is_final: bool = False) -> Errors:
        """Return an error for each threshold metric that no step has supplied in time.

        Args:
            records: The recent steps, including the current one.
            is_final: Whether the monitor is closing, so that no further step can supply it.
        """
        errors: Errors = {}
        for name in self._undeclared_metrics:
            subject = f"threshold metric {name}"
            assessments = (step for record in records for step in record.outcomes.values())
            if name in self._observed_metrics or any(name in step.metrics for step in assessments):
                self._observed_metrics.add(name)
                errors[subject] = None
            elif len(records) >= (1 if is_final else PENDING_METRIC_TIMEOUT_STEPS):
                errors[subject] = CheckError(
                    f"A Threshold has not been evaluated, because no step has its metric {name!r}. "
                    "Check the name, or pass the value to observe(metrics=)."
                )
        return errors

    def is_error_subject_retired(self, subject: str) -> bool:
        """Return whether `subject` is the error subject of a rule or metric that is not in use."""
        names_by_prefix = {
            "rule ": [rule.name for rule in self.rules],
            "metric ": list(self.metric_functions),
            "threshold metric ": self._undeclared_metrics,
        }
        return any(
            subject.startswith(prefix) and subject.removeprefix(prefix) not in names
            for prefix, names in names_by_prefix.items()
        )

    def can_resolve(self, alert: Alert) -> bool:
        """Return False for an alert of an earlier run whose rule is now muted or removed."""
        active_names = (MONITOR_ERROR, NO_GP, *(rule.name for rule in self.rules))
        return alert.rule in active_names and alert.rule not in self.muted

    def should_stop_on(self, alert: Alert) -> bool:
        """Return whether `alert` matches `stop_on` by rule name or by severity."""
        if alert.state != "firing" or alert.rule == MONITOR_ERROR:
            return False
        reached_severities = SEVERITIES[: SEVERITIES.index(alert.severity) + 1]
        return any(name in self._stop_on for name in (alert.rule, *reached_severities))

    def _is_misspelled(self, name: str) -> bool:
        if name.lower() in SCORE_SPECS or is_built_in_metric(name):
            return True
        known_names = [*METRICS, *PER_PARAMETER_METRICS, *self.metric_functions]
        stem = name.partition("/")[0].lower()
        return bool(get_close_matches(stem, known_names, cutoff=MISSPELLING_SIMILARITY))

    def _format_unknown_metric(self, name: str) -> str:
        per_parameter = [f"{group}/<parameter>" for group in PER_PARAMETER_METRICS]
        choices = [*METRICS, *per_parameter, *self.metric_functions]
        return (
            f"{format_unknown_choice('metric', name, choices)} If it is your own metric, "
            "declare it in metrics={name: function}."
        )


def _is_monitored_metric(name: str) -> bool:
    """Return whether a monitor computes this metric. It does not compute the `cv_` metrics."""
    group, _, parameter = name.partition("/")
    return name in METRICS or (group in PER_PARAMETER_METRICS and bool(parameter))


def _validate_user_rules(rules: Sequence[Any]) -> None:
    reserved = [*(rule.name for rule in BUILT_IN_RULES), NO_GP, MONITOR_ERROR, *SEVERITIES]
    for rule in rules:
        if not isinstance(rule, Rule | Threshold):
            raise TypeError(f"rules takes gpmonitor.Rule or Threshold objects, got {rule!r}.")
        if rule.name in reserved:
            raise ValueError(
                f"Two rules would be named {rule.name!r}, which is reserved. Choose another name."
            )
    for pair in combinations(rules, 2):
        # Thresholds on different outcomes may share a name.
        outcomes = {rule.outcome if isinstance(rule, Threshold) else None for rule in pair}
        if pair[0].name == pair[1].name and (None in outcomes or len(outcomes) == 1):
            raise ValueError(f"Two rules are named {pair[0].name!r}. Choose another name for one.")
