"""Reads a model's prior mean and covariance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import MaternKernel, RBFKernel, ScaleKernel
from gpytorch.means import ConstantMean, ZeroMean
from linear_operator.operators import BlockLinearOperator

from gpmonitor.adapter import Array
from gpmonitor.kernels import Stationary
from gpmonitor.surrogate import Prior
from gpmonitor_adapters.gpytorch.modules import is_instance_of, no_grad_on_cpu, select_batch

# Rows of a kernel matrix to evaluate at once. A composite kernel allocates many temporaries.
CHUNK_ROWS = 1024
# BoTorch classes whose `forward` applies `mean_module` and `covar_module` directly to x.
_DIRECT_FORWARD_CLASSES = (
    "SingleTaskGP",
    "AbstractFullyBayesianSingleTaskGP",
    "_SingleTaskVariationalGP",
    "PairwiseGP",
)


def split_rows(row_count: int) -> list[slice]:
    """Split `range(row_count)` into slices of at most `CHUNK_ROWS` rows."""
    return [slice(start, start + CHUNK_ROWS) for start in range(0, row_count, CHUNK_ROWS)]


@dataclass(frozen=True)
class TorchPrior:
    """A prior that GPyTorch evaluates. `forward` returns the mean and the lazy covariance."""

    forward: Callable[[torch.Tensor], tuple[Any, Any]]
    batch_index: int | None = None
    batch_size: int = 1
    # GPyTorch can index only some batched kernels. The others are evaluated for the whole batch.
    can_index_batch: bool = False

    @no_grad_on_cpu()
    def at(self, x: Array) -> tuple[Array, Array]:
        mean, lazy_covariance = self._evaluate_lazily(x)
        if len(mean) <= CHUNK_ROWS:
            return mean, select_batch(lazy_covariance.to_dense(), self.batch_index, ndim=2)
        covariance = np.empty((len(mean), len(mean)))
        for rows in split_rows(len(mean)):
            chunk = lazy_covariance[..., rows, :].to_dense()
            covariance[rows] = select_batch(chunk, self.batch_index, ndim=2)
        return mean, covariance

    @no_grad_on_cpu()
    def between(self, x: Array, new: Array) -> tuple[Array, Array, Array]:
        mean, lazy_covariance = self._evaluate_lazily(new)
        _, joint_covariance = self._evaluate_lazily(np.vstack([x, new]))
        cross_covariance = joint_covariance[..., : len(x), len(x) :].to_dense()
        try:
            variance = lazy_covariance.diagonal()
        except RuntimeError:  # Some kernels cannot compute only their diagonal.
            variance = lazy_covariance.to_dense().diagonal(dim1=-2, dim2=-1)
        return (
            mean,
            select_batch(variance, self.batch_index, ndim=1),
            select_batch(cross_covariance, self.batch_index, ndim=2),
        )

    def _evaluate_lazily(self, x: Array) -> tuple[Array, Any]:
        mean, covariance = self.forward(_make_batched_points(x, self.batch_index, self.batch_size))
        if self.can_index_batch:
            covariance = covariance[self.batch_index]
        return select_batch(mean, self.batch_index, ndim=1), covariance


def read_prior(
    gp: Any, x: Array, batch_index: int | None = None, batch_size: int = 1
) -> tuple[Prior, Any]:
    """Read the prior of one batch element.

    Args:
        gp: The GPyTorch module whose `forward` defines the prior.
        x: Its training inputs, after any input transform.
        batch_index: The element's index, or None if `gp` is unbatched.
        batch_size: The number of elements in the batch.

    Returns:
        The prior, and the kernel if `gp` applies one directly to `x`, else None.
    """
    forward_owner = next(cls for cls in type(gp).__mro__ if "forward" in vars(cls))
    is_botorch_class = forward_owner.__module__.startswith("botorch.")
    if is_botorch_class and forward_owner.__name__ in _DIRECT_FORWARD_CLASSES:
        mean = gp.mean_module
        kernel = gp.covar_module
        if stationary := _convert_to_stationary(mean, kernel, batch_index, x.shape[1]):
            return stationary, kernel
        return TorchPrior(lambda z: (mean(z), kernel(z)), batch_index, batch_size), kernel

    can_index_batch = is_instance_of(gp, "SaasFullyBayesianMultiTaskGP")
    prior = TorchPrior(partial(_call_forward, gp), batch_index, batch_size, can_index_batch)
    probe = x[:2]
    _, covariance = _call_forward(gp, _make_batched_points(probe, batch_index, batch_size))
    if isinstance(covariance, BlockLinearOperator):  # A batch of independent outputs.
        covariance = covariance.base_linear_op
    if not hasattr(covariance, "kernel"):
        return prior, None
    if covariance.kernel.active_dims is not None:
        probe = probe[:, np.ravel(covariance.kernel.active_dims)]
    is_direct = np.array_equal(select_batch(covariance.x1, 0, ndim=2), probe)
    return prior, covariance.kernel if is_direct or hasattr(gp, "_task_feature") else None


def _make_batched_points(x: Array, batch_index: int | None, batch_size: int) -> torch.Tensor:
    points = torch.tensor(x)
    return points if batch_index is None else points.repeat(batch_size, 1, 1)


def _call_forward(gp: Any, points: torch.Tensor) -> tuple[Any, Any]:
    """Return the mean and lazy covariance, with the tasks of each point adjacent."""
    train_inputs = getattr(gp, "train_inputs", None) or ()
    arguments = [points]
    if len(train_inputs) > 1:  # A GPyTorch model may take its tasks as a second argument.
        columns = torch.split(points, [x.shape[-1] for x in train_inputs], -1)
        arguments = [part.to(x.dtype) for part, x in zip(columns, train_inputs, strict=True)]
    prior = gp.forward(*arguments)
    covariance = prior.lazy_covariance_matrix
    if not hasattr(prior, "num_tasks"):
        return prior.mean, covariance
    if not prior._interleaved:
        order = torch.arange(covariance.shape[-1]).view(prior.num_tasks, -1).T.ravel()
        covariance = covariance.to_dense()[order][:, order]
    return prior.mean.ravel(), covariance


def _convert_to_stationary(
    mean: Any, kernel: Any, batch_index: int | None, column_count: int
) -> Stationary | None:
    """Return a default prior in NumPy, which is several times faster than GPyTorch for small n."""
    base_kernel = kernel.base_kernel if type(kernel) is ScaleKernel else kernel
    if (
        type(mean) not in (ConstantMean, ZeroMean)
        or type(base_kernel) not in (RBFKernel, MaternKernel)
        or kernel.active_dims is not None
    ):
        return None
    variance = 1.0
    if base_kernel is not kernel:
        variance = select_batch(kernel.outputscale, batch_index, ndim=0).item()
    constant = 0.0
    if type(mean) is ConstantMean:
        constant = select_batch(mean.constant, batch_index, ndim=0).item()
    lengthscales = select_batch(base_kernel.lengthscale, batch_index, ndim=2)[0]
    return Stationary(
        lengthscales=lengthscales * np.ones(column_count),
        smoothness=getattr(base_kernel, "nu", math.inf),
        variance=variance,
        constant=constant,
    )
