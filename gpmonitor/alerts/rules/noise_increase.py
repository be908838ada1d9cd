"""`noise_increase`: results scatter more than they did earlier in the campaign."""

from gpmonitor.alerts.anomalies import get_reportable_change, get_trial_numbers, resolve_change
from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.noisy_region import is_explained_by_region


def check_noise_increase(rule_input: RuleInput) -> RuleResult:
    """Fire with the onset and both noise SDs, until the scatter returns to its earlier level."""
    change = get_reportable_change(rule_input, "noise_increase")
    if change is None:
        return resolve_change(rule_input, "noise_increase")
    if is_explained_by_region(rule_input, range(change.start, change.stop)):
        return Resolution("the noise depends on the settings, not on time.", trials=())
    trials = get_trial_numbers(rule_input.observations, range(change.start, change.stop))
    return Finding(
        f"since trial {trials[0]}, results scatter with an SD of about {change.size:.2g}. "
        f"Before that it was about {change.baseline_noise_sd:.2g}.",
        "Repeat an earlier trial a few times to measure the scatter, and check the instrument and "
        "the procedure if it is confirmed.",
        trials,
    )
