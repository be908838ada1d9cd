"""Writes a campaign's journal to its MLflow run. Sending an event twice changes nothing."""

from collections.abc import Iterator
from functools import cache

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.workspace_context import ServerWorkspaceContext

from gpmonitor.records import Alert, Record
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.sinks.base import DeliveryError, call_with_retries
from gpmonitor.sinks.mlflow import layout
from gpmonitor.sinks.mlflow.description import DESCRIPTION_TAG, merge_description
from gpmonitor.sinks.mlflow.links import get_run_link
from gpmonitor.sinks.mlflow.paragraphs import build_paragraphs, format_links
from gpmonitor.sinks.mlflow.report import refresh_report
from gpmonitor.sinks.mlflow.runs import (
    CAMPAIGN_KEY,
    OWNED_TAG,
    PARENT_RUN_TAG,
    claim_run,
    create_client,
    get_active_run,
    get_or_create_run,
)
from gpmonitor.sinks.mlflow.user_data import CHANGED_PARAM_PREFIX
from gpmonitor.storage.campaign_store import CampaignStore, Event, extract_observed_values
from gpmonitor.storage.delivery_state import (
    MlflowDestination,
    MlflowState,
    add_notice,
    load_user_data,
)
from gpmonitor.utils.redaction import format_exception

EVENTS_PER_BATCH = 50
# Concurrent writes to one run conflict in the server's database. That is not an outage.
_CONFLICT_CODES = ("BAD_REQUEST", "TEMPORARILY_UNAVAILABLE")
MAX_ATTEMPTS_ON_CONFLICT = 6
MAX_REPORT_ATTEMPTS = 2  # the first may fail in an outage that ends before the server is checked


