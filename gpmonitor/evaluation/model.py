"""Evaluates a fit: the posterior, leave-out predictions and metrics of each outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpmonitor.campaign import Observations
from gpmonitor.evaluation.holdout import HoldoutSet
from gpmonitor.evaluation.scales import get_holdout_signs, get_scale_signs
from gpmonitor.gp.linalg import NotPositiveDefiniteError, SingularError
from gpmonitor.gp.posteriors import JointPosteriorCache, Posterior, create_posterior
from gpmonitor.gp.posteriors.base import BATCH_SIZE, TooLargeError, set_noise_metrics
from gpmonitor.metrics.flags import RESULT_KIND_KEY, Flag
from gpmonitor.metrics.importance import compute_importance
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.registry import (
    CONDITIONING_METRICS,
    MODEL_METRICS,
    OBJECTIVE_METRICS,
    PER_PARAMETER_METRICS,
    get_family_names,
)
from gpmonitor.metrics.replicates import get_replicate_groups, group_equal_rows, has_replicates
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.metrics.scores import MIN_POINTS, set_scores
from gpmonitor.records import Assessment, Source
from gpmonitor.surrogate import Coupled, Ensemble, Exact, Fit, Regression, Sparse, Surrogate
from gpmonitor.utils.arrays import compute_std, is_constant
from gpmonitor.utils.threads import limit_blas_threads

_FIT_METRICS = MODEL_METRICS + PER_PARAMETER_METRICS


@dataclass(frozen=True)
class ModelEvaluation:
    """One outcome's model at one step.

    Attributes:
        posterior: None if it could not be computed.
        loo: The leave-one-out prediction of each training row, if the model has a closed form.
        grouped: The same without the row's replicates. None if the data have no replicates.
    """

    surrogate: Surrogate
    posterior: Posterior | None
    loo: ScoredPredictions | None
    assessment: Assessment
    grouped: ScoredPredictions | None = None

    def get_loo_columns(self) -> dict[str, Any]:
        if self.loo is None:
            return {}
        columns = {name: getattr(self.loo, name) for name in ("observed", "mean", "sd")}
        return {"trial": self.surrogate.data.trials, **columns}


ModelEvaluations = dict[str, ModelEvaluation]


def evaluate_models(
    fit: Fit, source: Source, holdout: HoldoutSet | None, outcomes: Sequence[str]
) -> ModelEvaluations:
    """Return the evaluation of each surrogate in `fit`, by outcome name.

    Args:
        fit: The surrogates.
        source: Whether the host or gpmonitor fitted them.
        holdout: The data for the `test_` metrics.
        outcomes: The names of all outcomes of the campaign, including those without a model.
    """
    evaluations = {}
    joint_cache: JointPosteriorCache = {}
    # A sparse model is processed in small batches, whatever its number of rows.
    row_count = max((len(gp.data.values) for gp in fit if not isinstance(gp, Sparse)), default=0)
    # MetricSet records a reason for each non-finite value, so NumPy need not warn.
    with np.errstate(all="ignore"), limit_blas_threads(row_count):
        for gp in fit:
            name = gp.data.outcome.name
            evaluations[name] = _evaluate_model(gp, source, holdout, outcomes, joint_cache)
    return evaluations


def make_empty_assessment(source: Source | None, reason: str) -> Assessment:
    """Return an assessment in which all model metrics are unavailable for `reason`."""
    return Assessment(source=source, unavailable=dict.fromkeys(_FIT_METRICS, reason))


def _evaluate_model(
    gp: Surrogate,
    source: Source,
    holdout: HoldoutSet | None,
    outcomes: Sequence[str],
    joint_cache: JointPosteriorCache,
) -> ModelEvaluation:
    metric_set = MetricSet()
    signs = {**gp.signs, **_get_model_flags(gp), **get_scale_signs(gp)}
    try:
        posterior, loo = _set_model_metrics(metric_set, gp, joint_cache)
    except SingularError as error:
        posterior = loo = None
        metric_set.set_unavailable(_FIT_METRICS, str(error))
        if isinstance(error, NotPositiveDefiniteError):
            signs[Flag.SINGULAR.value] = 1.0
    data = gp.data
    grouped = None
    if posterior is not None and loo is not None:
        grouped = _set_grouped_metrics(metric_set, data, posterior)
    if holdout and (scored := _set_holdout_metrics(metric_set, data, posterior, holdout, outcomes)):
        signs |= get_holdout_signs(scored)
    if any(p.default is not None for p in data.parameters) and np.isfinite(data.values).all():
        # The training rows include partial results, which the data that rules receive do not.
        signs["training_sd"] = compute_std(data.values)
    description = {**gp.description, "outcome_transform": str(gp.to_model)}
    if data.kind != "measurement":
        description[RESULT_KIND_KEY] = data.kind
    assessment = Assessment(
        n_train=len(data.values),
        source=source,
        metrics=metric_set.metrics,
        unavailable=metric_set.unavailable,
        description=description,
        signs=signs,
    )
    return ModelEvaluation(gp, posterior, loo, assessment, grouped)


def _set_model_metrics(
    metric_set: MetricSet, gp: Surrogate, joint_cache: JointPosteriorCache
) -> tuple[Posterior | None, ScoredPredictions | None]:
    posterior: Posterior | None
    try:
        posterior = create_posterior(gp, joint_cache)
        loo = posterior.compute_metrics(metric_set)
    except TooLargeError as error:
        posterior = loo = None
        metric_set.set_unavailable(MODEL_METRICS, str(error))
        if isinstance(gp, Exact):
            subsample = gp.x[:: 1 + len(gp.x) // BATCH_SIZE]
            signal_variance = gp.prior.between(gp.x[:1], subsample)[1].mean()
            set_noise_metrics(metric_set, gp, gp.get_base_noise().mean(), signal_variance)
    if reason := _get_insufficient_data_reason(gp.data):
        names = [name for name in _FIT_METRICS if name not in CONDITIONING_METRICS]
        names += [name for name in OBJECTIVE_METRICS if name in metric_set.metrics]
        metric_set.set_unavailable(names, reason)
        return posterior, None
    for name, lengthscale in gp.lengthscales.items():
        metric_set.set_value(f"lengthscale/{name}", lengthscale)
    if "importance" not in gp.unavailable:
        for name, importance in compute_importance(gp.lengthscales).items():
            metric_set.set_value(f"importance/{name}", importance)
    metric_set.unavailable.update(gp.unavailable)
    return posterior, loo


def _set_grouped_metrics(
    metric_set: MetricSet, data: Observations, posterior: Posterior
) -> ScoredPredictions | None:
    """Set the `grouped_` family if there are replicates. Otherwise it would equal `loo_`."""
    groups = get_replicate_groups(data)
    if not has_replicates(groups):
        return None
    if (prediction := posterior.predict_left_out_groups(groups)) is None:
        return None
    # Rounding must not break the ties among exact replicates, which would lower Kendall's tau.
    first_rows, exact_groups = group_equal_rows(data.inputs)
    prediction = replace(prediction, mean=prediction.mean[..., first_rows[exact_groups]])
    grouped = prediction.score_observations(data.values)
    set_scores(metric_set, "grouped", grouped)
    if reason := metric_set.unavailable.get("loo_nlpd"):
        metric_set.set_unavailable(["grouped_nlpd"], reason)
    return grouped


def _set_holdout_metrics(
    metric_set: MetricSet,
    data: Observations,
    posterior: Posterior | None,
    holdout: HoldoutSet,
    outcomes: Sequence[str],
) -> ScoredPredictions | None:
    names = get_family_names("test", data.kind)
    if posterior is None:
        metric_set.set_unavailable(names, metric_set.unavailable["jitter"])
        return None
    try:
        points, values = holdout.get_rows(data, outcomes)
    except KeyError:
        metric_set.set_unavailable(names, "the hold-out set lacks this outcome")
    except ValueError as error:  # An invalid hold-out set must not lose the step.
        metric_set.set_unavailable(names, str(error))
    else:
        scored = posterior.predict(points).score_observations(values)
        set_scores(metric_set, "test", scored, data.kind)
        return scored
    return None


def _get_model_flags(gp: Surrogate) -> dict[str, float]:
    flags = {
        Flag.FITTED_NOISE: _has_only_fitted_noise(gp),
        Flag.NONLINEAR_TRANSFORM: not gp.to_model.is_linear,
    }
    return {flag.value: 1.0 for flag, is_set in flags.items() if is_set}


def _has_only_fitted_noise(gp: Surrogate) -> bool:
    if isinstance(gp, Ensemble):
        return _has_only_fitted_noise(gp.members[0])
    if isinstance(gp, Regression):
        is_gaussian = not isinstance(gp, Sparse) or gp.likelihood is None
        return is_gaussian and gp.stated_noise is None
    return isinstance(gp, Coupled)


def _get_insufficient_data_reason(data: Observations) -> str | None:
    finite = data.values[np.isfinite(data.values)]
    if len(finite) < MIN_POINTS:
        return f"it needs {MIN_POINTS} finite results and has {len(finite)}"
    return "the outcome is constant" if data.kind != "preference" and is_constant(finite) else None
