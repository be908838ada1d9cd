"""Keeps a host's errors apart from the journal's, which have the same types."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpmonitor.storage.connection import STORAGE_ERRORS


class HostStorageError(Exception):
    """The host cannot read or write its own storage."""


@contextmanager
def wrap_host_errors() -> Iterator[None]:
    """Use it around a call to the host inside a journal operation.

    The journal would otherwise fail over, or count as unreadable and cause a fork.
    """
    try:
        yield
    except STORAGE_ERRORS as error:
        raise HostStorageError(f"{type(error).__name__}: {error}") from error
