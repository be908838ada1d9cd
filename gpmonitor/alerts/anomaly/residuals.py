"""Observations that are far from their leave-one-out predictions."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.reference_gp import Hyperparameters, ReferenceGP, get_reference_gp
from gpmonitor.alerts.anomaly.series import Series, find_gross_values, split_into_blocks
from gpmonitor.gp.linalg import invert_covariance
from gpmonitor.utils.arrays import Array, Indices, Mask


@dataclass(frozen=True)
class Residual:
    """The error of one row's prediction from the rows that are not extreme.

    Attributes:
        error: The value minus `expected`, in units of the hyperparameters' scale.
        sd: The SD of the prediction, in the same units.
        expected: In the outcome's units.
        misfit: The RMS of the neighbors' leave-one-out z-scores, at least 1.
    """

    row: int
    error: float
    sd: float
    expected: float
    misfit: float
    is_gross: bool


def find_residuals(
    series: Series, hyperparameters: Hyperparameters
) -> tuple[list[Residual], Array]:
    """Return the extreme rows' residuals in row order, and (2, n) errors and z-scores."""
    is_gross = find_gross_values(series.values)
    representatives = _merge_repeats(series, hyperparameters.scale)
    counts = np.bincount(representatives)
    residuals, errors = [], np.empty((2, len(series)))
    for block in split_into_blocks(series, np.flatnonzero(counts)):
        model = get_reference_gp(series.select_rows(block), hyperparameters.scale)
        block_residuals, errors[:, block] = _find_block_residuals(
            model, hyperparameters.theta, is_gross[block], counts[block]
        )
        for residual in block_residuals:
            rows = np.flatnonzero(representatives == block[residual.row])
            residuals += [replace(residual, row=int(row)) for row in rows]
    residuals.sort(key=lambda residual: residual.row)
    return residuals, np.abs(errors[:, representatives]) * [[hyperparameters.scale], [1]]


def _merge_repeats(series: Series, scale: float) -> Indices:
    """Return, for each row, the first row with the same setting and a similar value.

    Unmerged, two equal extreme values at one setting would predict each other.
    """
    representatives = np.arange(len(series))
    by_setting: dict[int, list[int]] = {}
    values = series.values.tolist()
    for row, setting in enumerate(series.setting_ids.tolist()):
        earlier = by_setting.setdefault(setting, [])
        for other in earlier:
            if abs(values[row] - values[other]) < thresholds.MIN_EXTREME_SD * scale:
                representatives[row] = other
                break
        else:
            earlier.append(row)
    return representatives


def _find_block_residuals(
    model: ReferenceGP, theta: Array, is_gross: Mask, counts: Indices
) -> tuple[list[Residual], Array]:
    """Return the residuals of the gross and the extreme rows, and (2, n) errors and z-scores."""
    covariance, targets = model.compute_covariance(theta), model.targets
    kept, precision = _remove_extremes(covariance, targets, np.flatnonzero(~is_gross), counts)
    errors, z_scores = table = np.full((2, len(targets)), thresholds.EXTREME_Z)
    errors[kept] = precision @ targets[kept] / precision.diagonal()
    z_scores[kept] = errors[kept] * np.sqrt(precision.diagonal())
    if len(kept) == len(targets):
        return [], table
    squared_z_scores = np.minimum(z_scores**2, thresholds.EXTREME_Z**2)
    distances = model.compute_scaled_distances(theta)
    np.fill_diagonal(distances, np.inf)
    noise_variances = model.compute_noise_variances(theta)
    residuals = []
    for row in np.setdiff1d(np.arange(len(targets)), kept).tolist():
        weights = precision @ covariance[row, kept]
        mean = float(weights @ targets[kept])
        variance = covariance[row, row] - weights @ covariance[row, kept]
        neighbors = distances[row].argsort(kind="stable")[: thresholds.NEIGHBOR_COUNT]
        errors[row] = targets[row] - mean
        residual = Residual(
            row=row,
            error=float(errors[row]),
            sd=math.sqrt(max(variance, noise_variances[row])),
            expected=model.center + mean * model.scale,
            misfit=math.sqrt(max(squared_z_scores[neighbors].mean(), 1)),
            is_gross=bool(is_gross[row]),
        )
        z_scores[row] = residual.error / residual.sd
        residuals.append(residual)
    return residuals, table


def _remove_extremes(
    covariance: Array, targets: Array, kept: Indices, counts: Indices
) -> tuple[Indices, Array]:
    """Remove the worst leave-one-out error from `kept` until none is extreme.

    Returns:
        The remaining rows, and the inverse of their covariance.
    """
    if not len(kept):
        return kept, np.eye(0)
    min_count = (1 - thresholds.MAX_EXTREME_FRACTION) * len(kept)
    precision = invert_covariance(covariance[kept][:, kept])[0]
    while len(kept) - 1 >= min_count:
        alpha, diagonal = precision @ targets[kept], precision.diagonal()
        z_scores = np.abs(alpha) / np.sqrt(diagonal)
        is_extreme = np.abs(alpha) / diagonal >= thresholds.MIN_EXTREME_SD
        is_extreme &= z_scores >= thresholds.EXTREME_Z
        if not is_extreme.any():
            break
        # Of two contradictory values, the one that was measured more often stays.
        worst = int((is_extreme * z_scores / counts[kept]).argmax())
        precision = precision - np.outer(precision[worst], precision[worst] / diagonal[worst])
        is_kept = np.arange(len(kept)) != worst
        precision, kept = precision[is_kept][:, is_kept], kept[is_kept]
    return kept, precision
