"""The rule `under_exploration`."""

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.exclusions import resolve_if_excluded
from gpmonitor.alerts.suggestions import (
    can_constraints_explain,
    get_recent_suggestions,
    has_low_relative_improvement,
    is_constraint_binding,
)
from gpmonitor.campaign import Observations
from gpmonitor.evaluation.suggestions import get_suggestion_scores
from gpmonitor.metrics.input_cache import get_unit_inputs
from gpmonitor.utils.arrays import Array, Mask, compute_median
from gpmonitor.utils.text import format_list

MIN_OBSERVATIONS = 12
MAX_UNVARIED_RANGE_FRACTION = 0.1

WINDOW_SUGGESTIONS = 10
MIN_LOW_IMPROVEMENT_FRACTION = 0.8
MAX_CONFINED_RANGE_FRACTION = 0.2  # For the median parameter.
# A trust region also becomes small, but only after many suggestions in larger ones.
MAX_EARLIER_SUGGESTIONS = 6
MAX_STEPS = 50  # Rules receive only the last 60 steps, so later the first suggestions are unknown.


def check_under_exploration(rule_input: RuleInput) -> RuleResult:
    """Fire if a parameter was hardly varied, or the suggestions never left a small region."""
    alert = rule_input.open_alerts.get("under_exploration")
    if len(rule_input.observations.values) < (1 if alert else MIN_OBSERVATIONS):
        return None
    if finding := _find_unvaried_parameters(rule_input.observations):
        return finding
    if alert is None:
        return _find_confinement(rule_input)
    if not alert.trials:  # Only an alert about confinement names trials.
        return Resolution("No parameter is confined to a small part of its range any longer.")
    return _check_open_confinement(rule_input)


def _compute_spans(data: Observations, x: Array) -> dict[int, float]:
    """Return the span of the unit inputs `x` along each numeric parameter, by column."""
    x = np.asfortranarray(x)  # NumPy reduces contiguous columns much faster.
    spans = (np.fmax.reduce(x) - np.fmin.reduce(x)).tolist()
    is_category = _find_one_hot_columns(data.inputs).tolist()
    return {
        column: spans[column]
        for column, p in enumerate(data.parameters)
        if p.bounded and p.choices is None and p.low < p.high and p.default is None
        if not is_category[column]
    }


def _find_one_hot_columns(inputs: Array) -> Mask:
    """Return the columns that encode categories, of which a search need not try every one."""
    is_one = inputs == 1
    if not is_one[0].any():
        return np.asarray(is_one[0])
    is_binary = (is_one | (inputs == 0)).all(axis=0)
    is_used = is_binary & is_one.any(axis=0)
    return np.asarray(is_binary & (is_used.sum() > 1) & is_one[:, is_used].any(axis=1).all())


def _format_spans(data: Observations, inputs: Array, columns: list[int]) -> str:
    return format_list(
        [
            f"{p.name} from {np.nanmin(inputs[:, i]):.4g} to {np.nanmax(inputs[:, i]):.4g} "
            f"(range {p.low:.4g} to {p.high:.4g})"
            for i, p in enumerate(data.parameters)
            if i in columns
        ]
    )


def _find_unvaried_parameters(data: Observations) -> Finding | None:
    spans = _compute_spans(data, get_unit_inputs(data))
    columns = [column for column, span in spans.items() if span < MAX_UNVARIED_RANGE_FRACTION]
    if not columns:
        return None
    return Finding(
        f"All {len(data.values)} results have {_format_spans(data, data.inputs, columns)}, at most "
        f"{max(spans[column] for column in columns):.0%} of the range. The importance of a "
        "parameter that was hardly varied is unknown, not zero.",
        "Run trials across the whole range, or narrow the declared bounds to the range in use.",
        parameters=[data.parameters[column].name for column in columns],
    )


def _find_confinement(rule_input: RuleInput) -> Finding | None:
    if len(rule_input.previous) > MAX_STEPS:
        return None
    scores = get_recent_suggestions(rule_input, WINDOW_SUGGESTIONS)
    low_count = sum(map(has_low_relative_improvement, scores.values()))
    if not scores or low_count < MIN_LOW_IMPROVEMENT_FRACTION * len(scores):
        return None
    data, steps = rule_input.observations, (*rule_input.previous, rule_input.current)
    suggested = [trial for step in steps for trial in get_suggestion_scores(step)]
    trials = suggested[min(MAX_EARLIER_SUGGESTIONS, len(suggested) - len(scores)) :]
    rows = np.isin(data.trials, trials)
    if rows.sum() < WINDOW_SUGGESTIONS or can_constraints_explain(data, trials):
        return None
    return _describe_confinement(data, rows)


def _check_open_confinement(rule_input: RuleInput) -> RuleResult:
    data = rule_input.observations
    if not rule_input.is_sole_objective or is_constraint_binding(data):
        return Resolution("A constraint or another objective explains where the search stays.")
    rows = np.isin(data.trials, list(get_recent_suggestions(rule_input, WINDOW_SUGGESTIONS)))
    if not rows.any():
        return resolve_if_excluded(rule_input, "under_exploration")
    resolution = Resolution("The search now covers more of the space.")
    return _describe_confinement(data, rows) or resolution


def _describe_confinement(data: Observations, rows: Mask) -> Finding | None:
    """Return None unless the suggestions in `rows` lie in a small region."""
    inputs = data.inputs[rows]
    spans = _compute_spans(data, get_unit_inputs(data)[rows])
    if not spans or compute_median(np.array(list(spans.values()))) > MAX_CONFINED_RANGE_FRACTION:
        return None
    columns = [column for column, span in spans.items() if span <= MAX_CONFINED_RANGE_FRACTION]
    return Finding(
        f"The last {len(inputs)} suggestions have {_format_spans(data, inputs, columns)}, although "
        "the model expects a larger improvement elsewhere.",
        "Check the bounds in which the acquisition function is optimized, and give it more weight "
        "on uncertainty.",
        data.trials[rows].tolist(),
        [data.parameters[column].name for column in columns],
    )
