from dataclasses import replace

import numpy as np
import pytest

from gpmonitor.campaign import Campaign, Outcome, Parameter, Trial
from gpmonitor.evaluation.observation_cache import ObservationCache


def sample_trial(number, rng):
    names = [name for name in "ab" if rng.random() < 0.7]
    return Trial(
        number=number,
        state="complete",
        finished=number,
        params={"x": rng.random()},
        values={name: rng.normal() for name in names},
        variances={name: rng.random() for name in names if rng.random() < 0.9},
        feasible=rng.random() < 0.8,
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_cache_equals_a_new_table_after_any_change(seed):
    rng = np.random.default_rng(seed)
    outcomes = Outcome("a"), Outcome("b")
    campaign = Campaign(name="", started=0, parameters=(), outcomes=outcomes, trials=[])
    cache, trials = ObservationCache(), []
    for _ in range(60):
        change = rng.choice(["append", "edit", "truncate", "columns"], p=[0.7, 0.1, 0.1, 0.1])
        if change == "append" or not trials:
            trials.append(sample_trial(len(trials), rng))
        elif change == "edit":
            index = int(rng.integers(len(trials)))
            trials[index] = sample_trial(index, rng)
        elif change == "truncate":
            del trials[rng.integers(len(trials)) :]
        else:
            campaign = replace(campaign, parameters=(Parameter("x", high=1 + rng.random()),))
        cache.update_observations(campaign, trials)
        assert cache.result_count == len([trial for trial in trials if trial.values])
        for outcome in outcomes:
            expected = campaign.get_observations(outcome, trials)
            np.testing.assert_equal(vars(cache.observations[outcome.name]), vars(expected))
