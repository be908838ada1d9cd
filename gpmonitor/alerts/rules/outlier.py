"""`outlier`: a result is more probably a measurement error than a feature of the function."""

from gpmonitor.alerts.anomalies import format_extreme, get_anomaly_report, get_trial_numbers
from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.noisy_region import is_explained_by_region
from gpmonitor.utils.text import format_list


def check_outlier(rule_input: RuleInput) -> RuleResult:
    """Name every outlier, and notify again when there is a new one."""
    data, report = rule_input.observations, get_anomaly_report(rule_input)
    alert = rule_input.open_alerts.get("outlier")
    named = alert.trials if alert else ()
    # A named trial stays while it is suspected, so that the alert does not flap at the threshold.
    outliers = [
        extreme
        for extreme in report.extremes
        if extreme.status == "outlier"
        or (extreme.status == "suspected" and data.trials[extreme.index] in named)
    ]
    outliers = [
        extreme
        for extreme in outliers
        if extreme.is_gross or not is_explained_by_region(rule_input, [extreme.index])
    ]
    if not outliers:
        if not any(trial in data.trials for trial in named):
            return Resolution(f"trial {format_list(named)} is no longer in the data.")
        return Resolution(f"trial {format_list(named)} no longer looks like a measurement error.")

    trials = get_trial_numbers(data, (extreme.index for extreme in outliers))
    new = [extreme for extreme in outliers if data.trials[extreme.index] not in named]
    latest = (new or outliers)[-1]
    message = f"{format_extreme(data, latest)}."
    if latest.basis == "repeat":
        repeats = format_list(get_trial_numbers(data, latest.related_indices))
        message += f" Trial {repeats} had the same settings and contradicts it."
        action = f"Correct or exclude the result of trial {data.trials[latest.index]}."
    elif latest.is_favorable and latest.basis == "model" and len(outliers) == 1:
        action = "Check the entry. If it is right, it may be a discovery: keep it, and repeat it."
    else:
        action = (
            "Check the entry or repeat the trial. If the value is a penalty for a failure, "
            "remove it and report such trials as failed."
        )
    if others := [trial for trial in trials if trial != data.trials[latest.index]]:
        message += f" Other outliers: trial {format_list(others)}."
    return Finding(message, action, trials, renotify=bool(new))
