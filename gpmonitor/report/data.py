"""Everything that the report displays, read from a campaign's store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpmonitor.campaign import Kind
from gpmonitor.evaluation.response_surface import ResponseSurface
from gpmonitor.metrics.flags import get_result_kind
from gpmonitor.records import (
    Action,
    Alert,
    Assessment,
    Forecast,
    Record,
    Source,
    TrialRecord,
    Verdict,
)
from gpmonitor.report.renumbering import Renumbering
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.serialization import MetadataKey
from gpmonitor.storage.snapshot import OutcomeSnapshot, ReportSnapshot, SurfaceSnapshot
from gpmonitor.utils.arrays import Array

EVENTS_PER_READ = 200  # Short reads do not block a campaign that is writing.


@dataclass(frozen=True)
class Step:
    """One outcome at one step. Its metrics are an array, which needs a tenth of a dict's memory."""

    number: int
    trial: int
    state: str
    source: Source | None
    verdict: Verdict | None
    forecasts: tuple[Forecast, ...]
    observed: float | None
    metric_names: tuple[str, ...]
    metric_values: Array


@dataclass(frozen=True)
class Result:
    step: int
    trial: int
    value: float


@dataclass(frozen=True)
class AlertInterval:
    """One firing of an alert, and its resolution if one is stored."""

    alert: Alert
    resolution: Alert | None = None
    is_open: bool = False
    is_withdrawn: bool = False


@dataclass(frozen=True)
class OutcomeReportData:
    name: str
    assessment: Assessment
    steps: list[Step]
    snapshot: OutcomeSnapshot | None
    surface: ResponseSurface | None
    # The outcome's own alerts and those about the whole search, without monitor errors.
    alert_intervals: list[AlertInterval]
    open_alerts: list[Alert]

    @property
    def kind(self) -> Kind:
        return get_result_kind(self.assessment)

    @property
    def is_binary(self) -> bool:
        return self.kind in ("label", "preference")

    @property
    def has_symmetric_intervals(self) -> bool:
        return self.kind == "measurement" and (self.snapshot is None or self.snapshot.is_linear)

    @cached_property
    def step_unit(self) -> str:
        """What the horizontal axis counts. A step of a raw loop may add many trials, or none."""
        return "trial" if all(step.number == step.trial for step in self.steps) else "step"

    @cached_property
    def step_numbers(self) -> Array:
        return np.array([step.number for step in self.steps], dtype=float)

    @cached_property
    def metric_history(self) -> dict[str, Array]:
        """Each metric's value at each step, with NaN where it is absent."""
        rows_by_names = defaultdict(list)
        for row, step in enumerate(self.steps):
            rows_by_names[step.metric_names].append(row)
        history: dict[str, Array] = defaultdict(lambda: np.full(len(self.steps), np.nan))
        for names, rows in rows_by_names.items():
            table = np.array([self.steps[row].metric_values for row in rows])
            for name, values in zip(names, table.T, strict=True):
                history[name][rows] = values
        return dict(history)

    @cached_property
    def forecasts(self) -> list[tuple[int, Forecast]]:
        """Each forecast, with the number of the step that scored it."""
        return [(step.number, forecast) for step in self.steps for forecast in step.forecasts]

    @cached_property
    def results(self) -> list[Result]:
        results = []
        for step in self.steps:
            results += [Result(step.number, item.trial, item.observed) for item in step.forecasts]
            if not step.forecasts and step.observed is not None:
                results.append(Result(step.number, step.trial, step.observed))
        return results


