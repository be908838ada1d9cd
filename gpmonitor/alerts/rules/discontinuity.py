"""`discontinuity`: an extreme result belongs to the function."""

from gpmonitor.alerts.anomalies import format_extreme, get_anomaly_report, get_trial_numbers
from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.utils.text import format_list


def check_discontinuity(rule_input: RuleInput) -> RuleResult:
    """Fire for reproduced extremes and regions of them, as a warning if they distort the fit.

    A value that distorts the fit is included even while its cause is undecided.
    """
    data, report = rule_input.observations, get_anomaly_report(rule_input)
    outlier_alert = rule_input.open_alerts.get("outlier")
    outlier_trials = outlier_alert.trials if outlier_alert else ()
    extremes = [
        extreme
        for extreme in report.extremes
        if extreme.status == "discontinuity"
        or (
            extreme.status == "suspected"
            and extreme.is_gross
            and data.trials[extreme.index] not in outlier_trials
        )
    ]
    if not extremes:
        return Resolution("no result is extreme because of the function any more.")

    extreme = max(extremes, key=lambda candidate: (candidate.is_gross, -candidate.index))
    related = format_list(get_trial_numbers(data, extreme.related_indices))
    if extreme.status == "suspected":
        evidence = "A repeat would show whether the function or the measurement is the cause."
    elif extreme.basis == "region":
        evidence = f"Trial {related} gave a similar result, so it belongs to the function."
    else:
        evidence = f"Trial {related} reproduced it, so it belongs to the function."
    if extreme.is_favorable:
        action = "Keep it, and consider narrowing the ranges around these settings."
    else:
        action = (
            "A GP cannot follow such a jump. Narrow the ranges to avoid these settings, cap the "
            "outcome or take its log, or report such trials as failed."
        )
    return Finding(
        f"{format_extreme(data, extreme)}. {evidence}",
        action,
        get_trial_numbers(data, (candidate.index for candidate in extremes)),
        severity="warning" if extreme.is_gross else "info",
    )
