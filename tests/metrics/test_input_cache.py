from dataclasses import replace

import numpy as np

from gpmonitor.campaign import Observations, Outcome, Parameter
from gpmonitor.metrics.input_cache import get_unit_inputs


def make_observations():
    inputs = np.array([[1.0], [3.0], [4.0]])
    return Observations(Outcome("y"), (Parameter("a", 0, 4),), np.arange(3), inputs, np.zeros(3))


def test_outcomes_with_equal_inputs_share_a_read_only_result():
    data = make_observations()
    other = replace(data, outcome=Outcome("z"), inputs=data.inputs.copy(), values=np.ones(3))
    assert get_unit_inputs(other) is get_unit_inputs(data)
    assert not get_unit_inputs(data).flags.writeable


def test_changed_parameters_or_inputs_are_computed_again():
    data = make_observations()
    assert get_unit_inputs(data)[0, 0] == 0.25
    assert get_unit_inputs(replace(data, parameters=(Parameter("a", 0, 8),)))[0, 0] == 0.125
    assert get_unit_inputs(replace(data, inputs=data.inputs + 1))[0, 0] == 0.5
