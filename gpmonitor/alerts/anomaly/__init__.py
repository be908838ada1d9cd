"""Detection of outliers, drift, noise increases and inconsistent imported rows in one outcome."""

from gpmonitor.alerts.anomaly.detection import detect_anomalies
from gpmonitor.alerts.anomaly.results import (
    AnomalyReport,
    Change,
    ControlSuggestion,
    Extreme,
    Inconsistency,
)

__all__ = [
    "AnomalyReport",
    "Change",
    "ControlSuggestion",
    "Extreme",
    "Inconsistency",
    "detect_anomalies",
]
