"""Comparison of imported rows with the campaign's own."""

import math

import numpy as np

from gpmonitor.alerts.anomaly import thresholds
from gpmonitor.alerts.anomaly.changes import estimate_offset
from gpmonitor.alerts.anomaly.likelihood import RoughnessLikelihood
from gpmonitor.alerts.anomaly.reference_gp import Hyperparameters, ReferenceGP
from gpmonitor.alerts.anomaly.results import Inconsistency
from gpmonitor.alerts.anomaly.series import Series
from gpmonitor.gp.linalg import invert_covariance
from gpmonitor.utils.arrays import Array


def find_inconsistency(series: Series, hyperparameters: Hyperparameters) -> Inconsistency | None:
    """Test one function against two unrelated functions, and against an offset between two."""
    imported, own = np.flatnonzero(series.is_imported), np.flatnonzero(~series.is_imported)
    if min(len(imported), len(own)) < thresholds.MIN_SOURCE_COUNT:
        return None
    indices = tuple(series.indices[imported].tolist())
    # The earliest own rows are the most spread out, and keep the result stable.
    own = own[: thresholds.SAMPLE_COUNT // 2]
    distances = series.compute_distances(own)[:, imported].min(axis=0)
    imported = imported[distances.argsort(kind="stable")[: thresholds.SAMPLE_COUNT - len(own)]]
    sample = series.select_rows(np.sort(np.concatenate([imported, own])))
    model = ReferenceGP(sample, hyperparameters.scale)
    pattern = sample.is_imported.astype(float)
    offset_covariance = thresholds.OFFSET_PRIOR_SD**2 * np.outer(pattern, pattern)
    coupling = (pattern[:, None] == pattern).astype(float)
    log_prior = math.log(thresholds.INCONSISTENCY_PROBABILITY)

    def score_hypotheses(theta: Array) -> Array:
        shared = RoughnessLikelihood(model, theta)
        shifted = shared.compute_log_posterior(offset_covariance)
        unrelated = RoughnessLikelihood(model, theta, coupling).compute_log_posterior()
        return np.array(
            [shared.compute_log_posterior(), shifted + log_prior, unrelated + log_prior]
        )

    scores = score_hypotheses(hyperparameters.theta)
    if scores[1:].max() - scores[0] < 2 * thresholds.SCREEN_LOG_ODDS:
        return None
    shifted_theta = model.fit_theta(added=offset_covariance)
    for theta in (model.fit_theta(), shifted_theta, model.fit_theta(coupling=coupling)):
        scores = np.maximum(scores, score_hypotheses(theta))
    log_odds = float(scores[1:].max() - scores[0])
    if log_odds < thresholds.INCONSISTENCY_LOG_ODDS:
        return None
    if scores[2] > scores[1]:
        return Inconsistency(indices, None, log_odds)
    precision = invert_covariance(model.compute_covariance(shifted_theta))[0]
    offset = estimate_offset(precision, model.targets, pattern)[0]
    if abs(offset) < thresholds.MIN_SOURCE_OFFSET_SD:
        return None
    return Inconsistency(indices, offset * model.scale, log_odds)
