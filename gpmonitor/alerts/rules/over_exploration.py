"""The rule `over_exploration`."""

from statistics import fmean, median

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.fit_comparison import get_leave_out_r2
from gpmonitor.alerts.suggestions import (
    can_constraints_explain,
    get_recent_suggestions,
    has_low_relative_improvement,
)

WINDOW_SUGGESTIONS = 12
MIN_LOW_IMPROVEMENT_FRACTION = 0.8
RESOLVE_LOW_IMPROVEMENT_FRACTION = 0.5
# A space-filling design ignores the model too. Its mean rank is 0.5 with an SD of 0.08.
MIN_MEAN_SD_RANK = 0.85
RESOLVE_MEAN_SD_RANK = 0.65
MIN_LOO_R2 = 0.5  # Exploration is the right response to a model that cannot predict.


def check_over_exploration(rule_input: RuleInput) -> RuleResult:
    """Fire if suggestions maximize uncertainty, although the model expects more elsewhere."""
    if not rule_input.is_sole_objective:
        return Resolution("it is no longer the only objective.")
    scores = get_recent_suggestions(rule_input, WINDOW_SUGGESTIONS)
    if not scores:
        return None
    low_scores = {
        trial: score for trial, score in scores.items() if has_low_relative_improvement(score)
    }
    if len(low_scores) <= RESOLVE_LOW_IMPROVEMENT_FRACTION * len(scores):
        return Resolution("the suggestions no longer pass over an expected improvement.")
    sd_rank = fmean(score.sd_rank for score in scores.values())
    if sd_rank < RESOLVE_MEAN_SD_RANK:
        return Resolution("the suggestions no longer go where the model is least certain.")
    if (
        len(low_scores) < MIN_LOW_IMPROVEMENT_FRACTION * len(scores)
        or sd_rank < MIN_MEAN_SD_RANK
        or get_leave_out_r2(rule_input.current, default=0) < MIN_LOO_R2
    ):
        return None
    is_open = "over_exploration" in rule_input.open_alerts
    if not is_open and can_constraints_explain(rule_input.observations, scores):
        return None
    return Finding(
        f"{len(low_scores)} of the last {len(scores)} suggestions went where the model is least "
        f"certain and expects little: {median(score.mean for score in low_scores.values()):.4g}, "
        f"against {scores[max(scores)].best_mean:.4g} in the region that it expects to be best.",
        "Give the acquisition function less weight on uncertainty. If the aim is to map the whole "
        "space, mute this rule.",
        list(low_scores),
    )
