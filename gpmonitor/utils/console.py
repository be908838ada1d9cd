"""Writes users' text to a terminal or a notebook."""

import re

lazy from rich.console import Console

TERMINAL_COLORS = {"success": "green", "warning": "yellow", "critical": "red"}


def strip_control_characters(text: str) -> str:
    """Replace control characters and surrogates, so that users' text cannot control a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)


def print_line(text: str, style: str | None = None, *, stderr: bool = False) -> None:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    encoded = strip_control_characters(text).encode(console.encoding, "replace")
    console.print(encoded.decode(console.encoding), style=style)
