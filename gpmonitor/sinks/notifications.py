"""The sink that sends each alert transition to one URL, at least once."""

import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import import_module

from gpmonitor.sinks.base import DeliveryError, Sink, call_with_retries
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import (
    DeliveryState,
    UrlDestination,
    add_notice,
    get_mlflow_state,
    get_pending_messages,
    load_retry_time,
    load_target_receipts,
    mark_delivered,
    save_retry_time,
    save_target_receipts,
)
lazy from gpmonitor.sinks import channels
lazy from gpmonitor.sinks.receipts import TargetReceipts

FAILURE_TIMEOUT_SECONDS = 3.0  # the time that one attempt may spend on failing requests
LINK_TIMEOUT_SECONDS = 15.0  # the time that the first message waits for the MLflow run
MAX_REQUESTS_PER_MESSAGE = 3  # within one attempt
MAX_CACHED_MESSAGE_IDS = 1000  # for each URL


@dataclass
class _UrlCache:
    """What this process has sent to one URL, from any journal.

    A journal can fail to store a receipt, and during a failover a campaign briefly has two sinks.
    """

    lock: threading.Lock = field(default_factory=threading.Lock)
    sent_ids: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_CACHED_MESSAGE_IDS))
    partial_receipts: dict[str, set[str]] = field(default_factory=dict)  # by message id
    retry_time: float = 0.0


_url_caches: dict[str, _UrlCache] = defaultdict(_UrlCache)  # by fingerprint


class NotificationSink(Sink[UrlDestination, DeliveryState]):
    state_class = DeliveryState
    address_variable = "GPMONITOR_NOTIFY"

    def __init__(self, store: CampaignStore, destination: UrlDestination, address: str) -> None:
        super().__init__(store, destination, address)
        self._link_deadline: float | None = None
        self._failed_ids: set[str] = set()

    @property
    def _cache(self) -> _UrlCache:
        return _url_caches[self.destination.fingerprint]

    @classmethod
    def import_client(cls) -> None:
        import_module("gpmonitor.sinks.channels")

    def send_backlog(self, state: DeliveryState, *, is_final: bool) -> None:
        pending_messages = get_pending_messages(self.store, self.destination)
        link = self._wait_for_link()
        last_error = None
        failure_seconds = 0.0
        # A failed message blocks only later messages of the same alert, and only for the targets
        # that lack it. By alert identity: the targets that have all of its earlier messages.
        current_targets: dict[object, set[str]] = {}
        for message_id, alert in pending_messages.items():
            allowed_targets = current_targets.get(alert.identity)
            if allowed_targets == set():
                continue
            accepted = load_target_receipts(self.store, self.destination, message_id)
            accepted |= self._cache.partial_receipts.get(message_id, set())
            receipts = TargetReceipts(self.address, accepted, allowed_targets)
            has_timed_out = failure_seconds > FAILURE_TIMEOUT_SECONDS
            # An untried message is tried even if those before it always use up the timeout.
            if has_timed_out and message_id in self._failed_ids:
                current_targets[alert.identity] = receipts.get_accepted_targets()
                continue
            message = channels.Message(message_id, self.store.name, self.store.key, alert, link)
            max_attempts = 1 if last_error else MAX_REQUESTS_PER_MESSAGE
            start_time = time.monotonic()
            try:
                is_complete = self._send_once(message, receipts, max_attempts)
            except DeliveryError as error:
                last_error = error
                failure_seconds += time.monotonic() - start_time
                if has_timed_out or isinstance(error, channels.RetryAfterError):
                    break
                is_complete = False
            if is_complete:
                mark_delivered(self.store, self.destination, message_id)
                self._failed_ids.discard(message_id)
            else:
                self._failed_ids.add(message_id)
                current_targets[alert.identity] = receipts.get_accepted_targets()
        if last_error:
            raise DeliveryError(f"Cannot send alerts to '{self.display_name}': {last_error}.")

    def _send_once(
        self, message: channels.Message, receipts: TargetReceipts, max_attempts: int
    ) -> bool:
        """Send to the targets that lack `message`, and return whether all targets now have it."""
        cache = self._cache
        with cache.lock:
            if message.id in cache.sent_ids:
                return True
            deadline = time.monotonic() + FAILURE_TIMEOUT_SECONDS

            def is_retryable(error: Exception) -> bool:
                now = time.monotonic()
                return isinstance(error, DeliveryError) and now + self._get_retry_delay() < deadline

            try:
                call_with_retries(
                    lambda: self._send_request(message, receipts, deadline),
                    max_attempts=max_attempts,
                    is_retryable=is_retryable,
                )
                if not receipts.has_deferred_targets:
                    cache.sent_ids.append(message.id)
                    cache.partial_receipts.pop(message.id, None)
            finally:
                if receipts.accepted and message.id not in cache.sent_ids:
                    cache.partial_receipts[message.id] = receipts.accepted
                    save_target_receipts(
                        self.store, self.destination, message.id, receipts.accepted
                    )
            return not receipts.has_deferred_targets

    def _send_request(
        self, message: channels.Message, receipts: TargetReceipts, deadline: float
    ) -> None:
        self._wait_for_retry_time(deadline)
        try:
            channels.send_message(self.address, message, receipts)
        except channels.RejectedError as error:
            subject = f"{self.destination.subject} refusal"
            # Reporting that this subject's own alert was rejected would loop forever.
            if message.alert.subject != subject:
                text = f"'{self.display_name}' rejected the alert {message.alert.rule}: {error}."
                add_notice(self.store, subject, text)
        except channels.RetryAfterError as error:
            self._cache.retry_time = time.time() + error.delay_seconds
            save_retry_time(self.store, self.destination, self._cache.retry_time)
            raise

    def _get_retry_delay(self) -> float:
        """Return the seconds that remain of the URL's `Retry-After` period."""
        retry_time = max(load_retry_time(self.store, self.destination), self._cache.retry_time)
        delay = retry_time - time.time()
        # A delay above the maximum means that the clock was set back.
        return delay if 0 < delay <= channels.MAX_RETRY_AFTER_SECONDS else 0.0

    def _wait_for_retry_time(self, deadline: float) -> None:
        """Sleep until `Retry-After` has elapsed, or raise if that is after monotonic `deadline`."""
        if not (delay := self._get_retry_delay()):
            return
        if time.monotonic() + delay > deadline:
            until = datetime.fromtimestamp(time.time() + delay, UTC)
            text = f"its Retry-After header allows no request before {until:%Y-%m-%d %H:%M:%S} UTC"
            raise channels.RetryAfterError(text, delay)
        time.sleep(delay)

    def _wait_for_link(self) -> str | None:
        """Return the link to the MLflow run, which another thread may still be creating."""
        self._link_deadline = self._link_deadline or time.monotonic() + LINK_TIMEOUT_SECONDS
        while (state := get_mlflow_state(self.store)) is not None:
            if state.link or state.error or time.monotonic() > self._link_deadline:
                return state.link
            time.sleep(0.1)
        return None
