"""The generated Markdown paragraphs of a run's description."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from gpmonitor.records import Action, Alert
from gpmonitor.report.data import AlertInterval, make_alert_intervals
from gpmonitor.report.formatting import format_value_changes
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.sinks.config import is_databricks
from gpmonitor.sinks.mlflow.layout import REPORT_FILE, VIEW_ID
from gpmonitor.sinks.mlflow.links import format_charts_path, format_page_query
from gpmonitor.storage.delivery_state import MlflowDestination


def format_verdict(outcome: str, verdict: str, reason: str) -> str:
    return f"**{_escape_markdown(outcome)}: {verdict}.** {_escape_markdown(reason)}"


def format_alert(alert: Alert, status: str = "") -> str:
    """Return a paragraph in which `status` follows the label."""
    label = alert.severity if alert.state == "firing" else "resolved"
    text = _escape_markdown(f"{alert.rule}: {alert.message} {alert.action}")
    return f"**{label}**{status}, {text}"


def _format_open_alert(alert: Alert, summary: CampaignSummary) -> str:
    suffix = " (acknowledged)" if alert.key in summary.acknowledged else ""
    return format_alert(alert, _format_step(alert.step) + suffix)


def _format_resolved_alert(interval: AlertInterval) -> str:
    """The final evaluation stores no resolution, so the firing's message replaces it."""
    alert = interval.alert
    resolution = interval.resolution or replace(alert, state="resolved", step=None, action="")
    suffix = "" if alert.step is None else f" (fired at step {alert.step})"
    return format_alert(resolution, _format_step(resolution.step) + suffix)


def _format_step(step: int | None) -> str:
    return "" if step is None else f" at step {step}"


def format_action(action: Action) -> str:
    """Describe a user's action with its time, its note and the original values."""
    date = datetime.fromtimestamp(action.time, UTC).strftime("%Y-%m-%d %H:%M UTC")
    subjects = [" ".join(filter(None, (action.rule, action.outcome)))] if action.rule else []
    subjects += [f"trial {n}: {format_value_changes(action, n)}" for n in action.trials]
    note = f"Note: {action.note} " if action.note else ""
    text = _escape_markdown(f"{note}({'; '.join(subjects)})")
    return f"**{action.kind}** on {date}. {text}"


def build_paragraphs(
    summary: CampaignSummary,
    transitions: Sequence[Alert],
    link_line: str,
    actions: Sequence[Action] = (),
) -> list[str]:
    """Return the generated paragraphs of the run's description, the most important first."""
    # MLflow collapses the description after about three lines.
    next_step = _escape_markdown(summary.next_step)
    paragraphs = [link_line, f"**{summary.headline.label}. Next step:** {next_step}"]
    for outcome in summary.verdicts:
        verdict = _escape_markdown(summary.format_verdict(outcome))
        paragraphs.append(format_verdict(outcome, verdict, summary.outcomes[outcome].reason))
    paragraphs += [_format_open_alert(alert, summary) for alert in summary.open_alerts]
    paragraphs += map(format_action, reversed(actions))
    return paragraphs + [
        _format_resolved_alert(interval)
        for interval in reversed(make_alert_intervals(transitions, summary))
        if not (interval.is_open or interval.is_withdrawn)
    ]


def format_links(
    destination: MlflowDestination, experiment_id: str, run_id: str, *, has_view: bool
) -> str:
    """Return the description's first line: Markdown links, relative to the MLflow UI."""
    root = "/ml/" if is_databricks(destination.tracking_uri) else "#/"
    runs_path = f"experiments/{experiment_id}/runs"
    query = format_page_query(destination.workspace)
    pages = {
        "Read the report": f"{runs_path}/{run_id}/artifacts/{REPORT_FILE}?{query}",
        "See the charts": format_charts_path(experiment_id, run_id, destination.workspace),
    }
    if has_view:
        pages["Compare campaigns"] = f"{runs_path}?{query}&viewStateShareKey={VIEW_ID}"
    return " · ".join(f"[{title}]({root}{page})" for title, page in pages.items())


def _escape_markdown(text: str) -> str:
    """Collapse whitespace, and escape Markdown and HTML syntax."""
    text = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]()~|$!#])", r"\\\1", text)
