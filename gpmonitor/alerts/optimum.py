"""The best trial according to a fresh fit, and how much better another setting could be."""

from dataclasses import dataclass

import numpy as np

from gpmonitor.alerts.base import RuleInput
from gpmonitor.alerts.coverage import sample_search_space
from gpmonitor.alerts.fresh_fit import get_fresh_fit

UPPER_BOUND_Z = 2
LOCAL_RADIUS_RANGE_FRACTIONS = (0.02, 0.5)


@dataclass(frozen=True)
class OptimumEstimate:
    """The feasible trial with the best posterior mean. Values are in the user's units."""

    trial: int
    expected_value: float
    max_improvement: float  # An upper confidence bound over the search space.
    best_observed_trial: int
    best_observed_value: float
    noise_residual: float  # Between the best observed value and its posterior mean.


def estimate_optimum(rule_input: RuleInput) -> OptimumEstimate | None:
    """Return the estimated optimum, or None without a fresh fit or a feasible trial."""
    fit = get_fresh_fit(rule_input)
    if fit is None or (observed_row := fit.gp.data.find_best_row()) is None:
        return None
    gp, data, means = fit.gp, fit.gp.data, fit.fitted_means
    # The map to the model's units is decreasing for the logarithm of negative values.
    sign = (-1 if data.outcome.minimize else 1) * np.sign(gp.to_model.slope(data.values[:1])[0])
    best_row = int(np.where(np.isfinite(data.compute_losses()), sign * means, -np.inf).argmax())

    global_points = sample_search_space(data.parameters)
    is_continuous = [p.choices is None and not p.discrete for p in data.parameters]
    radii = np.geomspace(*LOCAL_RADIUS_RANGE_FRACTIONS, len(global_points))[:, None]
    perturbed = np.clip(gp.x[best_row] + radii * (2 * global_points - 1), 0, 1)
    # A discrete parameter keeps its value, or takes a sampled one that is within the radius.
    resampled = np.where(abs(global_points - gp.x[best_row]) < radii, global_points, gp.x[best_row])
    local_points = np.where(is_continuous, perturbed, resampled)
    gains, sds = fit.predict_differences(np.vstack([global_points, local_points]), best_row)
    upper_bound = max(float((sign * gains + UPPER_BOUND_Z * sds).max()), 0)
    expected, limit, smoothed = gp.to_model.inverse(
        np.array([means[best_row], means[best_row] + sign * upper_bound, means[observed_row]])
    ).tolist()
    observed = float(data.values[observed_row])
    return OptimumEstimate(
        trial=int(data.trials[best_row]),
        expected_value=expected,
        max_improvement=abs(limit - expected),
        best_observed_trial=int(data.trials[observed_row]),
        best_observed_value=observed,
        noise_residual=abs(observed - smoothed),
    )
