"""The trials whose results a user should check."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from gpmonitor.alerts.registry import get_flagging_rule_names
from gpmonitor.report.data import OutcomeReportData

MIN_FLAGGED_Z = 3.0
FALSE_FLAG_PROBABILITY = 0.05  # that a correct model's leave-one-out errors flag any trial
WORST_PREDICTION_COUNT = 3


@dataclass(frozen=True)
class PredictionError:
    """A trial's result, and a prediction of it by a model that was not fitted to it."""

    trial: int
    observed: float
    mean: float
    sd: float
    z: float
    method: str  # "forecast" or "leave-one-out"


@dataclass(frozen=True)
class FlaggedTrial:
    trial: int
    rule: str | None  # None: no alert names it, but its leave-one-out error is large
    observed: float | None
    error: PredictionError | None


def get_flagged_ranges(outcome: OutcomeReportData) -> dict[str, tuple[int, ...]]:
    """Return, by rule, the trials that an open alert flags as a range."""
    return _get_alert_trials(outcome, "range")


def get_flagging_rules(outcome: OutcomeReportData) -> dict[int, str]:
    """Return the rule of the open alert that flags each trial, alone or in a range."""
    trials_by_rule = get_flagged_ranges(outcome) | _get_alert_trials(outcome, "trial")
    return {trial: rule for rule, trials in trials_by_rule.items() for trial in trials}


def compute_z_threshold(outcome: OutcomeReportData) -> float:
    """Return the |z| above which a trial is flagged, with a Bonferroni correction."""
    count = max(1, outcome.snapshot.loo.total_count if outcome.snapshot else 0)
    return max(MIN_FLAGGED_Z, NormalDist().inv_cdf(1 - FALSE_FLAG_PROBABILITY / (2 * count)))


def get_flagged_trials(outcome: OutcomeReportData) -> list[FlaggedTrial]:
    """Return the trials that an alert flags one by one, then those with a large error."""
    loo_errors, forecast_errors = _get_loo_errors(outcome), _get_forecast_errors(outcome)
    values = {result.trial: result.value for result in outcome.results}
    flagged = {}
    for rule, trials in _get_alert_trials(outcome, "trial").items():
        for trial in trials:
            errors = [item[trial] for item in (forecast_errors, loo_errors) if trial in item]
            error = max(errors, key=lambda item: abs(item.z), default=None)
            observed = error.observed if error else values.get(trial)
            flagged[trial] = FlaggedTrial(trial, rule, observed, error)
    threshold = compute_z_threshold(outcome)
    for error in sorted(loo_errors.values(), key=lambda item: -abs(item.z)):
        if abs(error.z) > threshold:
            flagged.setdefault(error.trial, FlaggedTrial(error.trial, None, error.observed, error))
    return list(flagged.values())


def get_worst_predictions(outcome: OutcomeReportData) -> list[PredictionError]:
    """Return the largest standardized errors: leave-one-out if available, else of forecasts."""
    errors = _get_loo_errors(outcome) or _get_forecast_errors(outcome)
    return sorted(errors.values(), key=lambda item: -abs(item.z))[:WORST_PREDICTION_COUNT]


def _get_alert_trials(
    outcome: OutcomeReportData, scope: Literal["trial", "range"]
) -> dict[str, tuple[int, ...]]:
    rules = get_flagging_rule_names(scope)
    return {a.rule: a.trials for a in outcome.open_alerts if a.rule in rules and a.trials}


def _get_forecast_errors(outcome: OutcomeReportData) -> dict[int, PredictionError]:
    return {
        f.trial: PredictionError(f.trial, f.observed, f.mean, f.sd, f.z, "forecast")
        for _, f in outcome.forecasts
    }


def _get_loo_errors(outcome: OutcomeReportData) -> dict[int, PredictionError]:
    if outcome.snapshot is None:
        return {}
    loo = outcome.snapshot.loo
    rows = zip(loo.trials, loo.observed, loo.mean, loo.sd, loo.z, strict=True)
    return {
        int(trial): PredictionError(int(trial), observed, mean, sd, z, "leave-one-out")
        for trial, observed, mean, sd, z in rows
    }
