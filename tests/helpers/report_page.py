"""Access to the content of a report without a browser."""

import html
import re

import numpy as np

from gpmonitor.records import Alert
from gpmonitor.report.data import ReportData
from gpmonitor.report.page import make_page
from gpmonitor.storage.journal import MemoryJournal


def make_store(*events):
    """Return an in-memory campaign with the given steps and alerts."""
    store = MemoryJournal().open_campaign("0", "screen", "Optuna")
    for event in events:
        store.append_event("alert" if isinstance(event, Alert) else "step", event)
    return store


def read_store_page(store):
    return make_page(ReportData.from_store(store))


def read_page(monitor):
    """Return the content of the monitor's report, which is also rendered to report.html."""
    monitor.report("report.html")
    return monitor._recorder.read_store(read_store_page)


def read_text(path):
    """Return the visible text of a report file."""
    body = path.read_text("utf-8").partition("<main>")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def get_chart(section, title_prefix):
    """Return the one chart of a page or outcome section whose title has this prefix."""
    lists = [value for name, value in vars(section).items() if name.endswith("_charts")]
    charts = [item.chart for items in lists for item in items]
    (chart,) = (chart for chart in charts if chart.title.startswith(title_prefix))
    return chart


def get_series(section, title_prefix):
    return {series.name: series for series in get_chart(section, title_prefix).series}


def get_points(section, title_prefix):
    """Return the sorted (x, y, tooltip) of all markers of a chart."""
    return sorted(
        point
        for series in get_chart(section, title_prefix).series
        if hasattr(series, "tooltips")
        for point in zip(np.asarray(series.x), np.asarray(series.y), series.tooltips, strict=True)
    )


def get_column(page, title):
    return next(column.cells for column in page.columns if column.title == title)
