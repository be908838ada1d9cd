"""The built-in rules about the results and their measurement."""

from gpmonitor.alerts.base import AlertRule
from gpmonitor.alerts.registry.fit import FIT_RULES, SETUP_CAUSES
from gpmonitor.alerts.rules.constant_outcome import check_constant_outcome
from gpmonitor.alerts.rules.control_needed import check_control_needed
from gpmonitor.alerts.rules.discontinuity import check_discontinuity
from gpmonitor.alerts.rules.drift import check_drift
from gpmonitor.alerts.rules.inconsistent_data import check_inconsistent_data
from gpmonitor.alerts.rules.noise_increase import check_noise_increase
from gpmonitor.alerts.rules.outlier import check_outlier
from gpmonitor.alerts.rules.skewed_outcome import check_skewed_outcome

DATA_CAUSES = (
    "constant_outcome",
    "inconsistent_data",
    "outlier",
    "discontinuity",
    "drift",
    "noise_increase",
)

# The detector fits its own GP, so a poor fit of the host's GP cannot cause what it finds.
DETECTOR_CAUSES = ("constant_outcome", *(name for name in SETUP_CAUSES if name != "fit_failed"))

DATA_RULES = (
    AlertRule(
        "constant_outcome",
        check_constant_outcome,
        "critical",
        kinds=("measurement", "count"),
        flags="range",
    ),
    AlertRule("skewed_outcome", check_skewed_outcome, "info"),
    *FIT_RULES,
    AlertRule(
        "inconsistent_data",
        check_inconsistent_data,
        "warning",
        suppressed_by=DETECTOR_CAUSES,
        is_costly=True,
        flags="range",
    ),
    AlertRule(
        "outlier",
        check_outlier,
        "warning",
        suppressed_by=DETECTOR_CAUSES,
        is_costly=True,
        flags="trial",
    ),
    AlertRule(
        "discontinuity",
        check_discontinuity,
        "info",
        suppressed_by=DETECTOR_CAUSES,
        is_costly=True,
    ),
    AlertRule(
        "drift",
        check_drift,
        "critical",
        suppressed_by=DETECTOR_CAUSES,
        needs_time_order=True,
        downgrade_if_order_assumed=True,
        is_costly=True,
        flags="range",
    ),
    AlertRule(
        "noise_increase",
        check_noise_increase,
        "warning",
        suppressed_by=DETECTOR_CAUSES,
        needs_time_order=True,
        downgrade_if_order_assumed=True,
        is_costly=True,
        flags="range",
    ),
    AlertRule(
        "control_needed",
        check_control_needed,
        "info",
        suppressed_by=(
            *DETECTOR_CAUSES,
            "inconsistent_data",
            "outlier",
            "drift",
            "noise_increase",
        ),
        needs_time_order=True,
        is_costly=True,
    ),
)
