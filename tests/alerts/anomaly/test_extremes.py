import numpy as np
import pytest
import torch
from botorch.test_functions import Hartmann

from gpmonitor.alerts.anomaly import detect_anomalies
from gpmonitor.alerts.anomaly.detection import clear_detector_cache
from gpmonitor.alerts.anomaly.series import find_gross_values


def get_statuses(report):
    return {extreme.index: extreme.status for extreme in report.extremes}


def append_repeat(inputs, values, index, value):
    return np.vstack([inputs, inputs[index]]), np.append(values, value)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("error", [-10, 10])
def test_extreme_value_is_outlier_with_true_value_as_expected(sample_smooth, seed, error):
    inputs, values = sample_smooth(36, seed)
    true_value = values[-1]
    values[-1] += error

    report = detect_anomalies(inputs, values, minimize=True)

    (extreme,) = report.extremes
    assert (extreme.index, extreme.status, extreme.is_favorable) == (35, "outlier", error < 0)
    assert extreme.expected == pytest.approx(true_value, abs=4 * extreme.expected_sd)
    assert (report.control.index, report.control.is_due) == (35, True)
    assert not report.changes


def test_agreeing_repeat_makes_outlier_a_discontinuity(sample_smooth):
    inputs, values = sample_smooth(36)
    values[35] += 10

    report = detect_anomalies(*append_repeat(inputs, values, 35, values[35]), minimize=True)

    assert get_statuses(report) == {35: "discontinuity", 36: "discontinuity"}
    assert (report.extremes[0].basis, report.extremes[0].related_indices) == ("repeat", (36,))


def test_disagreeing_repeat_confirms_outlier_and_needs_no_further_control(sample_smooth):
    inputs, values = sample_smooth(36)
    inputs, values = append_repeat(inputs, values, 35, values[35])
    values[35] += 10

    report = detect_anomalies(inputs, values, minimize=True)

    (extreme,) = report.extremes
    assert (extreme.index, extreme.status, extreme.basis) == (35, "outlier", "repeat")
    assert report.control.reason == "routine"


@pytest.mark.parametrize("is_excluded", [False, True])
def test_corrected_or_excluded_outlier_is_not_reported(sample_smooth, is_excluded):
    inputs, values = sample_smooth(45)
    faulty_values = values + 10 * (np.arange(45) == 30)
    assert get_statuses(detect_anomalies(inputs, faulty_values)) == {30: "outlier"}

    if is_excluded:
        values[30] = np.nan

    assert detect_anomalies(inputs, values).extremes == ()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("height", [8, 1e6])
def test_cliff_is_never_a_measurement_fault(sample_smooth, seed, height):
    inputs, values = sample_smooth(60, seed, noise_sd=0)
    inputs[[3, 7], 1] = 0.9, 0.95
    values += height * (inputs[:, 1] > 0.85)

    for count in range(18, 61, 3):
        report = detect_anomalies(inputs[:count], values[:count], minimize=True)
        assert "outlier" not in get_statuses(report).values()
        assert all(change.status == "suspected" for change in report.changes)


def test_equal_penalties_are_a_discontinuity(sample_smooth):
    inputs, values = sample_smooth(40)
    penalized = np.argsort(inputs[:, 0])[-3:]
    values[penalized] = 1e300

    report = detect_anomalies(inputs, values, minimize=True)

    assert get_statuses(report) == dict.fromkeys(penalized.tolist(), "discontinuity")
    assert all(extreme.is_gross and extreme.basis == "region" for extreme in report.extremes)


@pytest.mark.parametrize(
    ("value", "status"), [(1.2345e9, "suspected"), (1e9, "outlier"), (9999, "outlier")]
)
def test_early_gross_value_is_outlier_only_if_round(sample_smooth, value, status):
    inputs, values = sample_smooth(10)
    values[4] = value

    report = detect_anomalies(inputs, values, minimize=True)

    assert get_statuses(report) == {4: status}
    assert (report.control.index, report.control.reason) == (4, "extreme")


