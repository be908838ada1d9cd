import numpy as np
import pytest
import torch
from botorch.models import SingleTaskGP

import gpmonitor
from gpmonitor.alerts.anomaly.detection import _compute_checkpoint
from tests.helpers.alerts import sample_inputs


def observe_values(x, y, variance=None, dtype=torch.float64):
    """Return the results that the rules of a restarted monitor receive."""
    x, y = torch.tensor(x, dtype=dtype), torch.tensor(y, dtype=dtype)[:, None]
    model = SingleTaskGP(x, y, variance and torch.full_like(y, variance))
    values = []
    rule = gpmonitor.Rule("spy", lambda context: values.extend(context.trials["objective"]))
    with gpmonitor.Monitor(mlflow=False, bounds={"a": (0, 1), "b": (0, 1)}, rules=[rule]) as m:
        m.observe(model)
    return np.array(values)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("variance", [None, 0.7])
def test_steps_between_checkpoints_reuse_the_detectors_fits(variance, dtype):
    x, y = sample_inputs(30)
    miss_counts = []
    for count in range(25, 31):
        observe_values(x[:count], y[:count], variance, dtype)
        miss_counts.append(_compute_checkpoint.cache_info().misses)
    assert miss_counts[1] == miss_counts[-1]


def test_a_new_result_keeps_its_tie_with_an_earlier_one():
    x, y = sample_inputs(40)
    y[20:] = y[:20]
    observe_values(x[:20], y[:20])
    values = observe_values(x, y + np.r_[np.zeros(39), 30])
    assert values[20:39].tolist() == values[:19].tolist()


def test_a_huge_result_does_not_hide_a_small_correction():
    x, y = sample_inputs(21)
    y[3] = 1e9
    observe_values(x[:20], y[:20])
    y[5] += 1
    assert observe_values(x, y) == pytest.approx(y, abs=1e-3)
