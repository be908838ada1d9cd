"""The result of evaluating one step, which is the input of the alert rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gpmonitor.campaign import Observations, ParameterUsage, Trial
from gpmonitor.evaluation.model import ModelEvaluations
from gpmonitor.records import Assessment


@dataclass(frozen=True)
class CampaignData:
    """The campaign's data at one step, including the step's trial.

    Attributes:
        library: The name of the host library.
        observations: The data of each outcome.
        trials: The finished trials. Empty for a raw model.
        remedies: Host-specific advice, by rule name.
        remaining_startup_trials: The number of space-filling results that the host still
            requires, or None if it already uses its model.
        unknown_units: By outcome, the reason why its values are not in the user's units.
        all_parameters: The parameters, modeled or not. Empty if the host does not report them.
        is_in_search_space: Whether the host's current search space contains a trial, by number.
        screening_models: The host's models, if rules may screen them before they fit a GP. Only
            `diagnose` sets them: it has no open alert to resolve and no cached fits.
    """

    library: str
    observations: Mapping[str, Observations]
    trials: Sequence[Trial] = ()
    remedies: Mapping[str, str] = field(default_factory=dict)
    remaining_startup_trials: int | None = None
    unknown_units: Mapping[str, str] = field(default_factory=dict)
    all_parameters: Sequence[ParameterUsage] = ()
    is_in_search_space: Callable[[int], bool] = lambda number: True
    screening_models: ModelEvaluations = field(default_factory=dict)


@dataclass(frozen=True)
class StepEvaluation:
    """The metrics, models and data of one step, before the rules assign verdicts."""

    outcomes: dict[str, Assessment]
    models: ModelEvaluations
    campaign: CampaignData
