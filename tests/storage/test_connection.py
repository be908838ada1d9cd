import multiprocessing
import pickle
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gpmonitor.exceptions import JournalError
from gpmonitor.storage.connection import FORMAT_VERSION, STORAGE_ERRORS
from gpmonitor.storage.journal import Journal
from tests.helpers.records import make_record


def read_step_numbers(path):
    return [record.step for record in Journal(path).list_campaigns()[0].get_records()]


def append_ten_steps(store, first_step):
    for number in range(first_step, first_step + 10):
        store.append_event("step", make_record(number))


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def test_interrupted_transaction_is_rolled_back(store):
    with pytest.raises(KeyboardInterrupt), store.journal.transaction():
        store.append_event("step", make_record(0))
        raise KeyboardInterrupt
    store.append_event("step", make_record(1))

    assert store.get_records() == [make_record(1)]


def test_only_a_committed_write_migrates_the_format(store, journal_path):
    store.journal.release_connection()
    execute_sql(journal_path, "PRAGMA user_version = 1")

    store.get_records()
    with pytest.raises(KeyboardInterrupt), store.journal.transaction():
        raise KeyboardInterrupt
    assert execute_sql(journal_path, "PRAGMA user_version") == [(1,)]
    store.append_event("step", make_record(0))
    assert execute_sql(journal_path, "PRAGMA user_version") == [(2,)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_workers_share_an_open_journal(store, journal_path):
    context = multiprocessing.get_context("fork")
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(append_ten_steps, store, step) for step in (0, 10)]
        workers = [
            context.Process(target=append_ten_steps, args=(store, step)) for step in (20, 30)
        ]
        for worker in workers:
            worker.start()
    for worker, future in zip(workers, futures, strict=True):
        worker.join()
        future.result()
    append_ten_steps(pickle.loads(pickle.dumps(store)), 40)

    assert sorted(read_step_numbers(journal_path)) == list(range(50))


def test_main_file_is_complete_after_release(store, journal_path, tmp_path):
    store.append_event("step", make_record(0))
    store.journal.release_connection()

    assert read_step_numbers(shutil.copy(journal_path, tmp_path / "copy.db")) == [0]


def test_backup_by_the_same_process_loses_no_later_step(store, journal_path):
    """Closing any descriptor of a file drops the process's locks on it."""
    store.append_event("step", make_record(0))
    for path in journal_path.parent.iterdir():
        path.read_bytes()
    script = (
        "import sqlite3, sys; connection = sqlite3.connect(sys.argv[1]); "
        "print(*connection.execute('SELECT count(*) FROM events').fetchone()); connection.close()"
    )
    count_command = [sys.executable, "-c", script, journal_path]

    assert int(subprocess.check_output(count_command)) == 1
    store.append_event("step", make_record(1))
    assert int(subprocess.check_output(count_command)) == 2


def test_write_to_a_deleted_journal_raises(store, journal_path):
    shutil.rmtree(journal_path.parent)

    with pytest.raises(STORAGE_ERRORS):
        store.append_event("step", make_record(0))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (f"PRAGMA user_version = {FORMAT_VERSION + 1}", "upgrade gpmonitor"),
        ("PRAGMA application_id = 7", "not a gpmonitor journal"),
    ],
)
def test_unreadable_format_is_rejected_and_left_unchanged(store, journal_path, statement, message):
    store.journal.release_connection()
    execute_sql(journal_path, statement)
    original_bytes = journal_path.read_bytes()

    with pytest.raises(JournalError, match=message):
        Journal(journal_path)
    with pytest.raises(JournalError, match=message):
        store.append_event("step", make_record(0))
    assert journal_path.read_bytes() == original_bytes


@pytest.mark.parametrize(("filesystem_type", "deferred_level"), [("ext4", 1), ("nfs4", 2)])
def test_flushes_are_deferred_only_in_the_block_and_with_a_write_ahead_log(
    filesystem_type, deferred_level, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "gpmonitor.utils.filesystems.get_filesystem_type", lambda _: filesystem_type
    )
    journal = Journal(tmp_path / "journal.db")
    journal.open_campaign("key", "name", "library")

    with pytest.raises(KeyboardInterrupt), journal.defer_flushes():
        assert journal.fetch_rows("PRAGMA synchronous") == [(deferred_level,)]
        raise KeyboardInterrupt

    assert journal.fetch_rows("PRAGMA synchronous") == [(2,)]  # FULL
