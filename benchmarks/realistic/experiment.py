"""One running campaign: it measures the host's suggestions and accumulates the recording."""

from collections.abc import Callable

import numpy as np

from benchmarks.realistic.problems import create_problem
from benchmarks.realistic.recording import Case, Recording


class Experiment:
    def __init__(self, case: Case):
        self.case, self.problem = case, create_problem(case)
        self.parameters, self.outcomes = self.problem.parameters, self.problem.outcomes
        self.trials: list[dict] = []
        self.fits: list[dict] = []
        self._rng = np.random.default_rng(case.seed)

    @property
    def remaining_count(self) -> int:
        return self.case.trial_count - len(self.trials)

    def get_complete_trials(self) -> list[dict]:
        return [trial for trial in self.trials if trial["state"] == "complete"]

    def add_fit(self, fit: dict, source: str = "host") -> None:
        """Store a GP of all complete trials. `source` is "shadow" if the host did not fit it."""
        self.fits.append(fit | {"source": source, "result_count": len(self.get_complete_trials())})

    def describe_suggestion(self, is_model_suggested: bool) -> dict:
        """Return the fields of a trial that are determined when the host suggests it."""
        return {
            "known_result_count": len(self.get_complete_trials()),
            "is_model_suggested": is_model_suggested,
            "fit_index": len(self.fits) - 1 if is_model_suggested else None,
        }

    def run_trial(
        self,
        params: dict,
        suggestion: dict,
        should_prune: Callable[[int, float], bool] = lambda step, value: False,
    ) -> dict:
        evaluation = self.problem.evaluate(params)
        is_pruned = any(should_prune(*item) for item in enumerate(evaluation.intermediate_values))
        values = {
            name: value + self.problem.truth[name]["sd"] * self._sample_error()
            for name, value in ({} if is_pruned else evaluation.values).items()
        }
        trial = suggestion | {
            "number": len(self.trials),
            "state": "pruned" if is_pruned else "complete",
            "params": params,
            "values": values,
            "true_values": evaluation.true_values,
            "feasible": values.get("constraint", 0) <= 0,
        }
        self.trials.append(trial)
        return trial

    def _sample_error(self) -> float:
        """Return the next trial's measurement error, in SDs of the function."""
        case, draw = self.case, float(self._rng.normal())
        error = case.noise * draw
        if case.onset is None or (elapsed := len(self.trials) - case.onset) < 0:
            return error
        return {
            "wild": error + case.sign * 10 * (elapsed == 0),
            "step": error + case.sign,
            "ramp": error + case.sign * 0.1 * (elapsed + 1),
            "noisy": 0.5 * draw,
        }[case.fault]

    def to_recording(self) -> Recording:
        return Recording(
            self.case, self.parameters, self.outcomes, self.trials, self.fits, self.problem.truth
        )
