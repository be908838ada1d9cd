"""Copies a study from a storage read-only. Optuna itself creates missing files and tables."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.storages import BaseStorage, InMemoryStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend

from gpmonitor.adapter import build_file_uri, format_exception, format_unknown_choice

SQLITE_TIMEOUT_SECONDS = 30
_SQLITE_WAL_VERSIONS = b"\2\2"  # bytes 18 and 19 of the header of a database in WAL mode


def read_study(source: str | Path | BaseStorage, name: str | None) -> optuna.Study:
    """Return an in-memory copy of a study, so that the storage is open only briefly.

    Args:
        source: A storage, its URL, or the path of a database or journal file.
        name: The name of the study, or None if the storage has only one.

    Raises:
        FileNotFoundError: If the database file does not exist.
        ValueError: If the storage cannot be read or `name` does not identify a study in it.
    """
    with _open_storage(source) as storage:
        studies = {study.study_name: study for study in storage.get_all_studies()}
        if not studies:
            raise ValueError("The storage holds no Optuna study.")
        if name is None and len(studies) > 1:
            raise ValueError(
                f"The storage holds {len(studies)} studies: {', '.join(studies)}. Choose one with "
                "the option study."
            )
        if (name := next(iter(studies)) if name is None else name) not in studies:
            raise ValueError(format_unknown_choice("study", name, studies))
        memory = InMemoryStorage()
        study_id = memory.create_new_study(studies[name].directions, name)
        for key, value in studies[name].system_attrs.items():  # includes the metric names
            memory.set_study_system_attr(study_id, key, value)
        for trial in storage.get_all_trials(storage.get_study_id_from_name(name), deepcopy=False):
            memory.create_new_trial(study_id, trial)
    return optuna.load_study(study_name=name, storage=memory)


@contextmanager
def _open_storage(source: str | Path | BaseStorage) -> Iterator[BaseStorage]:
    if isinstance(source, BaseStorage):
        yield source
    elif isinstance(source, Path) and _read_header(source).startswith(b"{"):
        yield JournalStorage(JournalFileBackend(str(source)))
    else:
        with _open_database(source) as storage:
            yield storage


@contextmanager
def _open_database(source: str | Path) -> Iterator[RDBStorage]:
    url = str(source)
    try:
        url, options = _get_read_only_arguments(source)
        _check_tables(url, options)
        storage = RDBStorage(url, options, skip_table_creation=True)
    except (sqlalchemy.exc.SQLAlchemyError, ImportError, RuntimeError, ValueError) as error:
        raise _make_read_error(source, error) from None  # its traceback may hold a password
    try:
        yield storage
    except (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
        raise _make_read_error(source, error) from None
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _make_read_error(source: str | Path, error: Exception) -> ValueError:
    cause = format_exception(getattr(error, "orig", error), [str(source)]).removeprefix(
        "ValueError: "
    )
    # In a malformed URL, any part may be the password.
    location = source if isinstance(source, Path) else f"the {source.partition(':')[0]} storage"
    return ValueError(f"Cannot read an Optuna study from {location}: {cause}")


def _get_read_only_arguments(source: str | Path) -> tuple[str, dict[str, Any]]:
    """Return the URL and the engine options. Connections are not pooled, so none stays open."""
    options: dict[str, Any] = {"poolclass": sqlalchemy.NullPool}
    if isinstance(source, str):
        url = sqlalchemy.make_url(source)
        if url.get_backend_name() != "sqlite":
            return source, options
        source = Path(url.database or "")
    if not source.is_file():
        raise FileNotFoundError(f"There is no file {source.absolute()}.")
    # To read a closed database in WAL mode, SQLite would leave -wal and -shm files behind.
    is_closed_wal = (
        _read_header(source)[18:] == _SQLITE_WAL_VERSIONS and not Path(f"{source}-wal").exists()
    )
    uri = f"{build_file_uri(source.absolute())}?mode=ro&immutable={is_closed_wal:d}"
    return "sqlite://", options | {
        "creator": lambda: sqlite3.connect(uri, timeout=SQLITE_TIMEOUT_SECONDS, uri=True)
    }


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(20)


def _check_tables(url: str, options: dict[str, Any]) -> None:
    """Reject a database with an empty version table, because RDBStorage would write to it."""
    with sqlalchemy.create_engine(url, **options).connect() as connection:
        tables = sqlalchemy.inspect(connection).get_table_names()
        for name in ("version_info", "alembic_version"):
            count = sqlalchemy.select(sqlalchemy.func.count()).select_from(sqlalchemy.table(name))
            if name not in tables or not connection.scalar(count):
                raise ValueError("it lacks Optuna's tables.")
