"""The built-in rules about the search space, which run before all others."""

from gpmonitor.alerts.base import AlertRule
from gpmonitor.alerts.rules.skewed_parameter import check_skewed_parameter
from gpmonitor.alerts.rules.unmodeled_parameter import check_unmodeled_parameter

# The effect of an omitted parameter resembles noise, drift or a model without signal.
SPACE_CAUSES = ("unmodeled_parameter",)

SPACE_RULES = (
    AlertRule("unmodeled_parameter", check_unmodeled_parameter, "warning", is_costly=True),
    AlertRule(
        "skewed_parameter",
        check_skewed_parameter,
        "info",
        suppressed_by=SPACE_CAUSES,
        is_costly=True,
    ),
)
