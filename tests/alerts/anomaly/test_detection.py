import numpy as np
import pytest

from gpmonitor.alerts.anomaly import AnomalyReport, detect_anomalies
from gpmonitor.alerts.anomaly.detection import clear_detector_cache


@pytest.mark.parametrize("seed", range(3))
def test_fault_free_campaign_has_no_anomaly_at_any_step(sample_smooth, seed):
    inputs, values = sample_smooth(60, seed)

    for count in range(1, 61):
        report = detect_anomalies(inputs[:count], values[:count], minimize=True)
        assert all(extreme.status == "suspected" for extreme in report.extremes)
        assert all(change.status == "suspected" for change in report.changes)


def test_report_does_not_depend_on_earlier_calls(sample_smooth):
    inputs, values = sample_smooth(50)
    values[22] += 10
    values[38:] += 1
    for count in range(1, 51):
        incremental = detect_anomalies(inputs[:count], values[:count])
    clear_detector_cache()

    assert detect_anomalies(inputs, values) == incremental
    assert [extreme.index for extreme in incremental.extremes] == [22]
    assert [change.start for change in incremental.changes] == [38]


@pytest.mark.parametrize("error_sd", [-50, 50])
@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.parametrize("index", [0, 3, 10])
def test_far_value_among_the_first_rows_is_not_fitted_as_noise(
    sample_smooth, index, offset, error_sd
):
    inputs, values = sample_smooth(40)
    values[index] += error_sd * values.std()

    (extreme,) = detect_anomalies(inputs, values + offset, minimize=True).extremes

    assert (extreme.index, extreme.is_gross) == (index, True)


@pytest.mark.parametrize("factor", [1e-200, -3.0, 1e200])
def test_report_scales_with_outcome_units(sample_smooth, factor):
    inputs, values = sample_smooth(40)
    values[30:] += 1

    (expected,) = detect_anomalies(inputs, values).changes
    (actual,) = detect_anomalies(inputs, factor * values).changes

    assert actual.start == expected.start
    assert actual.size / factor == pytest.approx(expected.size, rel=0.01)


@pytest.mark.parametrize("values", [[], [np.nan] * 30, [2.0] * 30, [2.0] * 29 + [3.0]])
def test_values_without_scale_give_empty_report(values):
    inputs = np.random.default_rng(0).random((len(values), 2))

    assert detect_anomalies(inputs, np.array(values)) == AnomalyReport()


@pytest.mark.parametrize("seed", range(20))
def test_irregular_data_give_valid_indices(seed):
    rng = np.random.default_rng(seed)
    count, dimension = rng.integers(8, 110), rng.integers(1, 4)
    inputs = rng.integers(0, rng.choice([1, 3, 1000]), (count, dimension)) / 999
    inputs[rng.random(inputs.shape) < 0.1] = np.nan
    values = rng.standard_cauchy(count).round(rng.choice([-1, 0, 8])) ** rng.choice([1, 9])
    values[rng.integers(count, size=3)] = rng.choice([np.nan, np.inf, 1e300, -1e300], 3)
    is_imported = np.arange(count) < rng.choice([0, 10])

    report = detect_anomalies(inputs, values, minimize=True, is_imported=is_imported)

    for extreme in report.extremes:
        assert extreme.value == values[extreme.index]
    assert all(0 < change.start < change.stop <= count for change in report.changes)
    assert report.control is None or np.isfinite(values[report.control.index])


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("inputs", np.zeros((9, 2))),
        ("inputs", np.full((10, 2), np.inf)),
        ("noise_variances", np.full(10, -1.0)),
        ("is_imported", np.zeros(3, dtype=bool)),
    ],
)
def test_invalid_argument_is_named(name, argument):
    arguments = {"inputs": np.zeros((10, 2)), "values": np.zeros(10), name: argument}

    with pytest.raises(ValueError, match=name):
        detect_anomalies(**arguments)


@pytest.mark.parametrize("count", [12, 15, 16, 30])
@pytest.mark.parametrize("error_sd", [0, 8, 1000])
def test_findings_do_not_depend_on_the_routine_control(sample_smooth, count, error_sd):
    inputs, values = sample_smooth(count)
    values[10] += error_sd * values.std()
    expected = detect_anomalies(inputs, values, minimize=True)

    actual = detect_anomalies(inputs, values, minimize=True, needs_routine_control=False)

    assert (actual.extremes, actual.changes) == (expected.extremes, expected.changes)
    assert actual.control == (expected.control if expected.extremes else None)


def test_ordered_rows_reuse_the_fits_of_unordered_rows(sample_smooth, monkeypatch):
    inputs, values = sample_smooth(16)
    clear_detector_cache()
    detect_anomalies(inputs, values, is_ordered=False)
    monkeypatch.delattr("gpmonitor.alerts.anomaly.reference_gp.minimize_loss")

    assert detect_anomalies(inputs, values).extremes == ()
