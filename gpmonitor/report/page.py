"""The content of the report, prepared so that the template only lays it out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from gpmonitor.metrics.scores import Z_95
from gpmonitor.records import Action, Alert
from gpmonitor.report import flagged_trials, formatting
from gpmonitor.report.charts import pareto, predictions, response, timeline, trends
from gpmonitor.report.charts.svg import RenderedChart, render_charts
from gpmonitor.report.data import AlertInterval, OutcomeReportData, ReportData
from gpmonitor.report.flagged_trials import PredictionError
from gpmonitor.report.pending_trials import format_review
from gpmonitor.report.summary import Headline
from gpmonitor.report.trial_table import (
    Column,
    TrialRow,
    format_action,
    make_columns,
    make_trial_rows,
)
from gpmonitor.utils.text import pluralize

MAX_TRIALS_PER_ALERT = 3  # An alert that names more links to the table instead.
MAX_IMPORTANCE_BAR_COUNT = 12
_DIRECTIONS = {True: "lower is better", False: "higher is better", None: "not an objective"}
_SOURCES = {"host": "The optimizer's own model", "shadow": "A shadow model", None: "No model"}


@dataclass(frozen=True)
class TrialItem:
    """A trial that the page names, with its settings."""

    number: int
    row_number: int | None  # in the table of all trials; it differs after a renumbering
    text: str
    settings: Mapping[str, str]


@dataclass(frozen=True)
class AlertItem:
    alert: Alert
    severity_label: str
    timing: str
    trials: list[TrialItem]
    trial_ranges: str = ""  # in place of `trials`, if there are many
    status: str = ""
    is_acknowledged: bool = False


@dataclass(frozen=True)
class ActionItem:
    text: str
    trials: list[TrialItem]  # empty if there are many


@dataclass(frozen=True)
class ImportanceBar:
    name: str
    share: float
    label: str
    color: str


@dataclass(frozen=True, kw_only=True)
class OutcomeSection:
    name: str
    level: str
    verdict_label: str
    reason: str
    direction: str
    best: TrialItem | None
    tiles: list[tuple[str, str]]
    timeline_charts: list[RenderedChart]
    accuracy_charts: list[RenderedChart]
    flagged_ranges: dict[str, str]
    flagged: list[TrialItem]
    flag_note: str
    worst: list[TrialItem]
    importance: list[ImportanceBar]
    importance_note: str
    surface_timing: str
    anchor: TrialItem | None
    slice_charts: list[RenderedChart]
    contour_charts: list[RenderedChart]
    user_charts: list[RenderedChart]
    history_charts: list[RenderedChart]
    model_notes: list[str]
    has_shadow: bool
    description: dict[str, str]
    unavailable: dict[str, list[str]]  # metrics by reason
    metrics: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Page:
    name: str
    subtitle: str
    headline: Headline
    next_step: str
    next_step_alert: AlertItem | None
    other_alerts: list[AlertItem]
    withdrawn_rules: list[str]
    audit_notes: str
    pending: list[TrialItem]
    campaign_charts: list[RenderedChart]
    pareto_trials: list[TrialItem]
    outcomes: list[OutcomeSection]
    columns: list[Column]
    lacks_settings: bool
    alert_history: list[AlertItem]
    actions: list[ActionItem]


def make_page(data: ReportData) -> Page:
    return _PageBuilder(data).make_page()


class _PageBuilder:
    def __init__(self, data: ReportData) -> None:
        self._data = data
        self._summary = data.summary
        self._rows = make_trial_rows(data)
        self._colors = trends.assign_parameter_colors(data.outcomes)

    def make_page(self) -> Page:
        data, summary = self._data, self._summary
        front = pareto.find_pareto_trials(data.outcomes, self._rows)
        for number in front:
            self._rows[number].flags.append("Pareto front")
        audit_notes = next((o.assessment.description.get("audit", "") for o in data.outcomes), "")
        main_alert = summary.next_step_alert
        return Page(
            name=summary.name or "No campaign yet",
            subtitle=self._format_subtitle(is_audit=bool(audit_notes)),
            headline=summary.headline,
            next_step=summary.next_step,
            next_step_alert=self._make_open_alert(main_alert) if main_alert else None,
            other_alerts=[self._make_open_alert(a) for a in summary.open_alerts if a != main_alert],
            withdrawn_rules=[alert.rule for alert in summary.withdrawn_alerts],
            audit_notes=audit_notes,
            pending=[
                self._make_trial(trial.number, format_review(trial))
                for trial in summary.pending_trials
            ],
            campaign_charts=render_charts(
                [
                    *pareto.make_pareto_charts(data.outcomes, self._rows, front),
                    *trends.iterate_campaign_charts(data.outcomes),
                ]
            ),
            pareto_trials=[self._make_trial(number) for number in front],
            outcomes=[self._make_outcome(outcome) for outcome in data.outcomes],
            columns=make_columns(data, self._rows),
            lacks_settings=not data.trials,
            alert_history=[self._make_past_alert(item) for item in reversed(data.alert_intervals)],
            actions=[self._make_action(action) for action in reversed(data.actions)],
        )

    def _format_subtitle(self, *, is_audit: bool) -> str:
        data = self._data
        states = Counter(state for state in data.step_states.values() if state != "complete")
        counts = [pluralize(len(data.step_states), data.step_unit)]
        if data.step_unit != "trial" and data.trials:
            counts.append(pluralize(sum(t.state != "pending" for t in data.trials), "trial"))
        counts += [f"{count} {state}" for state, count in states.items()]
        if pending := self._summary.pending_trials:
            counts[-1] += f", and {len(pending)} pending"
        dates = dict.fromkeys(map(_format_date, data.step_times[:1] + data.step_times[-1:]))
        period = "audited retrospectively" if is_audit else " to ".join(dates)
        return " · ".join(filter(None, [", ".join(counts), self._summary.library, period]))

    def _format_step(self, step: int | None) -> str:
        return "on closing" if step is None else f"at {self._data.step_unit} {step}"

    def _make_trial(self, number: int, text: str | None = None) -> TrialItem:
        """`text` defaults to the trial's results."""
        row = self._rows.get(number, TrialRow())
        if text is None:
            values = [f"{name} = {formatting.format_value(v)}" for name, v in row.values.items()]
            text = ", ".join(values) or row.state
        return TrialItem(number, number, text, row.settings)

    def _make_past_trial(self, number: int, current: int | None, text: str | None) -> TrialItem:
        """Keep the `number` of that time, for a trial that is now `current` or was removed."""
        if current is None:
            return TrialItem(number, None, text or "removed", {})
        return replace(self._make_trial(current, text), number=number)

    def _make_alert(
        self, alert: Alert, step: int | None, timing: str, status: str = ""
    ) -> AlertItem:
        """`step` is the one at which the alert named its trials."""
        label = formatting.SEVERITY_LABELS[alert.severity]
        if len(alert.trials) > MAX_TRIALS_PER_ALERT:
            ranges = formatting.format_ranges(alert.trials)
            return AlertItem(alert, label, timing, [], ranges, status)
        trials = [
            self._make_past_trial(n, self._data.renumbering.get_current_number(n, step), None)
            for n in alert.trials
        ]
        return AlertItem(alert, label, timing, trials, status=status)

    def _make_action(self, action: Action) -> ActionItem:
        text = f"{_format_date(action.time)}. {format_action(action)}"
        if len(action.trials) > MAX_TRIALS_PER_ALERT:
            return ActionItem(f"{text} (trials {formatting.format_ranges(action.trials)})", [])
        trials = [
            self._make_past_trial(
                number,
                self._data.renumbering.get_edited_number(number, action),
                formatting.format_value_changes(action, number),
            )
            for number in action.trials
        ]
        return ActionItem(text, trials)

    def _make_open_alert(self, alert: Alert) -> AlertItem:
        step = self._summary.get_message_step(alert)
        item = self._make_alert(alert, step, self._format_open_timing(alert))
        return replace(item, is_acknowledged=alert.key in self._summary.acknowledged)

    def _format_open_timing(self, alert: Alert) -> str:
        if alert.step is None:
            return "" if alert.subject else "found on closing"
        unit = self._data.step_unit
        message_step = self._summary.get_message_step(alert)
        timing = f"since {unit} {alert.step}"
        if not alert.subject and (message_step or 0) < max(self._data.step_states, default=0):
            timing += f", with figures as of {unit} {message_step}"
        return timing

    def _make_past_alert(self, interval: AlertInterval) -> AlertItem:
        alert, resolution = interval.alert, interval.resolution
        if interval.is_open:
            is_acknowledged = alert.key in self._summary.acknowledged
            status = "Open, and acknowledged." if is_acknowledged else "Open."
        elif interval.is_withdrawn:
            status = "Withdrawn."
        elif resolution and resolution.step is not None:
            status = f"Resolved {self._format_step(resolution.step)}. {resolution.message}"
        else:
            status = f"Resolved. {resolution.message if resolution else ''}"
        timing = "" if alert.step is None and alert.subject else self._format_step(alert.step)
        return self._make_alert(alert, alert.step, timing, status.strip())

    def _make_outcome(self, outcome: OutcomeReportData) -> OutcomeSection:
        assessment, snapshot, surface = outcome.assessment, outcome.snapshot, outcome.surface
        best = None
        if snapshot and snapshot.best_trial is not None:
            best = self._make_trial(snapshot.best_trial)
        tiles = formatting.get_headline_rows(assessment.metrics)
        if best and (value := self._rows[best.number].values.get(outcome.name)) is not None:
            is_suspect = best.number in flagged_trials.get_flagging_rules(outcome)
            title = f"Best result (trial {best.number}{', suspect' if is_suspect else ''})"
            tiles.insert(0, (title, formatting.format_value(value)))
        elif "best_value" in assessment.metrics:
            tiles.insert(
                0, ("Best result", formatting.format_value(assessment.metrics["best_value"]))
            )
        flagged = [
            self._make_trial(
                item.trial,
                f"{_format_error(item.error) if item.error else 'no finite prediction or result'}"
                + (f"; flagged by the {item.rule} alert" if item.rule else ""),
            )
            for item in flagged_trials.get_flagged_trials(outcome)
        ]
        flagged_numbers = {item.number for item in flagged}
        importance, importance_note = self._make_importance_bars(outcome)
        unavailable = defaultdict(list)
        for metric, reason in assessment.unavailable.items():
            unavailable[reason].append(metric)
        slice_charts, contour_charts = [], []
        if surface:
            slice_charts = response.make_slice_charts(outcome.name, surface, self._colors)
            if surface.contour:
                contour_charts = [
                    response.make_contour_chart(outcome.name, surface, surface.contour)
                ]
        return OutcomeSection(
            name=outcome.name,
            level=self._summary.get_outcome_level(outcome.name),
            verdict_label=formatting.VERDICT_TEXTS[assessment.verdict].label,
            reason=formatting.format_reason(assessment),
            direction=_DIRECTIONS[snapshot.minimize] if snapshot and not outcome.is_binary else "",
            best=best,
            tiles=tiles,
            timeline_charts=render_charts(
                [
                    timeline.make_progress_chart(outcome),
                    predictions.make_forecast_chart(outcome),
                ]
            ),
            accuracy_charts=render_charts(
                [
                    predictions.make_leave_out_chart(outcome),
                    predictions.make_calibration_chart(outcome),
                ]
            ),
            flagged_ranges={
                rule: formatting.format_ranges(trials)
                for rule, trials in flagged_trials.get_flagged_ranges(outcome).items()
            },
            flagged=flagged,
            flag_note=_format_flag_note(outcome),
            worst=[
                self._make_trial(error.trial, _format_error(error))
                for error in flagged_trials.get_worst_predictions(outcome)
                if error.trial not in flagged_numbers and not outcome.is_binary
            ],
            importance=importance,
            importance_note=importance_note,
            surface_timing=self._format_step(self._data.surface_step),
            anchor=self._make_trial(surface.anchor_trial) if surface else None,
            slice_charts=render_charts(slice_charts),
            contour_charts=render_charts(contour_charts),
            user_charts=render_charts(trends.iterate_user_metric_charts(outcome)),
            history_charts=render_charts(
                [
                    *trends.iterate_parameter_charts(outcome, self._colors),
                    *trends.iterate_metric_charts(outcome),
                ]
            ),
            model_notes=list(self._iterate_model_notes(outcome)),
            has_shadow="shadow" in (assessment.source, *(step.source for step in outcome.steps)),
            description={
                name.replace("_", " "): value
                for name, value in assessment.description.items()
                if name != "audit"
            },
            unavailable=dict(unavailable),
            metrics=formatting.format_metrics(assessment.metrics),
        )

    def _make_importance_bars(self, outcome: OutcomeReportData) -> tuple[list[ImportanceBar], str]:
        """Return the bars, and a note on the parameters that have none."""
        assessment = outcome.assessment
        bars = [
            ImportanceBar(
                name,
                share,
                formatting.format_metric("importance", share),
                self._colors.get(name, "muted"),
            )
            for name, share in formatting.get_parameter_values(
                assessment.metrics, "importance"
            ).items()
        ]
        note = ""
        if not bars:
            reason = assessment.unavailable.get("importance", "the model has no length scales")
            note = f"It could not be computed: {reason}."
        elif omitted := bars[MAX_IMPORTANCE_BAR_COUNT:]:
            note = (
                f"The other {len(omitted)} have {sum(bar.share for bar in omitted):.0%} in total."
            )
        return bars[:MAX_IMPORTANCE_BAR_COUNT], note

    def _iterate_model_notes(self, outcome: OutcomeReportData) -> Iterable[str]:
        model = formatting.format_model(outcome.assessment)
        if outcome.assessment.source:
            yield f"The verdict rates {model}, {self._format_step(self._summary.evaluated_step)}."
        for source, label in _SOURCES.items():
            if numbers := [step.number for step in outcome.steps if step.source == source]:
                unit = outcome.step_unit + ("s" if len(numbers) > 1 else "")
                yield f"{label} was evaluated at {unit} {formatting.format_ranges(numbers)}."


def _format_error(error: PredictionError) -> str:
    return (
        f"result {formatting.format_value(error.observed)}, expected "
        f"{formatting.format_interval(error.mean, Z_95 * error.sd)} "
        f"(95% interval, {error.method}), error {formatting.format_z(error.z)} SD"
    )


def _format_flag_note(outcome: OutcomeReportData) -> str:
    """Return what was checked, for an outcome without flagged trials."""
    if not outcome.snapshot or not outcome.snapshot.loo.total_count:
        return "No open alert flags a result. Leave-one-out errors could not be checked."
    threshold = flagged_trials.compute_z_threshold(outcome)
    return f"No open alert flags a result, and no leave-one-out error exceeds {threshold:.1f} SD."


def _format_date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%d %b %Y}"
