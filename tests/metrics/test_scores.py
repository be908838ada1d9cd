import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import r2_score, roc_auc_score

from gpmonitor.metrics import scores

MAX_COUNTED = scores._MAX_POINTS_TO_COUNT_PAIRS  # Larger samples use SciPy.


@given(
    seed=st.integers(0, 1000),
    n=st.sampled_from([10, 200, MAX_COUNTED, MAX_COUNTED + 1]),
    digits=st.integers(0, 3),
)
def test_r2_and_tau_with_ties(seed, n, digits):
    a, noise = np.random.default_rng(seed).normal(0, 3, size=(2, n))
    a, b = a.round(digits), (a + noise).round(digits)
    assert scores.compute_r2(a, b) == pytest.approx(r2_score(a, b), abs=1e-12)
    assert scores.compute_kendall_tau(a, b) == pytest.approx(
        stats.kendalltau(a, b).statistic, abs=1e-12
    )


def test_r2_and_tau_are_none_for_constant_values():
    assert scores.compute_r2(np.full(5, 0.1), np.arange(5.0)) is None
    assert scores.compute_kendall_tau(np.arange(5.0), np.full(5, 0.1)) is None


@given(seed=st.integers(0, 1000))
def test_auc_with_ties(seed):
    rng = np.random.default_rng(seed)
    labels, probabilities = np.r_[0, 1, rng.integers(2, size=20)], rng.random(22).round(1)
    assert scores.compute_auc(labels, probabilities) == pytest.approx(
        roc_auc_score(labels, probabilities)
    )
