import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from gpmonitor.campaign import Parameter
from gpmonitor.metrics.replicates import has_replicates, label_replicate_groups


@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 5), st.sampled_from([0, 5e-7, 3e-6]))
def test_groups_match_all_pairs_comparison(seed, row_count, dimension, perturbation):
    rng = np.random.default_rng(seed)
    shape = (row_count, dimension)
    points = rng.integers(0, 3, shape) / 2 + perturbation * rng.random(shape)
    group_count, expected = connected_components(cdist(points, points, "chebyshev") <= 1e-6)
    parameters = [Parameter(str(i), 0, 50) for i in range(dimension)]
    groups = label_replicate_groups(parameters, 50 * points)
    assert groups.tolist() == expected.tolist()
    assert has_replicates(groups) == (group_count < row_count)


def test_missing_input_matches_only_another_missing_input():
    inputs = np.array([[0.5, np.nan], [0.5, 0.0], [0.5, np.nan], [0.6, np.nan]])
    groups = label_replicate_groups([Parameter("a"), Parameter("b")], inputs)
    assert groups.tolist() == [0, 1, 0, 2]
