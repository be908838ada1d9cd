"""The exit codes, options and error handling that commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from gpmonitor.utils.console import print_line

EXIT_NEEDS_ATTENTION = 1
EXIT_BAD_INPUT = 2

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def exit_with_error(text: str) -> NoReturn:
    print_line(text, "red", stderr=True)
    raise typer.Exit(EXIT_BAD_INPUT)


def check_report_path(path: Path) -> None:
    """Exit unless `path` is an HTML file, so that a typo cannot overwrite a journal or a table."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        exit_with_error(f"The report must be a file whose name ends in .html, and {path} is not.")
    with exit_on_write_error(path):
        path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def exit_on_write_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        exit_with_error(f"Cannot write {path}: {error.strerror}.")
