"""Maps records to MLflow's keys, points, params and tags."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache

from gpmonitor.metrics.registry import (
    CAMPAIGN_METRICS,
    METRIC_SPECS,
    get_metric_spec,
    select_display_metric,
)
from gpmonitor.records import (
    Alert,
    Assessment,
    Record,
    get_open_alerts_by_severity,
    get_worst_verdict,
)
from gpmonitor.report.formatting import format_alert_title
from gpmonitor.report.summary import CampaignSummary
from gpmonitor.utils.redaction import hash_text

VERDICT_CODES = {"too_early": -1, "trust": 0, "caution": 1, "distrust": 2}
# MLflow has no legend for values, so the title lists them. The capital letter sorts it first.
VERDICT_CHART = "Verdict -1 early 0 trust 1 caution 2 distrust"
_HEALTH_TITLES = {spec.health_title for spec in METRIC_SPECS.values()}
ALL_OUTCOMES = "- all outcomes -"  # sorts before any outcome
VIEW_ID = "gpmonitor"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_ID}"
_COLUMN_WIDTHS_PIXELS = {
    "verdict": 140,
    "open_alerts": 200,
    "steps": 130,
    "best": 200,
    "loo_r2": 200,
}
REPORT_FILE = "gpmonitor-report.html"  # avoids a collision with a user's report.html artifact
_MAX_NAME_LENGTH = 100  # two names and a section must fit in MLflow's 250 characters
_MAX_PARAM_LENGTH = 6000
_MAX_TAG_LENGTH = 5000


def escape_name(name: str) -> str:
    """Return `name` if MLflow allows it in a key, else its valid part and a hash of it."""
    valid_part = re.sub(r"[^\w.\- ]+", "_", name)[:_MAX_NAME_LENGTH].strip(". ")
    if valid_part and valid_part == name:
        return name
    prefix = re.sub(r"[ _]+", "_", valid_part).strip("_") or "name"
    return f"{prefix}-{hash_text(name, 6)}"


@lru_cache(maxsize=4096)
def format_metric_key(outcome: str, metric: str) -> str:
    """Return `<outcome>/<section>/<name>`. A per-parameter metric is named by its parameter."""
    section = get_metric_spec(metric).section
    return _join_key(outcome, section, metric.removeprefix(f"{section}/"))


def _join_key(*names: str) -> str:
    return "/".join(map(escape_name, names))


def build_points(record: Record, alerts: Sequence[Alert]) -> dict[str, float]:
    """Return a step's points, given the alert transitions up to and including its own."""
    values: dict[str, float] = {}
    warnings = list(filter(_is_campaign_warning, alerts))
    verdicts = {name: a.verdict for name, a in record.outcomes.items() if a.verdict and a.source}
    for outcome, assessment in record.outcomes.items():
        metrics = assessment.metrics
        values |= {format_metric_key(outcome, name): value for name, value in metrics.items()}
        if outcome in verdicts:
            health = _build_health_points(
                verdicts[outcome], [a for a in warnings if a.outcome in (outcome, None)]
            )
            # Copy the main metrics to `health`, which MLflow displays before their own sections.
            titles = {
                name: get_metric_spec(name).health_title
                for name in metrics
                if name not in CAMPAIGN_METRICS
            }
            health |= {title: metrics[name] for name, title in titles.items() if title}
            values |= {_join_key(outcome, "health", name): v for name, v in health.items()}
        group = ALL_OUTCOMES if len(record.outcomes) > 1 else escape_name(outcome)
        for name in metrics.keys() & CAMPAIGN_METRICS:
            values[f"{group}/health/{METRIC_SPECS[name].health_title}"] = metrics[name]
    if len(record.outcomes) > 1 and verdicts:
        health = _build_health_points(get_worst_verdict(verdicts.values()), warnings)
        health |= {f"verdict of {escape_name(o)}": VERDICT_CODES[v] for o, v in verdicts.items()}
        values |= {f"{ALL_OUTCOMES}/health/{name}": value for name, value in health.items()}
    return values


def _build_health_points(verdict: str, warnings: Sequence[Alert]) -> dict[str, float]:
    """Return states and cumulative counts, because MLflow's downsampling drops single spikes."""
    return {
        VERDICT_CHART: VERDICT_CODES[verdict],
        "open_alerts": len(get_open_alerts_by_severity(warnings)),
        "alerts_so_far": sum(alert.state == "firing" for alert in warnings),
    }


def is_rule_result(key: str) -> bool:
    """Return whether `key` is that of a verdict or an alert count."""
    _, section, name = key.split("/")
    return section == "health" and name not in _HEALTH_TITLES


def build_verdict_points(record: Record) -> dict[str, float]:
    """Return the points of `record` that are verdicts."""
    return {
        key: value
        for key, value in build_points(record, []).items()
        if is_rule_result(key) and key.split("/")[2].lower().startswith("verdict")
    }


def can_be_duplicated(key: str) -> bool:
    """Return whether another journal may have logged `key` at the same step."""
    return re.search(r"/(health/[^/]+|progress/(observed|best_value))$", key) is not None


def build_params(outcomes: Mapping[str, Assessment]) -> dict[str, str]:
    """Return the description of each outcome's model."""
    return {
        _join_key(outcome, name): text[:_MAX_PARAM_LENGTH]
        for outcome, assessment in outcomes.items()
        for name, text in assessment.description.items()
    }


def build_tags(summary: CampaignSummary) -> dict[str, str]:
    """Return the run's tags. Most keys do not depend on the outcomes, so runs share columns."""
    alert_titles = dict.fromkeys(map(format_alert_title, summary.open_alerts))
    tags = {
        "library": summary.library,
        "open_alerts": ", ".join(alert_titles) or "none",
        "steps": str(summary.step_count),
    }
    if summary.verdict:
        tags["verdict"] = summary.format_verdict()
        tags |= {f"verdict.{escape_name(o)}": summary.format_verdict(o) for o in summary.verdicts}
        tags["best"] = _format_outcome_values(summary.outcomes, "best_value")
        tags["loo_r2"] = _format_outcome_values(summary.outcomes, "loo_r2")
    return {f"gpmonitor.{name}": value[:_MAX_TAG_LENGTH] for name, value in tags.items()}


def _format_outcome_values(outcomes: Mapping[str, Assessment], metric: str) -> str:
    texts = []
    for outcome, assessment in outcomes.items():
        value = assessment.metrics.get(select_display_metric(metric, assessment.metrics))
        if value is not None:
            text = get_metric_spec(metric).format_value(value)
            texts.append(f"{outcome}: {text}" if len(outcomes) > 1 else text)
    return ", ".join(texts) or "none"


def build_experiment_tags() -> dict[str, str]:
    """Return a saved view of the run table, which by default displays no tags or metrics."""
    columns = {f"tags.`gpmonitor.{name}`": width for name, width in _COLUMN_WIDTHS_PIXELS.items()}
    order = list(columns)
    state = json.dumps({"selectedColumns": order, "columnOrder": order, "columnWidths": columns})
    view = {"name": "gpmonitor campaigns", "createdAt": int(time.time() * 1000), "state": state}
    return {VIEW_TAG: json.dumps(view)}


def _is_campaign_warning(alert: Alert) -> bool:
    """Exclude `info` alerts, and `monitor_error` so that an outage does not change the points."""
    return alert.rule != "monitor_error" and alert.severity != "info"
