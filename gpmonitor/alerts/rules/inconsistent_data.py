"""`inconsistent_data`: imported rows disagree with the campaign's own trials."""

from gpmonitor.alerts.anomalies import get_anomaly_report, get_trial_numbers
from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.utils.text import format_list


def check_inconsistent_data(rule_input: RuleInput) -> RuleResult:
    inconsistency = get_anomaly_report(rule_input).inconsistency
    if inconsistency is None:
        return Resolution("the imported trials no longer disagree with the campaign's own.")
    trials = get_trial_numbers(rule_input.observations, inconsistency.indices)
    if inconsistency.offset is None:
        difference = "follow a different function from the campaign's own trials"
    else:
        direction = "higher" if inconsistency.offset > 0 else "lower"
        size = abs(inconsistency.offset)
        difference = f"are about {size:.3g} {direction} than the campaign's own trials imply"
    return Finding(
        f"the {len(trials)} imported trials ({format_list(trials)}) {difference}.",
        "Check their column order, units and sign, and whether they come from the same set-up. "
        "Correct them or exclude them.",
        trials,
        offset=inconsistency.offset,
    )
