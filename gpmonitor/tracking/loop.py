"""Records a step for each model that a raw loop passes to `observe`."""

import time
import uuid
from dataclasses import replace
from functools import partial
from typing import Any

from gpmonitor.adapter import ModelAdapter
from gpmonitor.alerts.anomalies import suggest_control_trial_number
from gpmonitor.evaluation.model import ModelEvaluations
from gpmonitor.evaluation.raw_model import evaluate_raw_model, forecast_new_rows
from gpmonitor.evaluation.review import ReviewContext
from gpmonitor.evaluation.step import CampaignData, StepEvaluation
from gpmonitor.labels import Labels
from gpmonitor.records import Action, Record
from gpmonitor.storage.campaign_store import CampaignStore, Event
from gpmonitor.storage.fork import CommonHistory
from gpmonitor.storage.serialization import MetadataKey
from gpmonitor.tracking import subjects
from gpmonitor.tracking.loop_identity import (
    Checkpoint,
    Continuation,
    ObservedModel,
    is_new_loop,
    plan_continuation,
)
from gpmonitor.tracking.loop_repair import RowEdits
from gpmonitor.tracking.options import OptionValidator
from gpmonitor.tracking.recorder import StepRecorder
from gpmonitor.tracking.trials import RowTable

DEFAULT_NAME = "loop"


