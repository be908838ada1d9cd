"""The rule `repeating`, for finished trials and for a pending batch."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.exclusions import resolve_if_excluded
from gpmonitor.alerts.formatting import format_point
from gpmonitor.campaign import Campaign, Parameter, scale_to_unit, tabulate_points
from gpmonitor.metrics.replicates import DUPLICATE_RANGE_FRACTION, compute_distances
from gpmonitor.utils.arrays import Array, Indices, compute_median
from gpmonitor.utils.text import format_list

SCANNED_TRIALS = 48
STREAK_WINDOW_TRIALS = 6
MIN_STREAK_TRIALS = 5
# A trial without a result gives the model no information, so a nearby point is as wasteful.
NO_RESULT_RANGE_FRACTION = 0.01
WINDOW_TRIALS = 12
MIN_WASTED_TRIALS = 6  # Control trials take at most 2 of 12, and 3 more after a suspicion.
RESOLVE_NEW_SETTINGS = 2  # In the window. A search with five replicates reaches it.
PLANNED_REPLICATES = 3  # Larger groups are planned only if they are the campaign's usual size.
COPY_RANGE_FRACTION = 1e-12  # A planned replicate is a copy. An optimizer's output rarely is.
# A search that converges also ends in near-duplicates, but it passes through their neighborhood.
APPROACH_RANGE_FRACTION = 0.03
MIN_APPROACH_SETTINGS = 2
MIN_IDENTICAL_RESULTS = 10  # On plateaus of accuracy, healthy tuning studies reach 8 of 12.
MIN_PENDING_DUPLICATES = 2
_ACTION = "If that is not intended, these trials are wasted: stop, or change the search space."


@dataclass(frozen=True)
class _RecentTrials:
    parameters: Sequence[Parameter]
    numbers: Indices  # (n,)
    inputs: Array  # (n, d)
    results: list[tuple[float, ...]]  # of all outcomes; empty for a trial without a result
    distances: Array  # (n, n)


def check_repeating(rule_input: RuleInput) -> RuleResult:
    """Fire if recent trials repeat settings or results, other than as planned replicates."""
    if not rule_input.is_in_order or not rule_input.observations.parameters:
        return None
    recent = _get_recent_trials(rule_input)
    if len(recent.numbers) < STREAK_WINDOW_TRIALS:
        return resolve_if_excluded(rule_input, "repeating")
    # Each trial's group is the index of the first trial at its setting.
    groups = (recent.distances <= DUPLICATE_RANGE_FRACTION).argmax(axis=1)
    finding = _find_streak(recent, groups) or _find_wasted_trials(recent, groups)
    if finding is None and rule_input.observations.kind == "measurement":
        finding = _find_identical_results(recent, groups)
    alert = rule_input.open_alerts.get("repeating")
    if finding or alert is None:
        return finding
    return resolve_if_excluded(rule_input, "repeating") or _find_resolution(
        recent, groups, alert.trials, has_trials=bool(rule_input.campaign.trials)
    )


def check_pending_trials(campaign: Campaign, suggested: Collection[int]) -> Finding | None:
    """Return a finding if at least half of a suggested batch duplicates other trials.

    Args:
        campaign: The campaign, with its pending trials.
        suggested: The numbers of the trials that the host's model suggested. Any other pending
            trial is the user's own, such as a replicate or a control, and is never a duplicate.
    """
    batch = [trial for trial in campaign.pending if trial.number in suggested]
    if len(batch) < MIN_PENDING_DUPLICATES or not campaign.parameters:
        return None
    planned = [trial for trial in campaign.pending if trial.number not in suggested]
    numbers = [t.number for trials in (campaign.trials, planned, batch) for t in trials]
    points = [t.params for trials in (campaign.trials, planned, batch) for t in trials]
    start = len(points) - len(batch)
    inputs = tabulate_points(campaign.parameters, points)
    originals = _compute_point_distances(campaign.parameters, points, inputs, start)
    first_rows = (originals <= DUPLICATE_RANGE_FRACTION).argmax(axis=1).tolist()
    duplicates = {
        numbers[row]: numbers[first] for row, first in enumerate(first_rows, start) if first < row
    }
    if len(duplicates) < max(MIN_PENDING_DUPLICATES, len(batch) / 2):
        return None
    pairs = format_list([f"{number} repeats {first}" for number, first in duplicates.items()])
    return Finding(
        f"{len(duplicates)} of the {len(batch)} suggested trials that are pending are duplicates: "
        f"trial {pairs}.",
        "Unless you need replicates, abandon these trials before they run.",
        list(duplicates),
    )


def _find_resolution(
    recent: _RecentTrials, groups: Indices, named: Sequence[int], *, has_trials: bool
) -> Resolution | None:
    """Return why the alert that names the trials `named` no longer holds, if it does not."""
    is_new_setting = groups == np.arange(len(groups))
    rows = np.flatnonzero(is_new_setting & np.isin(recent.numbers, named))
    if len(rows) >= MIN_IDENTICAL_RESULTS and len({recent.results[row] for row in rows}) > 1:
        return Resolution("The corrected results are no longer identical.")
    # An alert about a pending batch stays open until later trials have finished.
    is_later = recent.numbers > max(named, default=-1)
    last = slice(-STREAK_WINDOW_TRIALS, None)
    if (has_trials and not is_later[last].all()) or len(set(recent.results[last])) == 1:
        return None
    if len(set(groups[last])) == STREAK_WINDOW_TRIALS:
        return Resolution(f"The last {STREAK_WINDOW_TRIALS} trials all ran at different settings.")
    window = slice(-WINDOW_TRIALS, None)
    if is_later[window].all() and is_new_setting[window].sum() >= RESOLVE_NEW_SETTINGS:
        return Resolution("The search tries new settings again, apart from planned replicates.")
    return None


def _get_recent_trials(rule_input: RuleInput) -> _RecentTrials:
    data = rule_input.observations
    parameters = data.parameters
    if scanned := rule_input.campaign.trials[-SCANNED_TRIALS:]:
        # An excluded trial is no evidence. Nor is one that ended before it had any parameter.
        trials = [trial for trial in scanned if trial.params and trial.state != "excluded"]
        points = [trial.params for trial in trials]
        inputs = tabulate_points(parameters, points)
        return _RecentTrials(
            parameters,
            np.array([trial.number for trial in trials]),
            inputs,
            [tuple(trial.values.values()) for trial in trials],
            _compute_point_distances(parameters, points, inputs),
        )
    rows = slice(-SCANNED_TRIALS, None)
    columns = [
        other.values[rows].tolist()
        for other in rule_input.campaign.observations.values()
        if len(other.values) == len(data.values)
    ]
    x = scale_to_unit(parameters, data.inputs[rows])
    results = list(zip(*columns, strict=True))
    return _RecentTrials(
        parameters, data.trials[rows], data.inputs[rows], results, compute_distances(x, x)
    )


def _compute_point_distances(
    parameters: Sequence[Parameter],
    points: Sequence[Mapping[str, Any]],
    inputs: Array,
    start: int = 0,
) -> Array:
    """Return the distances from `points[start:]` to all, infinite if an unmodeled value differs."""
    x = scale_to_unit(parameters, inputs)
    distances = compute_distances(x[start:], x)
    modeled = {parameter.name for parameter in parameters}
    if all(map(modeled.issuperset, points)):
        return distances
    unmodeled = np.array(
        [str([(name, point[name]) for name in sorted(point.keys() - modeled)]) for point in points]
    )
    return np.where(unmodeled[start:, None] == unmodeled, distances, np.inf)


def _count_planned_replicates(groups: Indices) -> int:
    """Return the usual number of trials at a setting, not counting the latest setting."""
    sizes = np.bincount(groups[groups != groups[-1]])
    return int(compute_median(sizes[sizes > 0].astype(float))) if sizes.any() else 1


def _is_refinement(recent: _RecentTrials, groups: Indices, row: int) -> bool:
    """Return whether the trial is a new point in a neighborhood that the search converged to."""
    distances = recent.distances[row, :row]
    is_approach = (distances > DUPLICATE_RANGE_FRACTION) & (distances <= APPROACH_RANGE_FRACTION)
    setting_count = len(set(groups[:row][is_approach]))
    return bool(distances.min() > COPY_RANGE_FRACTION and setting_count >= MIN_APPROACH_SETTINGS)


def _find_streak(recent: _RecentTrials, groups: Indices) -> Finding | None:
    """Find one setting that nearly all of the last trials share."""
    last = slice(-STREAK_WINDOW_TRIALS, None)
    has_result = np.array(list(map(bool, recent.results[last])))
    tolerances = np.where(has_result, DUPLICATE_RANGE_FRACTION, NO_RESULT_RANGE_FRACTION)
    is_repeat = recent.distances[-1, last] <= tolerances
    if is_repeat.sum() < MIN_STREAK_TRIALS:
        return None
    has_any_result = has_result[is_repeat].any()
    if has_result[is_repeat].all() and _is_refinement(recent, groups, len(groups) - 1):
        return None
    # A search with planned replicates may select one setting twice.
    if has_any_result and (groups == groups[-1]).sum() <= 2 * _count_planned_replicates(groups):
        return None
    repeated = recent.numbers[last][is_repeat].tolist()
    spread = recent.distances[-1, last][is_repeat].max()
    location = "at" if spread <= COPY_RANGE_FRACTION else f"within {spread:.1g} of the ranges from"
    point = format_point(recent.parameters, recent.inputs[-1])
    message = f"Trials {format_list(repeated)} all ran {location} {point}."
    if not has_any_result:
        message += " None gave a result, so the model never learns."
    return Finding(message, _ACTION, repeated)


def _find_wasted_trials(recent: _RecentTrials, groups: Indices) -> Finding | None:
    """Find cycles over a few settings, and batches of duplicates."""
    window = range(len(groups))[-WINDOW_TRIALS:]
    repeats = [row for row in window if groups[row] < row]
    if len(repeats) < MIN_WASTED_TRIALS:
        return None
    planned_count = _count_planned_replicates(groups)

    def is_wasted(row: int) -> bool:
        first = groups[row]
        if recent.distances[row, :row].min() > COPY_RANGE_FRACTION:
            return not _is_refinement(recent, groups, row)
        # A repeat with an identical result measures no noise.
        is_deterministic = recent.results[row] == recent.results[first]
        allowed_count = max(planned_count, 1 if is_deterministic else PLANNED_REPLICATES)
        return bool((groups[:row] == first).sum() >= allowed_count)

    wasted = [row for row in repeats if is_wasted(row) and recent.results[row]]
    if len(wasted) < MIN_WASTED_TRIALS:
        return None
    first, count = Counter(groups[wasted].tolist()).most_common(1)[0]
    numbers = recent.numbers[wasted].tolist()
    return Finding(
        f"{len(wasted)} of the last {len(window)} trials ({format_list(numbers)}) repeat earlier "
        f"settings. {count} of them repeat trial {recent.numbers[first]}, at "
        f"{format_point(recent.parameters, recent.inputs[first])}.",
        _ACTION,
        numbers,
    )


def _find_identical_results(recent: _RecentTrials, groups: Indices) -> Finding | None:
    window = range(len(groups))[-WINDOW_TRIALS:]
    rows = [row for row in window if recent.results[row] == recent.results[-1]]
    if not recent.results[-1] or len(set(groups[rows])) < MIN_IDENTICAL_RESULTS:
        return None
    numbers = recent.numbers[rows].tolist()
    result = format_list([f"{value:.6g}" for value in recent.results[-1]])
    return Finding(
        f"Trials {format_list(numbers)} ran at different settings and all gave {result}.",
        "The search is on a plateau, or the objective rounds or ignores parameters. Declare "
        "integers as integers, measure a finer quantity, or stop.",
        numbers,
    )
