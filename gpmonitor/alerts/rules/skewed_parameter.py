"""The rule `skewed_parameter`."""

from dataclasses import replace
from operator import itemgetter

from gpmonitor.alerts.base import Finding, Resolution, RuleInput, RuleResult
from gpmonitor.alerts.coverage import is_wide_linear_range
from gpmonitor.alerts.fresh_fit import FreshFit, fit_fresh_gp
from gpmonitor.alerts.skill import compute_mean_absolute_error, find_new_setting_rows
from gpmonitor.utils.arrays import compute_median
from gpmonitor.utils.text import format_list

MIN_SETTINGS = 8  # A search on the wrong scale often stalls soon after its startup trials.
MAX_SETTINGS_TO_REFIT = 24  # Up to here, each new setting can be decisive.
# Without bounds, the smallest of many evenly spread values also makes the range look wide.
MAX_UNBOUNDED_MEDIAN_FRACTION = 0.25
MAX_CANDIDATES = 4  # Each one costs a fit.
# The gain in log marginal likelihood from the logarithm of one parameter.
FIRE_GAIN_NATS = 5.0
RESOLVE_GAIN_NATS = 0.0


def check_skewed_parameter(rule_input: RuleInput) -> RuleResult:
    """Fire if a GP fits clearly better on the logarithm of a parameter with a linear scale."""
    data = rule_input.observations
    if not any(map(is_wide_linear_range, data.parameters)):
        return Resolution("no parameter spans orders of magnitude on a linear scale any longer.")
    # A stalled search repeats settings, which would dominate the likelihood.
    data = data.select_rows(rule_input.get_cached(find_new_setting_rows))
    if len(data.values) < MIN_SETTINGS:
        return Resolution(f"its {len(data.values)} settings are too few to compare scales.")
    median_fractions = {
        column: compute_median(data.inputs[:, column]) / parameter.high
        for column, parameter in enumerate(data.parameters)
        if is_wide_linear_range(parameter)
    }
    candidates = [
        column
        for column, fraction in sorted(median_fractions.items(), key=itemgetter(1))
        if data.parameters[column].bounded or fraction < MAX_UNBOUNDED_MEDIAN_FRACTION
    ][:MAX_CANDIDATES]
    if not candidates:
        return Resolution("no parameter has most of its values at the low end of its range.")
    reuse = bool(rule_input.previous) and len(data.values) > MAX_SETTINGS_TO_REFIT

    def fit_with_log_scale(log_columns: list[int]) -> FreshFit | None:
        parameters = tuple(
            replace(parameter, log=True) if column in log_columns else parameter
            for column, parameter in enumerate(data.parameters)
        )
        return fit_fresh_gp(replace(data, parameters=parameters), reuse_hyperparameters=reuse)

    if (linear_fit := fit_with_log_scale([])) is None:
        return None
    is_open = "skewed_parameter" in rule_input.open_alerts
    min_gain = RESOLVE_GAIN_NATS if is_open else FIRE_GAIN_NATS
    # The best comes first, since a correlated parameter can explain a part of its effect.
    candidates.sort(key=lambda column: -(fit_with_log_scale([column]) or linear_fit).log_likelihood)
    best_fit, log_columns = linear_fit, list[int]()
    for column in candidates:
        fit = fit_with_log_scale([*log_columns, column])
        if fit is not None and fit.log_likelihood - best_fit.log_likelihood > min_gain:
            best_fit, log_columns = fit, [*log_columns, column]
    if not log_columns:
        return Resolution("a log scale no longer fits better.")
    skewed = [data.parameters[column] for column in log_columns]
    ranges = [f"{p.name} ({p.low:.3g} to {p.high:.3g})" for p in skewed]
    return Finding(
        f"a log scale fits better for {format_list(ranges)}: a GP then predicts left-out settings "
        f"to within {compute_mean_absolute_error(best_fit.left_out):.2g} on average, against "
        f"{compute_mean_absolute_error(linear_fit.left_out):.2g}. A linear scale hides the lower "
        "orders of magnitude from the search.",
        "Search the logarithm of the parameter, and keep the results so far.",
        parameters=[parameter.name for parameter in skewed],
    )