class LoopTracker:
    """Tracks a raw loop. Each model is scored on the new rows of the next one."""

    def __init__(
        self, name: str | None, labels: Labels, validator: OptionValidator, recorder: StepRecorder
    ) -> None:
        self._name = name or DEFAULT_NAME
        self._is_named = name is not None
        self._labels = labels
        self._validator = validator
        self._recorder = recorder
        self._session = recorder.session
        self._errors = recorder.errors
        # None while a campaign is being opened, so that an interrupted call is repeated.
        self._next_step: int | None = None
        self._checkpoint: Checkpoint | None = None
        self._previous_models: ModelEvaluations = {}
        self.review_context: ReviewContext | None = None
        self._data: CampaignData | None = None
        self._saved_rows: tuple[CampaignStore, RowTable] | None = None

    def observe_model(self, adapter: ModelAdapter, metrics: object = None) -> None:
        """Record one step. `metrics` is the argument of `Monitor.observe`."""
        evaluation = evaluate_raw_model(adapter, self._labels, self._validator.holdout)
        self.review_context = ReviewContext(evaluation.models, evaluation.campaign)
        descriptions = {name: a.description for name, a in evaluation.outcomes.items()}
        model = ObservedModel(evaluation.campaign.observations, adapter.state(), descriptions)
        step = self._next_step
        self._next_step = None
        if step is None or self._is_new_loop(model):
            step = self._open_campaign(adapter, model)
        if previous := self._checkpoint:
            data = {name: previous.restore_rounding(name, d) for name, d in model.data.items()}
            model = replace(model, data=data)
            evaluation = replace(
                evaluation, campaign=replace(evaluation.campaign, observations=data)
            )
        with self._errors.capture_errors(subjects.OPTIONS, step):
            self._validator.check_data(evaluation.campaign)
        while True:
            checkpoint = Checkpoint.create(step, model, self._checkpoint)
            self._next_step = step
            edits = RowEdits.compute(self._checkpoint, model) if self._checkpoint else None
            if self._record_step(checkpoint, evaluation, metrics, edits):
                break
            self._next_step = None
            step = self._resolve_conflict(adapter, model, step)
        self._checkpoint = checkpoint
        self._previous_models = evaluation.models
        self._data = evaluation.campaign
        self._next_step = step + 1

    def find_control_params(self) -> dict[str, Any] | None:
        """Return the inputs of the row that should be repeated now, if any."""
        if self._data is None or (number := suggest_control_trial_number(self._data)) is None:
            return None
        table = RowTable.from_observations(self._data.observations)
        (record,) = table.make_records([table.numbers.tolist().index(number)])
        return dict(record.params)

    def _is_new_loop(self, model: ObservedModel) -> bool:
        if self._checkpoint is None or not is_new_loop(self._checkpoint, model):
            return False
        edits = RowEdits.compute(self._checkpoint, model)
        return edits is None or not self._session.read_store(edits.is_repair)

    def _record_step(
        self,
        checkpoint: Checkpoint,
        evaluation: StepEvaluation,
        metrics: object,
        edits: RowEdits | None,
    ) -> bool:
        """Score the new rows and store the step. Return False if another monitor stored it."""
        data = evaluation.campaign.observations
        outcomes = {
            name: forecast_new_rows(assessment, data[name], self._previous_models.get(name))
            for name, assessment in evaluation.outcomes.items()
        }
        last_trial = max(int(observations.trials[-1]) for observations in data.values())
        record = Record(step=checkpoint.step, trial=last_trial, time=time.time(), outcomes=outcomes)
        rows = RowTable.from_observations(data)
        previous_store, previous_rows = self._saved_rows or (None, None)
        self._saved_rows = None  # unknown until the transaction has committed
        written_stores = []
        actions: list[Action] = []
        # The first step of a fork has no checkpoint: its rows differ because it is another run.
        if edits and self._session.read_store(_load_checkpoint):
            actions = self._session.read_store(partial(edits.make_actions, step=checkpoint.step))

        def save_model(store: CampaignStore) -> None:
            for action in actions:
                store.append_event("action", action)
            store.set_metadata(MetadataKey.LOOP_CHECKPOINT, checkpoint.to_json())
            rows.save_changes(store, previous_rows if store is previous_store else None)
            written_stores.append(store)

        evaluation = replace(evaluation, outcomes=outcomes)
        if not self._recorder.record_step(record, evaluation, save_model, metrics):
            return False
        self._saved_rows = (written_stores[-1], rows)
        if actions:
            self._recorder.dispatcher.reset_stop_state(self._session.get_unacknowledged_alerts())
        return True

    def _open_campaign(self, adapter: ModelAdapter, model: ObservedModel) -> int:
        """Resume or fork the closest campaign of this name, or create one. Return the next step."""

        def make_plan(store: CampaignStore) -> tuple[Continuation, Checkpoint] | None:
            if (checkpoint := _load_checkpoint(store)) is None:
                return None
            status = self._session.writer.get_last_status(store)
            edits = RowEdits.compute(checkpoint, model) if status != "open" else None
            is_repair = edits is not None and edits.is_repair(store)
            continuation = plan_continuation(
                checkpoint, model, status, is_named=self._is_named, is_repair=is_repair
            )
            return (continuation, checkpoint) if continuation else None

        plans = self._session.failover.find_campaigns(self._name, adapter.library, make_plan, None)
        self._previous_models = {}
        if not plans:
            self._recorder.open_campaign(uuid.uuid4().hex, self._name, adapter.library)
            self._checkpoint = None
            return 0
        key = max(plans, key=lambda key: plans[key][0].rank)
        continuation, checkpoint = plans[key]
        if continuation.can_resume:
            return self._resume_campaign(adapter, key, checkpoint)
        self._checkpoint = checkpoint
        return self._fork_campaign(adapter, key, continuation.common_step_count)

    def _resolve_conflict(self, adapter: ModelAdapter, model: ObservedModel, step: int) -> int:
        """Continue after the monitor that stored `step`, or fork. Return the next step."""
        key, checkpoint = self._session.read_store(
            lambda store: (store.key, _load_checkpoint(store))
        )
        if checkpoint and checkpoint.step >= step:
            continuation = plan_continuation(checkpoint, model, "open", is_named=self._is_named)
            if continuation and continuation.can_resume:
                return self._resume_campaign(adapter, key, checkpoint)
        return self._fork_campaign(adapter, key, step)

    def _resume_campaign(self, adapter: ModelAdapter, key: str, checkpoint: Checkpoint) -> int:
        self._recorder.open_campaign(key, self._name, adapter.library)
        self._checkpoint = checkpoint
        self._previous_models = {}
        with self._errors.capture_errors(subjects.PREVIOUS_MODEL):
            if restored := adapter.restore(checkpoint.state):
                self._previous_models = evaluate_raw_model(restored, self._labels, None).models
        return checkpoint.step + 1

    def _fork_campaign(self, adapter: ModelAdapter, parent_key: str, step_count: int) -> int:
        def is_common(event: Event) -> bool:
            return isinstance(event.body, Record) and event.body.step < step_count

        find_campaigns = partial(self._session.failover.find_campaigns, self._name, adapter.library)
        histories = find_campaigns(
            lambda store: CommonHistory.extract(store, is_common, {}), [parent_key]
        )
        self._recorder.open_campaign(
            uuid.uuid4().hex, self._name, adapter.library, histories.get(parent_key)
        )
        return step_count


def _load_checkpoint(store: CampaignStore) -> Checkpoint | None:
    stored = store.get_metadata(MetadataKey.LOOP_CHECKPOINT)
    return Checkpoint.from_json(stored) if stored else None
