"""Diagnoses the models of `model_zoo`, and detects any modification of them."""

import numpy as np
import torch

import gpmonitor
from tests.helpers.model_zoo import TRAIN_ROW_COUNT, make_comparisons


def capture_state(value, visited=None):
    """Return all that is reachable from `value`, so that any write changes the result."""
    visited = set() if visited is None else visited
    if isinstance(value, torch.Tensor):
        return id(value), value.dtype, value.requires_grad, value.numpy(force=True).tobytes()
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, dict):
        return [(repr(key), capture_state(item, visited)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [capture_state(item, visited) for item in value]
    if hasattr(value, "__dict__") and not isinstance(value, type) and id(value) not in visited:
        visited.add(id(value))
        return id(value), capture_state(vars(value), visited)
    return id(value)


def diagnose_case(name, case):
    """Return the diagnosis of each outcome, with the rows after the training rows held out."""
    if name.startswith("PairwiseGP"):
        test = case.x, make_comparisons(case.y, TRAIN_ROW_COUNT)
    else:
        test = case.x[TRAIN_ROW_COUNT:], case.y[TRAIN_ROW_COUNT:]
    return list(gpmonitor.diagnose(case.model, test=test, **case.options).outcomes.values())
