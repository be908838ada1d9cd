"""The report's slices of a model."""

import numpy as np
import pytest
from scipy.stats import norm

from gpmonitor.evaluation.response_surface import _compute_slice
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.transforms import OutcomeMap
from tests.helpers.alerts import sample_inputs
from tests.helpers.rule_inputs import make_rule_input, make_trials

MEMBER_MEANS = np.array([[0.0], [1.0], [10.0]])


class MixturePosterior:
    def predict(self, points):
        means = MEMBER_MEANS + points[:, 0]
        return PredictiveDistribution(means, np.ones_like(means), OutcomeMap())


def test_a_slice_has_the_quantiles_of_a_mixture():
    data = make_rule_input(make_trials(*sample_inputs(5))).observations
    result = _compute_slice(MixturePosterior(), data, data.inputs[0], 0, np.arange(5))
    for quantiles, expected in [(result.lower, 0.025), (result.center, 0.5), (result.upper, 0.975)]:
        probabilities = norm.cdf(quantiles, MEMBER_MEANS + result.grid).mean(axis=0)
        assert probabilities == pytest.approx(expected, abs=1e-6)
