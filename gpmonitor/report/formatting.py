"""The text of verdicts, metrics and numbers, which is the same wherever they are displayed."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gpmonitor.metrics.flags import get_result_kind
from gpmonitor.metrics.registry import get_headline_specs, get_metric_spec
from gpmonitor.records import Action, Alert, Assessment
from gpmonitor.utils.text import pluralize

SEVERITY_LABELS = {"info": "advice", "warning": "warning", "critical": "critical"}
SUMMARY_PARAMETER_COUNT = 5


@dataclass(frozen=True)
class VerdictText:
    label: str
    description: str
    next_step: str  # applies when no open alert has an action


VERDICT_TEXTS: dict[str | None, VerdictText] = {
    "trust": VerdictText(
        "Trust", "The model has shown that it can predict.", "Continue with the suggested trials."
    ),
    "caution": VerdictText(
        "Caution",
        "Check before you rely on the model.",
        "Continue, but confirm a prediction with a trial before you rely on it.",
    ),
    "distrust": VerdictText(
        "Distrust",
        "Do not rely on the model until this is fixed.",
        "Check the data and the model's configuration before the next trial.",
    ),
    "too_early": VerdictText(
        "Too early", "There is not yet enough evidence to rate the model.", "Run more trials."
    ),
    None: VerdictText("No verdict", "No model has been evaluated yet.", "Run more trials."),
}


def format_metric(metric: str, value: float) -> str:
    return get_metric_spec(metric).format_value(value)


def format_value(value: object) -> str:
    """Format an observation or a parameter value."""
    return format_metric("observed", value) if isinstance(value, float) else str(value)


def format_interval(center: float, half_width: float) -> str:
    """Return "center ± half_width", with `center` as precise as two digits of `half_width`."""
    if not (0 < half_width < math.inf and 0 < abs(center) < math.inf):
        return f"{center:.3g} ± {half_width:.2g}"
    decimals = 1 - math.floor(math.log10(half_width))
    if 0 < decimals <= 6 and abs(center) < 1e6:
        return f"{center:z.{decimals}f} ± {half_width:.{decimals}f}"
    extra_digits = math.floor(math.log10(abs(center))) - math.floor(math.log10(half_width))
    rounded_center = float(f"{center:.{min(max(2 + extra_digits, 2), 12)}g}")
    return f"{rounded_center:.12g} ± {float(f'{half_width:.2g}'):g}"


def format_value_changes(action: Action, trial: int) -> str:
    """Return the results of `trial` before `action` and, for a correction, after it."""
    new_values = action.new_values.get(trial, {})
    return ", ".join(
        f"{name} was {format_value(value)}"
        + (f", now {format_value(new_values[name])}" if name in new_values else "")
        for name, value in action.original_values[trial].items()
    )


def format_z(z: float) -> str:
    return f"{z:+.1f}" if abs(z) < 1000 else f"{z:+.2g}"


def format_ranges(numbers: Iterable[int], max_range_count: int = 8) -> str:
    """Return text such as "3, 7 to 12, 20"."""
    ranges: list[range] = []
    for number in sorted(set(numbers)):
        if ranges and number == ranges[-1].stop:
            ranges[-1] = range(ranges[-1].start, number + 1)
        else:
            ranges.append(range(number, number + 1))
    text = ", ".join(
        f"{item[0]} to {item[-1]}" if len(item) > 2 else ", ".join(map(str, item))
        for item in ranges[:max_range_count]
    )
    omitted_count = sum(map(len, ranges[max_range_count:]))
    return f"{text} and {omitted_count} more" if omitted_count else text


def format_model(assessment: Assessment) -> str:
    """Return which model was evaluated, and the size of its training data."""
    noun = "comparison" if get_result_kind(assessment) == "preference" else "result"
    data = pluralize(assessment.n_train, noun)
    if assessment.source == "host":
        return f"the optimizer's own model, fitted to {data}"
    return f"a shadow model, fitted by gpmonitor to {data}" if assessment.source else "no model"


def get_headline_rows(metrics: Mapping[str, float]) -> list[tuple[str, str]]:
    """Return the title and value of each metric that a summary displays."""
    return [
        (spec.headline or spec.title, spec.format_value(metrics[spec.name]))
        for spec in get_headline_specs(metrics)
    ]


def format_metrics(metrics: Mapping[str, float]) -> dict[str, str]:
    """Return all metrics as text, sorted by name."""
    return {name: format_metric(name, metrics[name]) for name in sorted(metrics)}


def format_reason(assessment: Assessment) -> str:
    """Return the reason for the verdict, or for its absence."""
    if assessment.verdict or assessment.reason:
        return assessment.reason
    cause = assessment.unavailable.get("loo_r2")
    return f"There is no verdict: {cause}." if cause else ""


def get_parameter_values(metrics: Mapping[str, float], metric: str) -> dict[str, float]:
    """Return a per-parameter `metric` by parameter name, the largest value first."""
    prefix = f"{metric}/"
    values = {k.removeprefix(prefix): v for k, v in metrics.items() if k.startswith(prefix)}
    return dict(sorted(values.items(), key=lambda item: -item[1]))


def get_summary_rows(assessment: Assessment) -> list[tuple[str, str]]:
    """Return the label and value of each row below an outcome's verdict."""
    metrics = assessment.metrics
    rows = [("Model", format_model(assessment))]
    if "best_value" in metrics:
        rows.append(("Best result", format_metric("best_value", metrics["best_value"])))
    rows += get_headline_rows(metrics)
    if importance := get_parameter_values(metrics, "importance"):
        shares = [f"{name} {share:.0%}" for name, share in importance.items()]
        text = ", ".join(shares[:SUMMARY_PARAMETER_COUNT])
        if omitted := shares[SUMMARY_PARAMETER_COUNT:]:
            text += f" and {len(omitted)} more"
        rows.append(("Importance", text))
    if assessment.unavailable:
        count = pluralize(len(assessment.unavailable), "metric")
        rows.append(("Not computed", f"{count}; .unavailable says why"))
    return rows


def format_alert_title(alert: Alert) -> str:
    return f"{alert.rule} ({alert.outcome})" if alert.outcome else alert.rule
