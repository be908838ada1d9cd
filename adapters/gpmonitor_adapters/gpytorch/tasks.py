"""Support for models that have a task column among their inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gpmonitor.adapter import Array, as_array
from gpmonitor.surrogate import Exact, Prior
from gpmonitor_adapters.gpytorch.modules import is_instance_of, no_grad_on_cpu


def get_task_column(model: Any) -> int | None:
    """Return the index of the task input, or None if the model has none."""
    return model._task_feature if is_instance_of(model, "MultiTaskGPyTorchModel") else None


def get_task_values(model: Any) -> list[int]:
    """Return the task values that a multi-task model accepts."""
    return list(getattr(model, "_expected_task_values", None) or range(model.num_tasks))


@dataclass(frozen=True)
class KnownTasksPrior:
    """A prior whose mean is NaN for an unknown task, where BoTorch would raise."""

    prior: Prior
    task_column: int
    task_values: list[int]

    def at(self, x: Array) -> tuple[Array, Array]:
        return self.prior.at(x)

    def between(self, x: Array, new: Array) -> tuple[Array, Array, Array]:
        is_known = np.isin(new[:, self.task_column], self.task_values)
        valid_points = np.where(is_known[:, None], new, x[0])
        mean, variance, cross_covariance = self.prior.between(x, valid_points)
        return np.where(is_known, mean, np.nan), variance, cross_covariance


@dataclass(frozen=True)
class _RescaledPrior:
    """The prior of shift(x) + scale(x) f(x)."""

    prior: Prior
    get_shift_and_scale: Callable[[Array], tuple[Array, Array]]

    def at(self, x: Array) -> tuple[Array, Array]:
        mean, covariance = self.prior.at(x)
        shift, scale = self.get_shift_and_scale(x)
        covariance *= scale
        covariance *= scale[:, None]
        return shift + scale * mean, covariance

    def between(self, x: Array, new: Array) -> tuple[Array, Array, Array]:
        mean, variance, cross_covariance = self.prior.between(x, new)
        _, train_scale = self.get_shift_and_scale(x)
        shift, scale = self.get_shift_and_scale(new)
        cross_covariance = train_scale[:, None] * cross_covariance * scale
        return shift + scale * mean, scale**2 * variance, cross_covariance


def undo_stratification(gp: Exact, transform: Any) -> Exact:
    """Return `gp` in the units before `transform`, a StratifiedStandardize."""

    @no_grad_on_cpu()
    def get_shift_and_scale(x: Array) -> tuple[Array, Array]:
        column = transform._stratification_idx
        is_known = np.isin(x[:, column], gp.x[:, column])
        means, stds = transform._get_per_input_means_stdvs(torch.tensor(x[is_known]), False)[:2]
        shift = np.zeros(len(x))
        scale = np.ones(len(x))
        shift[is_known] = as_array(means).ravel()
        scale[is_known] = as_array(stds).ravel()
        return shift, scale

    shift, scale = get_shift_and_scale(gp.x)
    y = shift + scale * gp.y
    return replace(
        gp,
        data=replace(gp.data, values=gp.to_model.inverse(y)),
        y=y,
        prior=_RescaledPrior(gp.prior, get_shift_and_scale),
        fitted_noise=lambda x: gp.get_fitted_noise(x) * get_shift_and_scale(x)[1] ** 2,
        stated_noise=None if gp.stated_noise is None else gp.stated_noise * scale**2,
        min_stated_noise=gp.min_stated_noise * float(scale.min()) ** 2,
    )
