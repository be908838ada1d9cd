"""The rule `unmodeled_parameter`."""

from dataclasses import replace

import numpy as np

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.fresh_fit import FreshFit, fit_fresh_gp
from gpmonitor.alerts.skill import compute_mean_absolute_error
from gpmonitor.campaign import Exclusion, Observations, Parameter, ParameterUsage, tabulate_points
from gpmonitor.utils.arrays import Array
from gpmonitor.utils.text import format_list

MIN_OBSERVATIONS = 10
# The gain in log marginal likelihood from adding one parameter to a GP.
FIRE_GAIN_NATS = 4.0
RESOLVE_GAIN_NATS = 0.0

CAUSES: dict[Exclusion | None, str] = {
    "range_changed": "its range changed",
    "conditional": "only some trials have it",
    "fixed": "it is fixed now",
}
ACTIONS: dict[Exclusion | None, str] = {
    "range_changed": "Continue in a campaign in which all trials have the new range.",
    "conditional": "Suggest every parameter in every trial, even where it is unused, or run one "
    "campaign for each branch.",
    "fixed": "Keep the parameter free, or continue with only the trials that have its fixed value.",
}


def check_unmodeled_parameter(rule_input: RuleInput) -> RuleResult:
    """Fire if a parameter varies and explains the results, but is not an input of the host's GP."""
    usages = rule_input.get_cached(find_unmodeled_parameters)
    if not usages:
        return Resolution("the model has all parameters that vary.")
    if len(rule_input.finite_values) < MIN_OBSERVATIONS:
        return Resolution("too few results remain to show the effect of an omitted parameter.")
    full_fit = _fit_with_parameters(rule_input, usages)
    host_fit = _fit_with_parameters(rule_input, [])
    if full_fit is None or host_fit is None:
        return None
    gain = full_fit.log_likelihood - host_fit.log_likelihood
    if gain < RESOLVE_GAIN_NATS:
        return Resolution("the parameters that the model omits no longer explain the results.")
    if gain < FIRE_GAIN_NATS and "unmodeled_parameter" not in rule_input.open_alerts:
        return None
    usages = _select_relevant_parameters(rule_input, usages, full_fit)
    causes = [f"{usage.name} ({CAUSES[usage.exclusion]})" for usage in usages]
    error, host_error = (compute_mean_absolute_error(fit.left_out) for fit in (full_fit, host_fit))
    return Finding(
        f"the model omits {format_list(causes)}, so it takes that effect for noise and cannot "
        f"optimize it. A GP with all parameters predicts left-out settings to within {error:.2g} "
        f"on average, against {host_error:.2g} with the host's.",
        " ".join(dict.fromkeys(ACTIONS[usage.exclusion] for usage in usages)),
        parameters=[usage.name for usage in usages],
    )


def find_unmodeled_parameters(rule_input: RuleInput) -> list[ParameterUsage]:
    """Return the parameters that vary among the results so far and that the host's GP omits."""
    modeled = {parameter.name for parameter in rule_input.observations.parameters}
    return [
        usage
        for usage in rule_input.campaign.all_parameters
        if usage.name not in modeled
        and usage.exclusion in CAUSES
        and _is_varied(_tabulate_parameter(rule_input, usage.envelope))
    ]


def _is_varied(column: Array) -> bool:
    return len(np.unique(column[np.isfinite(column)])) > 1


def _tabulate_parameter(rule_input: RuleInput, parameter: Parameter) -> Array:
    """Return the value in each row of the observations, or NaN where the trial lacks it."""
    params = {trial.number: trial.params for trial in rule_input.campaign.trials}
    points = [params[number] for number in rule_input.observations.trials.tolist()]
    return tabulate_points([parameter], points)[:, 0]


def _add_parameters(rule_input: RuleInput, usages: list[ParameterUsage]) -> Observations:
    """Return the observations with more columns. An absent value is replaced by a central one."""
    data = rule_input.observations
    columns = []
    for usage in usages:
        column = _tabulate_parameter(rule_input, usage.envelope)
        center = np.nanquantile(column, 0.5, method="lower")
        columns.append(np.where(np.isfinite(column), column, center))
    return replace(
        data,
        parameters=(*data.parameters, *(usage.envelope for usage in usages)),
        inputs=np.column_stack([data.inputs, *columns]),
    )


def _fit_with_parameters(rule_input: RuleInput, usages: list[ParameterUsage]) -> FreshFit | None:
    data = _add_parameters(rule_input, usages)
    if not data.parameters:  # A constant input leaves a GP with only a mean and noise.
        data = replace(data, parameters=(Parameter(""),), inputs=np.zeros((len(data.values), 1)))
    return fit_fresh_gp(data, reuse_hyperparameters=bool(rule_input.previous))


def _select_relevant_parameters(
    rule_input: RuleInput, usages: list[ParameterUsage], full_fit: FreshFit
) -> list[ParameterUsage]:
    """Return the parameters whose removal lowers the likelihood, or all if none does alone."""
    relevant = []
    for usage in usages:
        fit = _fit_with_parameters(rule_input, [other for other in usages if other is not usage])
        if fit is not None and full_fit.log_likelihood - fit.log_likelihood >= FIRE_GAIN_NATS / 2:
            relevant.append(usage)
    return relevant or usages
