"""Keeps a campaign in the user's journal or, while that one fails, in a fallback journal."""

import getpass
import os
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.connection import STORAGE_ERRORS
from gpmonitor.storage.event_cache import RecentEventCache
from gpmonitor.storage.fork import CommonHistory
from gpmonitor.storage.journal import Journal, MemoryJournal
from gpmonitor.storage.merge import CampaignContents
from gpmonitor.storage.serialization import MetadataKey
from gpmonitor.utils.redaction import format_exception, hash_text

# Lock timeouts for a journal that the campaign can do without.
PROBE_TIMEOUT_SECONDS = 0.05
READ_TIMEOUT_SECONDS = 0.5
# Between attempts to restore the primary journal.
INITIAL_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 600.0

# Stored as the subjects of `monitor_error` alerts.
JOURNAL_SUBJECT = "journal"
DISK_SUBJECT = "disk"


class FailoverStore:
    """The store of the open campaign, in the first journal that works.

    Args:
        primary_path: The user's journal.
        history_length: The number of recent steps to cache.

    Attributes:
        cache: The cache of the active store, or None until a campaign is opened.
    """

    def __init__(self, primary_path: Path, history_length: int) -> None:
        self.cache: RecentEventCache | None = None
        self._primary_path = primary_path
        self._history_length = history_length
        self._campaign: tuple[str, str, str] | None = None  # key, name, library
        self._primary_error = ""
        self._backoff_seconds = INITIAL_BACKOFF_SECONDS
        self._next_restore_time = 0.0

    @property
    def is_in_memory(self) -> bool:
        return self.cache is not None and isinstance(self.cache.store.journal, MemoryJournal)

    @property
    def _is_on_fallback(self) -> bool:
        return self.cache is not None and self.cache.store.journal.path != self._primary_path

    def find_campaigns(
        self,
        name: str,
        library: str,
        read: Callable[[CampaignStore], Any],
        keys: Collection[str] | None,
    ) -> dict[str, Any]:
        """Apply `read` to the campaigns with this name and library, in every readable journal.

        Returns:
            The results that are not None, by campaign key, newest first. If `keys` is given, only
            those campaigns are read.
        """
        results: dict[str, Any] = {}
        for store in reversed(self._list_stores()):
            is_selected = keys is None or store.key in keys
            if is_selected and (store.name, store.library) == (name, library):
                with suppress(*STORAGE_ERRORS):
                    results[store.key] = results.get(store.key) or read(store)
        return {key: result for key, result in results.items() if result is not None}

    def open_campaign(
        self, key: str, name: str, library: str, history: CommonHistory | None
    ) -> None:
        """Create or resume a campaign. A new fork starts with `history`."""
        self.release_connection()
        self._campaign = (key, name, library)
        self.cache = None
        with suppress(OSError):  # only here, so that a directory deleted later stays deleted
            self._primary_path.parent.mkdir(parents=True, exist_ok=True)
        self._open_first_available(
            [self._primary_path, *get_fallback_paths(self._primary_path)], history
        )

    def run_with_failover[T](self, operation: Callable[[RecentEventCache], T]) -> T:
        """Call `operation`, and retry it on the next fallback journal after a storage error.

        `operation` must be atomic, because it can be called more than once.
        """
        while True:
            assert self.cache is not None
            try:
                return operation(self.cache)
            except STORAGE_ERRORS as error:
                if self.is_in_memory:
                    raise
                failed_path = self.cache.store.journal.path
                self._record_failure(failed_path, error)
                paths = [self._primary_path, *get_fallback_paths(self._primary_path)]
                next_index = paths.index(failed_path) + 1 if failed_path in paths else 1
                self._open_first_available(paths[next_index:])

    def try_restore_primary(self, *, now: bool = False) -> None:
        """Move the campaign back to the primary journal if it works. `now` skips the backoff."""
        if not self._is_on_fallback or not (now or time.monotonic() >= self._next_restore_time):
            return
        self._backoff_seconds = min(2 * self._backoff_seconds, MAX_BACKOFF_SECONDS)
        self._next_restore_time = time.monotonic() + self._backoff_seconds
        paths = [self._primary_path]
        if self.is_in_memory:
            paths += get_fallback_paths(self._primary_path)
        for path in paths:
            with suppress(*STORAGE_ERRORS):
                Journal(path, timeout_seconds=PROBE_TIMEOUT_SECONDS)  # fails fast if it is locked
                self._switch_journal(Journal(path))
                return

    def release_connection(self) -> None:
        if self.cache is not None:
            self.cache.store.journal.release_connection()

    def get_errors(self) -> dict[str, str | None]:
        """Return a message for each failing subject, and None for each that works."""
        if self.cache is None:
            return {}
        errors: dict[str, str | None] = {JOURNAL_SUBJECT: None, DISK_SUBJECT: None}
        message = (
            f"The journal {self._primary_path} cannot be used ({self._primary_error}) and is left "
            "unchanged."
        )
        if self.is_in_memory:
            errors[JOURNAL_SUBJECT] = message
            errors[DISK_SUBJECT] = (
                "No journal file can be written, so new steps and alerts are in memory only. They "
                "are not sent to MLflow or to URLs, and are lost at exit unless a disk has space "
                "by then."
            )
        elif self._is_on_fallback:
            fallback_path = self.cache.store.journal.path
            errors[JOURNAL_SUBJECT] = (
                f"{message} Until it works again, steps go to {fallback_path}."
            )
        return errors

    def _list_stores(self, *, include_primary: bool = True) -> list[CampaignStore]:
        stores = _read_campaigns(self._primary_path) if include_primary else []
        stores += find_fallback_campaigns(self._primary_path)
        if self.cache and self.is_in_memory:
            stores.append(self.cache.store)
        return stores

    def _record_failure(self, path: Path, error: Exception) -> None:
        if path == self._primary_path:
            self._primary_error = format_exception(error)
            self._next_restore_time = time.monotonic() + self._backoff_seconds

    def _open_first_available(
        self, paths: list[Path], history: CommonHistory | None = None
    ) -> None:
        for path in paths:
            try:
                self._switch_journal(Journal(path), history)
                return
            except STORAGE_ERRORS as error:
                self._record_failure(path, error)
        self._switch_journal(MemoryJournal(), history)

    def _switch_journal(self, journal: Journal, history: CommonHistory | None = None) -> None:
        """Make `journal` the active one, with all that the others have of the campaign."""
        assert self._campaign
        with journal.transaction():  # no worker may see a fork without its history
            store = journal.open_campaign(*self._campaign)
            if history:
                history.copy_into(store)
        copies = self._read_other_copies(store)
        for _, contents in copies:
            contents.merge_into(store)
        if self.cache:  # the journal that failed may be unreadable
            CampaignContents.from_cache(self.cache).merge_into(store, only_new_steps=True)
        cache = RecentEventCache(store, self._history_length)
        cache.foreign_steps = self.cache.foreign_steps if self.cache else {}
        self.release_connection()
        self.cache = cache
        if journal.path == self._primary_path:
            for fallback, contents in copies:
                with suppress(*STORAGE_ERRORS):
                    fallback.set_metadata(MetadataKey.RESTORED_SEQUENCE, contents.last_sequence)
                    fallback.journal.release_connection()

    def _read_other_copies(
        self, store: CampaignStore
    ) -> list[tuple[CampaignStore, CampaignContents]]:
        copies = []
        # SQLite keeps the descriptors of a second connection to a file until the first is closed.
        for other in self._list_stores(include_primary=store.journal.path != self._primary_path):
            if other.key == store.key and other.journal.path != store.journal.path:
                with suppress(*STORAGE_ERRORS):
                    copies.append((other, CampaignContents.from_store(other)))
        return copies


