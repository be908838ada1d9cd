"""Every model in the table of docs/models.md."""

import re
from functools import cache
from pathlib import Path

import pytest
import torch

import gpmonitor
from gpmonitor.metrics.registry import METRICS, OBJECTIVE_METRICS
from tests.helpers import model_zoo, oracle
from tests.helpers.model_zoo import TRAIN_ROW_COUNT
from tests.helpers.reference_metrics import assert_metrics
from tests.helpers.zoo_diagnosis import capture_state, diagnose_case

MIN_TRUSTED_SCORES = {"test_r2": 0.5, "test_auc": 0.7, "test_accuracy": 0.7}
each_model = pytest.mark.parametrize("name", model_zoo.ZOO)
pytestmark = pytest.mark.filterwarnings("ignore::Warning:botorch", "ignore::Warning:tests")


@cache
def read_documented_table():
    text = (Path(__file__).parents[3] / "docs" / "models.md").read_text("utf-8")
    table = re.search(r"^\| Model \|.*?\n\n", text, re.MULTILINE | re.DOTALL)[0].replace("`", "")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.strip().splitlines()]
    return {row[0]: dict(zip(rows[0][1:], row[1:], strict=True)) for row in rows[2:]}


@cache
def get_expected_metrics(name):
    return oracle.compute_expected_metrics(model_zoo.build_zoo_case(name), TRAIN_ROW_COUNT)


def assert_outcomes_match(outcomes, expected_metrics, tolerance):
    totals = {f"sum of {k}": sum(o.metrics[k] for o in outcomes) for k in outcomes[0].metrics}
    for outcome, expected in zip(outcomes, expected_metrics, strict=True):
        assert_metrics(outcome.metrics | totals, expected, tolerance)


def get_tolerance(name):
    """GPyTorch's quadrature nodes are float32, and BoTorch finds a utility by iteration."""
    return 1e-6 if re.search("Bernoulli|Poisson|Pairwise", name) else 1e-8


@each_model
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_metrics_match_the_oracle_and_the_table_and_the_model_is_unmodified(name, mode):
    case = model_zoo.build_zoo_case(name)
    if mode == "eval":  # with its caches filled
        getattr(case.model.eval(), "posterior", case.model)(case.x[TRAIN_ROW_COUNT:])
    assert case.model.training == (mode == "train")

    def get_state():
        return capture_state([case.model, case.options]), torch.get_rng_state().tolist()

    before = get_state()
    outcomes = diagnose_case(name, case)
    assert get_state() == before

    row = read_documented_table()[name.partition("/")[0]]
    assert_outcomes_match(outcomes, get_expected_metrics(name), get_tolerance(name))
    for outcome in outcomes:
        metrics = outcome.metrics
        assert all(key in METRICS or "/" in key for key in metrics)
        for column in ("log_marginal_likelihood", "loo_", "noise_sd", "importance"):
            is_reported = any(key.startswith(column) for key in metrics)
            assert is_reported == (row[column] != "no"), column
            assert is_reported or any(key.startswith(column) for key in outcome.unavailable)
        assert metrics.keys() & OBJECTIVE_METRICS == set(
            re.findall(r"\w+", row["Other objectives"])
        )
        score_by_kind = {"regression": "r2", "labels": "auc", "preferences": "accuracy"}
        assert f"test_{score_by_kind[row['test_, forecast_']]}" in metrics
        assert sum(outcome.importance.values()) == pytest.approx(1)


@each_model
def test_the_verdict_follows_the_holdout_score_unless_an_alert_is_open(name):
    outcomes = diagnose_case(name, model_zoo.build_zoo_case(name))
    for outcome, expected in zip(outcomes, get_expected_metrics(name), strict=True):
        severities = {finding.severity for finding in outcome.findings} - {"info"}
        if severities:
            assert outcome.verdict == ("distrust" if "critical" in severities else "caution")
            continue
        score = next(key for key in MIN_TRUSTED_SCORES if key in expected)
        if expected[score] >= MIN_TRUSTED_SCORES[score]:
            assert outcome.verdict == "trust"
        else:
            assert outcome.verdict == ("caution" if outcome.n_train >= 20 else "too_early")


def test_the_table_has_no_other_rows():
    assert read_documented_table().keys() == {name.partition("/")[0] for name in model_zoo.ZOO}


@each_model
def test_forecasts_are_the_previous_models_holdout_scores_even_after_a_restart(name):
    before, after = (
        model_zoo.build_zoo_case(name),
        model_zoo.build_zoo_case(name, model_zoo.TOTAL_ROW_COUNT),
    )
    expected = diagnose_case(name, before)
    for case in (before, after):
        with gpmonitor.Monitor(mlflow=False) as monitor:
            monitor.observe(case.model, **case.options)
    assert not [alert for alert in monitor.alerts if alert.rule == "monitor_error"]
    # Rows that state their own noise are forecast with it.
    skipped = ("crps", "coverage_95", "z_sd", "nlpd") if "fixed noise" in name else ()
    for outcome, held_out in zip(monitor.latest.outcomes.values(), expected, strict=True):
        scores = {
            key.replace("test_", "forecast_"): value
            for key, value in held_out.metrics.items()
            if key.startswith("test_") and not key.endswith(skipped)
        }
        assert len(scores) >= 3
        assert_metrics(outcome.metrics, scores)


@each_model
def test_float32_is_read_as_the_host_computes_it(name):
    case = model_zoo.build_zoo_case(name, dtype=torch.float32)
    outcomes = diagnose_case(name, case)
    assert_outcomes_match(outcomes, oracle.compute_expected_metrics(case, TRAIN_ROW_COUNT), 2e-3)
