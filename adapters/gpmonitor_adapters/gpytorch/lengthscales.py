"""Reduces any composition of kernels to one length scale for each of the user's parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gpytorch import kernels

from gpmonitor.adapter import Array, Indices, Mask
from gpmonitor.campaign import Parameter
from gpmonitor_adapters.gpytorch.modules import is_instance_of, select_batch

_DISTANCE_KERNELS = (
    kernels.RBFKernel,
    kernels.MaternKernel,
    kernels.RQKernel,
    kernels.PiecewisePolynomialKernel,
    kernels.RFFKernel,
)


@dataclass
class KernelScales:
    """How fast a kernel's correlation decays along each column of x."""

    rates: Array  # 1 / l^2; 0 for a column that the kernel ignores, NaN where it has no l
    is_categorical: Mask
    variance: float = 1.0
    are_tied: bool = False  # whether several columns share one length scale

    @classmethod
    def from_kernel(cls, kernel: Any, batch_index: int | None, column_count: int) -> KernelScales:
        """Read one element of a batched `kernel`, which is None if it is unknown."""
        if kernel is None:
            return cls(np.full(column_count, np.nan), np.zeros(column_count, bool))
        return _read_call_scales(kernel, batch_index, np.arange(column_count), column_count)

    def compute_lengthscales(
        self, parameters: Sequence[Parameter], displacements: Array
    ) -> tuple[dict[str, float], dict[str, str]]:
        """Compute each parameter's length scale as a fraction of its range.

        Args:
            parameters: The user's parameters.
            displacements: Row i is the absolute change in x as parameter i crosses its range.

        Returns:
            The length scales by parameter name, and the reason for each unavailable metric.
        """
        if not (self.rates > 0).any():
            reason = "the kernel has no length scales on the inputs"
            return {}, {"importance": reason, "lengthscale": reason}
        lengthscales: dict[str, float] = {}
        unavailable: dict[str, str] = {}
        rates = (np.where(self.is_categorical, 1, displacements**2) * self.rates).sum(
            1, where=displacements != 0
        )
        for parameter, displacement, rate in zip(
            parameters, displacements, rates.tolist(), strict=True
        ):
            if 0 < rate < np.inf:
                lengthscales[parameter.name] = float(rate**-0.5)
                continue
            reason = (
                "the kernel ignores it" if rate == 0 else "the kernel has no length scale for it"
            )
            if not np.isfinite(displacement).all():
                reason = "the input transform takes its range to infinity"
            elif parameter.low == parameter.high:
                reason = "it never varied and has no range"
            unavailable[f"importance/{parameter.name}"] = reason
            unavailable[f"lengthscale/{parameter.name}"] = reason
        if self.are_tied:
            unavailable["importance"] = "several inputs share one length scale"
        return lengthscales, unavailable


def _read_call_scales(
    kernel: Any, batch_index: int | None, columns: Indices, column_count: int
) -> KernelScales:
    """Calling a kernel applies its `active_dims`. Its `forward`, which wrappers use, does not."""
    active_columns = (
        columns if kernel.active_dims is None else columns[np.ravel(kernel.active_dims)]
    )
    return _read_forward_scales(kernel, batch_index, active_columns, column_count)


def _read_forward_scales(
    kernel: Any, batch_index: int | None, columns: Indices, column_count: int
) -> KernelScales:
    if isinstance(kernel, kernels.ScaleKernel):
        scales = _read_forward_scales(kernel.base_kernel, batch_index, columns, column_count)
        scales.variance *= select_batch(kernel.outputscale, batch_index, ndim=0).item()
        return scales
    if isinstance(kernel, kernels.MultitaskKernel):
        return _read_forward_scales(kernel.data_covar_module, batch_index, columns, column_count)
    if isinstance(kernel, kernels.InducingPointKernel | kernels.GridKernel):
        return _read_call_scales(kernel.base_kernel, batch_index, columns, column_count)
    if isinstance(kernel, kernels.AdditiveKernel | kernels.ProductKernel):
        parts = [
            _read_call_scales(part, batch_index, columns, column_count) for part in kernel.kernels
        ]
        return _combine_scales(parts, isinstance(kernel, kernels.AdditiveKernel))
    if is_instance_of(
        kernel, "LinearTruncatedFidelityKernel"
    ):  # Only this term remains at full fidelity.
        design_columns = np.delete(columns, kernel.fidelity_dims)
        scales = _read_call_scales(
            kernel.covar_module_unbiased, batch_index, design_columns, column_count
        )
        scales.rates[columns[kernel.fidelity_dims]] = np.nan
        return scales
    scales = KernelScales(np.zeros(column_count), np.zeros(column_count, bool))
    is_categorical = is_instance_of(kernel, "CategoricalKernel")
    if is_categorical or isinstance(kernel, _DISTANCE_KERNELS):
        lengthscales = select_batch(kernel.lengthscale, batch_index, ndim=2)[0]
        # Two categories have the correlation exp(-1 / (count l)); an RBF has exp(-rate / 2).
        scales.rates[columns] = (
            2 / (len(columns) * lengthscales) if is_categorical else lengthscales**-2
        )
        scales.is_categorical[columns] = is_categorical
        scales.are_tied = len(lengthscales) < len(columns)
    elif not isinstance(kernel, kernels.ConstantKernel):
        scales.rates[columns] = np.nan
    return scales


def _combine_scales(parts: Sequence[KernelScales], is_sum: bool) -> KernelScales:
    """Add the rates of a product kernel, or average those of a sum, weighted by variance."""
    rates = np.array([part.rates for part in parts])
    variances = np.array([part.variance for part in parts])
    shares = np.where((rates > 0).any(1), variances, 0.0)
    weights = shares / (shares.sum() or 1) if is_sum else np.ones(len(parts))
    return KernelScales(
        (weights[:, None] * rates).sum(0),
        np.logical_or.reduce([part.is_categorical for part in parts]),
        float(variances.sum() if is_sum else variances.prod()),
        any(part.are_tied for part in parts),
    )


def describe_kernel(kernel: Any) -> str:
    """Return the kernel's structure, such as "Scale(Matern 5/2)"."""
    if kernel is None:
        return "custom"
    name = type(kernel).__name__.removesuffix("Kernel")
    if isinstance(kernel, kernels.MaternKernel):
        return f"{name} {2 * kernel.nu:.0f}/2"
    parts = getattr(kernel, "kernels", None) or [
        part for part in kernel.children() if isinstance(part, kernels.Kernel)
    ]
    children = ", ".join(describe_kernel(part) for part in parts)
    return f"{name}({children})" if children else name
