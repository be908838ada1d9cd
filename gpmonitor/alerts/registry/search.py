"""The built-in rules about where the search goes. They leave the model's verdict alone."""

from gpmonitor.alerts.base import AlertRule
from gpmonitor.alerts.registry.setup import SPACE_CAUSES
from gpmonitor.alerts.rules.at_boundary import check_at_boundary
from gpmonitor.alerts.rules.failure_streak import check_failure_streak
from gpmonitor.alerts.rules.no_feasible_trial import check_no_feasible_trial
from gpmonitor.alerts.rules.over_exploration import check_over_exploration
from gpmonitor.alerts.rules.repeating import check_repeating
from gpmonitor.alerts.rules.stale_model import check_stale_model
from gpmonitor.alerts.rules.under_exploration import check_under_exploration
from gpmonitor.alerts.rules.wrong_direction import check_wrong_direction

_MODEL_CAUSES = (*SPACE_CAUSES, "constant_outcome", "unscaled_inputs", "fit_failed", "no_signal")

SEARCH_RULES = (
    AlertRule(
        "failure_streak",
        check_failure_streak,
        "warning",
        per_outcome=False,
        kinds=None,
        needs_time_order=True,
    ),
    AlertRule("stale_model", check_stale_model, "warning", per_outcome=False, kinds=None),
    AlertRule(
        "no_feasible_trial", check_no_feasible_trial, "warning", per_outcome=False, kinds=None
    ),
    AlertRule(
        "wrong_direction",
        check_wrong_direction,
        "critical",
        suppressed_by=(*SPACE_CAUSES, "constant_outcome"),
        is_about_search=True,
    ),
    AlertRule(
        "over_exploration",
        check_over_exploration,
        "warning",
        suppressed_by=(*_MODEL_CAUSES, "wrong_direction"),
        is_about_search=True,
    ),
    AlertRule(
        "under_exploration",
        check_under_exploration,
        "warning",
        suppressed_by=(*SPACE_CAUSES, "unscaled_inputs", "wrong_direction"),
        per_outcome=False,
        kinds=("measurement", "label", "count"),
    ),
    AlertRule(
        "at_boundary",
        check_at_boundary,
        "info",
        suppressed_by=("skewed_parameter", "constant_outcome", "no_signal", "wrong_direction"),
    ),
    AlertRule(
        "repeating",
        check_repeating,
        "warning",
        suppressed_by=(
            *SPACE_CAUSES,
            "constant_outcome",
            "no_signal",
            "failure_streak",
            "wrong_direction",
        ),
        per_outcome=False,
        kinds=("measurement", "label", "count"),
        needs_time_order=True,
    ),
)
