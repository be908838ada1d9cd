"""Sends one message to one URL: through Apprise if it knows the service, else as plain JSON."""

import json
import logging
import re
import sys
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import apprise
import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from gpmonitor.records import Alert
from gpmonitor.sinks.base import DeliveryError
from gpmonitor.sinks.receipts import TargetReceipts
from gpmonitor.sinks.urls import is_http_url
from gpmonitor.utils.redaction import redact_secrets

TIMEOUT_SECONDS = 10
MAX_RETRY_AFTER_SECONDS = 24 * 3600
_REJECTION_STATUSES = (400, 413, 422)
_APPRISE_TYPES = {"info": "info", "warning": "warning", "critical": "failure"}


class RejectedError(DeliveryError):
    """The receiver works but will never accept this message."""


class RetryAfterError(DeliveryError):
    """The receiver failed, and asked for no request during the next `delay_seconds`."""

    def __init__(self, message: str, delay_seconds: float) -> None:
        super().__init__(message)
        self.delay_seconds = delay_seconds


# The `Retry-After` delays, in seconds, of the responses in this thread's `send_message` call.
_retry_delays: ContextVar[list[float]] = ContextVar("retry_delays")
_build_response = HTTPAdapter.build_response


def _record_retry_after(adapter: HTTPAdapter, request: Any, raw: Any) -> requests.Response:
    response = _build_response(adapter, request, raw)
    if not response.ok and (delays := _retry_delays.get(None)) is not None:
        with suppress(InvalidHeader, ValueError, OverflowError):
            delays.append(Retry(retry_after_max=MAX_RETRY_AFTER_SECONDS).get_retry_after(raw) or 0)
    return response


# Apprise's results expose no response headers. Only the sender and the CLI import this module.
HTTPAdapter.build_response = _record_retry_after  # type: ignore[method-assign,assignment]


@dataclass(frozen=True)
class Message:
    id: str  # the idempotency key
    campaign: str
    campaign_id: str
    alert: Alert
    link: str | None

    @property
    def title(self) -> str:
        label = self.alert.severity if self.alert.state == "firing" else "resolved"
        # Apprise escapes a body but not always a title, so names here lose anything like markup.
        names = (re.sub(r"[^\w.-]+", " ", text)[:80] for text in (self.campaign, self.alert.rule))
        return f"[{label}] " + ": ".join(name.strip() for name in names)

    @property
    def body(self) -> str:
        lines = (self.alert.message, self.alert.action, f"Campaign: {self.campaign}", self.link)
        return "\n".join(filter(None, lines))

    def to_json(self) -> dict[str, Any]:
        """Return the webhook's body, whose keys docs/notifications.md documents."""
        alert = self.alert
        return {
            "version": 1,
            "idempotency_key": self.id,
            "campaign": self.campaign,
            "campaign_id": self.campaign_id,
            "link": self.link,
            "rule": alert.rule,
            "severity": alert.severity,
            "message": alert.message,
            "action": alert.action,
            "state": alert.state,
            "step": alert.step,
            "outcome": alert.outcome,
            "trials": alert.trials,
            "parameters": alert.parameters,
            "subject": alert.subject,
        }


def send_message(url: str, message: Message, receipts: TargetReceipts | None = None) -> None:
    """Raise a DeliveryError, free of secrets, unless the receiver accepted the message.

    An Apprise URL skips the targets that `receipts` excludes, and records those that accept.
    """
    delays: list[float] = []
    try:
        with _retry_delays.set(delays):
            if (service := _create_service(url)) is not None:
                if receipts is not None:
                    receipts.attach_plugin(service[0])
                _send_with_apprise(service, url, message)
            elif is_http_url(url):
                _post_json(url, message)
            else:
                raise DeliveryError("Apprise does not accept the URL")
    except DeliveryError as error:
        if any(delays) and not isinstance(error, RejectedError):
            raise RetryAfterError(str(error), max(delays)) from None
        raise


def _create_service(url: str) -> apprise.Apprise | None:
    # Without a timeout of its own, Apprise sends on the calling thread.
    service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="gpmonitor", service_timeout=0))
    plugin = apprise.Apprise.instantiate(url, asset=service.asset)
    return service if plugin is not None and service.add(plugin) else None


def _send_with_apprise(service: apprise.Apprise, url: str, message: Message) -> None:
    alert = message.alert
    result = service.notify(
        message.body,
        message.title,
        _APPRISE_TYPES[alert.severity] if alert.state == "firing" else "success",
        body_format="text",  # or users' names would be read as HTML and as Slack's mentions
    )
    if not result:
        reasons = " ".join(entry.message for entry in result.logs())
        raise DeliveryError(
            redact_secrets(reasons, [url])[:300].rstrip(".") or "the service failed"
        )


def _post_json(url: str, message: Message) -> None:
    try:
        # A redirect would turn the POST into a GET, and report success with nothing sent.
        with requests.post(
            url,
            json=message.to_json(),
            headers={"Idempotency-Key": message.id},
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,
            stream=True,
        ) as response:
            status = response.status_code
    except requests.RequestException as error:
        raise DeliveryError(
            f"no response ({type(error).__name__})"
        ) from None  # str(error) has the URL
    if status in _REJECTION_STATUSES:
        raise RejectedError(f"HTTP status {status}")
    if status >= 300:
        raise DeliveryError(f"HTTP status {status}")


if __name__ == "__main__":  # run by `urls.validate_urls`
    logging.disable()
    print(json.dumps([_create_service(url) is not None for url in json.load(sys.stdin)]))
