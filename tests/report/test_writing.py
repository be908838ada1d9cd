"""Writing the report file."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpmonitor
from gpmonitor.report import write_report
from gpmonitor.storage.journal import Journal
from tests.helpers.hosts import evaluate_quadratic, get_monitor_errors, make_study


def test_a_failed_write_keeps_the_earlier_report(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "report.html").write_text("earlier")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        gpmonitor.Monitor(mlflow=False).report(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_a_rewritten_report_keeps_its_permissions_and_symbolic_link(tmp_path):
    (path := tmp_path / "report.html").touch(0o600)
    (link := tmp_path / "link.html").symlink_to(path)
    gpmonitor.Monitor(mlflow=False).report(link)
    assert link.is_symlink() and path.stat().st_size and path.stat().st_mode & 0o777 == 0o600


def test_no_secret_is_written(listener):
    listener.get_status = lambda body: 500
    store = listener.url.replace("//", "//ada:hunter2-password@").partition("/hooks")[0]
    rule = gpmonitor.Threshold("observed", above=0)
    with gpmonitor.Monitor(tracking_uri=store, notify=listener.url, rules=rule) as monitor:
        make_study().optimize(evaluate_quadratic, n_trials=2, callbacks=[monitor])
    output = (
        monitor.report("report.html").read_text("utf-8") + repr(monitor) + monitor._repr_html_()
    )
    assert "monitor_error" in output and len(get_monitor_errors(monitor)) >= 2
    assert "hunter2" not in output and "s3cr3t" not in output


def test_only_a_report_is_replaced(tmp_path):
    store = Journal(tmp_path / "gpmonitor.db").open_campaign("0", "screen", "Optuna")
    Path("results.csv").write_text("x,y\n")
    for path in ("gpmonitor.db", "results.csv", "."):
        with pytest.raises(ValueError, match=r"is not HTML|is a directory"):
            write_report(store, path)
    assert Path("results.csv").read_text() == "x,y\n" and store.get_last_sequence() == 0
    assert (
        write_report(store, "new/report")
        == write_report(store, "new/report")
        == tmp_path / "new/report"
    )


def test_another_process_writes_the_same_report_without_a_host(faulty_campaign):
    _, monitor = faulty_campaign
    script = (
        "import pathlib, sys; from gpmonitor.report import write_report;"
        "from gpmonitor.storage.journal import Journal;"
        "write_report(Journal(pathlib.Path(sys.argv[1])).list_campaigns()[0], 'other.html');"
        "assert not {'torch', 'optuna'} & set(sys.modules)"
    )
    journal_path = monitor._recorder.read_store(lambda store: store.journal.path)
    subprocess.run([sys.executable, "-c", script, journal_path], check=True)
    paths = [Path("other.html"), monitor.report("report.html")]
    other, expected = (path.read_text("utf-8").partition("<footer")[0] for path in paths)
    assert other == expected
    assert paths[1].stat().st_size < 300_000
