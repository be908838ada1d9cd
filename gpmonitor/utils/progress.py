"""A progress bar that appears only after a delay."""

import time
from collections.abc import Iterator, Sequence

lazy from rich.console import Console
lazy from rich.markup import escape
lazy from rich.progress import Progress

DISPLAY_DELAY_SECONDS = 1.0


def track_progress[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield `items`, with a transient bar on a terminal's stderr or in a notebook."""
    console = Console(stderr=True)
    start_time = time.monotonic()
    bar = Progress(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    task = bar.add_task(escape(description), total=len(items))
    try:
        for item in items:
            if time.monotonic() - start_time >= DISPLAY_DELAY_SECONDS:
                bar.start()
                bar.refresh()
            yield item
            bar.advance(task)
    finally:
        if bar.live.is_started:
            bar.stop()
