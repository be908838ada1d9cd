"""Evidence on whether the host's fit or the data cause poor predictions."""

from dataclasses import dataclass
from itertools import pairwise

from gpmonitor.alerts.anomalies import get_anomaly_report
from gpmonitor.alerts.base import RuleInput
from gpmonitor.alerts.fresh_fit import fit_fresh_gp
from gpmonitor.alerts.skill import count_training_settings, get_leave_out_family
from gpmonitor.metrics.flags import Flag
from gpmonitor.metrics.scores import compute_r2
from gpmonitor.records import Assessment
from gpmonitor.utils.arrays import compute_mean

MIN_SETTINGS = 8
GOOD_FIT_R2 = 0.7
GOOD_FIT_MIN_OBSERVATIONS = 12
# The detector needs this many results to tell an extreme from a change or another data source.
UNDECIDED_ROWS = 5


@dataclass(frozen=True)
class FitComparison:
    """The leave-out scores of the host's model and of a fresh fit with the same noise model."""

    host_r2: float
    fresh_r2: float
    gain_nats: float  # The fresh fit's advantage in log density, summed over distinct settings.

    def __str__(self) -> str:
        return (
            f"leave-one-out R² is {self.host_r2:z.2f} where a fresh fit of the same results "
            f"reaches {self.fresh_r2:z.2f}"
        )


def compare_with_fresh_fit(rule_input: RuleInput) -> FitComparison | None:
    """Return None if the fresh fit cannot be given the same targets as the host's model."""
    current, data = rule_input.current, rule_input.observations
    family = get_leave_out_family(rule_input)
    host_r2, host_nlpd = (current.metrics.get(f"{family}_{name}") for name in ("r2", "nlpd"))
    use_log = "log_noise_sd" in current.signs
    has_other_targets = (
        current.metrics.get("n_clipped")
        or "training_sd" in current.signs
        or (Flag.NONLINEAR_TRANSFORM.is_set(current) and not use_log)
    )
    if host_r2 is None or host_nlpd is None or has_other_targets or data.kind != "measurement":
        return None
    setting_count = rule_input.get_cached(count_training_settings)
    if setting_count < MIN_SETTINGS:
        return None
    fit = fit_fresh_gp(
        data.select_rows(slice(current.n_train)),
        noise="fitted" if data.variances is None else "known",
        use_log=use_log,
        reuse_hyperparameters=bool(rule_input.previous),
    )
    if fit is None or (fresh_r2 := compute_r2(fit.left_out.observed, fit.left_out.mean)) is None:
        return None
    gain = host_nlpd + compute_mean(fit.left_out.log_density)
    return FitComparison(host_r2, fresh_r2, gain * min(setting_count, len(fit.gp.y)))


def get_leave_out_r2(step: Assessment, default: float = 1.0) -> float:
    """Return the leave-out R² of `step`, by groups of replicates, or `default` if it has none."""
    return step.metrics.get("grouped_r2", step.metrics.get("loo_r2", default))


def is_fit_degraded_by_anomaly(rule_input: RuleInput) -> bool:
    """Return whether the host's fit was good until it received anomalous results.

    A drift or a second data source can ruin a fit. A rule about the fit would then name the
    symptom, and could suppress the rule that names the cause.
    """
    if rule_input.observations.kind != "measurement":
        return False
    new_rows = [
        range(step.n_train, successor.n_train)
        for step, successor in pairwise((*rule_input.previous, rule_input.current))
        if step.n_train >= GOOD_FIT_MIN_OBSERVATIONS
        and "loo_r2" in step.metrics
        and get_leave_out_r2(step) >= GOOD_FIT_R2
    ]
    if not new_rows:
        return False
    report, count = get_anomaly_report(rule_input), len(rule_input.observations.values)
    anomalous_rows = {row for c in report.changes for row in range(c.start, c.stop)}
    anomalous_rows.update(
        extreme.index
        for extreme in report.extremes
        if extreme.status != "discontinuity" and extreme.index >= count - UNDECIDED_ROWS
    )
    if report.inconsistency:
        anomalous_rows.update(set(range(count)) - set(report.inconsistency.indices))
    return not anomalous_rows.isdisjoint(new_rows[-1])


def find_gross_error_rows(rule_input: RuleInput) -> list[int]:
    """Return the rows that distort any GP and may be measurement errors.

    A set-up rule suppresses `outlier`, so it must not fire for a symptom that these rows cause.
    """
    if rule_input.observations.kind != "measurement":
        return []
    extremes = get_anomaly_report(rule_input).extremes
    return [e.index for e in extremes if e.is_gross and e.status != "discontinuity"]
