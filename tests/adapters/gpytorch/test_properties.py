"""Shifting, scaling or negating results, or reordering rows, transforms each metric as expected."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.exact_models import (
    make_single_task_gp,
)
from tests.helpers.reference_metrics import diagnose_only_outcome, sample_data

TRAIN_ROW_COUNT = 12


def compute_metrics(x, y, order=slice(None), sign=1):
    model = make_single_task_gp(x[:TRAIN_ROW_COUNT][order], y[:TRAIN_ROW_COUNT][order])
    model.mean_module.raw_constant.data *= sign
    return diagnose_only_outcome(
        model, test=(x[TRAIN_ROW_COUNT:], y[TRAIN_ROW_COUNT:]), minimize=sign < 0
    ).metrics


@given(
    seed=st.integers(0, 1000),
    shift=st.floats(-1e3, 1e3),
    power=st.floats(-6, 6),
    sign=st.sampled_from([1, -1]),
)
def test_metrics_follow_an_affine_map_of_the_targets(seed, shift, power, sign):
    x, y = sample_data(TRAIN_ROW_COUNT + 5, seed)
    scale = 10.0**power
    expected = compute_metrics(x, y)
    for name in expected:
        if name.endswith(("rmse", "crps", "noise_sd")):
            expected[name] *= scale
        elif name.endswith("nlpd"):
            expected[name] += np.log(scale)
        elif name in ("log_marginal_likelihood", "loo_log_density"):
            expected[name] -= TRAIN_ROW_COUNT * np.log(scale)
    expected["best_value"] = sign * scale * (expected["best_value"] + shift)
    assert compute_metrics(x, sign * scale * (y + shift), sign=sign) == pytest.approx(
        expected, 1e-8
    )


@given(seed=st.integers(0, 1000), order=st.permutations(range(TRAIN_ROW_COUNT)))
def test_metrics_do_not_depend_on_row_order(seed, order):
    x, y = sample_data(TRAIN_ROW_COUNT + 5, seed)
    expected, reordered = compute_metrics(x, y), compute_metrics(x, y, torch.tensor(order))
    estimates = expected.pop("condition_number"), reordered.pop("condition_number")
    assert reordered == pytest.approx(expected, 1e-8)
    assert max(estimates) < 3 * min(estimates)
