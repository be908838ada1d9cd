"""Records the trials of a finished campaign as steps, as if each had just finished."""

import math
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gpmonitor.adapter import HostChangedError, NoGaussianProcessError
from gpmonitor.campaign import Campaign, Observations, Outcome, Trial
from gpmonitor.evaluation.holdout import HoldoutSet
from gpmonitor.evaluation.host import (
    fit_and_evaluate,
    make_step_evaluation,
    predict_trial,
    score_trial,
)
from gpmonitor.evaluation.model import ModelEvaluations
from gpmonitor.evaluation.review import ReviewContext
from gpmonitor.evaluation.step import CampaignData, StepEvaluation
from gpmonitor.past import Past, get_trials_known_at
from gpmonitor.tracking.recorder import StepRecorder
from gpmonitor.tracking.review import record_pending_trials
from gpmonitor.tracking.trials import make_trial_record

# From this many results on, a model is reused until their number has grown by the factor.
MODEL_REUSE_MIN_RESULTS = 150
REFIT_GROWTH_FACTOR = 1.1


class ReplayTracker:
    """Replays a `Past`. Exceptions propagate, because there is no running campaign to protect."""

    def __init__(
        self, past: Past, name: str | None, holdout: HoldoutSet | None, recorder: StepRecorder
    ) -> None:
        self._past = past
        self._holdout = holdout
        self._recorder = recorder
        campaign = past.campaign
        self._observations = {o.name: campaign.get_observations(o) for o in campaign.outcomes}
        # By trial, so that a step need not loop over the earlier trials.
        self._has_result = {
            name: np.array([name in t.values for t in campaign.trials])
            for name in self._observations
        }
        self._result_counts = np.cumsum([bool(t.values) for t in campaign.trials])
        self._training_times = np.array(
            [t.finished if t.has_training_data else math.nan for t in campaign.trials]
        )
        self._first_suggestion_time = min(past.suggested.values(), default=math.inf)
        self._models: ModelEvaluations = {}
        self._training_count: int | None = None
        # A random key, so that it never resumes a live campaign or an earlier audit.
        recorder.open_campaign(uuid.uuid4().hex, name or campaign.name, past.library)

    def replay_trial(self, index: int) -> None:
        """Record the step of the trial at `index`. Call it for each index in order."""
        campaign = self._truncate_campaign(index + 1)
        trial = campaign.trials[-1]
        models = self._select_model(campaign, trial)
        data = self._get_campaign_data(campaign)
        record = score_trial(trial, predict_trial(models, trial), data)
        self._recorder.record_step(
            replace(record, step=self._get_step(index)),
            # Without models, no chart data are stored: the final evaluation would replace them.
            StepEvaluation(record.outcomes, {}, data),
            lambda store: store.save_trials([make_trial_record(trial)]),
        )

    def finish_replay(self, notes: Sequence[str]) -> ReviewContext:
        """Store the pending trials and evaluate a model of all trials, with the audit's `notes`."""
        campaign = self._truncate_campaign(len(self._past.campaign.trials))
        fitter = self._past.last_fit or self._past.shadow
        models = fit_and_evaluate(fitter, campaign, campaign.trials, self._holdout)
        record_pending_trials(self._recorder.session, campaign, models)
        evaluation = make_step_evaluation(models, self._get_campaign_data(campaign))
        outcomes = {
            name: replace(a, description=a.description | {"audit": " ".join(notes)})
            for name, a in evaluation.outcomes.items()
        }
        self._recorder.record_final_evaluation(
            self._get_step(len(campaign.trials) - 1),
            campaign.trials[-1].finished,
            replace(evaluation, outcomes=outcomes),
        )
        return ReviewContext(models, evaluation.campaign, campaign)

    def _get_step(self, index: int) -> int:
        return index if self._past.numbers_steps else self._past.campaign.trials[index].number

    def _truncate_campaign(self, trial_count: int) -> Campaign:
        """Return the campaign as it was when `trial_count` trials had finished."""
        campaign = self._past.campaign
        trials = campaign.trials[:trial_count]
        parameters = self._past.parameters(trials) if self._past.parameters else campaign.parameters
        return replace(campaign, parameters=parameters, trials=trials)

    def _select_model(self, campaign: Campaign, trial: Trial) -> ModelEvaluations:
        """Return the GP that the host had, or would have had, when it suggested `trial`."""
        suggestion_time = self._past.suggested.get(trial.number)
        timestamp, earlier = suggestion_time or math.inf, campaign.trials[:-1]
        known_count = int(np.count_nonzero(self._training_times[: len(earlier)] <= timestamp))
        count = self._training_count
        is_reusable = known_count == count or (
            count is not None
            and count >= MODEL_REUSE_MIN_RESULTS
            and known_count < REFIT_GROWTH_FACTOR * count
        )
        if not is_reusable:
            fitter = (self._past.refit if suggestion_time else None) or self._past.shadow
            trials = get_trials_known_at(timestamp, earlier)
            self._models = fit_and_evaluate(fitter, campaign, trials, self._holdout)
            self._training_count = len(trials)
        return self._models

    def _get_campaign_data(self, campaign: Campaign) -> CampaignData:
        trials = campaign.trials
        observations = {o.name: self._get_observations(campaign, o) for o in campaign.outcomes}
        remaining_count = None
        if trials[-1].finished <= self._first_suggestion_time:
            with suppress(NoGaussianProcessError, HostChangedError):  # it has no start-up phase
                remaining_count = self._past.filling(int(self._result_counts[len(trials) - 1]))
        return CampaignData(
            self._past.library,
            observations,
            trials,
            self._past.remedies,
            remaining_count,
            all_parameters=campaign.all_parameters,
        )

    def _get_observations(self, campaign: Campaign, outcome: Outcome) -> Observations:
        """Slice the full table if possible, because tabulating at each step is quadratic."""
        observations = self._observations[outcome.name]
        # With known noise, whether the table has variances depends on its rows.
        if campaign.parameters != observations.parameters or campaign.trials[-1].variances:
            return campaign.get_observations(outcome)
        row_count = np.count_nonzero(self._has_result[outcome.name][: len(campaign.trials)])
        return observations.select_rows(slice(row_count))
