"""Converts exceptions and failed health checks to alerts."""

import logging
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from gpmonitor.adapter import HostChangedError, NoGaussianProcessError
from gpmonitor.alerts.base import Errors
from gpmonitor.alerts.engine import resolve_alert
from gpmonitor.alerts.policy import MONITOR_ERROR, NO_GP, AlertPolicy
from gpmonitor.records import Alert
from gpmonitor.tracking import subjects
from gpmonitor.tracking.dispatcher import AlertDispatcher
from gpmonitor.tracking.session import StoreSession
from gpmonitor.utils.redaction import format_exception, redact_secrets

logger = logging.getLogger("gpmonitor")

DEFAULT_ACTION = "The campaign continues."
JOURNAL_ACTION = (
    f"{DEFAULT_ACTION} Once you fix the cause, the steps are copied to the primary journal."
)
DELIVERY_ACTION = f"{DEFAULT_ACTION} The journal keeps the backlog."


class ErrorHandler:
    """Keeps one alert open for each failing component, until that component works again.

    Attributes:
        step: The step that new alerts refer to.
    """

    def __init__(
        self,
        policy: AlertPolicy,
        session: StoreSession,
        dispatcher: AlertDispatcher,
    ) -> None:
        self._policy = policy
        self._session = session
        self._dispatcher = dispatcher
        self.step: int | None = None
        self._incompatible_subjects: set[str] = set()  # whose last run raised HostChangedError

    def reset_state(self) -> None:
        """Discard the state of the previous campaign."""
        self.step = None
        self._incompatible_subjects.clear()

    @contextmanager
    def capture_errors(self, subject: str, step: int | None = None) -> Iterator[None]:
        """Convert an exception to an alert, which resolves when `subject` next succeeds."""
        if step is not None:
            self.step = step
        try:
            yield
        except NoGaussianProcessError as error:
            self.dispatch_alerts(self._save_status(subject, error.cause, error.action, NO_GP))
        except HostChangedError as error:  # one alert, whichever component raises it
            self._incompatible_subjects.add(subject)
            self.report_status(subjects.HOST_VERSION, str(error))
        except Exception as error:
            self.dispatch_alerts(self._save_exception(subject, error))
        else:
            self._incompatible_subjects.discard(subject)
            self.report_status(subject, None)

    def report_status(
        self, subject: str, message: str | None, action: str = DEFAULT_ACTION
    ) -> None:
        """Fire the alert of `subject` with `message`, or resolve it if `message` is None."""
        self.dispatch_alerts(self._save_status(subject, message, action))

    def report_errors(self, errors: Errors) -> None:
        """Report the status of each rule and metric function that ran."""
        open_subjects = {alert.subject for alert in self._session.get_open_alerts()}
        for subject, error in errors.items():
            if error is not None:
                self.report_status(subject, str(error))
            elif subject in open_subjects:
                self.report_status(subject, None)

    def dispatch_alerts(self, alerts: Iterable[Alert], *, log: bool = True) -> None:
        """Dispatch stored alerts, and report the callbacks that raise."""
        self._dispatcher.dispatch_alerts(alerts, self._save_exception, log=log)

    def confirm_host_compatible(self) -> None:
        """Resolve the alert about the host's version, unless a component still fails."""
        if not self._incompatible_subjects:
            self.report_status(subjects.HOST_VERSION, None)

    def report_delivery_status(self, messages: Mapping[str, str | None]) -> None:
        """Report each destination's error message, or None if it works, by subject."""
        for subject, message in messages.items():
            self.report_status(subject, message, DELIVERY_ACTION)

    def report_journal_status(self) -> None:
        """Report whether a fallback journal is in use. This makes no query."""
        for subject, message in self._session.failover.get_errors().items():
            self.report_status(subject, message, JOURNAL_ACTION)

    def _save_exception(self, subject: str, error: Exception | None) -> Sequence[Alert]:
        if error is None:
            return self._save_status(subject, None)
        stack_trace = redact_secrets("".join(traceback.format_exception(error)))
        logger.debug("Exception in gpmonitor (%s)\n%s", subject, stack_trace)
        return self._save_status(
            subject, f"gpmonitor failed ({subject}): {format_exception(error)}"
        )

    def _save_status(
        self,
        subject: str,
        message: str | None,
        action: str = DEFAULT_ACTION,
        rule: str = MONITOR_ERROR,
    ) -> Sequence[Alert]:
        """Store and return the transitions that the new status of `subject` causes."""
        open_alerts = [a for a in self._session.get_open_alerts() if a.subject == subject]
        if message is None:
            return self._session.save_alerts(
                [resolve_alert(a, self.step, f"Working again: {subject}.") for a in open_alerts]
            )
        if rule in self._policy.muted or any(alert.rule == rule for alert in open_alerts):
            return []
        alert = Alert(
            rule=rule,
            severity="warning",
            message=message,
            action=action,
            step=self.step,
            subject=subject,
        )
        return self._session.save_alerts([alert])
