"""Validates the arguments of a repair, and describes it as an `Action`."""

import math
import time
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from gpmonitor.campaign import Campaign, Trial
from gpmonitor.records import Action
from gpmonitor.utils.text import check_choices, format_list

MIN_REMAINING_RESULTS = 3
MIN_REMAINING_FRACTION = 0.1

ValuesByTrial = Mapping[int, Mapping[str, float]]


def check_note(note: object) -> None:
    if not isinstance(note, str):
        raise TypeError(f"note must be a string, not {type(note).__name__}.")


def validate_exclusion(campaign: Campaign, trials: Any) -> list[int]:
    """Return the sorted numbers in `trials`, which is one number or an iterable of them."""
    is_collection = isinstance(trials, Iterable) and not isinstance(trials, str | bytes)
    selected = _select_trials(campaign, trials if is_collection else [trials], "trials")
    result_count = sum(trial.has_training_data for trial in campaign.trials)
    min_count = max(MIN_REMAINING_RESULTS, math.ceil(MIN_REMAINING_FRACTION * result_count))
    if result_count - len(selected) < min_count:
        raise ValueError(
            f"trials: excluding {len(selected)} of {result_count} results would leave fewer than "
            f"{min_count}. Correct them instead, or start a new campaign."
        )
    return sorted(selected)


def validate_correction(campaign: Campaign, values: Any) -> dict[int, dict[str, float]]:
    """Return `values` by trial number and outcome. A bare number is for the only objective."""
    if not isinstance(values, Mapping):
        raise TypeError(
            "values must be {trial: value} or {trial: {outcome: value}}, not "
            f"{type(values).__name__}."
        )
    objectives = [outcome.name for outcome in campaign.outcomes if outcome.minimize is not None]
    corrections: dict[int, dict[str, float]] = {}
    for number, trial in _select_trials(campaign, values, "values").items():
        entry = values[number]
        if not isinstance(entry, Mapping):
            if len(objectives) != 1:
                raise ValueError(
                    f"values[{number}] must be {{outcome: value}}, because the objectives are "
                    f"{format_list(objectives)}."
                )
            entry = {objectives[0]: entry}
        if not entry:
            raise ValueError(f"values[{number}] names no outcome.")
        outcome_names = list(trial.values or trial.partial_values)
        check_choices(f"values[{number}]", "outcome", entry, outcome_names)
        corrections[number] = {
            name: _validate_value(f"values[{number}][{name!r}]", value)
            for name, value in entry.items()
        }
    return corrections


def make_repair_actions(
    original: ValuesByTrial, current: ValuesByTrial, step: int | None, note: str = ""
) -> list[Action]:
    """Describe how each trial of `original` has changed. One without values now was excluded."""
    excluded = {}
    replaced = {}
    corrected = {}
    for number, old_values in original.items():
        if old_values and not current.get(number):
            excluded[number] = dict(old_values)
            continue
        new_values = current.get(number, {})
        if names := [name for name, old in old_values.items() if new_values.get(name, old) != old]:
            replaced[number] = {name: old_values[name] for name in names}
            corrected[number] = {name: new_values[name] for name in names}
    common: dict[str, Any] = {"time": time.time(), "step": step, "note": note}
    actions = [
        Action(kind="exclude", original_values=excluded, **common),
        Action(kind="correct", original_values=replaced, new_values=corrected, **common),
    ]
    return [action for action in actions if action.trials]


def get_results(campaign: Campaign, numbers: Iterable[int]) -> ValuesByTrial:
    """Return the values that the host's model has of the trials `numbers`."""
    values = {trial.number: trial.values or trial.partial_values for trial in campaign.trials}
    return {number: values[number] for number in numbers}


def _select_trials(campaign: Campaign, numbers: Iterable[Any], argument: str) -> dict[int, Trial]:
    finished = {trial.number: trial for trial in campaign.trials}
    selected = {}
    for number in numbers:
        if isinstance(number, bool) or not isinstance(number, Integral):
            raise TypeError(f"{argument}: a trial number must be an integer, not {number!r}.")
        if (trial := finished.get(int(number))) is None:
            raise ValueError(f"{argument}: the campaign has no finished trial {number}.")
        if not trial.has_training_data:
            raise ValueError(f"{argument}: trial {number} ({trial.state}) has no result.")
        selected[trial.number] = trial
    if not selected:
        raise ValueError(f"{argument} names no trial.")
    return selected


def _validate_value(argument: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{argument} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{argument} must be finite, not {value}. Exclude the trial instead.")
    return float(value)
