"""Results of the anomaly detector.

Indices are positions in the arrays passed to `detect_anomalies`. Values, offsets and SDs are in
the outcome's units. Log odds are in nats and include the prior.
"""

from dataclasses import dataclass, field
from typing import Literal

from gpmonitor.utils.arrays import Array

type ChangeKind = Literal["step", "ramp", "noise"]
type ChangeStatus = Literal["active", "ended", "suspected"]
type ExtremeStatus = Literal["outlier", "discontinuity", "suspected"]
type ExtremeBasis = Literal["infinite", "repeat", "region", "model"]


@dataclass(frozen=True)
class Extreme:
    """An observation that is far from the prediction made from the other observations.

    Attributes:
        status: `outlier` is a measurement error, `discontinuity` belongs to the function, and
            `suspected` is undecided until the trial is repeated.
        basis: What decided `status`: an infinite value, an exact repeat, similar extreme values
            at other settings, or the model's likelihoods.
        related_indices: The repeats or similar observations that `basis` refers to.
        value: The observed value.
        expected: The prediction from the observations that are not extreme.
        expected_sd: The SD of that prediction, including noise.
        is_favorable: Whether the value is better than `expected`. False without a direction.
        is_gross: Whether the value is so far from the others that it distorts any GP of them.
        log_odds: Measurement error against function.
    """

    index: int
    status: ExtremeStatus
    basis: ExtremeBasis
    related_indices: tuple[int, ...]
    value: float
    expected: float
    expected_sd: float
    is_favorable: bool
    is_gross: bool
    log_odds: float

    @property
    def error(self) -> float:
        """The value minus its prediction."""
        return self.value - self.expected


@dataclass(frozen=True)
class Change:
    """A change in the measurement that affects the observations from `start` to `stop - 1`.

    Attributes:
        status: `active` includes the latest observation, `ended` is followed by observations that
            agree with the earlier ones, and `suspected` needs a control trial.
        size: For a step or a ramp, the offset (measured minus true) at `stop - 1`. For noise,
            the noise SD during the change.
        interval: The 95% interval of `size`.
        baseline_noise_sd: The noise SD outside the change.
        repeat_count: Affected observations that repeat the settings of one before `start`.
        log_odds: This change against the function or a single outlier.
    """

    kind: ChangeKind
    status: ChangeStatus
    start: int
    stop: int
    size: float
    interval: tuple[float, float]
    baseline_noise_sd: float
    repeat_count: int
    log_odds: float


@dataclass(frozen=True)
class Inconsistency:
    """The imported observations disagree with the campaign's own.

    Attributes:
        indices: The imported observations.
        offset: Imported minus own values, or None if no constant offset explains the difference.
        log_odds: Two data sources against one.
    """

    indices: tuple[int, ...]
    offset: float | None
    log_odds: float


@dataclass(frozen=True)
class ControlSuggestion:
    """The observation that is most informative to repeat.

    Attributes:
        reason: `extreme` and `change` test a suspicion; `routine` tests for an undetected change.
        is_due: Whether the next trial should be this control, given the budget of controls.
    """

    index: int
    reason: Literal["extreme", "change", "routine"]
    is_due: bool


@dataclass(frozen=True)
class AnomalyReport:
    """All anomalies in the current data of one outcome.

    Attributes:
        extremes: In index order.
        changes: In time order. Only the last can have a status other than `ended`.
        control: None if there are too few observations, or none can be repeated.
        is_deterministic: Whether exact repeats give identical values; None with too few repeats.
        errors: (2, n) The absolute leave-one-out errors and z-scores of the tested observations.
    """

    extremes: tuple[Extreme, ...] = ()
    changes: tuple[Change, ...] = ()
    inconsistency: Inconsistency | None = None
    control: ControlSuggestion | None = None
    is_deterministic: bool | None = None
    errors: Array | None = field(default=None, compare=False)
