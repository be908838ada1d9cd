"""Evaluates the rules on each step, stores it, and dispatches its alerts."""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

lazy from pandas import DataFrame

from gpmonitor.alerts.acknowledgement import renotify_on_new_evidence
from gpmonitor.alerts.custom_metrics import compute_custom_metrics, validate_metric_values
from gpmonitor.alerts.engine import (
    RuleEvaluation,
    evaluate_rules_dry_run,
    resolve_alert,
    run_rules,
    run_user_rules,
)
from gpmonitor.alerts.policy import AlertPolicy
from gpmonitor.evaluation.model import ModelEvaluations
from gpmonitor.evaluation.progress import add_progress_metrics
from gpmonitor.evaluation.step import CampaignData, StepEvaluation
from gpmonitor.history import make_history_frame
from gpmonitor.metrics.forecasts import add_rolling_metrics
from gpmonitor.records import Action, Alert, AlertKey, Assessment, Record, get_open_alerts
from gpmonitor.report.diagnosis import Diagnosis
from gpmonitor.sinks.manager import DeliveryManager
from gpmonitor.storage.alert_updates import save_alert_updates
from gpmonitor.storage.campaign_store import CampaignStore, has_no_model
from gpmonitor.storage.event_cache import RecentEventCache
from gpmonitor.storage.fork import CommonHistory
from gpmonitor.storage.snapshot import refresh_surfaces, save_snapshot
from gpmonitor.tracking import subjects
from gpmonitor.tracking.dispatcher import AlertCallback, AlertDispatcher
from gpmonitor.tracking.error_handler import ErrorHandler
from gpmonitor.tracking.session import StoreSession
from gpmonitor.utils.redaction import format_exception

# After this many conflicts with other workers, the rules run under the write lock.
MAX_UNLOCKED_ATTEMPTS = 3
MAX_CACHED_STEP_NUMBERS = 256

StoreUpdate = Callable[[CampaignStore], None]


@dataclass(frozen=True)
class _StepInputs:
    """The stored state that the rules of one step depend on."""

    store: CampaignStore
    sequence: int
    existing: Record | None
    is_foreign: bool  # another monitor stored `existing`, and it has not been verified
    past: list[Record]
    alerts: list[Alert]
    acknowledgements: Mapping[AlertKey, Action]

    @classmethod
    def from_cache(cls, cache: RecentEventCache, step: int | None) -> _StepInputs:
        store = cache.store
        past = [record for record in cache.get_recent_records() if record.step != step]
        return cls(
            store=store,
            sequence=store.get_last_sequence(),
            existing=None if step is None else store.get_record(step),
            is_foreign=step in cache.foreign_steps,
            past=past,
            alerts=cache.alerts,
            acknowledgements=dict(cache.acknowledgements),
        )

    def is_current(self, store: CampaignStore) -> bool:
        return store is self.store and store.get_last_sequence() == self.sequence


