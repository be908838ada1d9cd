"""Renders the report as one HTML page that needs no other file and no network."""

import base64
import hashlib
from datetime import UTC, datetime
from importlib.metadata import version

from gpmonitor.report.data import ReportData
from gpmonitor.report.page import make_page
from gpmonitor.report.rendering import TEMPLATE_DIRECTORY, get_template


def render_report(data: ReportData) -> str:
    page = make_page(data)
    script = (TEMPLATE_DIRECTORY / "report.js").read_text("utf-8")
    return get_template("report.html").render(
        page=page,
        table_rows=zip(*(column.cells for column in page.columns), strict=True),
        script=script,
        # The content security policy allows this script and no other.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=version("gpmonitor"),
        written=f"{datetime.now(UTC):%d %b %Y, %H:%M} UTC",
    )
