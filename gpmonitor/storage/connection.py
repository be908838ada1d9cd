"""Connections to a journal file, its schema and its transactions."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from gpmonitor.exceptions import JournalError
from gpmonitor.utils import filesystems

FORMAT_VERSION = 2
APPLICATION_ID = 0x47504D4E  # "GPMN": distinguishes a journal from other SQLite databases
LOCK_TIMEOUT_SECONDS = 3.0  # the longest that a step waits for other workers
MAX_OPEN_CONNECTIONS = 4  # per process, however many journals and monitors it has
JOURNAL_MODE_ATTEMPTS = 20
JOURNAL_MODE_RETRY_SECONDS = 0.01

STORAGE_ERRORS = (JournalError, sqlite3.Error, OSError)  # what a bad file or disk can raise

SCHEMA = (
    """CREATE TABLE campaigns (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
        library TEXT NOT NULL)""",
    # `time`, `modelled` and `results` repeat parts of a record, for queries that span a campaign.
    """CREATE TABLE events (
        seq INTEGER PRIMARY KEY, campaign INTEGER NOT NULL, kind TEXT NOT NULL, step INTEGER,
        time REAL, modelled INTEGER, results TEXT, body TEXT NOT NULL)""",
    "CREATE INDEX events_in_order ON events (campaign, seq)",
    "CREATE INDEX events_by_step ON events (campaign, kind, step)",
    """CREATE TABLE notes (
        campaign INTEGER NOT NULL, name TEXT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (campaign, name))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Database:
    """An SQLite file that threads and processes can share. It survives forking and pickling.

    The connection stays open from a write until `release_connection`, so that a commit costs one
    flush to disk instead of five. Beyond `MAX_OPEN_CONNECTIONS`, the least recently used one is
    closed.

    Args:
        path: The path of the file.
        create: Whether to create the file now. If False, it is not opened before a transaction.
        timeout_seconds: How long a transaction waits for the write lock.

    Raises:
        JournalError: If the file is not a journal, or has a newer format.
    """

    _lock: ClassVar = threading.RLock()
    # The instances with an open connection, by `id`, least recently used first.
    _connected: ClassVar[weakref.WeakValueDictionary[int, Database]] = weakref.WeakValueDictionary()

    def __init__(
        self, path: Path, *, create: bool = True, timeout_seconds: float = LOCK_TIMEOUT_SECONDS
    ) -> None:
        self.path = path.absolute()
        self.timeout_seconds = timeout_seconds
        self._wal_path = Path(f"{self.path}-wal")
        self._connection: sqlite3.Connection | None = None
        self._file_identity: object = None
        self._in_transaction = False
        self._synchronous = "FULL"
        if create:
            self._create_schema()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_connection": None, "_in_transaction": False}

    def __del__(self) -> None:
        self._close_connection()

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """Run a block atomically, and flush it to disk. A nested call joins the outer transaction.

        The first write to a journal of an earlier format migrates it, in the same transaction.
        """
        with self._lock:
            if self._in_transaction and self._connection:
                yield self._connection
                return
            if self._connection and self._file_identity != self._get_file_identity():
                self._close_connection()
            was_connected = self._connection is not None
            keep_open = write or was_connected
            connection = self._connection = self._connection or self._open_connection()
            try:
                self._in_transaction = True
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if self._read_format_version(connection) < FORMAT_VERSION and write:
                    # Format 2 only adds keys and kinds of event, so no row has to change.
                    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                yield connection
                connection.execute("COMMIT")
                if write or not was_connected:  # a read does not change the files
                    self._file_identity = self._get_file_identity()
                if keep_open:
                    self._mark_used()
            except BaseException:
                keep_open = False  # closing rolls back
                raise
            finally:
                self._in_transaction = False
                if not keep_open:
                    self._close_connection()

    def fetch_rows(self, sql: str, *parameters: object) -> list[Any]:
        """Return all rows of a read-only query."""
        with self.transaction(write=False) as connection:
            return connection.execute(sql, parameters).fetchall()

    def release_connection(self) -> None:
        """Close the connection. Once all are closed, the main file alone can be copied."""
        with self._lock:
            if not self._in_transaction:
                self._close_connection()
                self._connected.pop(id(self), None)

    @contextmanager
    def defer_flushes(self) -> Iterator[None]:
        """Commit without waiting for the disk. The first commit after the block flushes them all.

        A power failure can lose the block's commits, but a crash of the process cannot.
        """
        # Without a write-ahead log, a power failure could corrupt the file.
        self._synchronous = "NORMAL" if self._wal_path.exists() else "FULL"
        self.release_connection()
        try:
            yield
        finally:
            self._synchronous = "FULL"
            self.release_connection()

    def _mark_used(self) -> None:
        self._connected.pop(id(self), None)
        self._connected[id(self)] = self
        if len(self._connected) > MAX_OPEN_CONNECTIONS:
            for database in list(self._connected.values())[:-MAX_OPEN_CONNECTIONS]:
                database.release_connection()

    def _create_schema(self) -> None:
        # The write-ahead log needs shared memory, which only a local disk is sure to provide.
        is_local = filesystems.is_local_filesystem(filesystems.get_filesystem_type(self.path))
        journal_mode = "wal" if is_local else "delete"
        with self._lock, closing(self._open_connection("rwc")) as connection:
            connection.execute("BEGIN IMMEDIATE")
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in SCHEMA:
                    connection.execute(statement)
            self._read_format_version(connection)
            connection.execute("COMMIT")
            # SQLite does not wait for this lock. Either mode is safe if every attempt fails.
            for _ in range(JOURNAL_MODE_ATTEMPTS):
                with suppress(sqlite3.OperationalError):
                    connection.execute(f"PRAGMA journal_mode = {journal_mode}")
                    break
                time.sleep(JOURNAL_MODE_RETRY_SECONDS)

    def _open_connection(self, mode: str = "rw") -> sqlite3.Connection:
        if self._is_overwritten():
            raise JournalError(f"{self.path} is not a database")
        if not os.access(self.path.parent, os.W_OK) and not self._wal_path.exists():
            mode = "ro&immutable=1"  # otherwise even a read tries to create the -wal file
        connection = self._connect_sqlite(mode)
        try:
            connection.execute(f"PRAGMA synchronous = {self._synchronous}")
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect_sqlite(self, mode: str) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{filesystems.build_file_uri(self.path)}?mode={mode}",
            timeout=self.timeout_seconds,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )

    def _close_connection(self) -> None:
        connection = self._connection
        self._connection = None
        if connection is None:
            return
        with ExitStack() as closed_last, closing(connection), suppress(*STORAGE_ERRORS):
            if self._is_overwritten():
                # The last connection to close copies the write-ahead log over the file's new
                # content, unless that connection is read-only.
                reader = closed_last.enter_context(closing(self._connect_sqlite("ro")))
                reader.execute("PRAGMA user_version")

    def _is_overwritten(self) -> bool:
        """Whether other content has replaced the file, which its write-ahead log would hide."""
        try:
            if self._wal_path.exists():
                with closing(self._connect_sqlite("ro&immutable=1")) as connection:
                    connection.execute("PRAGMA user_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_NOTADB
        return False

    def _read_format_version(self, connection: sqlite3.Connection) -> int:
        """Return the format version, and raise JournalError if this release cannot read it."""
        if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise JournalError(f"{self.path} is not a gpmonitor journal")
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise JournalError(
                f"{self.path} has format {version} and this release reads up to {FORMAT_VERSION}: "
                "upgrade gpmonitor"
            )
        return version

    def _get_file_identity(self) -> object:
        """Detect a deleted or replaced file, which an open connection would keep writing to."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        try:
            return status.st_ino, status.st_mtime_ns, self._wal_path.stat().st_ino
        except OSError:
            return status.st_ino, status.st_mtime_ns

    @classmethod
    def _close_before_fork(cls) -> None:
        """A connection that is inherited through a fork corrupts the file."""
        cls._lock.acquire()
        for database in list(cls._connected.values()):
            database.release_connection()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=Database._close_before_fork,
        after_in_parent=lambda: Database._lock.release(),
        after_in_child=lambda: setattr(Database, "_lock", threading.RLock()),
    )