class StepRecorder:
    """Records the steps of one monitor.

    Attributes:
        session: Access to the journal.
        dispatcher: The logger, the callbacks and `stop_on`.
        errors: Converts exceptions to alerts.
        delivery: Sends the journal to MLflow and to notification URLs.
        latest: The diagnosis of the last step or final evaluation.
    """

    def __init__(
        self,
        path: Path,
        policy: AlertPolicy,
        callbacks: Sequence[AlertCallback],
        delivery: DeliveryManager,
    ) -> None:
        self._policy = policy
        self.session = StoreSession(path, policy.history_length)
        self.dispatcher = AlertDispatcher(policy, callbacks)
        self.errors = ErrorHandler(policy, self.session, self.dispatcher)
        self.delivery = delivery
        self.latest: Diagnosis | None = None
        self._has_written_step = False
        self._refresh_surfaces: StoreUpdate | None = None
        self._recorded_steps: deque[int] = deque(maxlen=MAX_CACHED_STEP_NUMBERS)
        self._applied_acknowledgements: Mapping[AlertKey, Action] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_refresh_surfaces": None}  # Its models hold the host's closures.

    @property
    def policy(self) -> AlertPolicy:
        return self._policy

    def read_store[T](self, operation: Callable[[CampaignStore], T]) -> T:
        """Apply `operation` to the store, without storing or dispatching any alert."""
        return self.session.read_store(operation)

    def open_campaign(
        self, key: str, name: str, library: str, history: CommonHistory | None = None
    ) -> None:
        """Create or resume a campaign. A fork starts with `history`."""
        self._mark_finished()
        self.session.failover.open_campaign(key, name, library, history)
        self._recorded_steps.clear()
        self._refresh_surfaces = None
        self.errors.reset_state()
        self.ensure_delivery()
        resolutions = [
            resolve_alert(alert, None, "The rule is no longer in use.")
            for alert in self.session.get_open_alerts()
            if self._is_retired(alert)
        ]
        self.errors.dispatch_alerts(self.session.save_alerts(resolutions))
        self.dispatcher.reset_stop_state(self.session.get_unacknowledged_alerts())
        self.latest = None
        if record := self.read_store(CampaignStore.get_latest_evaluation):
            self._update_latest(record.outcomes, {})

    def record_step(
        self,
        record: Record,
        evaluation: StepEvaluation,
        save_related: StoreUpdate,
        observed_metrics: object = None,
    ) -> bool:
        """Evaluate the rules on a scored step, store it, and dispatch its alerts.

        Args:
            record: The scored step, without verdicts.
            evaluation: Its models and data.
            save_related: Writes the tracker's own data, in the step's transaction.
            observed_metrics: The `metrics` argument of `Monitor.observe`.

        Returns:
            False if another monitor has already stored the step.
        """
        self.errors.step = record.step
        self.session.failover.try_restore_primary()
        record = self._add_observed_metrics(record, observed_metrics)

        def write_events(result: RuleEvaluation, store: CampaignStore) -> None:
            self._append_step(store, replace(record, outcomes=result.outcomes))
            _save_alerts(store, record.step, result)
            save_snapshot(store, record.step, evaluation)
            save_related(store)

        evaluate_rules = partial(self._evaluate_step, record, evaluation.campaign)
        inputs, result = self._evaluate_and_write(record.step, evaluate_rules, write_events)
        self._recorded_steps.append(record.step)
        if evaluation.models:
            self._refresh_surfaces = partial(
                refresh_surfaces, step=record.step, models=evaluation.models
            )
        self.apply_acknowledgements()
        if result is not None:
            self._update_latest(
                result.outcomes, evaluation.models, result.refreshed_alerts, evaluation.campaign
            )
            self.errors.dispatch_alerts(result.transitions)
            self.errors.report_errors(result.errors)
        elif inputs.existing is not None:
            self._update_latest(
                inputs.existing.outcomes, evaluation.models, (), evaluation.campaign
            )
        # Another worker's alert counts too.
        self.dispatcher.should_stop |= self.dispatcher.has_stop_alert(
            self.session.get_unacknowledged_alerts()
        )
        if evaluation.models:
            self.errors.confirm_host_compatible()
        self.ensure_delivery()
        return result is not None

    def process_external_step(self, step: int, get_data: Callable[[], CampaignData]) -> None:
        """Apply this monitor's own rules and callbacks to a step that another monitor stored."""
        if not self.session.is_open or step in self._recorded_steps:
            return
        record, past, alerts = self.session.read_cache(
            lambda cache: (
                cache.store.get_record(step),
                cache.get_recent_records(step),
                cache.alerts,
            )
        )
        self.errors.dispatch_alerts([alert for alert in alerts if alert.step == step], log=False)
        if record is None:
            return
        if self._policy.user_rules:
            make_history = partial(self._make_history, record)
            result = run_user_rules(
                self._policy.user_rules, record, past, alerts, make_history, get_data()
            )
            self.errors.dispatch_alerts(self.session.save_alerts(result.transitions))
            self.errors.report_errors(result.errors)
        self._update_latest(record.outcomes, {})

    def backfill_steps(self, records: Sequence[Record], save_related: StoreUpdate) -> None:
        """Store result-only steps, except those that another worker has stored."""

        def write_events(store: CampaignStore) -> None:
            for record in records:
                if store.get_first_sequence(record.step) is None:
                    self._append_step(store, record)
            save_related(store)

        self.session.write_store(write_events)

    def revise_steps(self, records: Sequence[Record], save_related: StoreUpdate) -> None:
        """Replace corrected steps in one transaction. Each keeps the verdicts of its time."""

        def write_events(cache: RecentEventCache) -> None:
            revised = {record.step: record for record in records}
            for record in records:
                recent = [revised.get(r.step, r) for r in cache.get_recent_records(record.step)]
                past = [r for r in recent if r.time <= record.time]
                outcomes = _add_rolling_metrics(record.outcomes, past)
                original = (cache.store.get_record(record.step) or record).outcomes
                for name in outcomes.keys() & original.keys():
                    old = original[name]
                    outcomes[name] = replace(outcomes[name], verdict=old.verdict, reason=old.reason)
                self._append_step(cache.store, replace(record, outcomes=outcomes))
            save_related(cache.store)

        self.session.run_transaction(write_events)
        self.ensure_delivery()

    def record_reevaluation(self, step: int, time: float, evaluation: StepEvaluation) -> None:
        """Run the rules on repaired data. It adds no step: its transitions belong to `step`."""

        def evaluate_rules(inputs: _StepInputs) -> RuleEvaluation:
            data, past = evaluation.campaign, inputs.past
            outcomes = _add_rolling_metrics(evaluation.outcomes, past)
            outcomes = add_progress_metrics(outcomes, data, past)
            # The user's rules count steps, so they fire only at a step.
            rules = [rule for rule in self._policy.rules if not rule.is_user_defined]
            result = run_rules(rules, None, outcomes, data, past, inputs.alerts)
            result = renotify_on_new_evidence(result, inputs.acknowledgements, step)
            return replace(result, transitions=[replace(a, step=step) for a in result.transitions])

        def write_events(result: RuleEvaluation, store: CampaignStore) -> None:
            _save_alerts(store, step, result)
            record = Record(step=step, trial=step, time=time, outcomes=result.outcomes)
            store.append_event("closing", record)
            findings = get_open_alerts([*result.open_alerts, *result.transitions])
            save_snapshot(store, None, replace(evaluation, outcomes=result.outcomes), findings)

        resolutions = self._resolve_user_alerts(step, time, evaluation)
        _, result = self._evaluate_and_write(None, evaluate_rules, write_events)
        assert result is not None
        self._update_latest(
            result.outcomes, evaluation.models, result.refreshed_alerts, evaluation.campaign
        )
        self.dispatcher.reset_stop_state(self.session.get_unacknowledged_alerts())
        self.errors.dispatch_alerts([*resolutions, *result.transitions])
        self.errors.report_errors(result.errors)
        self.ensure_delivery()

    def update_response_surfaces(self) -> None:
        """Store the last step's response surfaces, which a fast campaign's steps mostly skip."""
        update, self._refresh_surfaces = self._refresh_surfaces, None
        if update is not None and self.session.is_open:
            self.session.write_store(update)

    def ensure_delivery(self) -> None:
        """Ensure that a sender polls the active journal, and report the status of both."""

        def ensure_sender(store: CampaignStore) -> dict[str, str | None]:
            self.delivery.ensure_sender(None if self.session.failover.is_in_memory else store)
            return self.delivery.get_errors()

        if not self.session.is_open:
            return
        with self.errors.capture_errors(subjects.DELIVERY):
            self.errors.report_delivery_status(self.session.read_store(ensure_sender))
        self.errors.report_journal_status()

    def apply_acknowledgements(self) -> None:
        """Withdraw the stop requests of alerts that any process has acknowledged since."""
        acknowledgements = self.session.get_acknowledgements()
        if any(self._applied_acknowledgements.get(k) != a for k, a in acknowledgements.items()):
            self.dispatcher.reset_stop_state(self.session.get_unacknowledged_alerts())
        self._applied_acknowledgements = acknowledgements

    def record_final_evaluation(self, step: int, time: float, evaluation: StepEvaluation) -> None:
        """Store an evaluation of all trials. It is not a step, so it causes no transition."""
        past, alerts = self.session.read_cache(
            lambda cache: (cache.get_recent_records(), cache.alerts)
        )
        outcomes = add_progress_metrics(evaluation.outcomes, evaluation.campaign, past)
        evaluation = replace(evaluation, outcomes=_add_rolling_metrics(outcomes, past))
        outcomes, findings = evaluate_rules_dry_run(self._policy, evaluation, past, alerts)

        def write_events(store: CampaignStore) -> None:
            record = Record(step=step, trial=step, time=time, outcomes=outcomes)
            store.append_event("closing", record)
            save_snapshot(store, None, evaluation, findings)

        self.session.write_store(write_events)
        self.latest = Diagnosis.from_assessments(
            outcomes, evaluation.models, findings, evaluation.campaign
        )

    def verify_foreign_steps(self, is_valid: Callable[[Collection[Record]], bool]) -> bool:
        """Pass the steps that other monitors have added to `is_valid`, until it accepts them."""
        foreign_steps = self.session.read_cache(lambda cache: cache.foreign_steps)
        if foreign_steps and not is_valid(foreign_steps.values()):
            return False
        foreign_steps.clear()
        return True

    def close(self) -> None:
        """Mark the run as finished, and wait for delivery while it makes progress."""
        with self.errors.capture_errors(subjects.CLOSING_JOURNAL):
            self.session.failover.try_restore_primary(now=True)
            if self.session.is_open:
                records = self.session.read_cache(RecentEventCache.get_recent_records)
                self.errors.report_errors(
                    self._policy.check_pending_metrics(records, is_final=True)
                )
            self.update_response_surfaces()
            self._mark_finished()
            self.ensure_delivery()
            self.delivery.close(report=self.ensure_delivery)
        self.session.failover.release_connection()

    def _evaluate_and_write(
        self,
        step: int | None,
        evaluate: Callable[[_StepInputs], RuleEvaluation | None],
        write: Callable[[RuleEvaluation, CampaignStore], None],
    ) -> tuple[_StepInputs, RuleEvaluation | None]:
        """Call `evaluate` outside the write lock, and `write` its result unless that is None.

        If another worker adds an event meanwhile, it is called again with the complete history.
        """
        read_inputs = partial(_StepInputs.from_cache, step=step)

        def write_if_current(
            inputs: _StepInputs, result: RuleEvaluation, store: CampaignStore
        ) -> bool:
            if is_current := inputs.is_current(store):
                write(result, store)
            return is_current

        def evaluate_locked(cache: RecentEventCache) -> tuple[_StepInputs, RuleEvaluation | None]:
            inputs = read_inputs(cache)
            if (result := evaluate(inputs)) is not None:
                write(result, cache.store)
            return inputs, result

        for _ in range(MAX_UNLOCKED_ATTEMPTS):
            inputs = self.session.read_cache(read_inputs)
            if (result := evaluate(inputs)) is None:
                return inputs, None
            if self.session.write_store(partial(write_if_current, inputs, result)):
                return inputs, result
        return self.session.run_transaction(evaluate_locked)

    def _evaluate_step(
        self, record: Record, data: CampaignData, inputs: _StepInputs
    ) -> RuleEvaluation | None:
        """Add the rolling and user metrics and run the rules. None if the step is stored."""
        if (existing := inputs.existing) is not None:
            # A result-only step is replaced, unless it may be a trial of a copy of the study.
            is_other_trial = inputs.is_foreign and existing.time != record.time
            if is_other_trial or not has_no_model(existing):
                return None
        policy = self._policy
        make_history = partial(self._make_history, record)
        outcomes = _add_rolling_metrics(record.outcomes, inputs.past)
        outcomes = add_progress_metrics(outcomes, data, inputs.past)
        outcomes, errors = compute_custom_metrics(
            policy.metric_functions, record.step, outcomes, data, make_history
        )
        errors |= policy.check_pending_metrics([*inputs.past, replace(record, outcomes=outcomes)])
        result = run_rules(
            policy.rules, record.step, outcomes, data, inputs.past, inputs.alerts, make_history
        )
        result = renotify_on_new_evidence(result, inputs.acknowledgements, record.step)
        transitions = result.transitions
        if inputs.existing is not None:  # the rules may have run on its result-only version
            reported = {alert.identity for alert in inputs.alerts if alert.step == record.step}
            transitions = [alert for alert in transitions if alert.identity not in reported]
        return replace(result, transitions=transitions, errors=errors | result.errors)

    def _resolve_user_alerts(
        self, step: int, time: float, evaluation: StepEvaluation
    ) -> Sequence[Alert]:
        """Store and return the resolutions of the user's open alerts that repaired data cause."""
        open_rules = {alert.rule for alert in self.session.get_open_alerts()}
        rules = [rule for rule in self._policy.user_rules if rule.name in open_rules]
        if not rules:
            return ()
        past, alerts = self.session.read_cache(
            lambda cache: (cache.get_recent_records(), cache.alerts)
        )
        data = evaluation.campaign
        outcomes = add_progress_metrics(_add_rolling_metrics(evaluation.outcomes, past), data, past)
        record = Record(step=step, trial=step, time=time, outcomes=outcomes)
        make_history = partial(self._make_history, record)
        outcomes, errors = compute_custom_metrics(
            self._policy.metric_functions,
            step,
            _add_last_result(outcomes, past),
            data,
            make_history,
        )
        record = replace(record, outcomes=outcomes)
        result = run_user_rules(rules, record, past, alerts, make_history, data)
        self.errors.report_errors(errors | result.errors)
        return self.session.save_alerts([a for a in result.transitions if a.state == "resolved"])

    def _add_observed_metrics(self, record: Record, metrics: object) -> Record:
        """Add the valid entries of `metrics` to each outcome, and report the invalid ones."""
        entries = (
            [{n: v} for n, v in metrics.items()] if isinstance(metrics, Mapping) else [metrics]
        )
        values: dict[str, float] = {}
        messages = []
        for entry in entries:
            try:
                values |= validate_metric_values(entry)
            except Exception as error:  # a user's type may raise anything on conversion
                messages.append(f"observe(metrics=): {format_exception(error)}")
        self.errors.report_status(subjects.OBSERVED_METRICS, " ".join(messages) or None)
        if not values:
            return record
        outcomes = {n: replace(a, metrics=a.metrics | values) for n, a in record.outcomes.items()}
        return replace(record, outcomes=outcomes)

    def _make_history(self, record: Record, outcomes: Mapping[str, Assessment]) -> DataFrame:
        """Return the history, with `outcomes` as the step of `record`."""
        others = [r for r in self.read_store(CampaignStore.get_records) if r.step != record.step]
        return make_history_frame([*others, replace(record, outcomes=dict(outcomes))])

    def _update_latest(
        self,
        outcomes: Mapping[str, Assessment],
        models: ModelEvaluations,
        refreshed_alerts: Sequence[Alert] = (),
        data: CampaignData | None = None,
    ) -> None:
        open_alerts = get_open_alerts([*self.session.get_open_alerts(), *refreshed_alerts])
        self.latest = Diagnosis.from_assessments(outcomes, models, open_alerts, data)

    def _append_step(self, store: CampaignStore, record: Record) -> None:
        self._has_written_step = True
        self.session.writer.mark_open(store)
        store.append_event("step", record)

    def _mark_finished(self) -> None:
        if self.session.is_open and self._has_written_step:
            self._has_written_step = False
            self.session.write_store(self.session.writer.mark_finished)

    def _is_retired(self, alert: Alert) -> bool:
        """Return whether the rule, metric or callback of `alert` has been removed or muted."""
        is_callback_removed = (
            alert.subject.startswith(subjects.CALLBACK_PREFIX)
            and alert.subject not in self.dispatcher.callbacks
        )
        return (
            is_callback_removed
            or self._policy.is_error_subject_retired(alert.subject)
            or not self._policy.can_resolve(alert)
        )


def _save_alerts(store: CampaignStore, step: int, result: RuleEvaluation) -> None:
    for alert in result.transitions:
        store.append_event("alert", alert)
    save_alert_updates(store, step, result.refreshed_alerts)


def _add_last_result(
    outcomes: Mapping[str, Assessment], past: Sequence[Record]
) -> dict[str, Assessment]:
    """Add the metrics that only a step has, such as `observed`, from the last one with a result."""
    updated = dict(outcomes)
    for name, current in outcomes.items():
        steps = (record.outcomes[name] for record in reversed(past) if name in record.outcomes)
        if last := next((step for step in steps if "observed" in step.metrics), None):
            metrics = last.metrics | current.metrics
            updated[name] = replace(current, metrics=metrics, forecasts=last.forecasts)
    return updated


def _add_rolling_metrics(
    outcomes: Mapping[str, Assessment], past: Sequence[Record]
) -> dict[str, Assessment]:
    updated = dict(outcomes)
    for name, assessment in outcomes.items():
        if assessment.source is not None:
            earlier = [record.outcomes[name] for record in past if name in record.outcomes]
            updated[name] = add_rolling_metrics(assessment, earlier)
    return updated
