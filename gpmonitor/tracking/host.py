"""Records a step for each finished trial of a host, such as an Optuna study or an Ax client."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from typing import Any

from gpmonitor.adapter import HostAdapter, Listener, NoGaussianProcessError
from gpmonitor.alerts.rules.model_ready import get_startup_trial_count
from gpmonitor.campaign import Campaign, Observations, Trial, find_best_trial
from gpmonitor.evaluation.host import (
    ModelSelector,
    Prediction,
    get_trials_up_to,
    make_step_evaluation,
    predict_trial,
    score_trial,
)
from gpmonitor.evaluation.model import ModelEvaluations, make_empty_assessment
from gpmonitor.evaluation.step import CampaignData, StepEvaluation
from gpmonitor.records import Action, Assessment, Record
from gpmonitor.storage.campaign_store import CampaignStore, extract_observed_values, has_no_model
from gpmonitor.tracking import subjects
from gpmonitor.tracking.campaign_key import (
    MAX_STEPS_LOST_IN_CRASH,
    compare_history,
    contains_records,
    is_same_time,
    open_campaign,
    values_match,
)
from gpmonitor.tracking.controls import find_control_trial, is_control_blocked
from gpmonitor.tracking.host_errors import wrap_host_errors
from gpmonitor.tracking.options import OptionValidator
from gpmonitor.tracking.proposals import delete_proposal, load_forecasts
from gpmonitor.tracking.recorder import StepRecorder
from gpmonitor.tracking.repair import ValuesByTrial, get_results, make_repair_actions
from gpmonitor.tracking.review import record_pending_trials, record_suggestion
from gpmonitor.tracking.trials import make_trial_record, save_pending_trials, synchronize_trials

# Limits memory: a model holds an n x n matrix, and is otherwise cached until its trial finishes
# in this process, which may never happen.
MAX_CACHED_PROPOSAL_MODELS = 16


class HostTracker:
    """Tracks one host. It queries the journal for past steps, so its memory use is constant."""

    def __init__(
        self,
        adapter: HostAdapter,
        name: str | None,
        validator: OptionValidator,
        recorder: StepRecorder,
    ) -> None:
        self.adapter = adapter
        self._name = name
        self._validator = validator
        self._recorder = recorder
        self._session = recorder.session
        self._errors = recorder.errors
        self._selector = ModelSelector(adapter, validator.holdout)
        self._is_open = False
        self._is_space_filling = True
        # Trials that finished in this process and have no step yet. If Ctrl-C interrupts their
        # evaluation, the next call records them.
        self._unrecorded_numbers: set[int] = set()
        # The checksum of the trials that matched the journal at the last comparison.
        self._verified_checksum = _compute_checksum(())
        self._replaced_adapters: list[HostAdapter] = []
        self._proposal_models: dict[int, ModelEvaluations] = {}

    def ensure_open(self, campaign: Campaign) -> None:
        """Find the campaign in the journal, and record the trials that finished unmonitored."""
        self._fork_if_diverged(campaign)
        if campaign.started is not None and not self._is_open:
            name = self._name or campaign.name
            open_campaign(self._recorder, self.adapter, name, campaign.started)
            self._backfill_missing_trials(campaign)
            self._is_open = True

    def handle_proposed(self, number: int, params: Mapping[str, Any]) -> None:
        """Store the forecast of a suggested trial, because another process may get its result."""
        campaign = self.adapter.campaign()
        self.ensure_open(campaign)
        with self._errors.capture_errors(subjects.MODEL):
            models = self._selector.evaluate_host_model(campaign) if self._is_open else {}
            if self._is_open:
                record_suggestion(self._recorder, self.adapter, campaign, number, params, models)
            if not models:
                return
            self._proposal_models[number] = models
            if len(self._proposal_models) > MAX_CACHED_PROPOSAL_MODELS:
                del self._proposal_models[next(iter(self._proposal_models))]
            self._errors.report_journal_status()

    def handle_finished(self, numbers: Collection[int] | None) -> None:
        """Record the trials in `numbers`. With None, any trial may have finished or changed."""
        self._unrecorded_numbers.update(numbers or ())
        campaign = self.adapter.campaign()
        if numbers is None and not self._is_open:
            self._unrecorded_numbers.update(trial.number for trial in campaign.trials)
        self.ensure_open(campaign)
        self._record_finished_trials(campaign)
        if numbers is None and self._is_open:
            verified_count = self._verified_checksum[0]
            if _compute_checksum(campaign.trials[:verified_count]) == self._verified_checksum:
                candidates = campaign.trials[verified_count:]
            else:
                candidates = self._find_changed_trials(campaign)
                candidates = self._revise_outdated_steps(campaign, candidates)
            for trial in candidates:
                self._process_trial(campaign, trial)
            self._verified_checksum = _compute_checksum(campaign.trials)

    def handle_callback(self, number: int) -> None:
        """Record a finished trial, or process the step that another monitor stored for it."""

        def get_data() -> CampaignData:
            campaign = self.adapter.campaign()
            return self._selector.get_campaign_data(campaign, campaign.trials)

        self.handle_finished([number])
        self._recorder.process_external_step(number, get_data)

    def update_startup_trials(self) -> None:
        """Set the number of space-filling trials to the one that `model_ready` advises."""
        if not self._is_space_filling:
            return
        campaign = self.adapter.campaign()
        observations = [campaign.get_observations(outcome) for outcome in campaign.outcomes]
        with suppress(NoGaussianProcessError):  # the `no_gp` alert reports it
            self._is_space_filling = self.adapter.fill_until(get_startup_trial_count(observations))

    def start_control_trial(self, start_repeat: Callable[[Trial], None]) -> None:
        """Pass the trial that should be repeated now, if any, to `start_repeat`."""
        finished_count = len(self.adapter.campaign().trials)
        if not self._is_open or (trial := find_control_trial(self.adapter)) is None:
            return

        @wrap_host_errors()
        def start_if_current(store: CampaignStore) -> None:
            campaign = self.adapter.campaign()
            if len(campaign.trials) == finished_count and not is_control_blocked(campaign):
                start_repeat(trial)

        self._session.write_store(start_if_current)  # the write lock excludes other workers

    def synchronize_steps(self) -> None:
        """Record every trial that the journal lacks, or has with other results."""
        campaign = self.adapter.campaign()
        self.ensure_open(campaign)
        if self._is_open:
            self._record_finished_trials(campaign)
            self._backfill_missing_trials(campaign)

    def replace_adapter(self, adapter: HostAdapter, original_listener: Listener | None) -> None:
        """Continue with a repaired copy of the host, and end the loop of the original.

        `original_listener` receives the events of the original until `close`.
        """
        self.adapter.detach()
        self.adapter.stop()
        if original_listener is not None:
            self.adapter.attach(original_listener)
            self._replaced_adapters.append(self.adapter)
        self.adapter = adapter
        self._selector = ModelSelector(adapter, self._validator.holdout)

    def handle_repair(self, original: ValuesByTrial, note: str) -> None:
        """Record that the user has excluded or corrected the trials that had `original` values."""
        campaign = self.adapter.campaign()
        current = get_results(campaign, original)
        actions = make_repair_actions(original, current, campaign.trials[-1].number, note)
        self._revise_steps(campaign, [t for t in campaign.trials if t.number in original], actions)

    def close(self) -> None:
        """Detach, record any missing steps, and evaluate a model that includes the last trial."""
        for adapter in (self.adapter, *self._replaced_adapters):
            adapter.detach()
        campaign = self.adapter.campaign()
        if self._has_diverged(campaign) and self._is_fully_recorded(campaign):
            return  # an outdated copy with no trial of its own is not a branch
        self.ensure_open(campaign)
        if not self._is_open:
            return
        self._record_finished_trials(campaign)
        self._backfill_missing_trials(campaign)
        if any(trial.values for trial in campaign.trials):
            with self._errors.capture_errors(subjects.MODEL):
                self.adapter.fitted(campaign)  # raises again, so that an open `no_gp` stays open
                self._recorder.record_final_evaluation(*self._evaluate_all_trials(campaign))

    def _evaluate_all_trials(self, campaign: Campaign) -> tuple[int, float, StepEvaluation]:
        """Return the last step, its time, and the evaluation of a model of all trials."""
        models = self._selector.evaluate_shadow_model(campaign, campaign.trials)
        data = self._selector.get_campaign_data(campaign, campaign.trials)
        record_pending_trials(self._session, campaign, models)
        last_trial = campaign.trials[-1]
        return last_trial.number, last_trial.finished, make_step_evaluation(models, data)

    def _record_finished_trials(self, campaign: Campaign) -> None:
        numbers = self._unrecorded_numbers
        newest_first = (trial for trial in reversed(campaign.trials) if trial.number in numbers)
        for trial in reversed(list(islice(newest_first, len(numbers)))):
            self._process_trial(campaign, trial)
        numbers.clear()

    def _process_trial(self, campaign: Campaign, trial: Trial) -> None:
        """Record a new step for `trial`, or revise its step if the trial has changed."""
        with self._errors.capture_errors(subjects.TRIAL, trial.number):
            stored = self._get_record(trial)
            if self._fork_if_diverged(campaign):  # after the read, so that `stored` is verified
                stored = self._get_record(trial)
            if stored is None or (
                has_no_model(stored) and trial.number in self._unrecorded_numbers
            ):
                self._record_step(campaign, trial)
            elif _is_record_outdated(stored, campaign, trial):
                self._revise_outdated_steps(campaign, [trial])

    def _record_step(self, campaign: Campaign, trial: Trial) -> None:
        """Select and evaluate the trial's model, score the trial, and pass it to the recorder."""
        with self._errors.capture_errors(subjects.OPTIONS):
            self._validator.check_campaign(campaign.parameters, campaign.outcomes)
        models, predictions = self._select_and_predict(campaign, trial)
        data = self._selector.get_campaign_data(campaign, get_trials_up_to(campaign, trial))
        record = score_trial(trial, predictions, data)
        self._commit_step(campaign, record, StepEvaluation(record.outcomes, models, data))
        self._errors.report_status(subjects.ORIGINAL_HOST, None)

    def _select_and_predict(
        self, campaign: Campaign, trial: Trial
    ) -> tuple[ModelEvaluations, dict[str, Prediction]]:
        """Return the out-of-sample models of `trial`, if in memory, and their predictions."""
        models = self._proposal_models.pop(trial.number, {})
        forecasts = self._load_forecasts(trial)
        if forecasts is not None:
            predictions = {name: Prediction.from_stored(a) for name, a in forecasts.items()}
            if models and trial.progressions:  # the stored forecast is for the final progression
                with self._errors.capture_errors(subjects.MODEL):
                    predictions = predict_trial(models, trial)
            return models, predictions
        with self._errors.capture_errors(subjects.MODEL):
            models = self._selector.get_model_excluding(campaign, trial)
            return models, predict_trial(models, trial)
        return {}, _make_empty_predictions(campaign, "the model could not be read: see the alerts")

    def _commit_step(self, campaign: Campaign, record: Record, evaluation: StepEvaluation) -> None:
        trial = evaluation.campaign.trials[-1]

        def save_trial(store: CampaignStore) -> None:
            delete_proposal(store, trial)
            store.save_trials([make_trial_record(trial)])
            save_pending_trials(store, campaign.pending)

        # The monitor that stored this step first may be a worker of this study, or of a copy.
        while not self._recorder.record_step(record, evaluation, save_trial):
            if not self._fork_if_diverged(campaign):
                break

    def _revise_outdated_steps(self, campaign: Campaign, trials: Sequence[Trial]) -> list[Trial]:
        """Revise the steps of the `trials` that the host has changed, and return the others."""
        numbers: set[int] = set()
        with self._errors.capture_errors(subjects.REPAIR):
            numbers = set(self._find_outdated_steps(campaign, trials))
            if numbers:
                campaign = self.adapter.campaign()  # a callback may have repaired the host since
                self._fork_if_diverged(campaign)
                current = [trial for trial in campaign.trials if trial.number in numbers]
                self._record_host_corrections(campaign, current)
        return [trial for trial in trials if trial.number not in numbers]

    def _find_outdated_steps(
        self, campaign: Campaign, trials: Sequence[Trial]
    ) -> dict[int, Record]:
        return {
            trial.number: stored
            for trial in trials
            if (stored := self._get_record(trial)) and _is_record_outdated(stored, campaign, trial)
        }

    def _record_host_corrections(self, campaign: Campaign, trials: Sequence[Trial]) -> None:
        stored = self._find_outdated_steps(campaign, trials)
        if outdated := [trial for trial in trials if trial.number in stored]:
            original = {
                t.number: extract_observed_values(stored[t.number])
                for t in outdated
                # With another time and a result, the trial ran again.
                if is_same_time(stored[t.number].time, t.finished) or not t.values
            }
            current = get_results(campaign, original)
            actions = make_repair_actions(original, current, campaign.trials[-1].number)
            self._revise_steps(campaign, outdated, actions)

    def _revise_steps(
        self, campaign: Campaign, trials: Sequence[Trial], actions: Sequence[Action]
    ) -> None:
        """Store the revised steps with `actions`, and evaluate the repaired data at once."""

        def save_related(store: CampaignStore) -> None:
            store.save_trials(map(make_trial_record, trials))
            for action in actions:
                store.append_event("action", action)

        records = [
            self._rescore_step(campaign, trial, stored)
            for trial in trials
            if (stored := self._get_record(trial))
        ]
        self._recorder.revise_steps(records, save_related)
        if actions or not all(map(has_no_model, records)):
            with self._errors.capture_errors(subjects.MODEL):
                self._selector.discard_models(campaign)
                self._recorder.record_reevaluation(*self._evaluate_all_trials(campaign))

    def _rescore_step(self, campaign: Campaign, trial: Trial, stored: Record) -> Record:
        """Score the original forecast against the trial's new values."""
        data = self._selector.get_campaign_data(campaign, get_trials_up_to(campaign, trial))
        predictions = _make_empty_predictions(campaign, "the outcome was added after the trial")
        predictions |= {name: Prediction.from_stored(a) for name, a in stored.outcomes.items()}
        is_rerun = not is_same_time(stored.time, trial.finished)
        if is_rerun and not has_no_model(stored):
            # The host lost the trial in a crash and ran it again, perhaps at another point.
            _, predictions = self._select_and_predict(campaign, trial)
        record = score_trial(trial, predictions, data)
        # Ax's SQL storage drops the fraction of the time.
        return record if is_rerun else replace(record, time=stored.time)

    def _backfill_missing_trials(self, campaign: Campaign) -> None:
        """Record the trials that finished or changed while no monitor was attached.

        They get no shadow model, because another machine may have monitored them. The rules are
        evaluated on the few that a crash can leave. Alerts about a longer gap would be stale.
        """
        changed_trials = [
            trial
            for trial in self._find_changed_trials(campaign)
            if trial.number not in self._unrecorded_numbers
        ]
        missing_trials = [trial for trial in changed_trials if self._get_record(trial) is None]
        unmonitored_numbers = {t.number for t in missing_trials if not self._load_forecasts(t)}
        final_gap = self._find_final_gap(campaign, {trial.number for trial in missing_trials})
        records = {r.step: r for r in _make_result_only_records(campaign, unmonitored_numbers)}
        self._recorder.backfill_steps(
            [record for step, record in records.items() if step not in final_gap],
            partial(_synchronize_campaign, campaign),
        )
        for trial in self._revise_outdated_steps(campaign, changed_trials):
            if trial.number not in records:
                self._process_trial(campaign, trial)
            elif trial.number in final_gap:
                record = records[trial.number]
                data = self._selector.get_campaign_data(campaign, get_trials_up_to(campaign, trial))
                self._commit_step(campaign, record, StepEvaluation(record.outcomes, {}, data))
        self._verified_checksum = _compute_checksum(campaign.trials)

    def _find_final_gap(self, campaign: Campaign, missing_numbers: Collection[int]) -> set[int]:
        """Return the missing trials at the end of the campaign, if a crash can explain them."""
        newest_first = (
            trial.number
            for trial in reversed(campaign.trials)
            if trial.number not in self._unrecorded_numbers
        )
        gap = set(takewhile(missing_numbers.__contains__, newest_first))
        return gap if len(gap) <= MAX_STEPS_LOST_IN_CRASH else set()

    def _find_changed_trials(self, campaign: Campaign) -> list[Trial]:
        """Return the trials that the journal lacks, or has with other results."""
        stored_values = self._session.read_store(CampaignStore.get_observed_values)
        return [t for t in campaign.trials if not values_match(stored_values.get(t.number), t)]

    def _fork_if_diverged(self, campaign: Campaign) -> bool:
        """Move to another branch if the histories have diverged, and return whether they have."""
        if campaign.started is None or not self._has_diverged(campaign):
            return False
        name = self._name or campaign.name
        self._is_open = False  # so that `ensure_open` opens a campaign if Ctrl-C interrupts this
        open_campaign(self._recorder, self.adapter, name, campaign.started, diverged=True)
        self._session.write_store(partial(_synchronize_campaign, campaign))
        self._is_open = True
        return True

    def _has_diverged(self, campaign: Campaign) -> bool:
        """Return whether another monitor has stored a trial or correction that this host lacks."""

        def is_in_host(records: Collection[Record]) -> bool:
            # Another worker may have finished its trial since `campaign` was read.
            return contains_records(campaign, records) or contains_records(
                self.adapter.campaign(), records
            )

        return self._is_open and not self._recorder.verify_foreign_steps(is_in_host)

    def _is_fully_recorded(self, campaign: Campaign) -> bool:
        compare = partial(compare_history, self._session.writer, self.adapter)
        return self._session.read_store(compare).common_count == len(campaign.trials)

    def _get_record(self, trial: Trial) -> Record | None:
        return self._session.read_store(lambda store: store.get_record(trial.number))

    def _load_forecasts(self, trial: Trial) -> dict[str, Assessment] | None:
        return self._session.read_store(lambda store: load_forecasts(store, trial))