class RunWriter:
    """Writes one campaign to one MLflow destination, whose full tracking URI is `uri`."""

    def __init__(self, store: CampaignStore, destination: MlflowDestination, uri: str) -> None:
        self._store = store
        self._destination = destination
        self._uri = uri
        self._client = create_client(uri)
        self._current_run_id: str | None = None
        self._has_view: dict[str, bool] = {}  # by experiment id

    def write_events(self, state: MlflowState, *, is_final: bool) -> None:
        """Write the events after `state.cursor`, and save `state` after each batch."""
        # Unlike `mlflow.set_workspace`, this binds the workspace to this thread only.
        with ServerWorkspaceContext(self._destination.workspace):
            call_with_retries(
                lambda: self._write_backlog(state, is_final=is_final),
                max_attempts=MAX_ATTEMPTS_ON_CONFLICT,
                is_retryable=lambda error: getattr(error, "error_code", None) in _CONFLICT_CODES,
            )

    def upload_report(self, state: MlflowState, *, is_final: bool) -> None:
        """Upload the report, and set the result in `state` without saving it."""
        assert state.run_id
        previous_error = state.report_error
        with ServerWorkspaceContext(self._destination.workspace):
            for _ in range(MAX_REPORT_ATTEMPTS):
                refresh_report(self._client, self._store, state, self._uri)
                if not state.report_error:
                    return
                try:
                    self._client.get_run(state.run_id)
                except Exception:  # an outage of the tracking server has its own alert
                    if not is_final:
                        state.report_error = previous_error
                    return

    def _write_backlog(self, state: MlflowState, *, is_final: bool) -> None:
        run = self._resolve_run(state)
        run_id = run.info.run_id
        if state.is_run_owned and not is_final and run.info.status != "RUNNING":
            self._client.update_run(run_id, status="RUNNING")
        last_sequence = self._store.get_last_sequence()  # other workers may keep appending
        # The user's tags can change without a new event.
        if is_final and state.cursor >= last_sequence:
            self._write_summary(run, state)
        while state.cursor < last_sequence:
            with self._store.journal.transaction(write=False):
                events = self._store.get_events(state.cursor, EVENTS_PER_BATCH)
                alerts = self._store.get_alerts_by_sequence()
                points = [point for event in events for point in self._build_metrics(event, alerts)]
            self._write_metrics(run_id, self._drop_duplicates(run, points))
            for event in events:
                if event.kind == "closing" and isinstance(event.body, Record):
                    self._write_final_verdicts(run_id, event.body)
            if events[-1].sequence >= last_sequence:
                self._write_summary(run, state)
            state.cursor = events[-1].sequence
            state.report_is_stale = True
            state.save(self._store, self._destination)
        if state.is_run_owned and is_final:
            self._client.set_terminated(run_id)

    def _write_final_verdicts(self, run_id: str, record: Record) -> None:
        """Add a point to each verdict chart that does not end at the final evaluation's verdict."""
        if record != self._store.get_latest_evaluation():
            return
        stored_metrics = self._client.get_run(run_id).data.to_proto().metrics
        latest_points = {metric.key: metric for metric in stored_metrics}
        metrics = []
        for key, value in layout.build_verdict_points(record).items():
            if (point := latest_points.get(key)) is None:
                metrics.append(Metric(key, value, int(record.time * 1000), record.step))
            elif point.value != value:  # not at the next step, which a resumed campaign will use
                metrics.append(Metric(key, value, point.timestamp + 1, point.step))
        self._write_metrics(run_id, metrics)

    def _resolve_run(self, state: MlflowState) -> Run:
        """Return the run of `run_id=`, else the journal's, else the active run, else a new one."""
        client = self._client
        store = self._store
        destination = self._destination
        run = get_active_run(client, state.run_id) if state.run_id else None
        if destination.run_id and not (run and destination.run_id in _get_run_and_parent_ids(run)):
            if (requested_run := get_active_run(client, destination.run_id)) is None:
                raise DeliveryError(
                    f"MLflow at {destination.tracking_uri} has no run {destination.run_id}, "
                    "or it was deleted. Restore it, or use another run_id or none."
                )
            run = self._join_run(requested_run)
        if run is None:
            if state.run_id and state.run_id == self._current_run_id:
                # Deleted during this session: recreating it at once would undo the user's cleanup.
                raise DeliveryError(
                    f"MLflow run {state.run_id} was deleted. Restore it, or the next start or "
                    "`gpmonitor sync` will put the whole history in a new run."
                )
            active_run = (
                get_active_run(client, destination.active_run_id)
                if destination.active_run_id
                else None
            )
            run = (
                self._join_run(active_run)
                if active_run
                else get_or_create_run(client, store, destination)
            )
            if destination.active_run_id and not active_run and not state.run_id:
                text = (
                    f"MLflow run {destination.active_run_id} (the active run or MLFLOW_RUN_ID) "
                    f"is not in {destination.tracking_uri}. Logging to run {run.info.run_id}."
                )
                add_notice(store, "mlflow run", text)
            if state.run_id and not state.error:
                text = f"MLflow run {state.run_id} was deleted. The history is sent to a new run."
                add_notice(store, "mlflow run", text)
        # Once per session, which also replaces an outdated link that an older journal holds.
        if run.info.run_id != self._current_run_id:
            info = run.info
            state.link = get_run_link(
                destination.tracking_uri, info.experiment_id, info.run_id, destination.workspace
            )
        if run.info.run_id != state.run_id:
            state.run_id = run.info.run_id
            state.cursor = 0
            state.is_run_owned = OWNED_TAG in run.data.tags
            state.report_time = 0.0
            state.save(store, destination)
        self._current_run_id = state.run_id
        return run

    def _join_run(self, run: Run) -> Run:
        """Return `run`, or a child run if another campaign has already claimed `run`."""
        if not claim_run(self._client, run, self._store.key):
            return get_or_create_run(self._client, self._store, self._destination, parent=run)
        self._client.set_tag(run.info.run_id, CAMPAIGN_KEY, self._store.key, synchronous=True)
        return run

    def _build_metrics(
        self, event: Event, alerts: dict[int, Alert]
    ) -> Iterator[tuple[Metric, bool]]:
        """Yield `(metric, is_correction)` for each point that no earlier revision has sent."""
        if event.kind != "step" or not isinstance(record := event.body, Record):
            return
        sent_points: dict[str, float] = {}
        revisions = [
            revision
            for revision in self._store.get_step_revisions(record.step)
            if revision.sequence < event.sequence
        ]
        for revision in revisions:
            sent_points |= _build_points(revision, alerts)
        previous_record = revisions[-1].body if revisions else None
        is_correction = isinstance(previous_record, Record) and (
            extract_observed_values(previous_record) != extract_observed_values(record)
        )
        for key, value in _build_points(event, alerts).items():
            # Rules are not evaluated again for a correction, so their points are kept.
            if key not in sent_points or (
                is_correction and sent_points[key] != value and not layout.is_rule_result(key)
            ):
                # MLflow cannot delete a point. At one step, the later timestamp takes precedence.
                timestamp = int(record.time * 1000) + (len(revisions) if key in sent_points else 0)
                yield Metric(key, float(value), timestamp, int(record.step)), key in sent_points

    def _drop_duplicates(self, run: Run, points: list[tuple[Metric, bool]]) -> list[Metric]:
        """Drop the points that another machine has sent, possibly with another timestamp."""
        last_steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}

        @cache
        def get_history(key: str) -> dict[int, float]:
            stored = self._client.get_metric_history(run.info.run_id, key)
            return {
                metric.step: metric.value
                for metric in sorted(stored, key=lambda metric: metric.timestamp)
            }

        def is_stored(metric: Metric) -> bool:
            is_new_step = metric.step > last_steps.get(metric.key, -1)
            if is_new_step or not layout.can_be_duplicated(metric.key):
                return False
            stored_value = get_history(metric.key).get(metric.step)
            return (
                stored_value == metric.value
                if metric.key.endswith("/observed")
                else stored_value is not None
            )

        return [
            metric for metric, is_correction in points if is_correction or not is_stored(metric)
        ]

    def _write_metrics(self, run_id: str, metrics: list[Metric]) -> None:
        """Log `metrics`. An invalid point fails its whole batch, so bisect to isolate it."""
        try:
            self._client.log_batch(run_id, metrics=metrics, synchronous=True)
        except MlflowException as error:
            if not self._is_rejection(error, run_id):
                raise
            if len(metrics) == 1:
                self._report_rejection(f"{metrics[0].key} at step {metrics[0].step}", error)
            else:
                self._write_metrics(run_id, metrics[: len(metrics) // 2])
                self._write_metrics(run_id, metrics[len(metrics) // 2 :])

    def _write_summary(self, run: Run, state: MlflowState) -> None:
        summary = CampaignSummary.from_store(self._store)
        user_tags, user_params = load_user_data(self._store)
        tags = layout.build_tags(summary) | user_tags
        if state.is_run_owned:
            paragraphs = build_paragraphs(
                summary,
                self._store.get_alerts(),
                self._format_links(run),
                self._store.get_actions(),
            )
            # MLflow has no conditional write, so read the user's text as late as possible.
            run = self._client.get_run(run.info.run_id)
            description = run.data.tags.get(DESCRIPTION_TAG, "")
            tags[DESCRIPTION_TAG] = merge_description(description, paragraphs, self._store)
        params = []
        for key, text in (layout.build_params(summary.outcomes) | user_params).items():
            if key not in run.data.params:
                params.append(Param(key, text))
            elif run.data.params[key] != text or CHANGED_PARAM_PREFIX + key in run.data.tags:
                tags[CHANGED_PARAM_PREFIX + key] = text  # a param is immutable
        changed_tags = [
            RunTag(key, value) for key, value in tags.items() if run.data.tags.get(key) != value
        ]
        try:
            self._client.log_batch(
                run.info.run_id, params=params, tags=changed_tags, synchronous=True
            )
        except MlflowException as error:
            if not self._is_rejection(error, run.info.run_id):
                raise
            latest_run = self._client.get_run(run.info.run_id)
            if latest_run.data.params == run.data.params:
                self._report_rejection("the run's params and tags", error)
            else:  # another machine wrote the params first
                self._write_summary(latest_run, state)

    def _format_links(self, run: Run) -> str:
        if (experiment := run.info.experiment_id) not in self._has_view:
            tags = self._client.get_experiment(experiment).tags
            self._has_view[experiment] = layout.VIEW_TAG in tags
        has_view = self._has_view[experiment]
        return format_links(self._destination, experiment, run.info.run_id, has_view=has_view)

    def _is_rejection(self, error: MlflowException, run_id: str) -> bool:
        # A deleted run gives the same error code as an invalid value.
        is_invalid = error.error_code == "INVALID_PARAMETER_VALUE"
        return is_invalid and get_active_run(self._client, run_id) is not None

    def _report_rejection(self, subject: str, error: MlflowException) -> None:
        cause = format_exception(error, [self._uri])
        text = f"MLflow rejected {subject} ({cause}). It remains in the journal."
        add_notice(self._store, "mlflow refusal", text)


def _get_run_and_parent_ids(run: Run) -> tuple[str, str | None]:
    return run.info.run_id, run.data.tags.get(PARENT_RUN_TAG)


def _build_points(event: Event, alerts: dict[int, Alert]) -> dict[str, float]:
    """Return a step's points. Its own alerts directly follow it in the journal."""
    assert isinstance(event.body, Record)
    last_sequence = event.sequence
    while (next_alert := alerts.get(last_sequence + 1)) and next_alert.step == event.body.step:
        last_sequence += 1
    return layout.build_points(
        event.body, [alert for sequence, alert in alerts.items() if sequence <= last_sequence]
    )
