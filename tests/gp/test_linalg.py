import numpy as np
import pytest

from gpmonitor.gp.linalg import CholeskyFactor, invert_covariance


@pytest.mark.parametrize("size", [1, 89, 91, 301, 500])
def test_inverse_and_determinant_match_numpy(size):
    root = np.random.default_rng(size).normal(size=(size, size))
    covariance = root @ root.T / size + np.eye(size)
    expected, expected_log_determinant = np.linalg.inv(covariance), np.linalg.slogdet(covariance)[1]

    precision, log_determinant = invert_covariance(covariance)
    factor = CholeskyFactor(covariance)

    np.testing.assert_allclose(precision, expected, atol=1e-12)
    np.testing.assert_allclose(factor.compute_precision(), expected, atol=1e-12)
    assert [log_determinant, factor.log_determinant] == pytest.approx(
        [expected_log_determinant] * 2
    )
