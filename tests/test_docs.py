"""The documentation's examples run, and it defines every metric, rule and public name."""

import re
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from ax.api.configs import RangeParameterConfig

import gpmonitor
from gpmonitor.alerts.registry import BUILT_IN_RULES
from gpmonitor.metrics.registry import FAMILIES, METRICS, PER_PARAMETER_METRICS
from tests.helpers.docs import DOCS_DIRECTORY, extract_examples, read_page, run_examples
from tests.helpers.hosts import make_client, make_study
from tests.helpers.servers import WebhookServer, run_server


def test_every_metric_has_a_table_row():
    first_cells = re.findall(r"^\| ([^|]*)\|", read_page("metrics.md"), re.MULTILINE)
    defined_names = set(re.findall(r"`(\w+)", " ".join(first_cells)))
    for name in (*METRICS, *PER_PARAMETER_METRICS):
        score_name = re.sub(f"^({'|'.join(FAMILIES)})_", "", name)
        assert {name, score_name} & defined_names, name


def test_every_rule_has_a_table_row_with_its_severity():
    text = read_page("what-to-track.md")
    for rule in BUILT_IN_RULES:
        row_pattern = rf"^\| [^|]*`{rule.name}`[^|]* \| {rule.severity}\b"
        assert re.search(row_pattern, text, re.MULTILINE), rule.name


def test_models_example_forecasts_each_new_row():
    history = run_examples("models.md")["monitor"].history()

    assert history["n_train"].tolist() == [20, 21, 22, 23, 24]
    assert history["forecast_z"].count() == 4


def test_metrics_example_bounds_the_exact_likelihood():
    namespace = run_examples("metrics.md")

    assert namespace["collapsed"] == pytest.approx(namespace["exact"], abs=0.5)


@pytest.mark.parametrize(("page", "step_count"), [("optuna", 16), ("ax", 7), ("audit", 30)])
def test_example_records_its_steps(page, step_count):
    assert len(run_examples(f"{page}.md")["monitor"].history()) == step_count


def run_short_study(monitor):
    with monitor:
        make_study().optimize(lambda trial: trial.suggest_float("x", 0, 1), 3, callbacks=[monitor])


def test_alerts_example_logs_its_own_metric():
    namespace = run_examples("alerts.md")
    monitor = gpmonitor.Monitor(mlflow=False, metrics={"spread": namespace["compute_spread"]})

    run_short_study(monitor)

    history = monitor.history()
    assert history["spread"].iloc[-1] == pytest.approx(history["observed"].std())


def test_notifications_example_sends_alerts():
    with run_server(WebhookServer()) as webhook:
        example = re.sub(r'https://[^"]+', webhook.url, extract_examples("notifications.md"))
        exec(example, namespace := {})
        with namespace["monitor"] as monitor:  # the default sampler has no GP
            optuna.create_study().optimize(lambda trial: 0.0, 1, callbacks=[monitor])

    assert [message["rule"] for message in webhook.received] == ["no_gp"]


def test_mlflow_example_logs_to_the_open_run():
    """It runs in a subprocess, because MLflow keeps its tracking URI in global state."""
    assertion = "assert monitor.run_id == mlflow.last_active_run().info.run_id"
    script = f"{extract_examples('mlflow.md')}\n{assertion}"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_advice_example_stops_before_its_budget():
    assert 20 <= len(run_examples("advice.md")["study"].trials) < 60


def test_review_example_marks_a_duplicate():
    assert run_examples("review.md")["review"]["is_duplicate"].sum() == 1


def test_report_example_writes_a_file():
    run_examples("report.md")

    assert list(Path.cwd().glob("*.html"))


def test_long_campaigns_examples_resume_and_share_a_study(monkeypatch):
    client = make_client("purity", parameters=[RangeParameterConfig("x", (0.0, 1.0), "float")])
    client.get_next_trials(1)
    client.save_to_json_file("campaign.json")
    monkeypatch.setenv("STUDY_STORAGE", "sqlite:///study.db")

    namespace = run_examples("long-campaigns.md")

    assert namespace["resumed"].history().observed.tolist() == [71.2]
    assert len(namespace["monitor"].history()) == 5


def test_every_link_has_a_target():
    for page in [*DOCS_DIRECTORY.glob("*.md"), DOCS_DIRECTORY.parent / "README.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, (page.name, path, anchor)
