import subprocess
import sys
from pathlib import Path

import pytest

from gpmonitor.storage.journal import get_default_path, get_journal_path
from gpmonitor.utils import filesystems


@pytest.mark.parametrize("filesystem_type", ["nfs4", "cifs", "lustre", "fuse.sshfs"])
def test_each_machine_has_its_own_journal_on_a_network_filesystem(
    filesystem_type, tmp_path, monkeypatch
):
    monkeypatch.setattr("socket.gethostname", lambda: "node7")

    assert get_journal_path(tmp_path, filesystem_type).name == "gpmonitor-node7.db"
    assert not filesystems.is_local_filesystem(filesystem_type)
    assert get_journal_path(tmp_path, "ext4").name == "gpmonitor.db"


def test_environment_variable_sets_the_default_path(tmp_path, monkeypatch):
    monkeypatch.setenv("GPMONITOR_JOURNAL", str(tmp_path / "custom.db"))

    assert get_default_path() == tmp_path / "custom.db"


@pytest.mark.skipif(sys.platform != "linux", reason="needs findmnt")
def test_filesystem_type_matches_findmnt(tmp_path):
    for directory in (tmp_path, Path("/proc")):
        output = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", directory], text=True)
        assert filesystems.get_filesystem_type(directory / "new.db") == output.split()[-1]
