"""The command `notify-test`."""

import uuid

import typer

from gpmonitor.cli.common import EXIT_NEEDS_ATTENTION, exit_with_error
from gpmonitor.records import Alert
from gpmonitor.sinks.base import DeliveryError
from gpmonitor.sinks.urls import get_environment_urls, validate_urls
from gpmonitor.storage.delivery_state import UrlDestination
from gpmonitor.utils.console import print_line
lazy from gpmonitor.sinks import channels
lazy from gpmonitor.sinks.worker import prepare_process


def send_test_message() -> None:
    """Send a test message to each URL in GPMONITOR_NOTIFY.

    Exits with 1 if one did not arrive, and with 2 if there is no URL or a malformed one.
    """
    prepare_process()
    if not (urls := get_environment_urls()):
        exit_with_error(
            "GPMONITOR_NOTIFY is not set. Put one or more URLs in it, separated by spaces."
        )
    try:
        validate_urls(urls, "GPMONITOR_NOTIFY")
    except ValueError as error:
        exit_with_error(str(error))
    alert = Alert(
        rule="notify_test",
        severity="info",
        message="Alerts from gpmonitor will arrive here.",
        action="There is nothing to do.",
    )
    failed = False
    for position, url in enumerate(urls, 1):
        label = f"{position}. {UrlDestination.from_url(url).subject}"
        try:
            channels.send_message(url, channels.Message(uuid.uuid4().hex, "test", "", alert, None))
            print_line(f"{label}: sent", "green")
        except DeliveryError as error:
            failed = True
            print_line(f"{label}: failed: {error}", "red")
    raise typer.Exit(EXIT_NEEDS_ATTENTION if failed else 0)
