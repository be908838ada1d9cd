"""The commands that use a journal: `status`, `acknowledge`, `sync` and `report`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from gpmonitor.cli.common import (
    EXIT_NEEDS_ATTENTION,
    JsonOption,
    check_report_path,
    exit_on_write_error,
    exit_with_error,
)
from gpmonitor.cli.staleness import is_stale, parse_duration
from gpmonitor.report.status import get_campaign_status
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.connection import STORAGE_ERRORS
from gpmonitor.storage.failover import find_fallback_campaigns
from gpmonitor.storage.journal import Journal, get_default_path
from gpmonitor.tracking.acknowledge import (
    acknowledge_alerts,
    find_open_alerts,
    format_missing_alert,
)
from gpmonitor.utils.console import TERMINAL_COLORS, print_line
lazy from gpmonitor.report import write_report
lazy from gpmonitor.sinks.sync import sync_campaign
lazy from gpmonitor.sinks.worker import prepare_process

JournalOption = Annotated[
    Path | None,
    typer.Option(help="The journal. By default GPMONITOR_JOURNAL, else the one in this directory."),
]
CampaignOption = Annotated[str | None, typer.Option(help="Only the campaign with this name or id.")]


def show_status(
    journal: JournalOption = None,
    campaign: CampaignOption = None,
    as_json: JsonOption = False,
    stale_after: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="Flag an unfinished campaign with no step for this long: 90m, 12h or 2d.",
        ),
    ] = None,
) -> None:
    """Show each campaign's verdict, open alerts, last activity and backlog.

    Exits with 1 if a campaign needs attention, and with 2 if the journal cannot be read.
    """
    try:
        max_idle_seconds = None if stale_after is None else parse_duration(stale_after)
    except ValueError as error:
        exit_with_error(str(error))
    entries = []
    summaries = []
    with _open_campaigns(journal, campaign) as stores:
        for store in stores:
            with store.journal.transaction(write=False):
                summaries.append(summary := CampaignSummary.from_store(store))
                entry = get_campaign_status(store, summary)
            entry["stale"] = max_idle_seconds is not None and is_stale(store, max_idle_seconds)
            entry["needs_attention"] |= entry["stale"]
            entries.append(entry)
    if as_json:
        print(json.dumps({"campaigns": entries}, indent=2))
    else:
        for entry, summary in zip(entries, summaries, strict=True):
            _print_status(entry, summary)
    raise typer.Exit(
        EXIT_NEEDS_ATTENTION if any(entry["needs_attention"] for entry in entries) else 0
    )


def acknowledge_alert(
    rule: Annotated[str, typer.Argument(help="The rule of the open alert, such as drift.")],
    outcome: Annotated[str | None, typer.Option(help="Only this outcome's alert.")] = None,
    note: Annotated[str, typer.Option(help="The reason, for the record.")] = "",
    journal: JournalOption = None,
    campaign: CampaignOption = None,
) -> None:
    """Stop an open alert from tripping stop_on or needing attention, until new evidence.

    The campaign may be running. Exits with 2 unless exactly one campaign has that alert open.
    """
    with _open_campaigns(journal, campaign) as stores:
        matching = [store for store in stores if find_open_alerts(store, rule, outcome)]
        if not matching:
            exit_with_error(" ".join(format_missing_alert(s, rule, outcome) for s in stores))
        if len(matching) > 1:
            names = ", ".join(f"{store.name!r} (id {store.key})" for store in matching)
            exit_with_error(f"Several campaigns have that alert. Give --campaign: {names}")
        try:
            alerts = acknowledge_alerts(matching[0], rule, outcome, note)
        except ValueError as error:  # it has just resolved
            exit_with_error(str(error))
    for alert in alerts:
        print_line(f"Acknowledged in {matching[0].name!r}: {alert.rule}: {alert.message}")


def sync_backlog(
    journal: JournalOption = None,
    campaign: CampaignOption = None,
    tracking_uri: Annotated[
        str | None, typer.Option(help="Send the whole history to this MLflow store instead.")
    ] = None,
) -> None:
    """Send the backlog to MLflow, and to the URLs in GPMONITOR_NOTIFY.

    Exits with 1 if something could not be sent, and with 2 if the journal cannot be read.
    """
    prepare_process()
    failed = False
    with _open_campaigns(journal, campaign) as stores:
        for store in stores:
            print_line(store.name, "bold")
            results = list(sync_campaign(store, tracking_uri))
            for result in results:
                state = f"{result.backlog} left" if result.failed else "up to date"
                first, *rest = f"  {result.subject}: {state}. {result.message}".split("\n")
                print_line(first.rstrip(), "red" if result.failed else None)
                for more in rest:
                    print_line(f"    {more}")
            if not results:
                print_line("  Nothing to send. To send it to MLflow, give --tracking-uri.")
            failed |= any(result.failed for result in results)
    raise typer.Exit(EXIT_NEEDS_ATTENTION if failed else 0)


def export_report(
    path: Annotated[Path, typer.Argument(help="The file to write.")] = Path("gpmonitor.html"),
    journal: JournalOption = None,
    campaign: CampaignOption = None,
) -> None:
    """Write a campaign's report: one HTML file, which works offline.

    Of several campaigns, it takes the one that was last recorded to. Exits with 2 if the journal
    cannot be read or the file cannot be written.
    """
    check_report_path(path)
    with _open_campaigns(journal, campaign) as stores:
        store = max(stores, key=CampaignStore.get_last_sequence)
        if not store.get_step_count_and_time()[0]:
            exit_with_error(
                f"No trial of {store.name!r} has finished yet, so there is nothing to report."
            )
        with exit_on_write_error(path):
            print_line(f"Wrote the report of {store.name!r} to {write_report(store, path)}")
    if others := [f"{other.name!r} (id {other.key})" for other in stores if other is not store]:
        print_line(f"For another campaign, give --campaign: {', '.join(others)}")


@contextmanager
def _open_campaigns(path: Path | None, name_or_id: str | None) -> Iterator[list[CampaignStore]]:
    path = (path or get_default_path()).absolute()
    fallback_stores = {store.key: store for store in find_fallback_campaigns(path)}
    if not path.is_file() and not fallback_stores:
        exit_with_error(
            f"There is no journal at {path}. Go to the campaign's directory, or give --journal."
        )
    try:
        primary_stores = {}
        with suppress(
            *STORAGE_ERRORS if fallback_stores else ()
        ):  # a fallback journal has an alert about this error
            primary_stores = {
                store.key: store for store in Journal(path, create=False).list_campaigns()
            }
        if not (stores := list((primary_stores | fallback_stores).values())):
            exit_with_error(f"{path} holds no campaign yet.")
        if not (
            selected := [store for store in stores if name_or_id in (None, store.name, store.key)]
        ):
            names = ", ".join(dict.fromkeys(repr(store.name) for store in stores))
            exit_with_error(f"{path} has no campaign {name_or_id!r}. It has {names}.")
        yield selected
    except STORAGE_ERRORS as error:
        exit_with_error(f"Cannot use the journal {path}: {error}.")


def _print_status(entry: dict[str, Any], summary: CampaignSummary) -> None:
    verdict, level = summary.format_verdict(), summary.headline.level
    if level == "success" and entry["needs_attention"]:
        verdict, level = "trust, but needs attention", "warning"
    style = f"bold {TERMINAL_COLORS.get(level, '')}"
    print_line(f"{summary.name} ({summary.library}): {verdict}", style)
    print_line(f"  steps: {entry['steps']}, last activity: {entry['last_activity'] or 'none'}")
    if entry["stale"]:
        print_line("  stale: it is unfinished, and has had no step within --stale-after", "red")
    for name, outcome in entry["outcomes"].items():
        print_line(f"  {name}: {outcome['verdict'] or 'no verdict'}. {outcome['reason']}")
    for line in summary.pending_lines:
        print_line(f"  {line}")
    for alert in summary.open_alerts:
        prefix = "(acknowledged) " if alert.key in summary.acknowledged else ""
        print_line(f"  {prefix}{alert}", TERMINAL_COLORS.get(alert.severity))
    print_line(f"  next step: {entry['next_step']}")
    for delivery in entry["deliveries"]:
        state = f"{delivery['backlog']} waiting" if delivery["backlog"] else "up to date"
        problem = delivery["problem"] or ""
        print_line(f"  {delivery['to']}: {state}. {problem}".rstrip(), "red" if problem else None)
    if entry["link"]:
        print_line(f"  charts: {entry['link']}")
