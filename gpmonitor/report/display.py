"""Displays a campaign's summary as plain text, with Rich, and in a notebook."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace

lazy from rich.text import Text

from gpmonitor.report import formatting
from gpmonitor.report.formatting import VERDICT_TEXTS
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.utils.console import TERMINAL_COLORS, strip_control_characters
lazy from gpmonitor.report.rendering import get_template

LINE_WIDTH_CHARACTERS = 100


class SummaryReprMixin:
    """The representations of an object that implements `_get_summary`."""

    def _get_summary(self) -> CampaignSummary:
        raise NotImplementedError

    def __repr__(self) -> str:
        wrapper = textwrap.TextWrapper(
            LINE_WIDTH_CHARACTERS, subsequent_indent="    ", break_long_words=False
        )
        lines = iterate_lines(self._get_summary())
        return "\n".join(wrapper.fill(strip_control_characters(line)) for line, _ in lines)

    def __rich__(self) -> Text:
        lines = iterate_lines(self._get_summary())
        return Text("\n").join(Text(strip_control_characters(line), style) for line, style in lines)

    def _repr_html_(self) -> str:
        summary = self._get_summary()
        outcomes = [
            {
                "name": name,
                "level": summary.get_outcome_level(name),
                "label": VERDICT_TEXTS[outcome.verdict].label,
                "reason": formatting.format_reason(outcome),
                "rows": formatting.get_summary_rows(outcome),
                "metrics": formatting.format_metrics(outcome.metrics),
                "unavailable": outcome.unavailable,
            }
            for name, outcome in summary.outcomes.items()
        ]
        page = get_template("summary.html").render(summary=summary, outcomes=outcomes)
        return strip_control_characters(page)


def iterate_lines(summary: CampaignSummary) -> Iterator[tuple[str, str]]:
    """Yield each paragraph of the terminal output with its Rich style."""
    if summary.title:
        yield summary.title, "bold"
    for name, outcome in summary.outcomes.items():
        label = VERDICT_TEXTS[outcome.verdict].label.upper()
        color = TERMINAL_COLORS.get(summary.get_outcome_level(name), "")
        yield f"{name}: {label}" if name else label, f"bold {color}"
        if reason := formatting.format_reason(outcome):
            yield f"  {reason}", ""
        for row_label, value in formatting.get_summary_rows(outcome):
            yield f"  {row_label}: {value}", "dim"
    for line in summary.pending_lines:
        yield line, ""
    for alert in summary.open_alerts:
        displayed = (
            replace(alert, action=alert.remedy) if alert == summary.next_step_alert else alert
        )
        prefix = "(acknowledged) " if alert.key in summary.acknowledged else ""
        yield f"{prefix}{displayed}", TERMINAL_COLORS.get(alert.severity, "")
    if summary.outcomes or summary.open_alerts:
        yield f"Next step: {summary.next_step}", "bold"
