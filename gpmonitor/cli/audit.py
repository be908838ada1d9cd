"""The command `audit`."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import gpmonitor
from gpmonitor.cli.common import (
    EXIT_NEEDS_ATTENTION,
    JsonOption,
    check_report_path,
    exit_on_write_error,
    exit_with_error,
)
from gpmonitor.records import Alert
from gpmonitor.utils.console import TERMINAL_COLORS, print_line
lazy from gpmonitor.auditing import Audit
lazy from gpmonitor.report.summary import CampaignSummary

_SCORES = {"loo_r2": "leave-one-out R²", "loo_rmse": "RMSE", "noise_sd": "noise SD"}


def _make_table_option(text: str, *names: str, metavar: str | None = "COLUMN") -> Any:
    return typer.Option(*names, help=f"For a table: {text[0].lower()}{text[1:]}", metavar=metavar)


def run_audit(
    source: Annotated[
        str,
        typer.Argument(
            help="A CSV or Excel file, an Optuna storage (URL or file), or an Ax client's JSON."
        ),
    ],
    maximize: Annotated[
        list[str] | None, _make_table_option("A result that should be high.")
    ] = None,
    minimize: Annotated[
        list[str] | None, _make_table_option("A result that should be low.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        _make_table_option("The input columns, as a,b,c. By default they are inferred."),
    ] = None,
    categorical: Annotated[
        list[str] | None, _make_table_option("A column whose numbers stand for categories.")
    ] = None,
    order_by: Annotated[
        str | None,
        _make_table_option(
            "A column of numbers, dates or numbered labels in order of measurement."
        ),
    ] = None,
    in_order: Annotated[
        bool | None,
        _make_table_option(
            "Whether the rows are in order of measurement.", "--in-order/--unordered", metavar=None
        ),
    ] = None,
    sheet: Annotated[
        str | None, _make_table_option("The workbook's sheet.", metavar="NAME")
    ] = None,
    decimal: Annotated[
        str | None, _make_table_option("The decimal mark: . or ,", metavar="MARK")
    ] = None,
    study: Annotated[str | None, typer.Option(help="Which study of an Optuna storage.")] = None,
    mute: Annotated[list[str] | None, typer.Option(help="A rule to disable.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write the HTML report here.")] = None,
    tracking_uri: Annotated[str | None, typer.Option(help="Log to this MLflow store too.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Replay a finished campaign, and say whether its GP could be trusted.

    The source is only read. Exits with 0 whatever the verdict, with 1 if MLflow could not be
    reached, and with 2 if the source cannot be audited.
    """
    if report:
        check_report_path(report)
    logging.getLogger("gpmonitor").addHandler(logging.NullHandler())  # alerts come at the end
    try:
        monitor = gpmonitor.audit(
            source,
            maximize=maximize or (),
            minimize=minimize or (),
            inputs=inputs or None,
            categorical=categorical or None,
            order_by=order_by,
            in_order=in_order,
            sheet=sheet,
            decimal=decimal,
            study=study,
            mute=mute or (),
            tracking_uri=tracking_uri,
        )
    except (ValueError, TypeError, OSError, ImportError, RuntimeError) as error:
        exit_with_error(str(error))
    campaign = monitor._get_summary()
    summary = _build_output(monitor, campaign)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _print_output(summary, campaign, monitor.alerts)
    if report:
        with exit_on_write_error(report):
            print_line(f"Wrote the report to {monitor.report(report)}", stderr=as_json)
    if any(alert["rule"] == "monitor_error" for alert in summary["open_alerts"]):
        raise typer.Exit(EXIT_NEEDS_ATTENTION)


def _build_output(monitor: Audit, campaign: CampaignSummary) -> dict[str, Any]:
    assert monitor.latest is not None
    outcomes = monitor.latest.outcomes
    fields = ("verdict", "reason", "n_train", "metrics", "unavailable")
    return {
        "verdict": campaign.verdict or "too_early",
        "next_step": campaign.next_step,
        "inputs": monitor.inputs,
        "failed_trials": monitor.failed,
        "pending_trials": [trial.to_json() for trial in campaign.pending_trials],
        "notes": monitor.notes,
        "outcomes": {name: {f: getattr(o, f) for f in fields} for name, o in outcomes.items()},
        "open_alerts": [asdict(alert) for alert in campaign.open_alerts],
        "alerts": [asdict(alert) for alert in monitor.alerts],
        "run_id": monitor.run_id,
    }


def _print_output(
    summary: dict[str, Any], campaign: CampaignSummary, transitions: Sequence[Alert]
) -> None:
    for name, outcome in summary["outcomes"].items():
        verdict = outcome["verdict"] or "no verdict"
        metrics = outcome["metrics"]
        color = TERMINAL_COLORS.get(campaign.get_outcome_level(name), "")
        print_line("")
        print_line(f"{name}: {verdict}", f"bold {color}")
        print_line(f"  {outcome['reason']}")
        scores = [f"{text} {metrics[key]:.3g}" for key, text in _SCORES.items() if key in metrics]
        print_line("  " + ", ".join([f"{outcome['n_train']} results", *scores]))
    if campaign.pending_trials:
        print_line("")
    for line in campaign.pending_lines:
        print_line(line)
    open_keys = {(alert.identity, alert.step) for alert in campaign.open_alerts}
    past = [a for a in transitions if a.state == "firing" and (a.identity, a.step) not in open_keys]
    print_line("")
    print_line(f"{campaign.headline.label}. Next step: {campaign.next_step}", "bold")
    for title, alerts in (("Open alerts", campaign.open_alerts), ("Earlier alerts", past)):
        print_line("")
        print_line(f"{title}:" if alerts else f"No {title.lower()}.", "bold")
        for alert in alerts:
            step_label = "at the end" if alert.step is None else f"step {alert.step}"
            print_line(f"  {step_label}: {alert}", TERMINAL_COLORS.get(alert.severity))
