"""The rule `failure_streak`."""

from collections.abc import Sequence

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.formatting import format_point
from gpmonitor.campaign import Trial, scale_to_unit, tabulate_points

# At a failure rate of 10%, 1 in 200 campaigns of 60 trials has such a streak.
STREAK_TRIALS = 4
WINDOW_TRIALS = 10  # Not counting pruned trials.
MAX_SCANNED_TRIALS = 40
FAILURES_IN_WINDOW = 7
RESOLVE_TRIALS = 5
# Counting pruned trials, this many results in the last `WINDOW_TRIALS` rule out heavy pruning.
# In the last `MIN_PRUNED_STREAK`, they resolve an alert about it.
RESOLVE_RESULTS = 3
SHARED_RANGE_FRACTION = 0.05
# Ordinary pruners stop up to 80% of the trials, and more as the completed ones improve.
MIN_PRUNED_STREAK = 20
PRUNED_STREAK_PER_RESULT = 2
MIN_PRUNED_TRIALS = 30
PRUNED_TRIALS_PER_RESULT = 9


def check_failure_streak(rule_input: RuleInput) -> RuleResult:
    """Fire if trials keep failing or being pruned, which a GP ignores."""
    result = _check_failures(rule_input)
    # `repeating` already reports pruned trials that share a setting.
    if isinstance(result, Finding) or "repeating" in rule_input.open_alerts:
        return result
    trials = rule_input.campaign.trials
    if sum(trial.has_training_data for trial in trials[-WINDOW_TRIALS:]) >= RESOLVE_RESULTS:
        return result
    if finding := _find_heavy_pruning(trials):
        return finding
    if (alert := rule_input.open_alerts.get("failure_streak")) is None:
        return None
    is_about_pruning = any(t.state == "pruned" for t in trials if t.number in alert.trials[-1:])
    result_count = sum(trial.has_training_data for trial in trials[-MIN_PRUNED_STREAK:])
    return None if is_about_pruning and result_count < RESOLVE_RESULTS else result


def _find_heavy_pruning(trials: Sequence[Trial]) -> Finding | None:
    result_rows = [row for row, trial in enumerate(trials) if trial.has_training_data]
    result_count = len(result_rows)
    pruned = [t.number for t in trials if t.state == "pruned" and not t.has_training_data]
    streak = [t for t in trials[max(result_rows, default=-1) + 1 :] if t.state == "pruned"]
    has_streak = len(streak) >= max(MIN_PRUNED_STREAK, PRUNED_STREAK_PER_RESULT * result_count)
    is_frequent = len(pruned) >= max(MIN_PRUNED_TRIALS, PRUNED_TRIALS_PER_RESULT * result_count)
    if not (has_streak or is_frequent):
        return None
    return Finding(
        f"{len(pruned)} of {len(trials)} trials were pruned, including the last {len(streak)}, so "
        f"the model has only {result_count} results.",
        "The model learns nothing from a pruned trial. Prune less, or return the last "
        "intermediate value as the result.",
        pruned[-MIN_PRUNED_STREAK:],
    )


def _check_failures(rule_input: RuleInput) -> RuleResult:
    scanned = rule_input.campaign.trials[-MAX_SCANNED_TRIALS:]
    trials = [trial for trial in scanned if trial.state != "pruned"][-WINDOW_TRIALS:]
    if len(trials) < STREAK_TRIALS:
        return None
    is_failed = [trial.state == "failed" for trial in trials]
    if not any(is_failed[-RESOLVE_TRIALS:]):
        return Resolution("The last trials all finished.")
    is_frequent = is_failed[-1] and sum(is_failed) >= FAILURES_IN_WINDOW
    if not (all(is_failed[-STREAK_TRIALS:]) or is_frequent):
        return None
    failed = [trial for trial in trials if trial.state == "failed"]
    parameters = rule_input.observations.parameters
    inputs = tabulate_points(parameters, [trial.params for trial in failed[-STREAK_TRIALS:]])
    spans = np.ptp(scale_to_unit(parameters, inputs), axis=0) if parameters else []
    columns = [column for column, span in enumerate(spans) if span < SHARED_RANGE_FRACTION]
    shared = [parameters[column] for column in columns]
    location = f", the latest all near {format_point(shared, inputs[-1, columns])}"
    return Finding(
        f"{len(failed)} of the last {len(trials)} trials failed{location if shared else ''}.",
        "Find the cause. The model learns nothing from a failure: if a region always fails, "
        "exclude it from the search space.",
        [trial.number for trial in failed],
        [parameter.name for parameter in shared],
    )
