"""The `best_value` metric."""

from gpmonitor.campaign import Observations
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.records import Assessment


def add_best_value(
    assessment: Assessment, data: Observations, unavailable_reason: str | None = None
) -> Assessment:
    """Add the value of the best row of `data`, or the reason why there is none."""
    metric_set = MetricSet.from_assessment(assessment)
    row = data.find_best_row()
    if data.outcome.minimize is None:
        metric_set.set_unavailable(["best_value"], "it is not an objective")
    elif unavailable_reason:
        metric_set.set_unavailable(["best_value"], unavailable_reason)
    elif row is not None:
        metric_set.set_value("best_value", data.values[row])
    elif data.at_target is not None and not data.at_target.all():
        metric_set.set_unavailable(
            ["best_value"], "no feasible result at the target fidelity or task yet"
        )
    else:
        metric_set.set_unavailable(["best_value"], "no feasible result yet")
    return metric_set.apply_to(assessment)