def _synchronize_campaign(campaign: Campaign, store: CampaignStore) -> None:
    synchronize_trials(store, campaign.trials, campaign.pending)


def _make_empty_predictions(campaign: Campaign, reason: str) -> dict[str, Prediction]:
    prediction = Prediction(make_empty_assessment(None, reason))
    return {outcome.name: prediction for outcome in campaign.outcomes}


def _make_result_only_records(campaign: Campaign, numbers: Collection[int]) -> Iterator[Record]:
    """Yield the records of `numbers` in one pass: of the earlier trials, only the best matter."""
    if not numbers:
        return
    reason = "the trial finished while the monitor was not attached"
    predictions = _make_empty_predictions(campaign, reason)
    best_trials: dict[str, Trial] = {}
    for trial in campaign.trials:
        for outcome in campaign.outcomes:
            if best := find_best_trial(outcome, [best_trials.get(outcome.name, trial), trial]):
                best_trials[outcome.name] = best
        if trial.number in numbers:
            observations = {
                outcome.name: Observations.from_trials(outcome, (), best_trials.values())
                for outcome in campaign.outcomes
            }
            yield score_trial(trial, predictions, CampaignData("", observations))


def _compute_checksum(trials: Sequence[Trial]) -> tuple[int, int]:
    """Return the number of trials and a hash of their values."""
    return len(trials), hash(tuple((trial.number, str(trial.values)) for trial in trials))


def _is_record_outdated(record: Record, campaign: Campaign, trial: Trial) -> bool:
    """Return whether `trial` ran again or was corrected. A renamed outcome is not a correction."""
    stored_values = extract_observed_values(record)
    has_same_outcomes = stored_values.keys() <= {outcome.name for outcome in campaign.outcomes}
    is_corrected = has_same_outcomes and not values_match(stored_values, trial)
    return is_corrected or not is_same_time(record.time, trial.finished)
