"""The recent suggestions of a single-objective search, as the model scored them."""

from collections.abc import Collection

import numpy as np

from gpmonitor.alerts.base import RuleInput
from gpmonitor.campaign import Observations
from gpmonitor.evaluation.suggestions import SuggestionScore, get_suggestion_scores

# The suggestions of one batch share a model, and only its first need be the model's favorite.
MIN_STEPS = 3
# A suggestion's expected improvement is low below this fraction of the largest available one.
LOW_RELATIVE_IMPROVEMENT = 0.25
MIN_AVAILABLE_IMPROVEMENT_SD = 0.02  # Below this the search has converged, and may go anywhere.


def get_recent_suggestions(rule_input: RuleInput, min_count: int) -> dict[int, SuggestionScore]:
    """Return the scores of the last steps by trial, oldest first, or none if there are too few.

    Under several objectives, a good suggestion can be poor in any one, so the result is empty.
    """
    if not rule_input.is_sole_objective:
        return {}
    scores: dict[int, SuggestionScore] = {}
    step_count = 0
    for step in reversed((*rule_input.previous, rule_input.current)):
        if step_scores := get_suggestion_scores(step):
            scores = step_scores | scores
            step_count += 1
            if len(scores) >= min_count and step_count >= MIN_STEPS:
                return scores
    return {}


def is_constraint_binding(data: Observations) -> bool:
    """Return whether an infeasible result is better than all feasible ones."""
    if data.feasible is None or data.feasible.all():
        return False
    losses = data.values if data.outcome.minimize else -data.values
    best_row = data.find_best_row()
    return best_row is None or bool((losses[~data.feasible] < losses[best_row]).any())


def can_constraints_explain(data: Observations, trials: Collection[int]) -> bool:
    """Return whether a constraint is binding, or one of `trials` violates one.

    The scores ignore constraints, so a search that respects or maps them can score poorly.
    """
    if data.feasible is None:
        return False
    has_violation = np.isin(data.trials[~data.feasible], list(trials)).any()
    return bool(has_violation) or is_constraint_binding(data)


def has_low_relative_improvement(score: SuggestionScore) -> bool:
    """Return whether the model expected far more from another point than from the suggestion."""
    available = score.available_improvement
    return (
        available >= MIN_AVAILABLE_IMPROVEMENT_SD
        and score.improvement < LOW_RELATIVE_IMPROVEMENT * available
    )
