"""Detects the file system of a path, which determines whether SQLite's locking is reliable."""

import os
import re
from pathlib import Path, PurePath
from urllib.parse import quote

import psutil

_LOCAL_TYPES = r"ext\d|xfs|btrfs|zfs|f2fs|tmpfs|overlay|apfs|hfs|ntfs|refs"
_NETWORK_TYPES = (
    r"nfs\d?|cifs|smb\w*|afs|afpfs|webdav|remote|lustre|gpfs|beegfs|ceph|panfs|wekafs"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|juicefs|gcsfuse|s3fs|rclone)"
)


def get_filesystem_type(path: Path) -> str:
    """Return the type of the mount that contains `path`, such as "ext4", or "" if unknown."""
    path = path.resolve()
    if path.drive.startswith("\\\\"):
        return "remote"
    try:
        mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    except OSError:
        return ""
    # Of two mounts on one directory, as with an automounter, the later hides the earlier.
    mount = max(reversed(mounts), key=lambda m: len(m.mountpoint), default=None)
    if mount is None:
        return ""
    return "remote" if "remote" in mount.opts.split(",") else mount.fstype.lower()


def build_file_uri(path: PurePath) -> str:
    """Return the URI by which SQLite opens the absolute `path`.

    SQLite rejects a URI with an authority, which is where `Path.as_uri` puts a UNC path's server.
    """
    encoded = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file:///{encoded.removeprefix('/')}"


def is_local_filesystem(filesystem_type: str) -> bool:
    return re.fullmatch(_LOCAL_TYPES, filesystem_type) is not None


def is_network_filesystem(filesystem_type: str) -> bool:
    return re.fullmatch(_NETWORK_TYPES, filesystem_type) is not None
