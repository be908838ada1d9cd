"""Passes alerts to the logger, the user's callbacks and `stop_on`."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from gpmonitor.alerts.policy import MONITOR_ERROR, AlertPolicy
from gpmonitor.records import Alert
from gpmonitor.tracking import subjects

logger = logging.getLogger("gpmonitor")
LOG_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "critical": logging.ERROR}

AlertCallback = Callable[[Alert], object]
# Takes a callback's subject and its exception, or None after a success. Returns new alerts.
StatusHandler = Callable[[str, Exception | None], Iterable[Alert]]


class AlertDispatcher:
    """Delivers alerts within this process. It does not use the journal.

    Attributes:
        callbacks: The user's callbacks, by the subject of their `monitor_error` alerts.
        should_stop: Whether an alert that `stop_on` names has fired.
    """

    def __init__(self, policy: AlertPolicy, callbacks: Sequence[AlertCallback]) -> None:
        self._policy = policy
        self.callbacks: Mapping[str, AlertCallback] = {
            f"{subjects.CALLBACK_PREFIX}{position}": callback
            for position, callback in enumerate(callbacks, 1)
        }
        self.should_stop = False
        self._is_stop_requested = False

    def dispatch_alerts(
        self, alerts: Iterable[Alert], handle_status: StatusHandler, *, log: bool = True
    ) -> None:
        """Deliver `alerts`, followed by the alerts that `handle_status` returns.

        Args:
            alerts: The transitions to deliver.
            handle_status: Receives the result of each callback.
            log: False if another monitor has already logged `alerts`.
        """
        queue = deque((alert, log) for alert in alerts)
        while queue:
            alert, should_log = queue.popleft()
            if should_log:
                _log_alert(alert)
            if self._policy.should_stop_on(alert):
                self.should_stop = self._is_stop_requested = True
            for subject, error in self._run_callbacks(alert).items():
                queue.extend((new_alert, True) for new_alert in handle_status(subject, error))

    def consume_stop_request(self, open_alerts: Iterable[Alert]) -> bool:
        """Return whether an alert that `stop_on` names is open, or fired since the last call."""
        is_requested = self._is_stop_requested
        self._is_stop_requested = False
        return is_requested or self.has_stop_alert(open_alerts)

    def reset_stop_state(self, open_alerts: Iterable[Alert]) -> None:
        """Discard the stop requests of all alerts that are not in `open_alerts`."""
        self.should_stop = self._is_stop_requested = self.has_stop_alert(open_alerts)

    def has_stop_alert(self, alerts: Iterable[Alert]) -> bool:
        return any(map(self._policy.should_stop_on, alerts))

    def _run_callbacks(self, alert: Alert) -> dict[str, Exception | None]:
        statuses: dict[str, Exception | None] = {}
        for subject, callback in self.callbacks.items():
            if alert.subject == subject:
                continue
            try:
                callback(alert)
            except Exception as error:
                statuses[subject] = error
            else:
                # Otherwise two failing callbacks could fire and resolve each other's alert forever.
                if alert.rule != MONITOR_ERROR:
                    statuses[subject] = None
        return statuses


def _log_alert(alert: Alert) -> None:
    """Log `alert`. Advice is also printed if logging is unconfigured, which would hide it."""
    level = LOG_LEVELS[alert.severity]
    logger.log(level, "gpmonitor %s", alert)
    is_configured = (
        logger.hasHandlers()
        or logger.disabled
        or logger.level != logging.NOTSET
        or logging.root.level > logging.WARNING
        or logging.root.manager.disable >= level
    )
    handler = logging.lastResort  # it prints the warnings of a program that has no handler
    if level == logging.INFO and alert.state == "firing" and handler and not is_configured:
        handler.handle(logging.makeLogRecord({"msg": f"gpmonitor {alert}", "levelno": level}))
