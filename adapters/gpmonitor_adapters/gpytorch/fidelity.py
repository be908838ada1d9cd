"""Finds the rows of a multi-fidelity model that are at its target fidelity."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpmonitor.adapter import Array, Mask
from gpmonitor.campaign import Parameter
from gpmonitor_adapters.gpytorch.modules import is_instance_of

_TARGET_RTOL = 1e-5  # allows for float32 rounding


def find_target_fidelity_rows(
    kernel: Any, parameters: Sequence[Parameter], inputs: Array, kernel_column_count: int
) -> Mask | None:
    """Return a mask of the rows at the target fidelity, or None if `kernel` has no fidelity.

    The target is the input's upper bound. Without bounds it is 1, as in BoTorch's kernels, or the
    largest value if that is above 1.
    """
    columns = _get_fidelity_columns(kernel)
    if not columns:
        return None
    if kernel_column_count != len(parameters):  # an input transform has moved the columns
        return np.zeros(len(inputs), dtype=bool)
    targets = np.array([p.high if p.bounded else max(p.high, 1) for p in parameters])[columns]
    return np.asarray(
        np.isclose(inputs[:, columns], targets, rtol=_TARGET_RTOL, atol=0).all(axis=1)
    )


def _get_fidelity_columns(kernel: Any) -> list[int]:
    columns: list[int] = []
    for module in () if kernel is None else kernel.modules():
        if is_instance_of(module, "LinearTruncatedFidelityKernel"):
            columns += list(module.fidelity_dims)
        elif is_instance_of(module, "DownsamplingKernel") or is_instance_of(
            module, "ExponentialDecayKernel"
        ):
            columns += [] if module.active_dims is None else module.active_dims.tolist()
    return columns
