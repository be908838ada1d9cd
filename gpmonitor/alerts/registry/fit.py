"""The built-in rules about the model's scaling and fit, which are checked before the data."""

from gpmonitor.alerts.base import AlertRule
from gpmonitor.alerts.registry.setup import SPACE_CAUSES
from gpmonitor.alerts.rules.fit_failed import check_fit_failed
from gpmonitor.alerts.rules.unscaled_inputs import check_unscaled_inputs
from gpmonitor.alerts.rules.unscaled_outcome import check_unscaled_outcome

SETUP_CAUSES = (*SPACE_CAUSES, "unscaled_inputs", "unscaled_outcome", "fit_failed")

# These rules abstain if a gross measurement error causes their symptom, so `outlier` names it.
FIT_RULES = (
    AlertRule(
        "unscaled_inputs",
        check_unscaled_inputs,
        "critical",
        suppressed_by=("constant_outcome",),
        kinds=None,
    ),
    AlertRule(
        "fit_failed",
        check_fit_failed,
        "critical",
        suppressed_by=(*SPACE_CAUSES, "constant_outcome", "unscaled_inputs"),
        kinds=None,
    ),
    AlertRule(
        "unscaled_outcome",
        check_unscaled_outcome,
        "warning",
        suppressed_by=("constant_outcome", "unscaled_inputs"),
    ),
)
