"""The table of all trials: parameters, results, forecasts, flags and the user's actions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpmonitor.metrics.scores import Z_95
from gpmonitor.records import Action, Forecast
from gpmonitor.report.data import OutcomeReportData, ReportData
from gpmonitor.report.flagged_trials import get_flagged_trials, get_flagging_rules
from gpmonitor.report.formatting import (
    format_interval,
    format_value,
    format_value_changes,
    format_z,
)

_ACTION_LABELS = {"exclude": "excluded", "correct": "corrected", "acknowledge": "acknowledged"}


@dataclass
class TrialRow:
    state: str = "complete"
    settings: dict[str, str] = field(default_factory=dict)
    values: dict[str, float] = field(default_factory=dict)
    forecasts: dict[str, Forecast] = field(default_factory=dict)
    is_feasible: bool = True
    flags: list[str] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Column:
    title: str
    cells: list[str]
    is_numeric: bool = True


def make_trial_rows(data: ReportData) -> dict[int, TrialRow]:
    """Return a row for each trial, by number. A format-1 journal has only the best settings."""
    rows: dict[int, TrialRow] = defaultdict(TrialRow)
    if data.step_unit == "trial":
        rows.update({number: TrialRow(state) for number, state in data.step_states.items()})
    for outcome in data.outcomes:
        _add_outcome(rows, outcome, f" ({outcome.name})" if len(data.outcomes) > 1 else "")
    for trial in data.trials:
        row = rows[trial.number]
        row.state = trial.state
        row.settings = _format_settings(trial.params)
        row.values = dict(trial.values)
        row.is_feasible = trial.feasible
    for action in data.actions:
        for number in action.trials:
            if (current := data.renumbering.get_edited_number(number, action)) is not None:
                rows[current].actions.append(format_action(action, number))
    return dict(sorted(rows.items()))


def make_columns(data: ReportData, rows: Mapping[int, TrialRow]) -> list[Column]:
    """Return the table's columns as text, without those that are empty."""
    columns = [Column("trial", [str(number) for number in rows])]
    for outcome in data.outcomes:
        columns += _iterate_outcome_columns(outcome, list(rows.values()))
    parameters = dict.fromkeys(name for row in rows.values() for name in row.settings)
    columns += [
        Column(name, [row.settings.get(name, "") for row in rows.values()]) for name in parameters
    ]
    columns += [
        Column("flags", [_format_flags(row) for row in rows.values()], is_numeric=False),
        Column("actions taken", [" ".join(row.actions) for row in rows.values()], is_numeric=False),
    ]
    return [column for column in columns if any(column.cells)]


def format_action(action: Action, trial: int | None = None) -> str:
    """Describe `action`, with the changes to `trial` if one is given."""
    text = _ACTION_LABELS[action.kind].capitalize()
    if action.rule:
        text += f" {action.rule}"
    if trial is not None and (changes := format_value_changes(action, trial)):
        text += f" ({changes})"
    return f"{text}: {action.note}" if action.note else f"{text}."


def _add_outcome(rows: dict[int, TrialRow], outcome: OutcomeReportData, suffix: str) -> None:
    if snapshot := outcome.snapshot:
        # A raw loop's initial data have no step of their own.
        for trial, value in zip(snapshot.loo.trials, snapshot.loo.observed.tolist(), strict=True):
            rows[int(trial)].values[outcome.name] = value
        for trial in snapshot.infeasible_trials or ():
            rows[trial].is_feasible = False
        if snapshot.best_trial is not None:
            rows[snapshot.best_trial].settings = _format_settings(snapshot.best_settings)
            rows[snapshot.best_trial].flags.append(f"best{suffix}")
    for result in outcome.results:
        rows[result.trial].values[outcome.name] = result.value
    for _, forecast in outcome.forecasts:
        rows[forecast.trial].forecasts[outcome.name] = forecast
    flags = {item.trial: "large error" for item in get_flagged_trials(outcome)}
    for trial, flag in (flags | get_flagging_rules(outcome)).items():
        rows[trial].flags.append(flag + suffix)


def _iterate_outcome_columns(outcome: OutcomeReportData, rows: list[TrialRow]) -> Iterator[Column]:
    name = outcome.name
    yield Column(name, [format_value(row.values.get(name, "")) for row in rows])
    forecasts = [row.forecasts.get(name) for row in rows]
    if outcome.is_binary:
        yield Column("forecast probability", [f"{f.mean:.0%}" if f else "" for f in forecasts])
        return
    yield Column(
        "forecast (95% interval)",
        [format_interval(f.mean, Z_95 * f.sd) if f else "" for f in forecasts],
    )
    yield Column("error (SD)", [format_z(f.z) if f else "" for f in forecasts])


def _format_settings(params: Mapping[str, object]) -> dict[str, str]:
    return {name: format_value(value) for name, value in params.items()}


def _format_flags(row: TrialRow) -> str:
    if row.state != "complete":
        return ", ".join([row.state, *row.flags])
    return ", ".join(row.flags if row.is_feasible else ["infeasible", *row.flags])
