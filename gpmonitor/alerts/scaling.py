"""Whether a model fits well although its inputs or targets are not scaled."""

from gpmonitor.alerts.base import RuleInput
from gpmonitor.alerts.fit_comparison import compare_with_fresh_fit, get_leave_out_r2

GOOD_FIT_R2 = 0.98
ADEQUATE_FIT_R2 = 0.8
GOOD_FIT_STEPS = 5
MAX_FRESH_GAIN_NATS = 2  # A fresh fit's gain is optimistic, so it is rarely below 0.


def is_scale_harmless(rule_input: RuleInput) -> bool:
    """Return whether the recent fits were nearly exact, or adequate and as good as a fresh fit.

    Noise keeps R² below `GOOD_FIT_R2` whatever the scale is.
    """
    steps = (*rule_input.previous, rule_input.current)[-GOOD_FIT_STEPS:]
    r2 = min(get_leave_out_r2(step, default=0) for step in steps)
    if not ADEQUATE_FIT_R2 <= r2 <= GOOD_FIT_R2:
        return r2 > GOOD_FIT_R2
    comparison = rule_input.get_cached(compare_with_fresh_fit)
    return comparison is not None and comparison.gain_nats < MAX_FRESH_GAIN_NATS
