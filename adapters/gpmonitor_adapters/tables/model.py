"""The GP for a table: that of Optuna's GPSampler, fitted in NumPy so that it needs no extra."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpmonitor.campaign import Campaign, Observations, Trial, scale_to_unit
from gpmonitor.comparison.toolkit import Kernel, MapFitter
from gpmonitor.surrogate import Exact, Fit
from gpmonitor.transforms import standardize_targets
from gpmonitor_adapters._common.optuna_priors import GP_SAMPLER_FIT_CONFIG

# Maximum row counts for the hyperparameter fit. The GP is then conditioned on all rows.
MAX_REPLAY_FIT_ROWS = 500
MAX_FINAL_FIT_ROWS = 2000


def fit_table(
    campaign: Campaign, trials: Sequence[Trial], max_rows: int = MAX_REPLAY_FIT_ROWS
) -> Fit:
    """Fit one GP to `trials` for each outcome that has at least two finite values."""
    outcomes = (campaign.get_observations(outcome, trials) for outcome in campaign.outcomes)
    return [_fit_outcome(data, max_rows) for data in outcomes if np.isfinite(data.values).sum() > 1]


def _fit_outcome(data: Observations, max_rows: int) -> Exact:
    to_model, y = standardize_targets(data.values)
    x = scale_to_unit(data.parameters, data.inputs)
    categorical = tuple(i for i, p in enumerate(data.parameters) if p.choices is not None)
    rows = np.sort(np.random.default_rng(0).permutation(len(y))[:max_rows])
    prior, noise = MapFitter(x[rows], y[rows], Kernel(2.5), categorical=categorical).fit(
        GP_SAMPLER_FIT_CONFIG
    )
    return Exact(
        data=data,
        encode=partial(scale_to_unit, data.parameters),
        to_model=to_model,
        x=x,
        y=y,
        prior=prior,
        fitted_noise=noise,
        lengthscales=dict(zip((p.name for p in data.parameters), prior.lengthscales, strict=True)),
        description={"model": "standard GP", "kernel": "Matern 5/2", "noise": "fitted"},
    )
