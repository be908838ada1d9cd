"""The result of one evaluation of a campaign, as users see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

lazy from pandas import DataFrame

from gpmonitor.evaluation.model import ModelEvaluations
from gpmonitor.evaluation.progress import find_pareto_trials
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.records import Alert, Assessment, Source, Verdict, get_open_alerts_by_severity
from gpmonitor.report.display import SummaryReprMixin
from gpmonitor.report.summary import CampaignSummary


@dataclass(frozen=True, repr=False)
class OutcomeDiagnosis(SummaryReprMixin):
    """The model of one outcome. All numbers are in the user's units."""

    verdict: Verdict | None
    reason: str
    n_train: int
    source: Source | None
    metrics: dict[str, float]
    unavailable: dict[str, str]
    findings: list[Alert]
    _loo: Mapping[str, Any] = field(compare=False)

    @property
    def importance(self) -> dict[str, float]:
        """The relative importance of each parameter. The values sum to 1."""
        prefix = "importance/"
        return {k.removeprefix(prefix): v for k, v in self.metrics.items() if k.startswith(prefix)}

    @cached_property
    def loo(self) -> DataFrame:
        """Each training point as predicted from the rest: `trial`, `observed`, `mean`, `sd`."""
        return DataFrame(dict(self._loo), columns=["trial", "observed", "mean", "sd"])

    def _get_summary(self) -> CampaignSummary:
        return _summarize_outcomes({"": self})


@dataclass(frozen=True, repr=False)
class Diagnosis(SummaryReprMixin):
    """The diagnosis of each outcome's model, by outcome name.

    Attributes:
        pareto_trials: The nondominated feasible trials; empty with fewer than two objectives.
            None if the diagnosis was restored from the journal.
    """

    outcomes: dict[str, OutcomeDiagnosis]
    pareto_trials: list[int] | None = None

    def _get_summary(self) -> CampaignSummary:
        return _summarize_outcomes(self.outcomes)

    @classmethod
    def from_assessments(
        cls,
        outcomes: Mapping[str, Assessment],
        models: ModelEvaluations,
        open_alerts: Sequence[Alert],
        data: CampaignData | None = None,
    ) -> Diagnosis:
        return cls(
            {
                name: OutcomeDiagnosis(
                    verdict=assessment.verdict,
                    reason=assessment.reason,
                    n_train=assessment.n_train,
                    source=assessment.source,
                    metrics=dict(assessment.metrics),
                    unavailable=dict(assessment.unavailable),
                    findings=[alert for alert in open_alerts if alert.outcome in (name, None)],
                    _loo=models[name].get_loo_columns() if name in models else {},
                )
                for name, assessment in outcomes.items()
            },
            None if data is None else find_pareto_trials(data),
        )


def _summarize_outcomes(outcomes: Mapping[str, OutcomeDiagnosis]) -> CampaignSummary:
    assessments = {
        name: Assessment(
            verdict=outcome.verdict,
            reason=outcome.reason,
            n_train=outcome.n_train,
            source=outcome.source,
            metrics=outcome.metrics,
            unavailable=outcome.unavailable,
        )
        for name, outcome in outcomes.items()
    }
    findings = (alert for outcome in outcomes.values() for alert in outcome.findings)
    return CampaignSummary(
        outcomes=assessments, firing_alerts=get_open_alerts_by_severity(findings)
    )
