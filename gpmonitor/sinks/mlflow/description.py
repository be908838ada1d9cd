"""Replaces the generated paragraphs of a run's description and keeps the user's text.

Each generated paragraph ends in an empty Markdown link that holds its checksum. Any machine can
therefore recognize it, even in an outdated copy that the user saves from an open editor. A
paragraph that fails its checksum was edited, and is the user's from then on.
"""

import re
from collections.abc import Sequence

from mlflow.utils.validation import MAX_TAG_VAL_LENGTH

from gpmonitor.records import Alert, Record
from gpmonitor.sinks.mlflow.paragraphs import format_alert, format_verdict
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.utils.redaction import hash_text

DESCRIPTION_TAG = "mlflow.note.content"
MAX_GENERATED_LENGTH = 5000
_MAX_PARAGRAPH_LENGTH = 2000
_MARKER = "[](#gpmonitor-{})"
_MARKED_TEXT = re.compile(r"(?m)(.*?)\[\]\(#gpmonitor-([0-9a-f]{8})\)")
_UNMARKED_LINK = re.compile(
    r"( · )?\[(Read the report|See the charts|Compare campaigns)\]\(#/experiments/[^)\s]+\)"
)
_PLACEHOLDER = "\0"  # stands for generated text that has been removed


def merge_description(current: str, paragraphs: Sequence[str], store: CampaignStore) -> str:
    """Return the description `current` with its generated text replaced by `paragraphs`.

    User text that precedes the generated text stays first, and all other user text follows it.
    Paragraphs are omitted where the result would exceed MLflow's limit for a tag.
    """
    text, marker_count = _MARKED_TEXT.subn(_remove_marked_paragraph, current)
    if current and not marker_count:
        text = _remove_unmarked_paragraphs(current, store, paragraphs)
    before, *after = (_strip_blank_lines(part) for part in text.split(_PLACEHOLDER))
    user_length = sum(len(part) + 2 for part in (before, *after) if part)
    available = min(MAX_GENERATED_LENGTH, MAX_TAG_VAL_LENGTH - user_length)
    generated = []
    for paragraph in map(_append_marker, paragraphs):
        if len(paragraph) + 2 <= available:
            generated.append(paragraph)
            available -= len(paragraph) + 2
    merged = "\n\n".join(filter(None, (before, *generated, *after)))
    return merged if len(merged) <= MAX_TAG_VAL_LENGTH else current


def _append_marker(paragraph: str) -> str:
    text = paragraph[:_MAX_PARAGRAPH_LENGTH].rstrip("\\ ")  # a backslash would escape the marker
    return f"{text} {_MARKER.format(hash_text(text))}"


def _remove_marked_paragraph(match: re.Match[str]) -> str:
    line, checksum = match[1].rstrip(" "), match[2]
    for start in re.finditer(r"[*\[]", line):  # the user may have typed at the start of the line
        if hash_text(line[start.start() :]) == checksum:
            return line[: start.start()] + _PLACEHOLDER
    return line


def _remove_unmarked_paragraphs(text: str, store: CampaignStore, paragraphs: Sequence[str]) -> str:
    """Older runs have no markers, so remove the text that the journal reproduces exactly."""
    known = set(paragraphs)
    for event in store.get_events():
        if isinstance(event.body, Record):
            known.update(
                format_verdict(name, assessment.verdict, assessment.reason)
                for name, assessment in event.body.outcomes.items()
                if assessment.verdict
            )
        elif isinstance(event.body, Alert):
            known.add(format_alert(event.body))
    for paragraph in sorted(known, key=len, reverse=True):
        text = text.replace(paragraph.rstrip(), _PLACEHOLDER)

    def remove_truncated(line: re.Match[str]) -> str:
        return _PLACEHOLDER if any(p.startswith(line[0]) for p in known) else line[0]

    return re.sub(r"(?m)^\*\*[^\r\n]+", remove_truncated, _UNMARKED_LINK.sub(_PLACEHOLDER, text))


def _strip_blank_lines(text: str) -> str:
    """Keep the first line's indentation, which is significant in Markdown."""
    return re.sub(r"\A\s*\n", "", text.rstrip())
