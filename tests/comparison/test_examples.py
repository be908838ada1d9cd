"""The page on choosing a model, and the example of an offline check, run as they stand."""

import runpy
from pathlib import Path

from tests.helpers.docs import run_examples

EXAMPLE = Path(__file__).parents[2] / "examples" / "offline_check.py"


def test_documented_example_recommends_log_and_improves_nlpd():
    names = run_examples("choosing-a-model.md")
    assert "log(y)" in names["comparison"].advice["rate"]
    assert names["after"].metrics["cv_nlpd"] < names["before"].metrics["cv_nlpd"] - 1


def test_offline_check_improves_with_size_and_ignores_dummy_inputs(monkeypatch):
    monkeypatch.setattr("sys.argv", [str(EXAMPLE), "10", "160"])
    scores = runpy.run_path(str(EXAMPLE))["scores"]
    assert scores["test_kendall_tau"][160] > scores["test_kendall_tau"][10] + 0.3
    assert scores["dummies"][160] < 0.05
    assert "dummy2" in Path("offline_check.html").read_text("utf-8")