@dataclass(frozen=True)
class ReportData:
    summary: CampaignSummary
    outcomes: list[OutcomeReportData]
    step_states: dict[int, str]
    step_times: list[float]
    alert_intervals: list[AlertInterval]
    trials: list[TrialRecord]  # empty for a format-1 journal
    actions: list[Action]
    renumbering: Renumbering
    surface_step: int | None  # of the outcomes' response surfaces; None: the final evaluation

    @property
    def step_unit(self) -> str:
        return self.outcomes[0].step_unit if self.outcomes else "trial"

    @classmethod
    def from_store(cls, store: CampaignStore) -> ReportData:
        with store.journal.transaction(write=False):
            last_sequence = store.get_last_sequence()
            summary = CampaignSummary.from_store(store)
            snapshot = ReportSnapshot.load(store)
            surfaces = SurfaceSnapshot.load(store) or SurfaceSnapshot(None, {})
            intervals = make_alert_intervals(store.get_alerts(), summary)
            trials = store.get_trials()
            actions = store.get_actions()
            is_raw_loop = store.get_metadata(MetadataKey.LOOP_CHECKPOINT) is not None
        renumbering = Renumbering([a for a in actions if is_raw_loop and a.kind == "exclude"])
        steps: dict[str, dict[int, Step]] = defaultdict(dict)
        states, times = {}, {}
        shared_names: dict[tuple[str, ...], tuple[str, ...]] = {}
        for record in _iterate_step_records(store, last_sequence):  # A revision replaces its step.
            states[record.step] = record.state
            times[record.step] = record.time
            for name, assessment in record.outcomes.items():
                names = tuple(assessment.metrics)
                step = Step(
                    number=record.step,
                    trial=record.trial,
                    state=record.state,
                    source=assessment.source,
                    verdict=assessment.verdict,
                    forecasts=assessment.forecasts,
                    observed=assessment.metrics.get("observed"),
                    metric_names=shared_names.setdefault(names, names),
                    metric_values=np.fromiter(assessment.metrics.values(), float, len(names)),
                )
                steps[name][record.step] = _renumber_trials(step, renumbering)
        outcomes = [
            OutcomeReportData(
                name=name,
                assessment=assessment,
                steps=[step for _, step in sorted(steps[name].items())],
                snapshot=snapshot.outcomes.get(name) if snapshot else None,
                surface=surfaces.surfaces.get(name),
                alert_intervals=[item for item in intervals if _applies_to(item.alert, name)],
                open_alerts=[alert for alert in summary.open_alerts if _applies_to(alert, name)],
            )
            for name, assessment in summary.outcomes.items()
        ]
        return cls(
            summary=summary,
            outcomes=outcomes,
            step_states=states,
            step_times=sorted(times.values()),
            alert_intervals=intervals,
            trials=trials,
            actions=actions,
            renumbering=renumbering,
            surface_step=surfaces.step,
        )


def _renumber_trials(step: Step, renumbering: Renumbering) -> Step:
    """Return `step` with the current trial numbers, and without the results of removed trials."""
    if not renumbering.exclusions:
        return step
    forecasts = tuple(
        replace(forecast, trial=number)
        for forecast in step.forecasts
        if (number := renumbering.get_current_number(forecast.trial, step.number)) is not None
    )
    if (trial := renumbering.get_current_number(step.trial, step.number)) is None:
        return replace(step, forecasts=forecasts, observed=None)
    return replace(step, forecasts=forecasts, trial=trial)


def _applies_to(alert: Alert, outcome: str) -> bool:
    return alert.outcome in (outcome, None) and not alert.subject


def _iterate_step_records(store: CampaignStore, last_sequence: int) -> Iterator[Record]:
    cursor = 0
    while cursor < last_sequence and (events := store.get_events(cursor, EVENTS_PER_READ)):
        for event in events:
            is_step = event.kind == "step" and event.sequence <= last_sequence
            if is_step and isinstance(event.body, Record):
                yield event.body
        cursor = events[-1].sequence


def make_alert_intervals(
    transitions: Sequence[Alert], summary: CampaignSummary
) -> list[AlertInterval]:
    """Pair each firing in `transitions` with its resolution, or with its state in `summary`."""
    intervals: list[AlertInterval] = []
    unresolved_indices: dict[object, list[int]] = defaultdict(list)
    for alert in transitions:
        if alert.state == "firing":
            unresolved_indices[alert.identity].append(len(intervals))
            intervals.append(AlertInterval(alert))
        else:
            for index in unresolved_indices.pop(alert.identity, []):
                intervals[index] = replace(intervals[index], resolution=alert)
    withdrawn_alerts = summary.withdrawn_alerts
    for alert in summary.firing_alerts:
        indices = unresolved_indices[alert.identity]
        if not any(intervals[index].alert.step == alert.step for index in indices):
            indices.append(len(intervals))  # Only the final evaluation has found it.
            intervals.append(AlertInterval(alert))
        is_withdrawn = alert in withdrawn_alerts
        for index in indices:
            intervals[index] = replace(
                intervals[index], is_open=not is_withdrawn, is_withdrawn=is_withdrawn
            )
    return intervals
