"""The `gpmonitor` command. Commands import what is slow to load, so that `--help` is quick."""

import typer

from gpmonitor.cli import audit, journal, notify

# A plain traceback, because a pretty one may show local variables, and those hold URLs.
app = typer.Typer(
    help="Audit a past campaign, or inspect and deliver those that gpmonitor has recorded.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # loading Rich's would double the time of --help
)

app.command("acknowledge")(journal.acknowledge_alert)
app.command("audit")(audit.run_audit)
app.command("report")(journal.export_report)
app.command("status")(journal.show_status)
app.command("sync")(journal.sync_backlog)
app.command("notify-test")(notify.send_test_message)
