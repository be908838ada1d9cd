"""The built-in rules about the model's numerics, noise and predictions."""

from gpmonitor.alerts.base import AlertRule
from gpmonitor.alerts.registry.data import DATA_CAUSES
from gpmonitor.alerts.registry.fit import SETUP_CAUSES
from gpmonitor.alerts.rules.conditioning import check_ill_conditioned, check_low_precision
from gpmonitor.alerts.rules.no_signal import check_no_signal
from gpmonitor.alerts.rules.noise_mismatch import check_noise_mismatch
from gpmonitor.alerts.rules.overconfident import check_overconfident

MODEL_RULES = (
    AlertRule("low_precision", check_low_precision, "warning", kinds=None),
    AlertRule(
        "noise_mismatch",
        check_noise_mismatch,
        "warning",
        # The extremes of a noisy region can look like a discontinuity.
        suppressed_by=(*(name for name in DATA_CAUSES if name != "discontinuity"), *SETUP_CAUSES),
        is_costly=True,
    ),
    AlertRule(
        "ill_conditioned",
        check_ill_conditioned,
        "warning",
        suppressed_by=("constant_outcome", *SETUP_CAUSES, "low_precision", "noise_mismatch"),
        kinds=None,
    ),
    AlertRule(
        "no_signal",
        check_no_signal,
        "critical",
        suppressed_by=(*DATA_CAUSES, *SETUP_CAUSES, "noise_mismatch", "overconfident"),
        kinds=None,
    ),
    AlertRule(
        "overconfident",
        check_overconfident,
        "warning",
        suppressed_by=(*DATA_CAUSES, *SETUP_CAUSES, "noise_mismatch", "no_signal"),
    ),
)
