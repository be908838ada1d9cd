"""Shadow models of long campaigns, which reuse hyperparameters instead of fitting all trials."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpmonitor.campaign import Campaign, Observations, Trial
from gpmonitor.past import Fitter
from gpmonitor.surrogate import Exact, Fit
from gpmonitor.transforms import clip_infinities

MAX_FITTED_TRIALS = 500  # A fit takes dozens of factorizations, and conditioning takes one.
MATCH_TOLERANCE = 1e-6  # absolute, in the model's space


def fit_or_condition(
    fitter: Fitter, host_fit: Fit | None, campaign: Campaign, trials: Sequence[Trial]
) -> Fit:
    """Return a model of `trials`, of which at most `MAX_FITTED_TRIALS` are fitted if possible.

    A larger model takes its hyperparameters from `host_fit`, if that has at least as many of
    `trials` and no other result, and otherwise from a fit to evenly spaced trials.
    """
    if len(trials) <= MAX_FITTED_TRIALS:
        return fitter(campaign, trials)
    is_reusable = host_fit and all(_is_large_subset(gp.data, trials) for gp in host_fit)
    if host_fit and is_reusable and (fit := _condition_fit(host_fit, campaign, trials)):
        return fit
    sample = [trials[i] for i in np.linspace(0, len(trials) - 1, MAX_FITTED_TRIALS, dtype=int)]
    return _condition_fit(fitter(campaign, sample), campaign, trials) or fitter(campaign, trials)


def _is_large_subset(training: Observations, trials: Sequence[Trial]) -> bool:
    results = {(trial.number, trial.values.get(training.outcome.name)) for trial in trials}
    rows = set(zip(training.trials.tolist(), training.values.tolist(), strict=True))
    return len(rows) >= MAX_FITTED_TRIALS and rows <= results


def _condition_fit(fit: Fit, campaign: Campaign, trials: Sequence[Trial]) -> Fit | None:
    """Return `fit` with `trials` as its training data, or None if a surrogate does not allow it."""
    by_number = sorted(trials, key=lambda trial: trial.number)
    surrogates = []
    for gp in fit:
        if not isinstance(gp, Exact) or not _can_condition(gp, campaign):
            return None
        data = Observations.from_trials(gp.data.outcome, gp.data.parameters, by_number)
        if np.isnan(data.inputs).any() or (data.variances is None) != (gp.stated_noise is None):
            return None
        surrogates.append(_replace_data(gp, data))
    return surrogates


def _can_condition(gp: Exact, campaign: Campaign) -> bool:
    """Return whether `gp` models the campaign's parameters, and its data determine its arrays."""
    if [p.name for p in gp.data.parameters] != [p.name for p in campaign.parameters]:
        return False
    rebuilt = _replace_data(gp, gp.data)
    pairs = (rebuilt.x, gp.x), (rebuilt.y, gp.y), (rebuilt.get_total_noise(), gp.get_total_noise())
    return all(a.shape == b.shape and np.allclose(a, b, atol=MATCH_TOLERANCE) for a, b in pairs)


def _replace_data(gp: Exact, data: Observations) -> Exact:
    values = clip_infinities(data.values)
    noise = None
    if data.variances is not None:
        noise = np.maximum(data.variances * gp.to_model.slope(values) ** 2, gp.min_stated_noise)
    x, y = gp.encode(data.inputs), gp.to_model.forward(values)
    return replace(gp, data=data, x=x, y=y, stated_noise=noise, outlier_noise=None)
