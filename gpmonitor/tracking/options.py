"""Validation of the options that name parameters or outcomes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpmonitor.alerts.threshold import Threshold
from gpmonitor.campaign import Outcome, Parameter
from gpmonitor.evaluation.holdout import HoldoutSet
from gpmonitor.evaluation.step import CampaignData
from gpmonitor.labels import Labels


@dataclass(frozen=True)
class OptionValidator:
    """Checks options against the parameter and outcome names, as soon as those are known.

    Each method raises ValueError or TypeError for an invalid option.
    """

    holdout: HoldoutSet | None
    thresholds: Sequence[Threshold] = ()

    def check_labels(self, labels: Labels) -> None:
        for threshold in self.thresholds:
            threshold.check_names(labels.parameter_names, labels.outcome_names)
            if threshold.metric.startswith("test_") and self.holdout is None:
                raise ValueError(f"{threshold.metric} needs a hold-out set: pass test=(X, y).")
        if self.holdout is not None and labels.parameter_names:
            self.holdout.get_inputs([Parameter(name) for name in labels.parameter_names])
        if self.holdout and labels.outcome_names and not self.holdout.may_be_comparisons:
            self.holdout.get_values(labels.outcome_names)

    def check_host(self, library: str, labels: Labels) -> None:
        labels.reject_for_host(library)
        if self.holdout is not None:
            self.holdout.require_names(library)

    def check_campaign(self, parameters: Sequence[Parameter], outcomes: Sequence[Outcome]) -> None:
        if not parameters or not outcomes:
            return
        names = [outcome.name for outcome in outcomes]
        self._check_thresholds(parameters, names)
        if self.holdout is not None:
            self.holdout.get_inputs(parameters)
            self.holdout.get_values(names)

    def check_data(self, data: CampaignData) -> None:
        tables = list(data.observations.values())
        names = list(data.observations)
        self._check_thresholds([p for table in tables for p in table.parameters], names)
        if self.holdout is not None:
            for table in tables:
                with suppress(KeyError):  # a hold-out set need not have every outcome
                    self.holdout.get_rows(table, names)

    def _check_thresholds(self, parameters: Sequence[Parameter], outcomes: Sequence[str]) -> None:
        for threshold in self.thresholds:
            threshold.check_names(list(dict.fromkeys(p.name for p in parameters)), outcomes)
