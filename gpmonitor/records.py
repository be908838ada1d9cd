"""The data that a journal stores. `storage/serialization.py` maps these fields to stored keys."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

Severity = Literal["info", "warning", "critical"]
Verdict = Literal["too_early", "trust", "caution", "distrust"]
Source = Literal["host", "shadow"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
VERDICTS_BEST_FIRST: tuple[Verdict, ...] = ("trust", "too_early", "caution", "distrust")

AlertIdentity = tuple[str, str | None, str]  # rule, outcome, subject
AlertKey = tuple[str, str | None]  # rule, outcome


@dataclass(frozen=True, kw_only=True)
class Alert:
    """One transition of one alert: it started to fire, or it resolved.

    Attributes:
        rule: The name of the rule.
        severity: `info`, `warning` or `critical`.
        message: The evidence, in the user's units.
        action: What to do about it. Empty when the alert resolves.
        state: `firing` or `resolved`.
        step: The step of the transition, or None if it did not happen at a step.
        outcome: The outcome that the alert is about, or None for the whole campaign.
        trials: The numbers of the trials that it refers to.
        parameters: The names of the parameters that it refers to.
        subject: Distinguishes the alerts of one rule, such as the component that failed.
        offset: For `drift`, measured minus true at the last of `trials`, in the outcome's units.
            For `inconsistent_data`, imported minus own, if a constant explains the difference.
        offset_interval: For `drift`, the 95% interval of `offset`.
        remedy: The end of `action`, which says how to carry it out in the host library.
    """

    rule: str
    severity: Severity
    message: str
    action: str
    state: Literal["firing", "resolved"] = "firing"
    step: int | None = None
    outcome: str | None = None
    trials: tuple[int, ...] = ()
    parameters: tuple[str, ...] = ()
    subject: str = ""
    offset: float | None = None
    offset_interval: tuple[float, float] | None = None
    remedy: str = ""

    @property
    def short_action(self) -> str:
        """`action` without `remedy`."""
        return self.action.removesuffix(self.remedy).rstrip()

    @property
    def identity(self) -> AlertIdentity:
        """The key that all transitions of one alert share."""
        return self.rule, self.outcome, self.subject

    @property
    def key(self) -> AlertKey:
        """The rule and the outcome, by which a user names the alert."""
        return self.rule, self.outcome

    def __str__(self) -> str:
        label = self.severity if self.state == "firing" else "resolved"
        return f"[{label}] {self.rule}: {self.message} {self.action}".strip()


@dataclass(frozen=True)
class Forecast:
    """A prediction of a trial that the model was not fitted to, scored in the user's units."""

    trial: int
    observed: float
    mean: float
    sd: float
    z: float
    log_density: float
    crps: float


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """The evaluation of one outcome's model at one step."""

    n_train: int = 0
    source: Source | None = None  # None if no monitor was attached when the trial finished
    metrics: dict[str, float] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)
    description: dict[str, str] = field(default_factory=dict)
    signs: dict[str, float] = field(default_factory=dict)  # diagnostic flags for rules; not logged
    # The predictive distribution at the step's trial, so that a corrected result can be scored.
    prediction: dict[str, Any] | None = None
    forecasts: tuple[Forecast, ...] = ()
    verdict: Verdict | None = None
    reason: str = ""

    @cached_property
    def input_names(self) -> list[str]:
        """The parameters that have a length scale. Rules read it at each of the following steps."""
        prefix = "lengthscale/"
        return [name.removeprefix(prefix) for name in self.metrics if name.startswith(prefix)]


@dataclass(frozen=True, kw_only=True)
class Record:
    """One step: a finished trial, or one `observe` call of a raw loop."""

    step: int
    trial: int
    time: float  # seconds since the epoch; the host's own, so that all workers agree on it
    state: str = "complete"  # or "failed", "pruned", "excluded"
    outcomes: dict[str, Assessment]


@dataclass(frozen=True)
class TrialRecord:
    """The current parameters and results of a trial, or of a row of a raw loop's data."""

    number: int
    state: str  # "complete", "failed", "pruned", "excluded" or "pending"
    params: Mapping[str, Any]
    values: Mapping[str, float] = field(default_factory=dict)
    feasible: bool = True


@dataclass(frozen=True, kw_only=True)
class Action:
    """A user's response to an alert."""

    kind: Literal["acknowledge", "exclude", "correct"]
    time: float  # seconds since the epoch
    step: int | None = None  # the latest step at that time
    note: str = ""
    rule: str | None = None  # of an acknowledged alert
    outcome: str | None = None
    # The evidence of the acknowledged alert at that time.
    alert_trials: tuple[int, ...] = ()
    alert_offset: float | None = None
    # By trial number, then outcome.
    original_values: Mapping[int, Mapping[str, float]] = field(default_factory=dict)
    new_values: Mapping[int, Mapping[str, float]] = field(default_factory=dict)

    @property
    def trials(self) -> tuple[int, ...]:
        """The numbers of the excluded or corrected trials."""
        return tuple(self.original_values)


def get_open_alerts(transitions: Iterable[Alert]) -> list[Alert]:
    """Return the alerts that are firing after `transitions`."""
    latest = {alert.identity: alert for alert in transitions}
    return [alert for alert in latest.values() if alert.state == "firing"]


def get_open_alerts_by_severity(transitions: Iterable[Alert]) -> list[Alert]:
    """Return the alerts that are firing after `transitions`, the most severe first."""
    return sorted(get_open_alerts(transitions), key=lambda alert: -SEVERITIES.index(alert.severity))


def get_worst_verdict(verdicts: Iterable[str]) -> str:
    """Return the worst of one or more verdicts."""
    return max(verdicts, key=VERDICTS_BEST_FIRST.index)
