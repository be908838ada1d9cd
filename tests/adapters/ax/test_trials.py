import math

from gpmonitor.campaign import Outcome, PendingTrial
from gpmonitor_adapters.ax import AxAdapter
from tests.helpers.hosts import make_client

POINT = {"x": 0.5, "rate": 0.1}


def test_incremental_reads_detect_corrections_and_config_changes():
    client = make_client(constraints=["heat <= 5"])
    adapter = AxAdapter(client)
    for _ in range(3):
        client.attach_trial(POINT)
    assert adapter.campaign().pending == tuple(PendingTrial(i, POINT) for i in range(3))
    client.complete_trial(0, {"cost": (1.0, 0.1), "heat": (4.0, 0.1)})
    (first,) = adapter.campaign().trials
    client.complete_trial(1, {"cost": (2.0, 0.1), "heat": (6.0, 0.1)})
    assert adapter.campaign().trials[0] is first
    client.attach_data(0, {"cost": (3.0, 0.1)})
    trials = adapter.campaign().trials
    assert [(t.values["cost"], t.feasible) for t in trials] == [(3, True), (2, False)]
    client.configure_optimization("-cost", ["heat >= 5"])
    client.mark_trial_failed(2)
    campaign = adapter.campaign()
    assert [t.feasible for t in campaign.trials] == [False, True, False]
    assert campaign.pending == ()
    assert campaign == AxAdapter(client).campaign()


def test_outcomes_have_constraint_bounds_and_the_reference_point():
    constraints = ["cost <= 9", "gain >= 1", "heat <= 5", "heat >= 2", "heat + mass <= 7"]
    assert AxAdapter(make_client("-cost, gain", constraints)).campaign().outcomes == (
        Outcome("cost", True, reference_value=9),
        Outcome("gain", False, reference_value=1),
        Outcome("heat", None, lower_bound=2, upper_bound=5),
        Outcome("mass", None, lower_bound=-math.inf, upper_bound=math.inf),
    )
