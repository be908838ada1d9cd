import numpy as np
import pytest
from scipy import stats

from gpmonitor.alerts.anomaly import detect_anomalies
from gpmonitor.alerts.anomaly.scatter import find_scatter_increase
from gpmonitor.alerts.anomaly.series import build_series
from gpmonitor.alerts.anomaly.thresholds import SCATTER_P_VALUE

BASELINE_ROWS, BASELINE_ERRORS = [0, 8, 16, 24], [0.04, 0.08, -0.02, -0.02]
NOISY_ERRORS = [-0.36, 0.3, 0.32, -0.23]


def make_data(later_errors, seed=0):
    """Return a function that no GP can learn, with repeats of row 0 from row 34 on."""
    rng = np.random.default_rng(seed)
    count = 34 + len(later_errors)
    inputs, values = rng.random((count, 6)), rng.normal(size=count)
    rows = [*BASELINE_ROWS, *range(34, count)]
    inputs[rows], values[rows] = inputs[0], [*BASELINE_ERRORS, *later_errors]
    return inputs, values


def find_increase(inputs, values):
    return find_scatter_increase(build_series(inputs, values, (), True, None, None, True), 1.0)


def test_scattered_controls_are_a_noise_increase_with_their_own_sds():
    change = find_increase(*make_data(NOISY_ERRORS))

    assert (change.kind, change.status, change.start, change.stop) == ("noise", "active", 25, 38)
    assert change.size == pytest.approx(stats.tstd(NOISY_ERRORS))
    assert change.baseline_noise_sd == pytest.approx(stats.tstd(BASELINE_ERRORS))
    expected = change.size * np.sqrt(3 / stats.chi2.ppf([0.975, 0.025], 3))
    assert change.interval == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_the_detector_reports_scattered_controls_however_rough_the_function_is(seed):
    inputs, values = make_data(1.2 * np.array(NOISY_ERRORS), seed)
    values[(inputs != inputs[0]).any(axis=1)] *= 3

    (change,) = detect_anomalies(inputs, values, minimize=True).changes

    assert (change.kind, change.status) == ("noise", "active")


@pytest.mark.parametrize(
    "later_errors",
    [
        pytest.param([0.03, -0.06, 0.09, 0.0], id="unchanged"),
        pytest.param([1.5, 0.03, -0.02], id="one outlier"),
        pytest.param([0.17, -0.13, 0.05, 2.0], id="one outlier among larger errors"),
        pytest.param([0.03, 1.0, 1.05, 0.97], id="step"),
        pytest.param([0.6, 1.0, 1.4, 1.8], id="ramp"),
        pytest.param([*NOISY_ERRORS, 0.02, -0.03, 0.06], id="ended"),
    ],
)
def test_other_patterns_are_no_noise_increase(later_errors):
    assert find_increase(*make_data(later_errors)) is None


def test_constant_noise_seldom_gives_an_increase():
    inputs, values = make_data(NOISY_ERRORS)
    rng = np.random.default_rng(1)

    changes = [find_increase(inputs, 0.2 * rng.normal(size=len(values))) for _ in range(500)]

    assert sum(change is not None for change in changes) <= 500 * SCATTER_P_VALUE
