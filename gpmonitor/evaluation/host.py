"""Selects the out-of-sample model of a host's trial, and scores its prediction."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpmonitor.adapter import HostAdapter, HostChangedError, NoGaussianProcessError
from gpmonitor.campaign import Campaign, Observations, Outcome, Trial, tabulate_points
from gpmonitor.evaluation.conditioning import fit_or_condition
from gpmonitor.evaluation.holdout import HoldoutSet
from gpmonitor.evaluation.model import (
    ModelEvaluation,
    ModelEvaluations,
    evaluate_models,
    make_empty_assessment,
)
from gpmonitor.evaluation.observation_cache import ObservationCache
from gpmonitor.evaluation.progress import add_progress_metrics, has_progress_metrics
from gpmonitor.evaluation.step import CampaignData, StepEvaluation
from gpmonitor.evaluation.suggestions import add_suggestion_scores
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.metrics.best import add_best_value
from gpmonitor.metrics.forecasts import add_forecast_metrics, set_forecast_unavailable
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.past import Fitter
from gpmonitor.records import Assessment, Record
from gpmonitor.surrogate import Fit
from gpmonitor.utils.threads import limit_blas_threads

MIN_TRAINING_TRIALS = 2
# While a long history is attached trial by trial, a shadow model is reused until the data grow.
SHADOW_REUSE_MIN_TRIALS = 50
SHADOW_REUSE_MIN_FRACTION = 0.9


@dataclass(frozen=True)
class Prediction:
    """A model's assessment, and its predictive distribution for one trial if it has one."""

    assessment: Assessment
    distribution: PredictiveDistribution | None = None

    @classmethod
    def from_stored(cls, assessment: Assessment) -> Prediction:
        """Restore the prediction that an assessment from the journal contains."""
        if assessment.prediction is None:
            return cls(assessment)
        return cls(assessment, PredictiveDistribution.from_json(assessment.prediction))


class ModelSelector:
    """Evaluates a host's models, and caches the latest evaluations."""

    def __init__(self, adapter: HostAdapter, holdout: HoldoutSet | None) -> None:
        self._adapter = adapter
        self._holdout = holdout
        self._host_fit: Fit | None = None
        self._outdated_fit: Fit | None = None
        self._host_models: ModelEvaluations = {}
        self._previous_host_models: ModelEvaluations = {}
        self._shadow_models: ModelEvaluations = {}
        self._cache = ObservationCache()

    def evaluate_host_model(self, campaign: Campaign) -> ModelEvaluations:
        """Evaluate the host's own GP. The result is empty if the host has none."""
        fit = self._adapter.fitted(campaign)
        if fit is None or fit is self._outdated_fit:
            return {}
        self._outdated_fit = None
        if fit is not self._host_fit:
            names = [outcome.name for outcome in campaign.outcomes]
            models = evaluate_models(fit, "host", self._holdout, names)
            self._previous_host_models = self._host_models
            self._host_models = models
            self._host_fit = fit
        return self._host_models

    def discard_models(self, campaign: Campaign) -> None:
        """Ignore the models that predate a correction, including the host's until it refits."""
        self._host_fit = None
        self._host_models = self._previous_host_models = self._shadow_models = {}
        self._outdated_fit = self._adapter.fitted(campaign)

    def evaluate_shadow_model(
        self, campaign: Campaign, trials: Sequence[Trial]
    ) -> ModelEvaluations:
        """Evaluate the host's GP on `trials`. A long campaign reuses hyperparameters."""
        fitter = partial(fit_or_condition, self._adapter.shadow, self._host_fit)
        self._shadow_models = fit_and_evaluate(fitter, campaign, trials, self._holdout)
        return self._shadow_models

    def get_model_excluding(self, campaign: Campaign, trial: Trial) -> ModelEvaluations:
        """Return a GP that was not trained on `trial`: the host's if possible, else a shadow."""
        for models in (self.evaluate_host_model(campaign), self._previous_host_models):
            if models and trial.number not in _get_training_trials(models):
                return models
        earlier_trials = [t for t in get_trials_up_to(campaign, trial)[:-1] if t.has_training_data]
        shadow_trials = _get_training_trials(self._shadow_models)
        min_count = max(SHADOW_REUSE_MIN_TRIALS, SHADOW_REUSE_MIN_FRACTION * len(earlier_trials))
        if len(shadow_trials) >= min_count and trial.number not in shadow_trials:
            return self._shadow_models
        return self.evaluate_shadow_model(campaign, earlier_trials)

    def evaluate_current(self, campaign: Campaign) -> StepEvaluation:
        """Evaluate the host's GP or, if it has none, a shadow model of all trials."""
        models = self.evaluate_host_model(campaign)
        models = models or self.evaluate_shadow_model(campaign, campaign.trials)
        return make_step_evaluation(models, self.get_campaign_data(campaign, campaign.trials))

    def get_campaign_data(self, campaign: Campaign, trials: Sequence[Trial]) -> CampaignData:
        """Tabulate `trials` for scoring and for the rules."""
        self._cache.update_observations(campaign, trials)
        remaining_count = None
        with suppress(NoGaussianProcessError, HostChangedError):  # reported by model selection
            remaining_count = self._adapter.filling(self._cache.result_count)
        return CampaignData(
            self._adapter.library,
            self._cache.observations,
            trials,
            self._adapter.remedies,
            remaining_count,
            all_parameters=campaign.all_parameters,
            is_in_search_space=self._adapter.is_in_search_space,
        )


