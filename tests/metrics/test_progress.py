import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpmonitor.metrics import progress
from tests.helpers.pareto import compute_brute_force_hypervolume, find_brute_force_pareto_rows


@given(st.integers(0, 2**32), st.integers(0, 9), st.integers(2, 8), st.booleans())
def test_hypervolume_and_front_equal_brute_force(seed, row_count, objective_count, has_ties):
    losses = np.random.default_rng(seed).uniform(-3, 3, (row_count, objective_count))
    losses = losses.round() if has_ties else losses
    reference = np.full(objective_count, 2.5)
    expected = compute_brute_force_hypervolume(losses, reference)
    assert progress.compute_hypervolume(losses, reference) == pytest.approx(expected)
    assert progress.find_pareto_rows(losses).tolist() == find_brute_force_pareto_rows(losses)


@pytest.mark.parametrize(("objective_count", "row_count"), [(9, 2), (8, 31), (5, 301)])
def test_hypervolume_past_a_limit_raises(objective_count, row_count):
    front = np.random.default_rng(0).dirichlet(np.ones(objective_count), row_count)
    with pytest.raises(progress.HypervolumeLimitError):
        progress.compute_hypervolume(front, np.ones(objective_count))


def test_dominated_rows_do_not_count_toward_the_limit():
    losses = np.linspace(0, 0.9, 500)[:, None] * np.ones(8)
    assert progress.compute_hypervolume(losses, np.ones(8)) == 1


def test_reference_point_is_worse_than_the_first_results():
    losses = np.array([[0, -2, x] for x in (1, 2, 3, 4, 11, 100)], dtype=float)
    assert progress.infer_reference_point(losses) == pytest.approx([0.1, -1.8, 12])
