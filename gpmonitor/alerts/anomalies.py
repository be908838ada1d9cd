"""The anomaly detector's view of a campaign, shared by the rules that use it."""

import math
from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gpmonitor.alerts.anomaly import AnomalyReport, Change, Extreme, detect_anomalies
from gpmonitor.alerts.anomaly.thresholds import MIN_SOURCE_COUNT
from gpmonitor.alerts.base import Resolution, RuleInput
from gpmonitor.alerts.coverage import MIN_LOG_SCALE_RATIO
from gpmonitor.alerts.formatting import format_point
from gpmonitor.alerts.residual_screen import is_anomaly_check_due
from gpmonitor.campaign import Observations, Parameter, scale_to_unit, tabulate_points
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.gp.posteriors.base import MAX_ROWS

BOUNDS_TOLERANCE = 1e-6  # As a fraction of the range. It covers rounding in float32.
CHANGE_RULES = {"step": "drift", "ramp": "drift", "noise": "noise_increase"}


def get_anomaly_report(rule_input: RuleInput) -> AnomalyReport:
    """Return the outcome's anomalies, which are computed once per step."""
    return rule_input.get_cached(_compute_report)


def suggest_control_trial_number(campaign: CampaignData) -> int | None:
    """Return the number of the finished trial that should be repeated now, if any."""
    suggestions = []
    for data in campaign.observations.values():
        if data.kind == "measurement" and data.parameters:
            control = _detect_in_observations(campaign, data).control
            if control is not None and control.is_due:
                suggestions.append((control.reason == "routine", int(data.trials[control.index])))
    return min(suggestions)[1] if suggestions else None


def get_trial_numbers(data: Observations, rows: Iterable[int]) -> list[int]:
    return [int(data.trials[row]) for row in rows]


def format_trial(data: Observations, row: int) -> str:
    """Return the trial's number with its active parameters, such as "trial 7 (heat = 0.5)"."""
    return f"trial {data.trials[row]} ({format_point(data.parameters, data.inputs[row])})"


def format_extreme(data: Observations, extreme: Extreme) -> str:
    """Return the trial, its value and the prediction for it, as a clause."""
    measured = f"{format_trial(data, extreme.index)} measured {extreme.value:.4g}"
    if extreme.basis == "infinite":
        return f"{measured} where the other trials have a median of {extreme.expected:.4g}"
    expected = f"{extreme.expected:.4g} ± {extreme.expected_sd:.2g} (1 SD)"
    return f"{measured} where the other trials point to {expected}"


def get_reportable_change(rule_input: RuleInput, rule: str) -> Change | None:
    """Return the active change if it belongs to `rule`."""
    for change in get_anomaly_report(rule_input).changes:
        if change.status == "active" and CHANGE_RULES[change.kind] == rule:
            return None if _is_source_test_pending(rule_input, change) else change
    return None


def resolve_change(rule_input: RuleInput, rule: str) -> Resolution | None:
    """Return why `rule` has no active change, or None to keep its alert while one is suspected."""
    data, changes = rule_input.observations, get_anomaly_report(rule_input).changes
    if (alert := rule_input.open_alerts.get(rule)) is None:
        return None
    for change in changes:
        trials = get_trial_numbers(data, range(change.start, change.stop))
        if change.status == "ended" and not set(trials).isdisjoint(alert.trials):
            return Resolution(
                f"the latest results agree with those before trial {trials[0]}. Trials "
                f"{trials[0]} to {trials[-1]} are still in the model's data.",
                trials,
            )
        if change.status == "active":
            cause = CHANGE_RULES[change.kind]
            return Resolution(f"further results show that the cause is {cause}.", trials=())
        if change.status == "suspected":
            return None
    return Resolution("the current results no longer show the change.", trials=())


def _is_source_test_pending(rule_input: RuleInput, change: Change) -> bool:
    """Return whether `change` follows imported rows too closely to test `inconsistent_data`."""
    imported = [trial.number for trial in rule_input.campaign.trials if trial.is_imported]
    is_own = ~np.isin(rule_input.observations.trials, imported)
    return bool(is_own[change.start :].all() and is_own.sum() < MIN_SOURCE_COUNT)


def _add_unmodeled_parameters(campaign: CampaignData, data: Observations) -> Observations:
    """Return `data` with a column for each parameter of the trials that the host's GP omits.

    Without them, trials that differ in a conditional parameter would look like exact repeats.
    """
    points = {trial.number: trial.params for trial in campaign.trials}
    names = set[str]().union(*points.values()) - {parameter.name for parameter in data.parameters}
    if not names:
        return data
    rows = [points.get(number, {}) for number in data.trials.tolist()]
    inferred = (_infer_parameter(n, [row[n] for row in rows if n in row]) for n in sorted(names))
    parameters = [parameter for parameter in inferred if parameter is not None]
    return replace(
        data,
        parameters=(*data.parameters, *parameters),
        inputs=np.hstack([data.inputs, tabulate_points(parameters, rows)]),
    )


def _infer_parameter(name: str, values: list[Any]) -> Parameter | None:
    """Return a parameter that spans `values`, or None if they do not vary."""
    choices = tuple({repr(value): value for value in values}.values())
    if len(choices) < 2:
        return None
    if not all(isinstance(choice, Real) and math.isfinite(choice) for choice in choices):
        return Parameter(name, choices=choices)
    low, high = float(min(choices)), float(max(choices))
    return Parameter(name, low, high, log=0 < MIN_LOG_SCALE_RATIO * low <= high, bounded=False)


def _compute_report(rule_input: RuleInput) -> AnomalyReport:
    if not is_anomaly_check_due(rule_input):
        return AnomalyReport()
    # A raw loop that only corrects rows has no new forecast from which to infer the order.
    has_open_change = not rule_input.open_alerts.keys().isdisjoint(CHANGE_RULES.values())
    is_ordered = rule_input.is_in_order or has_open_change
    campaign, data = rule_input.campaign, rule_input.observations
    return _detect_in_observations(campaign, data, is_ordered, needs_routine_control=False)


def _detect_in_observations(
    campaign: CampaignData,
    data: Observations,
    is_ordered: bool = True,
    *,
    needs_routine_control: bool = True,
) -> AnomalyReport:
    if len(data.values) > MAX_ROWS:
        return AnomalyReport()
    data = _add_unmodeled_parameters(campaign, data)
    with np.errstate(divide="ignore", invalid="ignore"):  # A log of a value outside its range.
        inputs = scale_to_unit(data.parameters, data.inputs)
    imported = [trial.number for trial in campaign.trials if trial.is_imported]
    has_bounds = np.array([p.bounded and p.choices is None for p in data.parameters], dtype=bool)

    def can_repeat(row: int) -> bool:
        if (np.abs(inputs[row, has_bounds] - 0.5) > 0.5 + BOUNDS_TOLERANCE).any():
            return False
        return campaign.is_in_search_space(int(data.trials[row]))

    return detect_anomalies(
        np.where(np.isfinite(inputs), inputs, np.nan),
        data.values,
        categorical=[i for i, p in enumerate(data.parameters) if p.choices is not None],
        minimize=data.outcome.minimize,
        noise_variances=data.variances,
        is_imported=np.isin(data.trials, imported),
        is_ordered=is_ordered,
        can_repeat=can_repeat,
        fit_once=not is_ordered and data.outcome.name in campaign.screening_models,
        needs_routine_control=needs_routine_control,
    )