def test_infinite_value_is_outlier_until_reproduced(sample_smooth):
    inputs, values = sample_smooth(5)
    values[2] = np.inf

    assert get_statuses(detect_anomalies(inputs, values)) == {2: "outlier"}
    repeated = detect_anomalies(*append_repeat(inputs, values, 2, np.inf))
    assert get_statuses(repeated) == {2: "discontinuity", 5: "discontinuity"}


def test_every_outlier_in_long_table_is_reported(sample_smooth):
    inputs, values = sample_smooth(600)
    indices = np.random.default_rng(1).choice(600, 14, replace=False)
    values[indices] += np.resize([8, -8, 12, 1e4], 14)

    report = detect_anomalies(inputs, values, minimize=True, is_ordered=False)

    assert get_statuses(report) == dict.fromkeys(indices.tolist(), "outlier")


@pytest.mark.parametrize(
    "errors", [{0: 2, 3: -2}, {0: 4, 1: 3.5, 2: 4.5}, {0: 2, 2: -2, 3: 2, 6: -2, 10: 2}]
)
def test_every_outlier_in_a_long_tables_burst_is_reported(sample_smooth, errors):
    inputs, values = sample_smooth(330)
    indices = [305 + offset for offset in errors]
    values[indices] += list(errors.values())

    report = detect_anomalies(inputs, values, minimize=True)

    assert get_statuses(report) == dict.fromkeys(indices, "outlier")


def test_known_noise_explains_large_error(sample_smooth):
    inputs, values = sample_smooth(36)
    values[30] += 8
    variances = np.where(np.arange(36) == 30, 64, np.nan)

    assert get_statuses(detect_anomalies(inputs, values)) == {30: "outlier"}
    assert detect_anomalies(inputs, values, noise_variances=variances).extremes == ()


def test_small_outlier_is_reported_at_every_later_step(sample_smooth):
    inputs, values = sample_smooth(60)
    inputs[25], values[25] = inputs[3] + 0.002, values[3] + 2

    for count in range(26, 61):
        statuses = get_statuses(detect_anomalies(inputs[:count], values[:count], minimize=False))
        assert list(statuses) == [25]
    assert statuses == {25: "outlier"}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("coordinate", "is_enclosed"), [(0.5, True), (1.0, False)])
def test_cliff_is_less_probable_between_other_trials(coordinate, is_enclosed, seed, monkeypatch):
    inputs = np.random.default_rng(seed).random((40, 3))
    inputs[-1] = coordinate
    values = inputs.sum(axis=1)
    values[-1] -= 10 * values.std()

    (actual,) = detect_anomalies(inputs, values, minimize=False).extremes
    monkeypatch.setattr("gpmonitor.alerts.anomaly.thresholds.ENCLOSED_ADVERSE_JUMP_FRACTION", 1.0)
    clear_detector_cache()
    (baseline,) = detect_anomalies(inputs, values, minimize=False).extremes

    assert actual.log_odds - baseline.log_odds == pytest.approx(np.log(5) * is_enclosed, abs=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_few_replicated_settings_of_noise_have_no_discontinuity(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.random((30, 3)).repeat(3, axis=0)
    values = rng.normal(60, 10, 30).repeat(3) + rng.normal(0, 0.5, 90)

    for count in (20, 29):
        extremes = detect_anomalies(inputs[:count], values[:count]).extremes
        assert all(extreme.status != "discontinuity" for extreme in extremes)


def test_the_top_of_a_heavy_tail_is_not_gross():
    tail = [1.2e5, 1.4e5, 1.8e5, 2.5e5]
    values = np.random.default_rng(0).permutation([*np.geomspace(5, 2e4, 20), *tail])

    assert not find_gross_values(values).any()
    assert find_gross_values(np.append(values, 1e8)).nonzero()[0].tolist() == [24]


def test_a_narrow_optimum_in_an_unordered_sample_is_only_suspected():
    statuses = []
    for seed in range(12):
        inputs = np.random.default_rng(seed).random((60, 6))
        values = Hartmann(negate=True)(torch.tensor(inputs)).numpy()
        report = detect_anomalies(inputs, values, minimize=False, is_ordered=False, fit_once=True)
        statuses += get_statuses(report).values()

    assert "suspected" in statuses and "outlier" not in statuses
