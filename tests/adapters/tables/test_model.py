"""The GP that is fitted to a table."""

from dataclasses import replace

import optuna
import pytest

from gpmonitor.past import open_source
from gpmonitor_adapters.tables.model import fit_table
from tests.helpers.hosts import evaluate_mixed_space


def test_hyperparameters_match_gp_sampler():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(evaluate_mixed_space, n_trials=30)
    past = open_source(study, {})
    (expected,) = past.shadow(past.campaign, past.campaign.trials)
    widened = replace(past.campaign, parameters=widen_discrete_ranges(past))
    (actual,) = fit_table(widened, widened.trials)
    assert actual.lengthscales == pytest.approx(expected.lengthscales, rel=0.03)
    assert actual.prior.variance == pytest.approx(expected.prior.variance, rel=0.03)
    assert actual.fitted_noise == pytest.approx(expected.fitted_noise, rel=0.03)


def widen_discrete_ranges(past):
    """Optuna adds half a step at each end of a range."""
    half_steps = {"layers": 0.5, "dose": 0.125}
    return tuple(
        replace(p, low=p.low - half_steps[p.name], high=p.high + half_steps[p.name])
        if p.name in half_steps
        else p
        for p in past.campaign.parameters
    )
