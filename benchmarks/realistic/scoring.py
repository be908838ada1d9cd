"""Compares a replay's verdicts and alerts with the recording's ground truth."""

from dataclasses import dataclass

import numpy as np

from benchmarks.realistic.playback import Replay, build_surrogates, convert_trial
from benchmarks.realistic.recording import Case, Recording, encode_points

MEASUREMENT_RULES = {"outlier", "drift", "noise_increase"}
# Fault: the rule that must fire, and the maximum delay in trials.
EXPECTED_ALERTS = {
    "wild": ("outlier", 2),
    "step": ("drift", 15),
    "ramp": ("drift", 15),
    "noisy": ("noise_increase", 15),
}
NEW_SETTING_COUNT = 10
MAX_REGRET = 0.05  # in SDs of the function


@dataclass(frozen=True)
class Score:
    case: Case
    warnings: list[tuple[int, str]]  # trial and rule of each warning or critical alert
    has_trust: bool
    trust_results: np.ndarray  # (verdicts, 2): whether the model beat the mean, and the median
    converged_regret: float | None  # in SDs, at the first `converged`

    @property
    def rules(self) -> set[str]:
        return {rule for _, rule in self.warnings}

    def is_fault_caught(self, *, require_rule: bool = True) -> bool:
        expected_rule, max_delay = EXPECTED_ALERTS[self.case.fault]
        rules = {expected_rule} if require_rule else MEASUREMENT_RULES
        return any(
            rule in rules and 0 <= trial - self.case.onset <= max_delay
            for trial, rule in self.warnings
        )


def compute_forecast_errors(recording: Recording) -> dict[str, np.ndarray]:
    """Return, by outcome, a row for each new setting that a recorded GP could forecast.

    The columns are the trial number and the squared errors of the GP, of the mean of the known
    results, and of the median of the last ten.
    """
    complete = recording.get_complete_trials()
    converted = list(map(convert_trial, complete))
    fits = {fit["result_count"]: fit for fit in recording.fits}
    first_trials: dict[tuple, dict] = {}
    for trial in complete:
        first_trials.setdefault(tuple(sorted(trial["params"].items())), trial)
    batches: dict[int, list[dict]] = {}
    for trial in first_trials.values():
        batches.setdefault(trial["known_result_count"], []).append(trial)
    rows = {outcome["name"]: [] for outcome in recording.outcomes}
    for count in sorted(batches.keys() & fits.keys()):
        columns = fits[count]["columns"]
        names = {column["parameter"] for column in columns}
        trials = [trial for trial in batches[count] if names <= trial["params"].keys()]
        new_x = encode_points(columns, [trial["params"] for trial in trials])
        for gp in build_surrogates(recording, fits[count], converted[:count]) if trials else ():
            prior_mean, covariance = gp.prior.at(gp.x)
            weights = np.linalg.solve(
                covariance + gp.fitted_noise * np.eye(count), gp.y - prior_mean
            )
            new_mean, _, cross_covariance = gp.prior.between(gp.x, new_x)
            forecasts = gp.to_model.inverse(new_mean + weights @ cross_covariance)
            name, known = gp.data.outcome.name, gp.data.values
            for trial, forecast in zip(trials, forecasts, strict=True):
                predictions = np.array([forecast, known.mean(), np.median(known[-10:])])
                rows[name].append([trial["number"], *(predictions - trial["values"][name]) ** 2])
    return {name: np.reshape(errors, (-1, 4)) for name, errors in rows.items()}


def score_trust(recording: Recording, trusted_steps) -> np.ndarray:
    errors = compute_forecast_errors(recording) if len(trusted_steps) else {}
    results = []
    for trial, outcome in zip(trusted_steps["trial"], trusted_steps["outcome"], strict=True):
        following = errors[outcome][errors[outcome][:, 0] > trial][:NEW_SETTING_COUNT]
        if len(following) == NEW_SETTING_COUNT:
            model_error, *baseline_errors = following[:, 1:].sum(0)
            results.append(model_error < np.array(baseline_errors))
    return np.reshape(results, (-1, 2)).astype(bool)


def compute_regret(recording: Recording, trial_number: int) -> float:
    truth = recording.truth["objective"]
    value = recording.trials[trial_number]["true_values"]["objective"]
    sign = 1 if recording.outcomes[0]["minimize"] else -1
    return sign * (value - truth["optimum"]) / truth["sd"]


def score_replay(replay: Replay) -> Score:
    recording, history = replay.recording, replay.history
    trial_by_step = dict(zip(history["step"], history["trial"], strict=True))
    fired = [alert for alert in replay.alerts if alert.state == "firing"]
    for alert in fired:
        if alert.rule == "monitor_error":  # The monitor skipped steps, so all figures are invalid.
            raise RuntimeError(f"The replay of {recording.case.name} failed: {alert.message}")
    converged = next((alert for alert in fired if alert.rule == "converged"), None)
    trusted_steps = history[history["verdict"] == "trust"]
    return Score(
        recording.case,
        warnings=[
            (trial_by_step.get(alert.step, len(recording.trials) - 1), alert.rule)
            for alert in fired
            if alert.severity != "info"
        ],
        has_trust=not trusted_steps.empty,
        trust_results=score_trust(recording, trusted_steps),
        converged_regret=converged and compute_regret(recording, converged.trials[0]),
    )
