"""The campaign summary, and the HTML report. Both are built from the journal alone."""

import os
import shutil
import uuid
from pathlib import Path

from gpmonitor.storage.campaign_store import CampaignStore
lazy from gpmonitor.report.data import ReportData
lazy from gpmonitor.report.html import render_report

__all__ = ["write_report", "write_report_data"]


def write_report(store: CampaignStore, path: str | os.PathLike[str]) -> Path:
    """Read the campaign from `store` and call `write_report_data`."""
    return write_report_data(ReportData.from_store(store), path)


def write_report_data(data: ReportData, path: str | os.PathLike[str]) -> Path:
    """Write the report as one self-contained HTML file.

    Args:
        data: the campaign, as read from its store.
        path: the output file. Missing directories are created, and a report is replaced.

    Returns:
        The absolute path of the file.

    Raises:
        ValueError: if `path` is a directory, or an existing file that is not HTML.
    """
    output_path = Path(path).expanduser().absolute()
    if output_path.is_dir():
        raise ValueError(f"The report must be a file, and {output_path} is a directory.")
    if _is_non_html_file(output_path):
        raise ValueError(f"{output_path} exists and is not HTML. Give the report another name.")
    page = render_report(data)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    _write_atomically(output_path, page.encode(errors="replace"))
    return output_path


def _write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, and leave an existing file unchanged if the write fails."""
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(content)
        return
    path = path.resolve()  # keeps a symbolic link
    temporary_path = path.with_name(f".gpmonitor-{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _is_non_html_file(path: Path) -> bool:
    """A mistyped path must not replace the journal or a table of results."""
    if not path.is_file() or path.suffix.lower() in (".html", ".htm"):
        return False
    with path.open("rb") as file:
        return not b"<!doctype html>".startswith(file.read(15))