def fit_and_evaluate(
    fitter: Fitter, campaign: Campaign, trials: Sequence[Trial], holdout: HoldoutSet | None
) -> ModelEvaluations:
    """Fit a shadow model to `trials` and evaluate it. The result is empty with too few trials."""
    trials = [trial for trial in trials if trial.has_training_data]
    with limit_blas_threads(len(trials)):
        fit = fitter(campaign, trials) if len(trials) >= MIN_TRAINING_TRIALS else ()
    return evaluate_models(fit, "shadow", holdout, [outcome.name for outcome in campaign.outcomes])


def make_step_evaluation(models: ModelEvaluations, data: CampaignData) -> StepEvaluation:
    """Return an evaluation of all trials, which has no forecast."""
    outcomes = {}
    for name, observations in data.observations.items():
        if name in models:
            assessment = models[name].assessment
        else:
            assessment = _make_unmodeled_assessment(observations.outcome, data.trials)
        outcomes[name] = add_best_value(assessment, observations)
    return StepEvaluation(outcomes, models, data)


def get_trials_up_to(campaign: Campaign, trial: Trial) -> Sequence[Trial]:
    """Return the trials that finished before `trial`, followed by `trial`."""
    trials = campaign.trials
    index = next(i for i in reversed(range(len(trials))) if trials[i].number == trial.number)
    return trials[: index + 1]


@limit_blas_threads()
def predict_point(model: ModelEvaluation, params: Mapping[str, Any]) -> Prediction:
    """Predict at `params`. There is no distribution if `params` lacks an input of the model."""
    inputs = tabulate_points(model.surrogate.data.parameters, [params])
    if model.posterior is None or np.isnan(inputs).any():
        return Prediction(model.assessment)
    distribution = model.posterior.predict(inputs)
    return Prediction(replace(model.assessment, prediction=distribution.to_json()), distribution)


@limit_blas_threads()
def assess_suggestion(model: ModelEvaluation, number: int, params: Mapping[str, Any]) -> Assessment:
    """Return the assessment to store for trial `number`, which `model` has just suggested."""
    prediction = predict_point(model, params)
    if prediction.distribution is None:
        return prediction.assessment
    inputs = tabulate_points(model.surrogate.data.parameters, [params])
    return add_suggestion_scores(prediction.assessment, model, [number], inputs)


def predict_trial(models: ModelEvaluations, trial: Trial) -> dict[str, Prediction]:
    """Predict each outcome of a finished trial, at the progression that it reached."""
    return {
        name: predict_point(model, trial.get_model_inputs(name)) for name, model in models.items()
    }


def score_trial(trial: Trial, predictions: Mapping[str, Prediction], data: CampaignData) -> Record:
    """Score the predictions of a trial against its results.

    Args:
        trial: The finished trial.
        predictions: The predictions by outcome. An outcome that has no model is absent.
        data: The campaign's data, with `trial` as the last trial.

    Returns:
        The record of the trial's step, without verdicts.
    """
    outcomes = {}
    for name, observations in data.observations.items():
        prediction = predictions.get(name) or Prediction(
            _make_unmodeled_assessment(observations.outcome, data.trials[:-1])
        )
        outcomes[name] = _score_outcome(prediction, trial, observations)
    if has_progress_metrics(outcomes):  # a stored step is scored again, as after a correction
        outcomes = add_progress_metrics(outcomes, data)
    return Record(
        step=trial.number,
        trial=trial.number,
        time=trial.finished,
        state=trial.state,
        outcomes=outcomes,
    )


def _score_outcome(prediction: Prediction, trial: Trial, observations: Observations) -> Assessment:
    name = observations.outcome.name
    value = trial.values.get(name)
    metrics = MetricSet.from_assessment(prediction.assessment)
    metrics.set_value("observed", value, "the trial has no finite result")
    if prediction.assessment.source is not None:
        metrics.set_value(
            "acquisition_value", trial.acquisition_value, "the host did not record one"
        )
    assessment = add_best_value(metrics.apply_to(prediction.assessment), observations)
    if value is None:
        return set_forecast_unavailable(assessment, f"the trial ({trial.state}) has no result")
    if prediction.distribution is None:
        return set_forecast_unavailable(
            assessment, "no model that had not seen the trial could predict it"
        )
    variance = trial.variances.get(name, math.nan)
    known_variances = None if math.isnan(variance) else np.array([variance])
    scored = prediction.distribution.score_observations(np.array([value]), known_variances)
    return add_forecast_metrics(assessment, [trial.number], scored)


def _make_unmodeled_assessment(outcome: Outcome, trials: Sequence[Trial]) -> Assessment:
    result_count = sum(outcome.name in trial.values for trial in trials)
    reason = "no model covers it"
    if result_count < MIN_TRAINING_TRIALS:
        reason = f"a model needs {MIN_TRAINING_TRIALS} results and has {result_count}"
    return replace(make_empty_assessment("shadow", reason), n_train=result_count)


def _get_training_trials(models: ModelEvaluations) -> set[int]:
    return {number for model in models.values() for number in model.surrogate.data.trials.tolist()}
