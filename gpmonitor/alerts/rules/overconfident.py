"""The rule `overconfident`."""

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.exclusions import resolve_if_excluded
from gpmonitor.alerts.fit_comparison import is_fit_degraded_by_anomaly
from gpmonitor.alerts.skill import get_leave_out_family, select_valid_forecasts

WINDOW_FORECASTS = 20
MIN_FORECASTS = 16  # With fewer, leave-one-out decides.
MISS_Z = 3
HIT_Z = 2
# Healthy models miss often too, so it takes this fraction of misses to fire, or of hits to resolve.
DECISIVE_FRACTION = 0.7
MIN_ERROR_OUTCOME_SD = 0.03
LOO_MIN_OBSERVATIONS = 15
LOO_MIN_COVERAGE = 0.6
LOO_RESOLVE_COVERAGE = 0.85


def check_overconfident(rule_input: RuleInput) -> RuleResult:
    """Fire if the predictive intervals are far too narrow."""
    forecasts = rule_input.get_cached(select_valid_forecasts)[-WINDOW_FORECASTS:]
    if len(forecasts) < MIN_FORECASTS:
        return _check_leave_out_coverage(rule_input)
    decisive_count = DECISIVE_FRACTION * len(forecasts)
    if sum(abs(forecast.z) < HIT_Z for forecast in forecasts) >= decisive_count:
        return Resolution("most recent results are inside their 95% intervals again.")
    min_error = MIN_ERROR_OUTCOME_SD * rule_input.finite_values.std()
    missed_trials = [
        forecast.trial
        for forecast in forecasts
        if abs(forecast.z) > MISS_Z and abs(forecast.observed - forecast.mean) > min_error
    ]
    # A converged search can keep missing by amounts that do not matter.
    harmless_count = sum(
        abs(forecast.z) < HIT_Z or abs(forecast.observed - forecast.mean) <= min_error
        for forecast in forecasts
    )
    if harmless_count >= decisive_count:
        return Resolution("most recent results are close to their forecasts again.")
    if len(missed_trials) < decisive_count:
        return resolve_if_excluded(rule_input, "overconfident")
    return _make_finding(
        f"{len(missed_trials)} of the last {len(forecasts)} results were over {MISS_Z} SD from "
        "the forecast",
        missed_trials,
    )


def _check_leave_out_coverage(rule_input: RuleInput) -> RuleResult:
    coverage = rule_input.current.metrics.get(f"{get_leave_out_family(rule_input)}_coverage_95")
    if coverage is None:
        return None
    evidence = f"95% intervals contain {coverage:.0%} of the left-out results"
    if coverage >= LOO_RESOLVE_COVERAGE:
        return Resolution(f"{evidence}.")
    if rule_input.current.n_train < LOO_MIN_OBSERVATIONS or coverage >= LOO_MIN_COVERAGE:
        return resolve_if_excluded(rule_input, "overconfident")
    return None if is_fit_degraded_by_anomaly(rule_input) else _make_finding(evidence, [])


def _make_finding(evidence: str, trials: list[int]) -> Finding:
    return Finding(
        f"{evidence}, so the search explores too little.",
        "Let the model fit its noise, and try a rougher kernel. "
        "gpmonitor.compare() ranks other models on your data.",
        trials,
    )
