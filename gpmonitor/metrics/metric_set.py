"""A mutable set of metrics in which each missing value has a reason."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from gpmonitor.records import Assessment


@dataclass
class MetricSet:
    metrics: dict[str, float] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_assessment(cls, assessment: Assessment) -> MetricSet:
        return cls(dict(assessment.metrics), dict(assessment.unavailable))

    def apply_to(self, assessment: Assessment) -> Assessment:
        return replace(assessment, metrics=self.metrics, unavailable=self.unavailable)

    def set_value(
        self, name: str, value: float | None, reason_if_missing: str = "it is not finite"
    ) -> None:
        """Set `name`, or mark it unavailable if `value` is None or not finite."""
        if value is None or not math.isfinite(value):
            self.set_unavailable([name], reason_if_missing)
        else:
            self.metrics[name] = float(value)
            self.unavailable.pop(name, None)

    def set_unavailable(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            self.metrics.pop(name, None)
            self.unavailable[name] = reason
