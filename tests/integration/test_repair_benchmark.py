"""The arms of the repair benchmark are paired, and its figures are computed correctly."""

import numpy as np
import pytest

from benchmarks.alerts.cases import Case
from benchmarks.alerts.functions import TUNING
from benchmarks.repair.campaigns import HOSTS
from benchmarks.repair.summary import compute_recovered_share


@pytest.mark.parametrize(("host", "onset"), [("optuna", 11), ("ax", 6)])
def test_arms_differ_only_by_the_fault(host, onset, tmp_path):
    function = TUNING["camel2"]
    healthy = HOSTS[host](Case("camel2", host, 0, noise=0.05), function, tmp_path / "prefix")
    with healthy.watch_host():
        healthy.run_until(onset - 1)
        healthy.run_trial(healthy.get_params(2))
    faulty = healthy.copy_with_fault("step", fault="step", onset=onset)

    healthy.run_trial()
    with faulty.watch_host() as monitor:
        faulty.run_trial()

    assert faulty.objective.points == healthy.objective.points
    errors = np.subtract(faulty.objective.measured, healthy.objective.measured) / function.sd
    assert errors == pytest.approx([0] * onset + [1])
    assert faulty.control_count == 1
    assert list(monitor.history().trial) == list(range(onset + 1))


def test_recovered_share_is_a_ratio_of_means():
    healthy, ignored, repaired = np.array([[0.1, 0.1], [0.1, 1.1], [0.2, 0.2]])
    assert compute_recovered_share(healthy, ignored, repaired) == pytest.approx(0.8)
