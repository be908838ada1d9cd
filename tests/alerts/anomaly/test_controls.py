import numpy as np
import pytest

from gpmonitor.alerts.anomaly import detect_anomalies


def run_with_controls(count, seed, noise_sd, get_offset=lambda index: 0):
    """Optimize a function that no GP can learn, and run every control that is due."""
    rng = np.random.default_rng(seed)
    points, true_values = rng.random((count, 6)), rng.normal(size=count)
    errors = noise_sd * rng.normal(size=count) + [get_offset(index) for index in range(count)]
    sources, reports = [], []
    for index in range(count):
        control = reports[-1].control if reports else None
        sources.append(sources[control.index] if control and control.is_due else index)
        values = true_values[sources] + errors[: index + 1]
        reports.append(detect_anomalies(points[sources], values, minimize=True))
    return reports, count - len(set(sources))


def test_noisy_objective_gets_at_most_one_control_in_eight():
    reports, control_count = run_with_controls(64, seed=0, noise_sd=0.05)

    assert 5 <= control_count <= 8
    assert reports[-1].is_deterministic is False


def test_controls_are_rare_once_objective_is_deterministic():
    reports, control_count = run_with_controls(60, seed=0, noise_sd=0)

    assert (
        2 <= control_count <= 3
    )  # About 1% of forecast errors exceed `FORECAST_ERROR_Z` by chance.
    assert (reports[10].is_deterministic, reports[-1].is_deterministic) == (None, True)


@pytest.mark.parametrize("seed", range(3))
def test_controls_detect_step_and_its_end_on_unlearnable_function(seed):
    reports, _ = run_with_controls(62, seed, 0.05, lambda index: 30 <= index < 46)

    (change,) = reports[45].changes
    assert change.status == "active"
    assert change.repeat_count >= 2
    assert change.size == pytest.approx(1, abs=0.25)
    assert all(change.status != "active" for change in reports[-1].changes)


@pytest.mark.parametrize(("last_value", "expected_is_due"), [(0, False), (-3.3, True)])
def test_large_forecast_error_makes_control_due_on_deterministic_objective(
    last_value, expected_is_due
):
    rng = np.random.default_rng(0)
    inputs, values = rng.random((40, 6)), rng.normal(size=40)
    inputs[[8, 16]], values[[8, 16]] = inputs[0], values[0]
    values[-4:] = 0, 0.1, -0.1, last_value

    report = detect_anomalies(inputs, values)

    assert report.is_deterministic
    assert (report.control.reason, report.control.is_due) == ("routine", expected_is_due)


def test_repeats_of_a_recent_setting_do_not_replace_a_routine_control():
    rng = np.random.default_rng(0)
    sources = np.arange(44)
    sources[[8, 16, 24]] = 0
    sources[[30, 31, 32, 36, 39, 42]] = 29  # Their agreement says nothing about trials 25 to 29.
    inputs, values = rng.random((44, 6)), rng.normal(size=44)
    values[29] = values.min() - 0.1
    values = values[sources] + 0.05 * rng.normal(size=44)

    control = detect_anomalies(inputs[sources], values, minimize=True).control

    assert (control.reason, control.is_due) == ("routine", True)
    assert sources[control.index] <= 24
