"""A journal that fails, before a campaign or in the middle of one."""

import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

import gpmonitor
from gpmonitor.cli import app
from gpmonitor.storage import failover
from gpmonitor.storage.journal import Journal
from tests.helpers import workers
from tests.helpers.workers import (
    RULES,
    evaluate_objective,
    get_error_transitions,
    get_expected_transitions,
    get_transitions,
)

JOURNAL = Path("gpmonitor.db")


def make_monitor(**options):
    return gpmonitor.Monitor(rules=RULES, **{"mlflow": False} | options)


def execute_sql(statement):
    with closing(sqlite3.connect(JOURNAL, isolation_level=None)) as db:
        db.execute(statement)
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def overwrite_journal():
    JOURNAL.write_bytes(b"not a journal " * 500)


def corrupt_journal():
    execute_sql("SELECT 1")
    JOURNAL.write_bytes(JOURNAL.read_bytes()[:4096].ljust(JOURNAL.stat().st_size, b"\xff"))


def set_newer_format():
    execute_sql("PRAGMA user_version = 99")


@contextmanager
def lock_journal():
    script = (
        "import sqlite3, sys; db = sqlite3.connect('gpmonitor.db'); db.execute('BEGIN EXCLUSIVE'); "
        "print(flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as holder:
        holder.stdout.readline()
        yield


def read_stored_steps():
    """Return each step of the primary journal, and whether it had a model."""
    (store,) = Journal(JOURNAL, create=False).list_campaigns()
    return [(r.step, r.outcomes["objective"].source is not None) for r in store.get_records()]


@pytest.mark.parametrize("while_open", [True, False])
@pytest.mark.parametrize(
    ("break_journal", "cause"),
    [
        (overwrite_journal, "not a database"),
        (corrupt_journal, "malformed"),
        (set_newer_format, "upgrade gpmonitor"),
    ],
)
def test_unusable_journal_is_reported_and_left_unchanged(break_journal, cause, while_open):
    study, received = workers.make_study(), []
    monitor = make_monitor(notify=received.append)
    study.optimize(evaluate_objective, n_trials=4, callbacks=[monitor])
    if not while_open:
        monitor.close()
        monitor = make_monitor(notify=received.append)
    break_journal()
    original_bytes = JOURNAL.read_bytes()
    study.optimize(evaluate_objective, n_trials=3, callbacks=[monitor])
    monitor.close()
    with make_monitor(notify=received.append) as resumed:
        study.optimize(evaluate_objective, n_trials=2, callbacks=[resumed])
    assert JOURNAL.read_bytes() == original_bytes
    (alert,) = (alert for alert in received if alert.rule == "monitor_error")
    assert cause in alert.message and "gpmonitor.spare.db" in alert.message
    history = resumed.history()
    assert list(history.step) == list(range(9))
    assert history.source[0 if while_open else 4 :].notna().all()
    assert get_transitions(resumed.alerts) == get_expected_transitions(9)
    status = CliRunner().invoke(app, ["status", "--json"])
    assert status.exit_code == 1 and json.loads(status.stdout)["campaigns"][0]["steps"] == 9


def test_locked_journal_blocks_once_and_is_restored(listener, monkeypatch):
    study, monitor = workers.make_study(), make_monitor(notify=listener.url)
    study.optimize(evaluate_objective, n_trials=4, callbacks=[monitor])
    is_long_wait, create_schema = [], Journal._create_schema

    def record_timeout(journal):
        is_long_wait.append(journal.path.name == JOURNAL.name and journal.timeout_seconds > 0.1)
        create_schema(journal)

    monkeypatch.setattr(failover, "MAX_BACKOFF_SECONDS", 0.0)
    with lock_journal():
        monkeypatch.setattr(Journal, "_create_schema", record_timeout)
        study.optimize(evaluate_objective, n_trials=5, callbacks=[monitor])
        monitor._recorder.session.failover.try_restore_primary(now=True)
        assert is_long_wait and not any(is_long_wait)
    monkeypatch.setattr(failover, "PROBE_TIMEOUT_SECONDS", 10.0)  # the sender now takes the lock
    study.optimize(evaluate_objective, n_trials=2, callbacks=[monitor])
    assert read_stored_steps() == [(n, True) for n in range(11)]
    monitor.close()
    assert get_error_transitions(monitor.alerts) == [("journal", "firing"), ("journal", "resolved")]
    assert get_transitions(monitor.alerts) == get_expected_transitions(11)
    sent = [(body["step"], body["state"]) for body in listener.received if body["rule"] == "high"]
    assert sent == get_expected_transitions(11)
    assert not list(failover.find_fallback_campaigns(JOURNAL.absolute()))


def test_restart_merges_the_fallback_journal(listener):
    study = workers.make_study()
    with make_monitor(notify=listener.url) as monitor:
        study.optimize(evaluate_objective, n_trials=4, callbacks=[monitor])
    set_newer_format()
    with make_monitor(notify=listener.url) as monitor:
        study.optimize(evaluate_objective, n_trials=2, callbacks=[monitor])
    with closing(sqlite3.connect(JOURNAL)) as db:
        db.execute("PRAGMA user_version = 1")
    with make_monitor(notify=listener.url) as monitor:
        study.optimize(evaluate_objective, n_trials=3, callbacks=[monitor])
    assert read_stored_steps() == [(n, True) for n in range(9)]
    assert get_error_transitions(monitor.alerts) == [("journal", "firing"), ("journal", "resolved")]
    assert get_transitions(monitor.alerts) == get_expected_transitions(9)


def test_deleted_journal_is_recreated():
    study = workers.make_study()
    with make_monitor() as monitor:
        study.optimize(evaluate_objective, n_trials=4, callbacks=[monitor])
        for file in Path().glob("gpmonitor.db*"):
            file.unlink()
        study.optimize(evaluate_objective, n_trials=2, callbacks=[monitor])
    assert read_stored_steps() == [(n, True) for n in range(6)]
    assert get_error_transitions(monitor.alerts) == [("journal", "firing"), ("journal", "resolved")]


def resume_in_read_only_directory():
    study = workers.make_study()
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:  # others cannot access tmp_path
        (directory := Path(parent, "campaign")).mkdir()
        os.chdir(directory)
        with make_monitor() as monitor:
            study.optimize(evaluate_objective, n_trials=4, callbacks=[monitor])
        monitor.history()
        original_bytes, tempfile.tempdir = JOURNAL.read_bytes(), parent
        for path, mode in ((JOURNAL, 0o444), (directory, 0o555), (Path(parent), 0o777)):
            path.chmod(mode)
        if is_root := os.getuid() == 0:  # root ignores file permissions
            os.setresuid(65534, 65534, 0)
        try:
            with make_monitor() as monitor:
                study.optimize(evaluate_objective, n_trials=2, callbacks=[monitor])
            assert monitor.history().source.notna().tolist() == [True] * 6
            assert get_transitions(monitor.alerts) == get_expected_transitions(6)
            (alert,) = (alert for alert in monitor.alerts if alert.rule == "monitor_error")
            assert "readonly" in alert.message and JOURNAL.read_bytes() == original_bytes
        finally:
            if is_root:
                os.setresuid(0, 0, 0)


def test_read_only_journal_resumes_in_the_temporary_directory():
    workers.run_in_process(resume_in_read_only_directory)


def run_with_full_disks():
    study, received = workers.make_study(), []
    with make_monitor(notify=received.append) as monitor:
        study.optimize(evaluate_objective, n_trials=3, callbacks=[monitor])
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))  # every write to a file fails
        study.optimize(evaluate_objective, n_trials=4, callbacks=[monitor])
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert get_error_transitions(received) == [("journal", "firing"), ("disk", "firing")]
        assert get_transitions(received) == get_expected_transitions(7)
    assert get_error_transitions(received)[2:] == [("journal", "resolved"), ("disk", "resolved")]


def test_full_disks_keep_steps_in_memory_and_alerts_working():
    workers.run_in_process(run_with_full_disks)
    assert read_stored_steps() == [(n, True) for n in range(7)]


def test_default_journal_is_per_machine_in_a_shared_directory(monkeypatch):
    monkeypatch.setattr("gpmonitor.utils.filesystems.get_filesystem_type", lambda path: "nfs4")
    monkeypatch.setattr("socket.gethostname", lambda: "node7")
    with make_monitor() as monitor:
        workers.make_study(gp=False).optimize(evaluate_objective, n_trials=1, callbacks=[monitor])
        assert [file.name for file in Path().glob("*.db*")] == ["gpmonitor-node7.db"]
