"""Exceptions that several layers raise or catch."""


class JournalError(Exception):
    """The file is not a journal that this release can use."""
