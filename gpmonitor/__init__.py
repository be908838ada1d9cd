"""Tells you whether the Gaussian process behind your Bayesian optimization can be trusted."""

# The command line and the sender need little of the package.
lazy from gpmonitor import objectives
lazy from gpmonitor.alerts.custom import Rule, RuleContext
lazy from gpmonitor.alerts.threshold import Threshold
lazy from gpmonitor.auditing import audit
lazy from gpmonitor.comparison import compare
lazy from gpmonitor.diagnosis import diagnose
lazy from gpmonitor.monitor import Monitor, watch
lazy from gpmonitor.records import Alert
lazy from gpmonitor.report.diagnosis import Diagnosis, OutcomeDiagnosis

__all__ = [
    "Alert",
    "Diagnosis",
    "Monitor",
    "OutcomeDiagnosis",
    "Rule",
    "RuleContext",
    "Threshold",
    "audit",
    "compare",
    "diagnose",
    "objectives",
    "watch",
]