def get_fallback_paths(path: Path) -> list[Path]:
    """Return the fallback journals of the journal at `path`, in order of preference.

    They are the same in every process, so that a campaign resumes while its journal is failing.
    """
    paths = [path.with_name(f"{path.stem}.spare{path.suffix}")]
    with suppress(OSError, KeyError):  # no usable temporary directory, or no user name
        directory = Path(tempfile.gettempdir()) / f"gpmonitor-{hash_text(getpass.getuser())}"
        directory.mkdir(mode=0o700, exist_ok=True)
        if not hasattr(os, "getuid") or directory.lstat().st_uid == os.getuid():
            paths.append(directory / f"{hash_text(str(path), 16)}.db")
    return paths


def find_fallback_campaigns(path: Path) -> Iterator[CampaignStore]:
    """Yield the campaigns in fallback journals that have events which the one at `path` lacks."""
    for fallback_path in get_fallback_paths(path):
        with suppress(*STORAGE_ERRORS):
            yield from [
                store
                for store in _read_campaigns(fallback_path)
                if store.get_metadata(MetadataKey.RESTORED_SEQUENCE) != store.get_last_sequence()
            ]


def _read_campaigns(path: Path) -> list[CampaignStore]:
    """Return the campaigns at `path`, or none if the file cannot be read."""
    try:
        return Journal(path, create=False, timeout_seconds=READ_TIMEOUT_SECONDS).list_campaigns()
    except STORAGE_ERRORS:
        return []
