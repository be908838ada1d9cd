"""What the report needs of the latest evaluation that a step's record does not contain.

Each part is a metadata entry that later steps replace, so it does not make the journal grow.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpmonitor.campaign import Observations
from gpmonitor.evaluation.response_surface import (
    Contour,
    ResponseSurface,
    Slice,
    compute_response_surface,
)
from gpmonitor.records import Alert
from gpmonitor.storage.campaign_store import CampaignStore
from gpmonitor.storage.serialization import (
    MetadataKey,
    decode_alert,
    decode_array,
    encode_alert,
    encode_array,
)
from gpmonitor.utils.arrays import Array, Mask
lazy from gpmonitor.evaluation.model import ModelEvaluation, ModelEvaluations
lazy from gpmonitor.evaluation.step import StepEvaluation
lazy from gpmonitor.metrics.scored import ScoredPredictions

# Of more than MAX_POINT_COUNT predictions, an even sample and the largest errors are stored.
MAX_POINT_COUNT = 1000
LARGEST_ERROR_COUNT = 50
# Response surfaces are recomputed after either interval: at every step of a slow campaign.
SURFACE_INTERVAL_STEPS = 20
SURFACE_INTERVAL_SECONDS = 60.0

_logger = logging.getLogger("gpmonitor")


@dataclass(frozen=True)
class LeaveOutPredictions:
    """Training observations, each predicted by the model without it."""

    trials: Array
    observed: Array
    mean: Array
    sd: Array
    z: Array
    total_count: int  # before sampling
    sample_count: int  # the first rows are an unbiased sample; the others have the largest errors


@dataclass(frozen=True)
class OutcomeSnapshot:
    minimize: bool | None
    best_trial: int | None
    best_settings: dict[str, float | str]
    loo: LeaveOutPredictions
    grouped: LeaveOutPredictions | None  # by groups of replicates, if there are any
    is_linear: bool  # if not, mean ± sd only approximates an interval
    infeasible_trials: list[int] | None  # None: format 1 did not store them
    off_target_trials: list[int]  # at another fidelity or task than the optimized one


@dataclass(frozen=True)
class ReportSnapshot:
    step: int | None  # None: the final evaluation that `close()` makes
    outcomes: dict[str, OutcomeSnapshot]
    findings: list[Alert]  # of the final evaluation, which stores no alert transitions

    @classmethod
    def load(cls, store: CampaignStore) -> ReportSnapshot | None:
        if (stored := store.get_metadata(MetadataKey.REPORT_SNAPSHOT)) is None:
            return None
        return cls(
            step=stored["step"],
            outcomes={name: _decode_outcome(entry) for name, entry in stored["outcomes"].items()},
            findings=[decode_alert(entry) for entry in stored["findings"]],
        )


@dataclass(frozen=True)
class SurfaceSnapshot:
    step: int | None  # None: the final evaluation
    surfaces: dict[str, ResponseSurface]

    @classmethod
    def load(cls, store: CampaignStore) -> SurfaceSnapshot | None:
        if (stored := store.get_metadata(MetadataKey.RESPONSE_SURFACES)) is None:
            return None
        surfaces = {name: _decode_surface(entry) for name, entry in stored["outcomes"].items()}
        return cls(stored["step"], surfaces)


def save_snapshot(
    store: CampaignStore,
    step: int | None,
    evaluation: StepEvaluation,
    findings: Sequence[Alert] = (),
) -> None:
    """Replace the stored snapshot, and the response surfaces if they are due.

    A step without a model, as when another process proposed it, keeps the stored predictions.

    Args:
        store: the campaign's store.
        step: the step's number, or None for the final evaluation.
        evaluation: the models and data at that step.
        findings: the open alerts of the final evaluation.
    """
    previous = {}
    if not evaluation.models:
        previous = (store.get_metadata(MetadataKey.REPORT_SNAPSHOT) or {}).get("outcomes", {})
    outcomes = {
        name: (previous.get(name) or _encode_model(evaluation.models.get(name)))
        | _encode_data(data, has_best="best_value" in evaluation.outcomes[name].metrics)
        for name, data in evaluation.campaign.observations.items()
    }
    encoded_findings = [encode_alert(alert) for alert in findings]
    store.set_metadata(
        MetadataKey.REPORT_SNAPSHOT,
        {"step": step, "outcomes": outcomes, "findings": encoded_findings},
    )
    if evaluation.models and _are_surfaces_due(store, step):
        _save_surfaces(store, step, evaluation.models, outcomes)


def refresh_surfaces(store: CampaignStore, step: int, models: ModelEvaluations) -> None:
    """Store the response surfaces of `step` if it is the latest evaluation and they are older."""
    snapshot = store.get_metadata(MetadataKey.REPORT_SNAPSHOT)
    surfaces = store.get_metadata(MetadataKey.RESPONSE_SURFACES)
    if snapshot and surfaces and snapshot["step"] == step != surfaces["step"]:
        _save_surfaces(store, step, models, snapshot["outcomes"])


def _encode_data(data: Observations, *, has_best: bool) -> dict[str, Any]:
    def list_trials_outside(mask: Mask | None) -> list[int]:
        return [] if mask is None else data.trials[~mask].tolist()

    best_row = data.find_best_row() if has_best else None
    best_settings = {}
    if best_row is not None:
        best_settings = {
            parameter.name: x if parameter.choices is None else str(parameter.choices[int(x)])
            for parameter, x in zip(data.parameters, data.inputs[best_row].tolist(), strict=True)
            if not np.isnan(x)  # a trial may lack a parameter
        }
    return {
        "minimize": data.outcome.minimize,
        "best_trial": None if best_row is None else int(data.trials[best_row]),
        "best_settings": best_settings,
        "infeasible_trials": list_trials_outside(data.feasible),
        "off_target_trials": list_trials_outside(data.at_target),
    }


def _encode_model(model: ModelEvaluation | None) -> dict[str, Any]:
    if model is None:
        return _encode_predictions((), None) | {"is_linear": True}
    trials = model.surrogate.data.trials
    return _encode_predictions(trials, model.loo) | {
        "is_linear": model.surrogate.to_model.is_linear,
        "grouped": model.grouped and _encode_predictions(trials, model.grouped),
    }


def _encode_predictions(trials: Any, scored: ScoredPredictions | None) -> dict[str, Any]:
    table = np.empty((0, 5))
    if scored is not None:
        table = np.column_stack([trials, scored.observed, scored.mean, scored.sd, scored.z])
        table = table[np.isfinite(table).all(axis=1)]
    total_count = sample_count = len(table)
    if total_count > MAX_POINT_COUNT:
        *_, z = table.T
        sample_count = MAX_POINT_COUNT - LARGEST_ERROR_COUNT
        sample = np.linspace(0, total_count - 1, sample_count).astype(int)
        largest = np.argpartition(-np.abs(z), LARGEST_ERROR_COUNT)[:LARGEST_ERROR_COUNT]
        table = table[np.r_[sample, np.setdiff1d(largest, sample)]]
    return {"n_loo": total_count, "loo": encode_array(table), "n_sampled": sample_count}


def _decode_predictions(stored: dict[str, Any]) -> LeaveOutPredictions:
    trials, observed, mean, sd, z = decode_array(stored["loo"]).T
    return LeaveOutPredictions(trials, observed, mean, sd, z, stored["n_loo"], stored["n_sampled"])


def _decode_outcome(stored: dict[str, Any]) -> OutcomeSnapshot:
    """The keys that are read with `get` are absent in format 1."""
    return OutcomeSnapshot(
        minimize=stored["minimize"],
        best_trial=stored["best_trial"],
        best_settings=stored["best_settings"],
        loo=_decode_predictions(stored),
        grouped=_decode_predictions(stored["grouped"]) if stored.get("grouped") else None,
        is_linear=stored["is_linear"],
        infeasible_trials=stored.get("infeasible_trials"),
        off_target_trials=stored.get("off_target_trials", []),
    )


def _are_surfaces_due(store: CampaignStore, step: int | None) -> bool:
    stored = store.get_metadata(MetadataKey.RESPONSE_SURFACES)
    if step is None or stored is None or stored["step"] is None:
        return True
    return bool(
        abs(step - stored["step"]) >= SURFACE_INTERVAL_STEPS
        or abs(time.time() - stored["time"]) >= SURFACE_INTERVAL_SECONDS
    )


def _save_surfaces(
    store: CampaignStore,
    step: int | None,
    models: ModelEvaluations,
    encoded_outcomes: dict[str, Any],
) -> None:
    best_trials = {name: entry["best_trial"] for name, entry in encoded_outcomes.items()}
    # The slices of a constraint pass through the best trial of the first objective.
    default_trial = next((trial for trial in best_trials.values() if trial is not None), None)
    outcomes = {}
    for name, model in models.items():
        best_trial = best_trials.get(name)
        try:
            surface = compute_response_surface(
                model, default_trial if best_trial is None else best_trial
            )
        except Exception:  # A user's transform may reject grid points; the step must be kept.
            _logger.debug("Cannot compute the response surface of %r.", name, exc_info=True)
            continue
        if surface is not None:
            outcomes[name] = _encode_surface(surface)
    if outcomes:
        store.set_metadata(
            MetadataKey.RESPONSE_SURFACES, {"step": step, "time": time.time(), "outcomes": outcomes}
        )
    else:
        store.set_metadata(MetadataKey.RESPONSE_SURFACES, None)


def _encode_surface(surface: ResponseSurface) -> dict[str, Any]:
    contour = surface.contour
    return {
        "anchor_trial": surface.anchor_trial,
        "trials": encode_array(surface.trials),
        "values": encode_array(surface.values),
        "slices": [
            {
                "parameter": item.parameter,
                "is_log": bool(item.is_log),
                "choices": item.choices,
                "curves": encode_array(np.array([item.grid, item.center, item.lower, item.upper])),
                "inputs": encode_array(item.inputs),
            }
            for item in surface.slices
        ],
        "contour": contour
        and {
            "x_parameter": contour.x_parameter,
            "y_parameter": contour.y_parameter,
            "x_grid": encode_array(contour.x_grid),
            "y_grid": encode_array(contour.y_grid),
            "center": encode_array(contour.center),
        },
    }


def _decode_slice(stored: dict[str, Any]) -> Slice:
    grid, center, lower, upper = decode_array(stored["curves"])
    return Slice(
        parameter=stored["parameter"],
        is_log=stored["is_log"],
        choices=stored["choices"] and tuple(stored["choices"]),
        grid=grid,
        center=center,
        lower=lower,
        upper=upper,
        inputs=decode_array(stored["inputs"]),
    )


def _decode_surface(stored: dict[str, Any]) -> ResponseSurface:
    contour = stored["contour"]
    return ResponseSurface(
        anchor_trial=stored["anchor_trial"],
        trials=decode_array(stored["trials"]),
        values=decode_array(stored["values"]),
        slices=[_decode_slice(entry) for entry in stored["slices"]],
        contour=contour
        and Contour(
            x_parameter=contour["x_parameter"],
            y_parameter=contour["y_parameter"],
            x_grid=decode_array(contour["x_grid"]),
            y_grid=decode_array(contour["y_grid"]),
            center=decode_array(contour["center"]),
        ),
    )
