"""The interface of a sink, and the retry helper that sinks share."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

lazy from filelock import FileLock

from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.delivery_state import DeliveryState, Destination

_RETRY_DELAY_RANGE_SECONDS = (0.05, 0.5)  # random, so that workers that collided do not again


class DeliveryError(Exception):
    """A delivery failure whose message has no secrets and can be shown as it is."""


class Sink[DestinationT: Destination, StateT: DeliveryState](ABC):
    """Delivers one campaign to one destination.

    The campaign's process creates a sink too, to read its state. A sink must therefore import its
    client library only in `import_client`, `send_backlog` and `upload_artifacts`.

    Args:
        store: The campaign.
        destination: The destination, as registered in `store`.
        address: The destination's full URL, including secrets.
    """

    state_class: type[StateT]
    address_variable: ClassVar[str]  # the environment variable that `gpmonitor sync` reads

    def __init__(self, store: CampaignStore, destination: DestinationT, address: str) -> None:
        self.store = store
        self.destination = destination
        self.address = address

    @property
    def display_name(self) -> str:
        return self.destination.subject

    @classmethod
    @abstractmethod
    def import_client(cls) -> None:
        """Import the modules that `send_backlog` and `upload_artifacts` need."""

    @abstractmethod
    def send_backlog(self, state: StateT, *, is_final: bool) -> None:
        """Deliver the backlog, and save the progress as it is made. The caller holds the lock.

        Args:
            state: The stored state, which is updated in place.
            is_final: Whether the monitor is closing.

        Raises:
            Exception: Part of the backlog was not delivered.
        """

    def needs_attempt(self, state: StateT, *, is_final: bool) -> bool:
        """Return whether `send_backlog` has work to do even if the backlog is empty."""
        return False

    def needs_upload(self, state: StateT, *, is_final: bool) -> bool:
        """Return whether `upload_artifacts` is due."""
        return False

    def upload_artifacts(self, *, is_final: bool) -> StateT:
        """Upload large files, concurrently with `send_backlog`, and return the saved state."""
        return self.load_state()

    def get_errors(self, state: StateT) -> dict[str, str | None]:
        """Return a message, or None if it works, for each alert subject that has been tried."""
        if state.error or state.completed_time or state.has_succeeded:
            return {self.destination.subject: state.error}
        return {}

    def format_instructions(self, state: StateT) -> str | None:
        """Return how to view the delivered data."""
        return None

    def consume_announcement(self, state: StateT) -> str | None:
        """Return a message for the user that no process has printed yet."""
        return None

    def describe_backlog(self) -> str | None:
        """Describe what is undelivered after a final attempt that failed or timed out."""
        record_count = self.count_backlog()
        return f"{record_count} for {self.destination.subject}" if record_count else None

    def count_backlog(self) -> int:
        return self.destination.count_backlog(self.store)

    def load_state(self) -> StateT:
        return self.state_class.load(self.store, self.destination)

    def create_lock(self, suffix: str = "") -> FileLock:
        """Return the lock that lets one process at a time send this campaign to the destination."""
        journal_path = self.store.journal.path
        directory = journal_path.with_name(f".{journal_path.name}.locks")
        directory.mkdir(exist_ok=True)
        return FileLock(directory / f"{self.store.id}-{self.destination.fingerprint}{suffix}")


def call_with_retries[T](
    function: Callable[[], T], *, max_attempts: int, is_retryable: Callable[[Exception], bool]
) -> T:
    """Call `function` until it returns, with a short delay after each retryable exception."""
    for _ in range(max_attempts - 1):
        try:
            return function()
        except Exception as error:
            if not is_retryable(error):
                raise
        time.sleep(random.uniform(*_RETRY_DELAY_RANGE_SECONDS))
    return function()
