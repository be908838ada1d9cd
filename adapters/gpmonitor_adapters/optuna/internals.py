"""The only module that accesses Optuna's private attributes."""

from collections.abc import Callable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, GPSampler, PartialFixedSampler
from optuna.search_space import IntersectionSearchSpace
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial
lazy import torch
lazy from optuna._gp.gp import fit_kernel_params
lazy from optuna._gp.prior import default_log_prior

from gpmonitor.adapter import Array, Mask, as_array
from gpmonitor_adapters._common.hooks import Hooks, copy_without_hooks
from gpmonitor_adapters.optuna.default_loss import minimize_default_loss

_HYPERPARAMETER_NAMES = ("inverse_squared_lengthscales", "kernel_scale", "noise_var")


def unwrap_sampler(sampler: BaseSampler) -> tuple[BaseSampler, dict[str, Any]]:
    """Return the innermost sampler, and the values that PartialFixedSampler hides from it."""
    fixed_params: dict[str, Any] = {}
    while (base_sampler := getattr(sampler, "_base_sampler", None)) is not None:
        if isinstance(sampler, PartialFixedSampler):
            fixed_params = sampler._fixed_params | fixed_params
        sampler = base_sampler
    return sampler, fixed_params


def get_cached_models(sampler: GPSampler) -> list[Any]:
    """Return the models of the last fit: one per objective, then one per constraint."""
    return [*(sampler._gprs_cache_list or ()), *(sampler._constraints_gprs_cache_list or ())]


def is_deterministic(sampler: GPSampler) -> bool:
    """Return the sampler's `deterministic_objective` option."""
    return bool(sampler._deterministic)


def get_startup_trial_count(sampler: GPSampler) -> int:
    """Return the sampler's `n_startup_trials` option."""
    return int(sampler._n_startup_trials)


def set_startup_trial_count(sampler: GPSampler, trial_count: int) -> None:
    """Set `n_startup_trials`, which the sampler reads at every suggestion."""
    get_startup_trial_count(sampler)  # raises if the attribute was renamed; assignment would not
    sampler._n_startup_trials = trial_count


def get_training_inputs(model: Any) -> Array:
    """Return the (n, d) normalized inputs of one of the sampler's models."""
    return as_array(model._X_train)


def get_training_targets(model: Any) -> Array:
    """Return the (n,) standardized targets of one of the sampler's models."""
    return as_array(model._y_train).ravel()


def fit_model(sampler: GPSampler, x: Array, y: Array, is_categorical: Mask, warm_start: Any) -> Any:
    """Fit as Optuna does with the sampler's options, starting from `warm_start` if not None."""
    options = _FitOptions(sampler._log_prior, sampler._minimum_noise, is_deterministic(sampler))
    model = None
    if warm_start is None and _has_default_loss(options):
        model = _fit_in_numpy(options, x, y, is_categorical)
    return model or _fit_in_torch(options, x, y, is_categorical, warm_start)


class _FitOptions(NamedTuple):
    log_prior: Callable[[Any], Any]
    minimum_noise: float
    deterministic_objective: bool


@lru_cache(maxsize=8)
def _has_default_loss(options: _FitOptions) -> bool:
    """Return whether Optuna's fit stays at the NumPy optimum of a sample problem."""
    if options.log_prior is not default_log_prior:
        return False
    x = np.column_stack([np.linspace(0, 1, 8), np.arange(8) % 3])
    problem = x, np.sin(6 * x[:, 0]) + x[:, 1] - 1, np.array([False, True])
    if (start := _fit_in_numpy(options, *problem)) is None:
        return False
    model = _fit_in_torch(options, *problem, start)
    return all(torch.allclose(getattr(model, n), getattr(start, n)) for n in _HYPERPARAMETER_NAMES)


def _fit_in_torch(
    options: _FitOptions, x: Array, y: Array, is_categorical: Mask, warm_start: Any = None
) -> Any:
    with torch.device("cpu"):
        return fit_kernel_params(
            x.copy(), y.copy(), is_categorical, gpr_cache=warm_start, **options._asdict()
        )


def _fit_in_numpy(options: _FitOptions, x: Array, y: Array, is_categorical: Mask) -> Any:
    """Return the attributes that Optuna and the adapter read from a model, or None on failure."""
    _, minimum_noise, is_noiseless = options
    optimum = minimize_default_loss(
        x, y, is_categorical, minimum_noise, is_deterministic=is_noiseless
    )
    if optimum is None:
        return None
    tensors = (torch.from_numpy(np.asarray(value)) for value in optimum)
    return SimpleNamespace(zip(_HYPERPARAMETER_NAMES, tensors, strict=True), _X_train=x)


def copy_sampler(sampler: BaseSampler) -> BaseSampler:
    """Return a sampler with the same options, which is bound to no study and has no model."""
    result = copy_without_hooks(sampler)
    attributes = vars(result)
    for name, value in attributes.items():
        if isinstance(value, BaseSampler):
            attributes[name] = copy_sampler(value)
        elif isinstance(value, IntersectionSearchSpace):
            attributes[name] = IntersectionSearchSpace(value._include_pruned)
    if isinstance(result, GPSampler):
        result._gprs_cache_list = result._constraints_gprs_cache_list = None
    return result


def get_storage(study: Study) -> BaseStorage:
    return study._storage


def get_backend(storage: BaseStorage) -> object:
    """Return the database behind a cache, the backend of a journal, or else `storage`."""
    return getattr(storage, "_backend", storage)


def get_study_system_attrs(study: Study) -> dict[str, Any]:
    return dict(study._storage.get_study_system_attrs(study._study_id))


def set_constraint_value(trial: FrozenTrial, key: str, value: float) -> None:
    """Replace a constraint's value. Optuna's own setter ignores a second value."""
    attributes = trial.system_attrs
    if f"constraints:{key}" in attributes:
        attributes[f"constraints:{key}"] = value
    else:  # the list that `constraints_func` returned
        attributes["constraints"] = values = list(attributes["constraints"])
        values[int(key)] = value


def contains_value(distribution: BaseDistribution, value: Any) -> bool:
    """Return whether `distribution` can produce `value`."""
    try:
        return bool(distribution._contains(distribution.to_internal_repr(value)))
    except ValueError:  # not one of the choices, or not a valid number
        return False


def resample_invalid_params(trial: Any, on_resample: Callable[[], None]) -> None:
    """Make `trial` sample each enqueued value that is out of range. Optuna would only warn."""

    def wrap_is_fixed(method: Callable[..., Any], name: str, distribution: BaseDistribution) -> Any:
        params = trial._fixed_params
        if name in params and not contains_value(distribution, params[name]):
            on_resample()
            return False
        return method(name, distribution)

    Hooks().wrap_method(trial, "_is_fixed_param", wrap_is_fixed)
