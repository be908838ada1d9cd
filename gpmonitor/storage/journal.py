"""The journal: an SQLite file with the steps and alerts of one or more campaigns."""

import os
import re
import socket
import sqlite3
from pathlib import Path
from typing import Any

from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.connection import SCHEMA, Database
from gpmonitor.utils import filesystems


def get_default_path() -> Path:
    """Return `GPMONITOR_JOURNAL` if it is set, and otherwise a file in the working directory."""
    if configured_path := os.environ.get("GPMONITOR_JOURNAL"):
        return Path(configured_path).expanduser().absolute()
    return get_journal_path(Path.cwd(), filesystems.get_filesystem_type(Path.cwd()))


def get_journal_path(directory: Path, filesystem_type: str) -> Path:
    """Return the default journal of `directory`.

    File locks often do not work between machines, so each has its own file in a shared directory.
    """
    if filesystems.is_network_filesystem(filesystem_type):
        hostname = re.sub(r"[^A-Za-z0-9.-]", "_", socket.gethostname())
        return directory / f"gpmonitor-{hostname}.db"
    return directory / "gpmonitor.db"


class Journal(Database):
    """A journal file, and the campaigns in it."""

    def list_campaigns(self) -> list[CampaignStore]:
        """Return every campaign in the file, oldest first."""
        rows = self.fetch_rows("SELECT id, key, name, library FROM campaigns ORDER BY id")
        return [CampaignStore(self, *row) for row in rows]

    def open_campaign(self, key: str, name: str, library: str) -> CampaignStore:
        """Return the campaign with `key`, which is created if it does not exist."""
        with self.transaction() as connection:
            insert = "INSERT OR IGNORE INTO campaigns VALUES (NULL,?,?,?)"
            connection.execute(insert, (key, name, library))
            select = "SELECT id, key, name, library FROM campaigns WHERE key=?"
            return CampaignStore(self, *connection.execute(select, (key,)).fetchone())


class MemoryJournal(Journal):
    """The last fallback, for when no disk is writable. Other processes cannot read it."""

    def __init__(self, contents: bytes | None = None) -> None:
        super().__init__(Path(":memory:"), create=False)
        self._memory = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        if contents:
            self._memory.deserialize(contents)
        else:
            self._memory.executescript(";".join(SCHEMA))

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryJournal, (self._memory.serialize(),)

    def _open_connection(self, mode: str = "rw") -> sqlite3.Connection:
        return self._memory

    def _close_connection(self) -> None:
        self._connection = None
        self._memory.rollback()
