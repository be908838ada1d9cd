"""The scales of a model's targets, noise and hold-out set, as entries of `Assessment.signs`."""

import math

import numpy as np

from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.metrics.scores import MIN_POINTS
from gpmonitor.surrogate import Ensemble, Regression, Surrogate
from gpmonitor.utils.arrays import compute_mean, compute_std

LOG_TRANSFORM_RTOL = 1e-6


def get_scale_signs(gp: Surrogate) -> dict[str, float]:
    """Return `target_mean` and `target_sd`, and `log_noise_sd` under a log transform."""
    if gp.data.kind != "measurement" or len(gp.y) < MIN_POINTS:
        return {}
    signs = {"target_mean": compute_mean(gp.y), "target_sd": compute_std(gp.y)}
    member = gp.members[0] if isinstance(gp, Ensemble) else gp
    if not gp.to_model.is_linear and isinstance(member, Regression):
        # The derivative of a target with respect to log|value|, which only a log keeps constant.
        slopes = np.abs(gp.to_model.slope(gp.data.values) * gp.data.values)
        if np.allclose(slopes, slopes[0], rtol=LOG_TRANSFORM_RTOL, atol=0):
            signs["log_noise_sd"] = float(np.sqrt(member.get_base_noise().mean()) / slopes[0])
    return _select_finite(signs)


def get_holdout_signs(scored: ScoredPredictions) -> dict[str, float]:
    """Return the mean and SD of the hold-out values and of their predictions."""
    scored = scored.select_finite()
    if len(scored.observed) < MIN_POINTS:
        return {}
    return _select_finite(
        {
            "holdout_count": float(len(scored.observed)),
            "holdout_mean": compute_mean(scored.observed),
            "holdout_sd": compute_std(scored.observed),
            "holdout_predicted_mean": compute_mean(scored.mean),
            "holdout_predicted_sd": compute_std(scored.mean),
        }
    )


def _select_finite(signs: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in signs.items() if math.isfinite(value)}
