"""Predictions of a model along its most important parameters, for the report."""

from dataclasses import dataclass

import numpy as np

from gpmonitor.campaign import Observations, Parameter
from gpmonitor.utils.arrays import Array
from gpmonitor.utils.threads import limit_blas_threads
lazy from gpmonitor.evaluation.model import ModelEvaluation
lazy from gpmonitor.gp.posteriors import Posterior
lazy from gpmonitor.gp.predictive import PredictiveDistribution

INTERVAL_PROBABILITY = 0.95
MAX_SLICE_COUNT = 6
SLICE_POINT_COUNT = 41
CONTOUR_POINTS_PER_AXIS = 21
MAX_DATA_POINT_COUNT = 300


@dataclass(frozen=True)
class Slice:
    """Predictions along one parameter, with all others fixed at the anchor trial's values."""

    parameter: str
    is_log: bool
    choices: tuple[str, ...] | None  # of a categorical, whose `grid` holds the indices
    grid: Array
    center: Array  # the median, or the probability of a label
    lower: Array  # of the 95% interval of a new observation; NaN for labels and counts
    upper: Array
    inputs: Array  # the parameter's value in each of `ResponseSurface.trials`


@dataclass(frozen=True)
class Contour:
    """Predictions on a grid of two numeric parameters, each of which also has a slice."""

    x_parameter: str
    y_parameter: str
    x_grid: Array
    y_grid: Array
    center: Array  # (len(y_grid), len(x_grid))


@dataclass(frozen=True)
class ResponseSurface:
    """The slices and the contour of one outcome, with a bounded sample of its training data."""

    anchor_trial: int
    trials: Array
    values: Array
    slices: list[Slice]
    contour: Contour | None


def compute_response_surface(
    model: ModelEvaluation, best_trial: int | None
) -> ResponseSurface | None:
    """Predict along the most important parameters.

    Args:
        model: the evaluated model of one outcome.
        best_trial: the trial through which the slices pass. If the model lacks it, they pass
            through the model's own best trial, or else its last.

    Returns:
        None if the model has no posterior or no length scales, or is fitted to preferences.
    """
    data, posterior, metrics = model.surrogate.data, model.posterior, model.assessment.metrics
    columns = [
        column
        for column, parameter in enumerate(data.parameters)
        if f"lengthscale/{parameter.name}" in metrics
        and len(_make_grid(parameter, SLICE_POINT_COUNT)) > 1
    ]
    if posterior is None or data.kind == "preference" or not columns:
        return None
    columns.sort(key=lambda column: metrics[f"lengthscale/{data.parameters[column].name}"])
    columns = columns[:MAX_SLICE_COUNT]
    anchor_row = _find_anchor_row(data, best_trial)
    anchor = data.inputs[anchor_row]
    sample = np.linspace(0, len(data.values) - 1, MAX_DATA_POINT_COUNT).astype(int)
    rows = np.union1d(sample, [anchor_row])
    numeric_columns = [column for column in columns if data.parameters[column].choices is None]
    with np.errstate(all="ignore"), limit_blas_threads(len(data.values)):
        slices = [_compute_slice(posterior, data, anchor, column, rows) for column in columns]
        contour = None
        if len(numeric_columns) > 1:
            contour = _compute_contour(posterior, data, anchor, *numeric_columns[:2])
    return ResponseSurface(
        anchor_trial=int(data.trials[anchor_row]),
        trials=data.trials[rows].astype(float),
        values=data.values[rows],
        slices=slices,
        contour=contour,
    )


def _find_anchor_row(data: Observations, best_trial: int | None) -> int:
    if best_trial is not None and len(rows := np.flatnonzero(data.trials == best_trial)):
        return int(rows[-1])
    best_row = data.find_best_row()
    return len(data.values) - 1 if best_row is None else best_row


def _make_grid(parameter: Parameter, point_count: int) -> Array:
    if parameter.choices is not None:
        return np.arange(len(parameter.choices), dtype=float)
    if parameter.levels and len(parameter.levels) <= point_count:
        return np.array(parameter.levels, dtype=float)
    if parameter.log:
        grid = np.geomspace(parameter.low, parameter.high, point_count)
    else:
        grid = np.linspace(parameter.low, parameter.high, point_count)
    return np.unique(parameter.round_values(grid))


def _compute_slice(
    posterior: Posterior, data: Observations, anchor: Array, column: int, rows: np.ndarray
) -> Slice:
    parameter = data.parameters[column]
    grid = _make_grid(parameter, SLICE_POINT_COUNT)
    points = np.tile(anchor, (len(grid), 1))
    points[:, column] = grid
    prediction = posterior.predict(points)
    lower = upper = np.full(len(grid), np.nan)
    if prediction.likelihood is None:
        lower, upper = prediction.compute_interval(INTERVAL_PROBABILITY)
    return Slice(
        parameter=parameter.name,
        is_log=parameter.log and parameter.choices is None,
        choices=None if parameter.choices is None else tuple(map(str, parameter.choices)),
        grid=grid,
        center=_compute_center(prediction),
        lower=lower,
        upper=upper,
        inputs=data.inputs[rows, column],
    )


def _compute_contour(
    posterior: Posterior, data: Observations, anchor: Array, x_column: int, y_column: int
) -> Contour:
    x_parameter, y_parameter = data.parameters[x_column], data.parameters[y_column]
    x_grid = _make_grid(x_parameter, CONTOUR_POINTS_PER_AXIS)
    y_grid = _make_grid(y_parameter, CONTOUR_POINTS_PER_AXIS)
    x_mesh, y_mesh = np.meshgrid(x_grid, y_grid)
    points = np.tile(anchor, (x_mesh.size, 1))
    points[:, x_column] = x_mesh.ravel()
    points[:, y_column] = y_mesh.ravel()
    center = _compute_center(posterior.predict(points))
    return Contour(x_parameter.name, y_parameter.name, x_grid, y_grid, center.reshape(x_mesh.shape))


def _compute_center(prediction: PredictiveDistribution) -> Array:
    """Return the median in the user's units, or the mean of a label or a count."""
    if prediction.likelihood is not None:
        return prediction.compute_mean()
    median, _ = prediction.compute_interval(0)
    return median
