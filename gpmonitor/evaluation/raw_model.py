"""Evaluates a raw model, and scores the previous model's forecasts of its new rows."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from gpmonitor.adapter import ModelAdapter
from gpmonitor.campaign import Observations
from gpmonitor.evaluation.constraints import mark_feasible_rows
from gpmonitor.evaluation.holdout import HoldoutSet
from gpmonitor.evaluation.model import ModelEvaluation, evaluate_models
from gpmonitor.evaluation.row_matching import Overlap
from gpmonitor.evaluation.step import CampaignData, StepEvaluation
from gpmonitor.evaluation.suggestions import add_suggestion_scores
from gpmonitor.labels import Labels
from gpmonitor.metrics.best import add_best_value
from gpmonitor.metrics.forecasts import add_forecast_metrics, set_forecast_unavailable
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.records import Assessment
from gpmonitor.surrogate import Surrogate
from gpmonitor.transforms import OutcomeMap
from gpmonitor.utils.arrays import Array, compute_mean
from gpmonitor.utils.threads import limit_blas_threads

STANDARDIZATION_TOLERANCE_SD = 1e-3
DATA_CHECKSUM_KEY = "data_checksum"  # In `Assessment.signs`. It covers all outcomes.


def evaluate_raw_model(
    adapter: ModelAdapter, labels: Labels, holdout: HoldoutSet | None
) -> StepEvaluation:
    """Evaluate each outcome of a raw model. The result has no forecasts."""
    fit = adapter.read(labels)
    limits = labels.get_constraint_limits()
    data = mark_feasible_rows(fit, limits)
    models = evaluate_models(fit, "host", holdout, list(data))
    unknown_units = {
        name: (
            f"the targets of {name} were standardized before the model received them: pass "
            "train=(X, Y) in the original units"
        )
        for name, model in models.items()
        if not model.surrogate.has_user_data and _is_standardized(model.surrogate.data.values)
    }
    signs = {DATA_CHECKSUM_KEY: _compute_checksum(data)}
    outcomes = {
        name: add_best_value(
            replace(model.assessment, signs=model.assessment.signs | signs),
            data[name],
            _explain_unknown_best(model.surrogate, map(unknown_units.get, (name, *limits))),
        )
        for name, model in models.items()
    }
    campaign = CampaignData(
        adapter.library, data, remedies=adapter.remedies, unknown_units=unknown_units
    )
    return StepEvaluation(outcomes, models, campaign)


def _compute_checksum(data: Mapping[str, Observations]) -> float:
    checksum = 0
    for observations in data.values():
        for array in (observations.points, observations.values):
            checksum = zlib.crc32(np.ascontiguousarray(array), checksum)
    return float(checksum)


def _explain_unknown_best(gp: Surrogate, unit_reasons: Iterable[str | None]) -> str | None:
    if gp.data.kind in ("label", "preference"):
        return f"a {gp.data.kind} has no best value"
    return next(filter(None, unit_reasons), gp.unavailable.get("best_value"))


def _is_standardized(values: Array) -> bool:
    """Whether the mean is 0 and the SD is 1, up to float32 rounding or an epsilon in the divisor.

    Integers such as -1, 0 and 1 can have these moments as measured.
    """
    return bool(
        len(values) > 1
        and np.isfinite(values).all()
        and abs(compute_mean(values)) < STANDARDIZATION_TOLERANCE_SD
        and any(abs(values.std(ddof=ddof) - 1) < STANDARDIZATION_TOLERANCE_SD for ddof in (0, 1))
        and (values != values.round()).any()
    )


@limit_blas_threads()
def forecast_new_rows(
    assessment: Assessment, data: Observations, previous_model: ModelEvaluation | None
) -> Assessment:
    """Add the forecasts by `previous_model` of the rows of `data` that it was not trained on."""
    if previous_model is None or previous_model.posterior is None:
        return set_forecast_unavailable(assessment, "there is no previous model that can predict")
    previous_data = previous_model.surrogate.data
    overlap = Overlap.from_rows(previous_data.points, previous_data.values, data)
    if overlap is None:
        return set_forecast_unavailable(assessment, "the previous model's data are not in this one")
    new_rows = overlap.new_rows
    if not len(new_rows):
        return set_forecast_unavailable(assessment, "this model has no new rows")
    distribution = previous_model.posterior.predict(data.points[new_rows])
    distribution = replace(
        distribution, to_model=OutcomeMap(overlap.to_earlier.steps + distribution.to_model.steps)
    )
    scored = distribution.score_observations(
        data.values[new_rows], None if data.variances is None else data.variances[new_rows]
    )
    assessment = add_suggestion_scores(
        assessment, previous_model, data.trials[new_rows].tolist(), data.points[new_rows]
    )
    metric_set = MetricSet.from_assessment(assessment)
    largest_error_row = new_rows[np.where(scored.is_finite(), abs(scored.z), -1).argmax()]
    metric_set.set_value("observed", data.values[largest_error_row])
    return add_forecast_metrics(metric_set.apply_to(assessment), data.trials[new_rows], scored)
