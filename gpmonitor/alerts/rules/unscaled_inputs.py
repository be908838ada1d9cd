"""The rule `unscaled_inputs`."""

from gpmonitor.alerts.anomalies import get_anomaly_report
from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.fit_comparison import (
    compare_with_fresh_fit,
    find_gross_error_rows,
)
from gpmonitor.alerts.scaling import ADEQUATE_FIT_R2, is_scale_harmless
from gpmonitor.alerts.skill import get_leave_out_family
from gpmonitor.utils.text import format_list

# Input ranges in the kernel's units. Initial length scales and priors assume a range near 1.
LARGE_SPAN = 10
SMALL_SPAN = 0.02
MIN_OBSERVATIONS = 6
MIN_FRESH_R2_GAIN = 0.2


def check_unscaled_inputs(rule_input: RuleInput) -> RuleResult:
    """Fire if an input's range is far from 1 and the model fits poorly."""
    current = rule_input.current
    spans = {
        key.removeprefix("span/"): span
        for key, span in current.signs.items()
        if key.startswith("span/")
    }
    unscaled = {
        name: span for name, span in spans.items() if span >= LARGE_SPAN or 0 < span <= SMALL_SPAN
    }
    if spans and not unscaled:
        return Resolution("the kernel's inputs now have ranges near 1.")
    r2 = current.metrics.get(f"{get_leave_out_family(rule_input)}_r2")
    if not unscaled or r2 is None or current.n_train < MIN_OBSERVATIONS:
        return None
    if r2 < ADEQUATE_FIT_R2:
        if "unscaled_inputs" not in rule_input.open_alerts and _is_caused_by_data(rule_input):
            return None
        ranges = format_list([f"{name} spans {span:.3g}" for name, span in unscaled.items()])
        return Finding(
            f"in the kernel's units, {ranges}, and leave-one-out R² is {r2:.2f}.",
            "Scale each input to [0, 1]: length scales are initialized near 1 and stay close.",
            parameters=list(unscaled),
        )
    if "unscaled_inputs" in rule_input.open_alerts and is_scale_harmless(rule_input):
        return Resolution("the model now fits well despite the ranges of its inputs.")
    return None


def _is_caused_by_data(rule_input: RuleInput) -> bool:
    """Return whether the data have a fault, and scaled inputs do not fit them clearly better."""
    if rule_input.observations.kind != "measurement":
        return False
    report = get_anomaly_report(rule_input)
    has_change = any(change.status == "active" for change in report.changes)
    if not (has_change or report.inconsistency or find_gross_error_rows(rule_input)):
        return False
    comparison = rule_input.get_cached(compare_with_fresh_fit)
    return (
        comparison is None or comparison.fresh_r2 < max(comparison.host_r2, 0) + MIN_FRESH_R2_GAIN
    )
