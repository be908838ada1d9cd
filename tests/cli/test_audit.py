"""`gpmonitor audit` and `gpmonitor report`."""

import gc
import json
import tempfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

import gpmonitor
from gpmonitor.cli import app
from tests.helpers.servers import get_free_port
from tests.helpers.tables import make_results_table, write_file


def invoke_cli(*arguments):
    return CliRunner().invoke(app, arguments)


def test_json_has_the_final_metrics_verdicts_and_alerts():
    table = make_results_table(20).assign(cost=lambda frame: frame.temp**2)
    table.loc[15, "yield"] = 1e5
    table.loc[2, ["yield", "cost"]] = None
    source = write_file(table.to_csv(sep=";", decimal=","))
    goals = ("--maximize", "yield", "--minimize", "cost", "--inputs", "temp,dose")
    result = invoke_cli("audit", source, *goals, "--json", "--report", "out/report.html")
    output = json.loads(result.stdout)
    direct = gpmonitor.audit(table, maximize="yield", minimize="cost", inputs=["temp", "dose"])
    for name, outcome in direct.latest.outcomes.items():
        assert output["outcomes"][name]["metrics"] == outcome.metrics
        assert output["outcomes"][name]["verdict"] == outcome.verdict
    assert (output["inputs"], output["failed_trials"]) == (["dose", "temp"], [2])
    assert [a["trials"] for a in output["open_alerts"] if a["rule"] == "outlier"] == [[15]]
    assert result.exit_code == 0 and Path("out/report.html").stat().st_size


def test_a_store_that_is_down_is_an_open_alert_and_the_audit_is_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source, store = (
        write_file(make_results_table().to_csv()),
        f"http://ann:hunter2@127.0.0.1:{get_free_port()}",
    )
    result = invoke_cli("audit", source, "--maximize", "yield", "--tracking-uri", store, "--json")
    assert [a["rule"] for a in json.loads(result.stdout)["open_alerts"]] == ["monitor_error"]
    assert result.exit_code == 1 and "hunter2" not in result.output
    gc.collect()
    (kept,) = tmp_path.glob("gpmonitor-audit-*/audit.db")
    assert str(kept) in result.stderr


def test_names_stay_text():
    names = {"yield": "<script>[red]", "temp": "=1+1", "dose": "<img src=x>\x1b[2J"}
    source = write_file(make_results_table().rename(columns=names).to_csv(index=False))
    result = invoke_cli("audit", source, "--maximize", "<script>[red]", "--report", "out.html")
    assert "<script>[red]: " in result.stdout and "=1+1" in result.stderr
    page = Path("out.html").read_text()
    assert "\x1b" not in result.output and "&lt;script&gt;[red]" in page
    assert "Inputs: =1+1, &lt;img src=x&gt;" in page
    assert "<script>[red]" not in page and "<img src=x>" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audit", "missing.csv"], "There is no file missing.csv"),
        (["audit", "results.csv"], "Say which column holds the result"),
        (["audit", "results.csv", "--maximize", "yield", "--report", "results.csv"], ".html"),
        (["report", "results.csv"], ".html"),
        (["report"], "There is no journal"),
    ],
)
def test_a_mistake_is_one_line_and_harms_nothing(arguments, message):
    write_file(content := make_results_table().to_csv())
    result = invoke_cli(*arguments)
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"results.csv": content}


def test_report_takes_the_latest_campaign_by_default():
    for name in ("earlier-screen", "later-screen"):
        gpmonitor.audit(make_results_table(), maximize="yield", name=name, journal="gpmonitor.db")
    assert "give --campaign: 'earlier-screen'" in invoke_cli("report").stdout
    assert invoke_cli("report", "old.html", "--campaign", "earlier-screen").exit_code == 0
    new, old = Path("gpmonitor.html").read_text(), Path("old.html").read_text()
    assert "later-screen" in new and "earlier-screen" not in new and "earlier-screen" in old
