import pytest

import gpmonitor
from gpmonitor.labels import Labels


def test_minimize_accepts_a_flag_for_each_name():
    labels = Labels(outcome_names=["yield", "cost"], minimize={"yield": False, "cost": True})
    assert [outcome.minimize for outcome in labels.outcomes(2)] == [False, True]
    with pytest.raises(ValueError, match="purity"):
        Labels(outcome_names=["yield"], minimize={"purity": False}).outcomes(1)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [(" ", ValueError, "must not be empty"), (3, TypeError, "must be a string, not int")],
)
def test_an_invalid_monitor_name_is_rejected(name, error, message):
    with pytest.raises(error, match=message):
        gpmonitor.Monitor(name)
