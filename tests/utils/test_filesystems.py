import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from gpmonitor.utils.filesystems import build_file_uri


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (r"\\server\share\run 1\a.db", "file:////server/share/run%201/a.db"),
        (r"C:\50% #1\a.db", "file:///C:/50%25%20%231/a.db"),
    ],
)
def test_a_windows_path_gives_a_uri_without_an_authority(path, expected):
    assert build_file_uri(PureWindowsPath(path)) == expected


def test_sqlite_opens_the_uri_of_a_unc_path(tmp_path):
    path = tmp_path / "é 50%?#.db"
    unc_path = PureWindowsPath(f"/{path}")  # POSIX reads //server/share as /server/share
    assert unc_path.drive.startswith("\\\\")
    with closing(sqlite3.connect(f"{build_file_uri(unc_path)}?mode=rwc", uri=True)) as connection:
        connection.execute("CREATE TABLE example (value)")
    assert path.is_file()
