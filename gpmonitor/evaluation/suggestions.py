"""Compares a suggestion with the alternatives that the same model offered.

The figures are stored in `Assessment.signs`, so the rules about the search need no model.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace

import numpy as np
from scipy.special import ndtr

from gpmonitor.campaign import Observations
from gpmonitor.evaluation.model import ModelEvaluation
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.records import Assessment
from gpmonitor.surrogate import Ensemble, Regression, Surrogate
from gpmonitor.utils.arrays import Array, compute_mean, compute_std

# These limits keep the cost near one millisecond a step.
MAX_TRAINING_ROWS = 500
MAX_SUGGESTIONS_PER_STEP = 16
UNIFORM_POINT_COUNT = 96
LOCAL_POINT_COUNT = 24
EXTREME_ROW_COUNT = 4  # The best and the worst rows, among which the incumbents are chosen.
MIN_TRAINING_ROWS = 2 * EXTREME_ROW_COUNT
_KEY_PREFIX = "suggestion/"


@dataclass(frozen=True)
class SuggestionScore:
    """One suggestion, relative to a uniform sample of the search space.

    Attributes:
        mean_rank: The fraction of the sample with a better posterior mean.
        sd_rank: The fraction of the sample with a smaller posterior SD.
        reverse_rank: The fraction of the sample with a smaller expected improvement, if the
            objective's direction were reversed.
        improvement: Its expected improvement, in SDs of the training targets.
        available_improvement: The largest one in the sample or near the best results.
        mean: Its prediction, in the user's units.
        best_mean: The best prediction in the sample or near the best results, in the same units.
    """

    mean_rank: float
    sd_rank: float
    reverse_rank: float
    improvement: float
    available_improvement: float
    mean: float
    best_mean: float


_FIELD_NAMES = tuple(field.name for field in fields(SuggestionScore))


def get_suggestion_scores(assessment: Assessment) -> dict[int, SuggestionScore]:
    """Return the stored scores of a step, by trial number. A host's step has at most one."""
    signs = assessment.signs
    keys = [key for key in signs if key.endswith("/mean") and key.startswith(_KEY_PREFIX)]
    return {
        int(key.split("/")[1]): SuggestionScore(
            *(signs[key.removesuffix("mean") + name] for name in _FIELD_NAMES)
        )
        for key in keys
    }


def add_suggestion_scores(
    assessment: Assessment, model: ModelEvaluation, trials: Sequence[int], inputs: Array
) -> Assessment:
    """Score the (m, d) `inputs` that `model` suggested as `trials`, and store the scores."""
    if model.posterior is None or not _can_score(model.surrogate.data):
        return assessment
    trials, inputs = trials[-MAX_SUGGESTIONS_PER_STEP:], inputs[-MAX_SUGGESTIONS_PER_STEP:]
    gp = model.surrogate
    with np.errstate(all="ignore"):
        prediction = model.posterior.predict(np.vstack([_sample_alternatives(gp.data), inputs]))
        scores = _compute_scores(gp, prediction, len(inputs))
    signs = {
        f"{_KEY_PREFIX}{trial}/{name}": value
        for trial, score in zip(trials, map(asdict, scores), strict=True)
        if all(map(math.isfinite, score.values()))
        for name, value in score.items()
    }
    return replace(assessment, signs=assessment.signs | signs)


def _can_score(data: Observations) -> bool:
    """With several fidelities or tasks, a suggestion need not be good at the target."""
    return bool(
        data.kind == "measurement"
        and data.outcome.minimize is not None
        and MIN_TRAINING_ROWS <= len(data.values) <= MAX_TRAINING_ROWS
        and (data.at_target is None or data.at_target.all())
        and all(parameter.default is None for parameter in data.parameters)
        and np.isfinite(data.inputs).all()
    )


def _sample_alternatives(data: Observations) -> Array:
    """Return uniform points, then points near the best rows, the best rows and the worst rows."""
    parameters, inputs = data.parameters, data.inputs
    rng = np.random.default_rng(0)
    ranked = inputs[np.argsort(data.values if data.outcome.minimize else -data.values)]
    best, worst = ranked[:EXTREME_ROW_COUNT], ranked[-EXTREME_ROW_COUNT:]
    is_categorical = np.array([p.choices is not None for p in parameters])
    is_log = np.array([p.log and p.choices is None for p in parameters])
    low, high = np.array(
        [
            (p.low, p.high) if p.choices is None else (-0.49, len(p.choices) - 0.51)
            for p in parameters
        ]
    ).T
    unit = rng.random((UNIFORM_POINT_COUNT, len(parameters)))
    uniform = np.where(is_log, low * (high / low) ** unit, low + unit * (high - low))
    # Convex combinations of trials satisfy any linear constraints on the parameters.
    targets = ranked[rng.integers(1, len(ranked), LOCAL_POINT_COUNT)]
    weights = rng.uniform(0, 0.5, (LOCAL_POINT_COUNT, 1)) * ~is_categorical
    points = np.vstack([uniform, best[0] + weights * (targets - best[0]), best, worst])
    for column, parameter in enumerate(parameters):
        if parameter.levels:
            points[:, column] = parameter.round_values(points[:, column])
    # A raw model does not declare its integer inputs, so the values decide.
    return np.where((inputs == inputs.round()).all(axis=0), points.round(), points)


def _compute_scores(
    gp: Surrogate, prediction: PredictiveDistribution, suggestion_count: int
) -> list[SuggestionScore]:
    means, variances = np.atleast_2d(prediction.mean), np.atleast_2d(prediction.variance)
    variance = variances.mean(axis=0) + means.var(axis=0) - _get_fitted_noise(gp)
    scale = compute_std(gp.y)
    sd = np.sqrt(np.maximum(variance / scale**2, 1e-12))
    direction = np.sign(gp.to_model.slope(gp.data.values[:1])[0])
    mean = means.mean(axis=0)
    utility = mean / scale * (-direction if gp.data.outcome.minimize else direction)
    uniform, alternatives = slice(UNIFORM_POINT_COUNT), slice(-suggestion_count)
    measured = utility[alternatives][-2 * EXTREME_ROW_COUNT :]
    improvement = _compute_expected_improvement(utility - measured.max(), sd)
    reverse_improvement = _compute_expected_improvement(measured.min() - utility, sd)
    user_mean = gp.to_model.inverse(mean)
    return [
        SuggestionScore(
            mean_rank=compute_mean(utility[uniform] > utility[row]),
            sd_rank=compute_mean(sd[uniform] < sd[row]),
            reverse_rank=compute_mean(reverse_improvement[uniform] < reverse_improvement[row]),
            improvement=float(improvement[row]),
            available_improvement=float(improvement[alternatives].max()),
            mean=float(user_mean[row]),
            best_mean=float(user_mean[utility[alternatives].argmax()]),
        )
        for row in range(-suggestion_count, 0)
    ]


def _get_fitted_noise(gp: Surrogate) -> float:
    """Return the noise variance in a prediction, or 0 if it is not a single number."""
    if isinstance(gp, Ensemble):
        return sum(map(_get_fitted_noise, gp.members)) / len(gp.members)
    return gp.fitted_noise if isinstance(gp, Regression) and not callable(gp.fitted_noise) else 0.0


def _compute_expected_improvement(gain: Array, sd: Array) -> Array:
    """Return E[max(g, 0)] for g ~ N(gain, sd²)."""
    z = gain / sd
    return np.asarray(gain * ndtr(z) + sd * np.exp(-0.5 * z**2) / math.sqrt(2 * math.pi))
