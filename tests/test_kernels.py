import math

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from gpmonitor.kernels import Stationary


@pytest.mark.parametrize("smoothness", [0.5, 1.5, 2.5, math.inf])
@pytest.mark.parametrize(("d", "span"), [(3, 1), (40, 1), (40, 1e4)])
def test_stationary_covariance_matches_scikit_learn(smoothness, d, span):
    rng = np.random.default_rng(0)
    x, lengths = 1000 + span * rng.random((230, d)), rng.uniform(0.5, 5, d)
    x[1], x[2] = x[0], x[0] + 0.01
    actual = Stationary(lengths, smoothness).at(x)[1]
    assert actual == pytest.approx(Matern(lengths, nu=smoothness)(x), abs=1e-10)
