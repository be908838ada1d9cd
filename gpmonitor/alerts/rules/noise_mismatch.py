"""The rule `noise_mismatch`."""

from gpmonitor.alerts.anomalies import format_trial
from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.exclusions import resolve_if_excluded
from gpmonitor.alerts.noise_level import check_noise_level
from gpmonitor.alerts.noisy_region import (
    NoisyRegion,
    get_noisy_region,
    is_region_alert_open,
    is_region_test_due,
)
from gpmonitor.campaign import Observations


def check_noise_mismatch(rule_input: RuleInput) -> RuleResult:
    """Fire if the noise depends on the settings, or replicates or residuals contradict it."""
    if is_region_test_due(rule_input) and (region := get_noisy_region(rule_input)):
        return _describe_noisy_region(rule_input.observations, region)
    if is_region_alert_open(rule_input):
        return Resolution("the results no longer show noise that depends on the settings.")
    return check_noise_level(rule_input) or resolve_if_excluded(rule_input, "noise_mismatch")


def _describe_noisy_region(data: Observations, region: NoisyRegion) -> Finding:
    """It is a warning only while the region casts doubt on the best result."""
    has_best = region.best_row is not None
    row = region.max_error_row if region.best_row is None else region.best_row
    example = "The best result may be due to noise:" if has_best else "For example,"
    return Finding(
        f"the noise depends on the settings. Results scatter with an SD of about "
        f"{region.noise_sd:.2g} where {region.condition}, and {region.outside_noise_sd:.2g} "
        f"elsewhere, but the model has one noise level. {example} {format_trial(data, row)} "
        f"measured {data.values[row]:.4g} where the other trials point to "
        f"{region.expected_values[row]:.4g}.",
        f"Repeat trial {data.trials[row]} before you rely on it. If the result is the same, the "
        "function is rough there. If it differs, average several measurements in that region or "
        "state each result's noise.",
        [int(data.trials[row])],
        [region.parameter],
        severity="warning" if has_best else "info",
        cause="region",
    )
