"""The sink that logs a campaign to an MLflow run."""

from functools import cached_property
from importlib import import_module

from gpmonitor.sinks.base import Sink
from gpmonitor.sinks.mlflow.links import format_ui_instructions
from gpmonitor.storage.delivery_state import (
    REPORT_SUBJECT,
    MlflowDestination,
    MlflowState,
    mark_announced,
)
lazy from gpmonitor.sinks.mlflow.writer import RunWriter


class MlflowSink(Sink[MlflowDestination, MlflowState]):
    state_class = MlflowState
    address_variable = "MLFLOW_TRACKING_URI"

    @property
    def display_name(self) -> str:
        return f"MLflow at {self.destination.tracking_uri}"

    @cached_property
    def _writer(self) -> RunWriter:
        return RunWriter(self.store, self.destination, self.address)

    @classmethod
    def import_client(cls) -> None:
        import_module("gpmonitor.sinks.mlflow.writer")

    def send_backlog(self, state: MlflowState, *, is_final: bool) -> None:
        self._writer.write_events(state, is_final=is_final)

    def needs_attempt(self, state: MlflowState, *, is_final: bool) -> bool:
        """The run itself may have to be created, recovered or terminated."""
        return is_final or not state.run_id or bool(state.error)

    def needs_upload(self, state: MlflowState, *, is_final: bool) -> bool:
        return state.report_is_stale if is_final else state.report_is_due

    def upload_artifacts(self, *, is_final: bool) -> MlflowState:
        with self.create_lock("-report"):
            uploaded = self.load_state()
            if not self.needs_upload(uploaded, is_final=is_final):
                return uploaded
            was_failing = bool(uploaded.report_error)
            self._writer.upload_report(uploaded, is_final=is_final)
            # The first report after a failure still shows that failure, so it is replaced at once.
            has_recovered = was_failing and not uploaded.report_error
            with self.create_lock():
                state = self.load_state()  # `send_backlog` may have changed it during the upload
                if state.run_id != uploaded.run_id:
                    return state
                state.report_time = uploaded.report_time
                state.report_interval_seconds = uploaded.report_interval_seconds
                state.report_error = uploaded.report_error
                state.report_is_stale = (
                    uploaded.report_is_stale or has_recovered or state.cursor != uploaded.cursor
                )
                state.save(self.store, self.destination)
        return self.upload_artifacts(is_final=True) if has_recovered else state

    def get_errors(self, state: MlflowState) -> dict[str, str | None]:
        errors = super().get_errors(state)
        if state.report_time:
            errors[REPORT_SUBJECT] = state.report_error
        return errors

    def format_instructions(self, state: MlflowState) -> str | None:
        if state.link is None:
            return None
        return f"For the charts, {format_ui_instructions(self.destination, state.link)}"

    def consume_announcement(self, state: MlflowState) -> str | None:
        if state.link and state.run_id and mark_announced(self.store, state.run_id):
            instructions = format_ui_instructions(self.destination, state.link)
            return f"charts of {self.store.name!r}: {instructions}"
        return None

    def describe_backlog(self) -> str:
        subject = self.destination.subject
        return super().describe_backlog() or f"the run's final status or report for {subject}"
