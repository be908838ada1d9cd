"""Converts GPSampler's models to surrogates, and fits shadow models with Optuna's routine."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
from optuna.samplers import GPSampler

from gpmonitor.adapter import Array, as_array
from gpmonitor.campaign import Campaign, Observations, Outcome, Parameter, Trial, scale_to_unit
from gpmonitor.kernels import Stationary
from gpmonitor.surrogate import Exact, Fit
from gpmonitor.transforms import OutcomeMap
from gpmonitor_adapters.optuna.internals import fit_model, get_training_inputs, get_training_targets
from gpmonitor_adapters.optuna.trials import SearchSpace, StudyReader, convert_search_space

MATCH_TOLERANCE = 1e-9  # absolute, on normalized inputs and standardized targets
MIN_STANDARDIZATION_SD = 1e-10  # as in GPSampler


def convert_models(
    models: Sequence[Any], campaign: Campaign, reader: StudyReader, fixed_names: Collection[str]
) -> Fit | None:
    """Return the surrogates of the sampler's `models`, or None if no trials match their data."""
    x = get_training_inputs(models[0])
    complete = [trial for trial in campaign.trials if trial.values]
    space = reader.get_modeled_space(complete[: len(x)], fixed_names)
    if len(space) != x.shape[1]:
        return None
    for trials in _iterate_candidate_trials(x, complete, campaign.outcomes[0], space):
        fit = []
        for model, outcome in zip(models, campaign.outcomes, strict=False):
            training = _TrainingData.from_trials(outcome, trials, space)
            if training.matches_model(model):
                fit.append(training.make_surrogate(model))
        if fit and fit[0].data.outcome == campaign.outcomes[0]:
            return fit
    return None


def fit_shadow(
    sampler: GPSampler,
    outcomes: Sequence[Outcome],
    trials: Sequence[Trial],
    space: SearchSpace,
    warm_starts: dict[str, Any],
) -> Fit:
    """Fit the models that `sampler` would fit to the complete `trials`.

    Each fit starts from the outcome's model in `warm_starts`, if any, and replaces it there.
    """
    if not space:
        return []
    trials = sorted(trials, key=attrgetter("number"))
    fit = []
    for outcome in outcomes:
        training = _TrainingData.from_trials(outcome, trials, space)
        if len(training.y) < 2:
            continue
        warm_start = warm_starts.get(outcome.name)
        if warm_start is not None and get_training_inputs(warm_start).shape[1] != len(space):
            warm_start = None
        is_categorical = np.array([p.choices is not None for p in training.data.parameters])
        model = fit_model(sampler, training.x, training.y, is_categorical, warm_start)
        warm_starts[outcome.name] = model
        fit.append(training.make_surrogate(model))
    return fit


def _iterate_candidate_trials(
    x: Array, complete: Sequence[Trial], outcome: Outcome, space: SearchSpace
) -> Iterator[list[Trial]]:
    """Yield the trial lists that may have produced `x`. The sampler only orders them by number."""
    yield sorted(complete[: len(x)], key=attrgetter("number"))
    # Clock skew between workers and added trials can change the finish order, so match each row.
    by_number = sorted(complete, key=attrgetter("number"))
    encoded = _TrainingData.from_trials(outcome, by_number, space).x
    matched: list[Trial] = []
    for trial, point in zip(by_number, encoded, strict=True):
        if len(matched) < len(x) and _are_close(point, x[len(matched)]):
            matched.append(trial)
    if matched:
        yield matched


def _are_close(first: Array, second: Array) -> bool:
    return first.shape == second.shape and bool((np.abs(first - second) <= MATCH_TOLERANCE).all())


@dataclass(frozen=True)
class _TrainingData:
    """One outcome's data, preprocessed as in GPSampler, which discards the scaling constants."""

    data: Observations
    padded_parameters: tuple[Parameter, ...]  # discrete ranges are extended by half a step
    to_model: OutcomeMap
    x: Array
    y: Array

    @classmethod
    def from_trials(
        cls, outcome: Outcome, trials: Sequence[Trial], space: SearchSpace
    ) -> _TrainingData:
        data = Observations.from_trials(outcome, convert_search_space(space), trials)
        margins = [(getattr(d, "step", None) or 0) / 2 for d in space.values()]
        padded = tuple(
            replace(p, low=p.low - margin, high=p.high + margin) if margin else p
            for p, margin in zip(data.parameters, margins, strict=True)
        )
        finite = data.values[np.isfinite(data.values)]
        if len(finite):
            clipped = data.values.clip(finite.min(), finite.max())
            shift = float(clipped.mean())
            scale = max(MIN_STANDARDIZATION_SD, float(clipped.std()))
        else:
            clipped = data.values.clip(0, 0)
            shift = 0.0
            scale = MIN_STANDARDIZATION_SD
        sign = 1 if outcome.minimize is False else -1  # the sampler maximizes
        to_model = OutcomeMap().then("standardize", shift, sign * scale)
        x = scale_to_unit(padded, data.inputs)
        return cls(data, padded, to_model, x, to_model.forward(clipped))

    def matches_model(self, model: Any) -> bool:
        inputs_match = _are_close(self.x, get_training_inputs(model))
        return inputs_match and _are_close(self.y, get_training_targets(model))

    def make_surrogate(self, model: Any) -> Exact:
        parameters = self.padded_parameters
        lengthscales = as_array(model.inverse_squared_lengthscales) ** -0.5
        noise_variance = model.noise_var.item()
        categorical = tuple(i for i, p in enumerate(parameters) if p.choices is not None)
        return Exact(
            data=self.data,
            encode=lambda inputs: scale_to_unit(parameters, inputs),
            to_model=self.to_model,
            x=self.x,
            y=self.y,
            prior=Stationary(lengthscales, 2.5, model.kernel_scale.item(), categorical=categorical),
            fitted_noise=noise_variance,
            lengthscales={p.name: value for p, value in zip(parameters, lengthscales, strict=True)},
            description={"model": "GPSampler", "kernel": "Matern 5/2", "noise": "fitted"},
            # A failed fit only logs a warning, and leaves every hyperparameter at 1.
            signs={"unfitted": float((lengthscales == 1).all() and noise_variance == 1)},
        )
