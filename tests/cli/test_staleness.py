import json
import time
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from gpmonitor.cli import app
from gpmonitor.records import TrialRecord
from gpmonitor.storage.journal import Journal
from gpmonitor.storage.writer import Writer
from tests.helpers.records import make_record


def run_status(duration):
    return CliRunner().invoke(app, ["status", "--json", "--stale-after", duration])


@pytest.mark.parametrize(
    ("is_closed", "trial_state", "expected"),
    [(False, "complete", True), (True, "pending", True), (True, "complete", False)],
)
def test_only_an_idle_unfinished_campaign_is_stale(tmp_path, is_closed, trial_state, expected):
    store = Journal(tmp_path / "gpmonitor.db").open_campaign("ab", "screen", "optuna")
    store.append_event("step", replace(make_record(0), time=time.time() - 2 * 3600))
    store.save_trials([TrialRecord(1, trial_state, {})])
    writer = Writer()
    writer.mark_open(store)
    if is_closed:
        writer.mark_finished(store)

    result = run_status("90m")

    assert json.loads(result.stdout)["campaigns"][0]["stale"] is expected
    assert result.exit_code == int(expected)
    assert run_status("2.5h").exit_code == 0


@pytest.mark.parametrize("duration", ["12", "0h", "-1d", "soon", ""])
def test_an_invalid_duration_is_rejected(duration):
    result = run_status(duration)
    assert result.exit_code == 2
    assert "--stale-after" in result.stderr
