"""`control_needed`: a suspicion about the measurement that only a repeated trial can settle."""

import numpy as np

from gpmonitor.alerts.anomalies import format_extreme, format_trial, get_anomaly_report
from gpmonitor.alerts.anomaly.series import compute_setting_ids
from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.metrics.input_cache import get_unit_inputs

MIN_OPEN_STEPS = 6  # A suspicion near its threshold comes and goes from one trial to the next.


def check_control_needed(rule_input: RuleInput) -> RuleResult:
    """Name the trial to repeat. Routine controls, which test no suspicion, are not requested."""
    data, report = rule_input.observations, get_anomaly_report(rule_input)
    control, alert = report.control, rule_input.open_alerts.get("control_needed")
    is_settled = any(change.status == "active" for change in report.changes) or any(
        extreme.status == "outlier" for extreme in report.extremes
    )
    if is_settled:
        return Resolution("another alert now names the cause.")
    is_repeated = _is_latest_trial_requested(rule_input)
    if control is None or not control.is_due or control.reason == "routine":
        step, opened = rule_input.step, alert.step if alert else None
        is_recent = step is not None and opened is not None and step - opened < MIN_OPEN_STEPS
        if is_recent and not is_repeated:
            return None
        return Resolution("the results no longer need a control trial.")

    if control.reason == "extreme":
        extreme = next(extreme for extreme in report.extremes if extreme.index == control.index)
        suspicion = format_extreme(data, extreme)
    elif report.changes and report.changes[-1].status == "suspected":
        onset = data.trials[report.changes[-1].start]
        suspicion = f"since trial {onset}, results differ from what earlier trials imply"
    else:
        suspicion = f"trial {data.trials[-1]} differs from earlier trials with the same settings"
    return Finding(
        f"{suspicion}. The data cannot show yet whether the function or the measurement is the "
        "cause.",
        f"Repeat {format_trial(data, control.index)} with exactly the same settings.",
        [data.trials[control.index]],
        renotify=is_repeated,
    )


def _is_latest_trial_requested(rule_input: RuleInput) -> bool:
    """Return whether the latest result is the repeat that the open alert requested."""
    data, alert = rule_input.observations, rule_input.open_alerts.get("control_needed")
    if alert is None or (alert.step is not None and alert.step == rule_input.step):
        return False
    setting_ids = compute_setting_ids(get_unit_inputs(data))
    return bool(setting_ids[-1] in setting_ids[:-1][np.isin(data.trials[:-1], alert.trials)])
