"""The built-in rules about when to switch to the model and when to stop."""

from gpmonitor.alerts.base import AlertRule
from gpmonitor.alerts.registry.data import DATA_CAUSES
from gpmonitor.alerts.registry.fit import SETUP_CAUSES
from gpmonitor.alerts.rules.converged import check_converged, is_convergence_check_due
from gpmonitor.alerts.rules.model_ready import check_model_ready

ADVICE_RULES = (
    AlertRule("model_ready", check_model_ready, "info", per_outcome=False),
    AlertRule(
        "converged",
        check_converged,
        "info",
        suppressed_by=(
            "skewed_parameter",
            *DATA_CAUSES,
            *SETUP_CAUSES,
            "noise_mismatch",
            "ill_conditioned",
            "no_signal",
            "overconfident",
            "at_boundary",
        ),
        is_due=is_convergence_check_due,
        requires_trust=True,
        needs_time_order=True,
        is_costly=True,
    ),
)
