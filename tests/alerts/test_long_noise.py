"""Past 80 results the reference sees only a sample, in which it can take noise for signal."""

import numpy as np

from tests.helpers.alerts import audit_random_search, get_alert_sequence


def run_audit(seed, noise):
    rng = np.random.default_rng(seed)
    x, errors = rng.random((1000, 6))[: len(noise)], rng.normal(size=len(noise))
    y = 100 * np.exp(-4 * np.square(x - 0.6).mean(axis=1)) + noise * errors
    return audit_random_search(x, y)


def test_steady_noise_is_no_increase():
    alerts = run_audit(1, np.ones(480)).alerts
    assert not [alert for alert in alerts if alert.rule == "noise_increase"]


def test_a_late_rise_in_noise_is_found():
    assert get_alert_sequence(run_audit(0, np.repeat([1, 8], [115, 15]))) == ["noise_increase"]
