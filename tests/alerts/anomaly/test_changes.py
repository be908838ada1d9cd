import numpy as np
import pytest

from gpmonitor.alerts.anomaly import detect_anomalies


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("offset", [-1, 1, 10])
def test_step_has_onset_and_offset_in_outcome_units(sample_smooth, seed, offset):
    inputs, values = sample_smooth(40, seed)
    values[30:] += offset

    report = detect_anomalies(inputs, 500 + 20 * values, minimize=True)

    (change,) = report.changes
    assert (change.kind, change.status, change.start, change.stop) == ("step", "active", 30, 40)
    assert change.size == pytest.approx(20 * offset, abs=2)
    assert change.interval[0] < change.size < change.interval[1] < change.interval[0] + 4
    assert report.extremes == ()
    assert report.control.index < 30


@pytest.mark.parametrize("slope", [0, 0.1])
def test_subtracting_reported_offsets_resolves_drift(sample_smooth, slope):
    inputs, values = sample_smooth(45)
    values[30:] += slope * np.arange(1, 16) if slope else 1
    (change,) = detect_anomalies(inputs, values).changes
    assert change.kind == ("ramp" if slope else "step")

    count = change.stop - change.start
    shares = np.arange(1, count + 1) / count if change.kind == "ramp" else 1
    corrected = values.copy()
    corrected[change.start : change.stop] -= change.size * shares

    assert detect_anomalies(inputs, corrected).changes == ()


def test_noise_increase_has_new_and_baseline_sd(sample_smooth):
    inputs, values = sample_smooth(50)
    errors = 0.5 * np.random.default_rng(1).normal(size=20)
    values[30:] += errors

    (change,) = detect_anomalies(inputs, values).changes

    assert (change.kind, change.status) == ("noise", "active")
    assert change.interval[0] < np.sqrt(np.mean(errors**2)) < change.interval[1]
    assert change.baseline_noise_sd == pytest.approx(0.03, abs=0.02)


@pytest.mark.parametrize("count", [42, 130])
def test_drift_ends_after_recalibration(sample_smooth, count):
    inputs, values = sample_smooth(count)
    values[30:40] += 1

    report = detect_anomalies(inputs, values)

    assert [(c.status, c.start, c.stop) for c in report.changes] == [("ended", 30, 40)]
    assert report.extremes == ()


def test_second_drift_is_reported_after_first_has_ended(sample_smooth):
    inputs, values = sample_smooth(70)
    values[25:35] += 1
    values[60:] -= 1

    changes = detect_anomalies(inputs, values).changes

    assert [(c.status, c.start) for c in changes] == [("ended", 25), ("active", 60)]


@pytest.mark.parametrize("onset", [30, 385])
def test_step_is_active_in_long_campaign(sample_smooth, onset):
    inputs, values = sample_smooth(400)
    values[onset:] += 1

    report = detect_anomalies(inputs, values)

    assert [(c.kind, c.status, c.start) for c in report.changes] == [("step", "active", onset)]
    assert report.extremes == ()


def test_unordered_rows_have_no_change(sample_smooth):
    inputs, values = sample_smooth(40)
    values[30:] += 1

    assert detect_anomalies(inputs, values, is_ordered=False).changes == ()


def test_offset_in_unexplored_region_is_not_active_drift(sample_smooth):
    inputs, values = sample_smooth(42)
    is_late = np.arange(42) >= 30
    inputs = np.column_stack([inputs, is_late])

    changes = detect_anomalies(inputs, values + is_late, categorical=[2]).changes

    assert all(change.status == "suspected" for change in changes)


@pytest.mark.parametrize("fault", ["swapped", "offset", "none"])
def test_imported_rows_are_compared_with_own_rows(sample_smooth, fault):
    inputs, values = sample_smooth(32)
    is_imported = np.arange(32) < 20
    if fault == "swapped":
        inputs[is_imported] = inputs[is_imported, ::-1]
    if fault == "offset":
        values[is_imported] += 2

    report = detect_anomalies(inputs, values, is_imported=is_imported)

    assert (report.changes, report.extremes) == ((), ())
    if fault == "none":
        assert report.inconsistency is None
    else:
        expected_offset = pytest.approx(2, abs=0.1) if fault == "offset" else None
        assert report.inconsistency.offset == expected_offset
