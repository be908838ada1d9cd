"""The rule `wrong_direction`."""

from statistics import median

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.suggestions import (
    can_constraints_explain,
    get_recent_suggestions,
    is_constraint_binding,
)

WINDOW_SUGGESTIONS = 6
# 5 of 6 random points pass this rank in about 2 of a million windows.
MIN_REVERSE_RANK = 0.95
MIN_REVERSED_FRACTION = 0.8
MIN_WORST_MEAN_RANK = 0.9
MIN_WORST_FRACTION = 0.6
# Exploration also visits poor points, but only those where the model is least certain.
MAX_EXPLOITING_SD_RANK = 0.8
MIN_EXPLOITING_FRACTION = 0.3
RESOLVE_MEAN_RANK = 0.5


def check_wrong_direction(rule_input: RuleInput) -> RuleResult:
    """Fire if the suggestions are those of a search in the opposite direction."""
    if not rule_input.is_sole_objective:
        return Resolution("it is no longer the only objective.")
    data = rule_input.observations
    scores = get_recent_suggestions(rule_input, WINDOW_SUGGESTIONS)
    if not scores:
        return None
    count = len(scores)
    reversed_count = sum(score.reverse_rank >= MIN_REVERSE_RANK for score in scores.values())
    worst = {trial: s for trial, s in scores.items() if s.mean_rank >= MIN_WORST_MEAN_RANK}
    exploiting_count = sum(score.sd_rank <= MAX_EXPLOITING_SD_RANK for score in worst.values())
    if (
        reversed_count < MIN_REVERSED_FRACTION * count
        or len(worst) < MIN_WORST_FRACTION * count
        or exploiting_count < MIN_EXPLOITING_FRACTION * count
    ):
        is_good = median(score.mean_rank for score in scores.values()) < RESOLVE_MEAN_RANK
        if reversed_count >= count / 2 or "wrong_direction" not in rule_input.open_alerts:
            return None
        if is_good:
            return Resolution("the suggestions now head for good results.")
        if is_constraint_binding(data):  # The best feasible points may rank poorly.
            return Resolution("the suggestions no longer head for the worst results.")
        return None
    if "wrong_direction" not in rule_input.open_alerts and can_constraints_explain(data, scores):
        return None
    declared, opposite = "maximized", "minimizes"
    if data.outcome.minimize:
        declared, opposite = "minimized", "maximizes"
    return Finding(
        f"it is to be {declared}, but the search {opposite} it. {len(worst)} of the last {count} "
        "suggestions are in the tenth of the space that the model expects to be worst: it "
        f"predicted {median(score.mean for score in worst.values()):.4g} there, and "
        f"{scores[max(scores)].best_mean:.4g} elsewhere.",
        "Check the sign of the objective, and the direction of the acquisition function.",
        list(worst),
    )
