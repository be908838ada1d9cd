"""Refits a model from scratch to a subset of its rows, with no leakage from its earlier fit."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gpytorch import settings
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.models import ExactGP
from linear_operator.utils.errors import NanError, NotPSDError
from torch.nn.utils import parameters_to_vector, vector_to_parameters
lazy from botorch.exceptions import ModelFittingError
lazy from botorch.fit import fit_gpytorch_mll
lazy from botorch.models.robust_relevance_pursuit_model import RobustRelevancePursuitMixin

from gpmonitor.adapter import Array, CannotRefitError, Indices, as_array
from gpmonitor.campaign import Observations
from gpmonitor.comparison.toolkit import minimize_loss
from gpmonitor_adapters._common.rng import isolate_rng_state
from gpmonitor_adapters.gpytorch import likelihood
from gpmonitor_adapters.gpytorch.modules import copy_module, is_instance_of, no_grad_on_cpu
from gpmonitor_adapters.gpytorch.snapshot import ModelSnapshot

# Suffixes of the parameters that GPyTorch initializes from a standard normal distribution.
_RANDOMLY_INITIALIZED_SUFFIXES = ("covar_factor", "weights", "bias")
_INITIAL_NOISE_FRACTION = 0.1  # of the targets' variance
_INITIAL_LENGTHSCALE_FRACTION = 0.5  # of an input's range
_MIN_INPUT_RANGE = 1e-12


def is_botorch_model(model: Any) -> bool:
    return is_instance_of(model, "GPyTorchModel")


def refit_snapshot(
    snapshot: ModelSnapshot, outputs: Sequence[Observations], rows: Indices
) -> ModelSnapshot:
    """Fit a copy of the model to a subset of its data.

    Args:
        snapshot: The model. It is not modified.
        outputs: All the data of each of its outputs, before the model's own transforms.
        rows: The indices of the rows to fit.

    Raises:
        CannotRefitError: If the fit fails, or cannot be made independent of the other rows.
    """
    _check_refittable(snapshot.model)
    with (
        isolate_rng_state(),
        warnings.catch_warnings(action="ignore"),
        no_grad_on_cpu(),
        torch.inference_mode(False),
        torch.enable_grad(),
        settings.fast_computations(False, False, False),  # These are stochastic.
    ):
        model = _make_trainable_copy(snapshot)
        try:
            _set_train_data(model, outputs, rows)
            _reset_hyperparameters(model)
            if any(parameter.requires_grad for parameter in model.parameters()):
                fit_model = _fit_botorch_model if is_botorch_model(model) else _fit_gpytorch_model
                fit_model(model)
        except RuntimeError as error:  # For example, a submodule is sized for all rows.
            raise CannotRefitError(
                f"fitting this {type(model).__name__} to fewer rows failed: {error}"
            ) from None
    return replace(
        ModelSnapshot.from_model(model),
        host_dtype=snapshot.host_dtype,
        has_user_data=snapshot.has_user_data,
    )


def _check_refittable(model: Any) -> None:
    name = type(model).__name__
    if not isinstance(model, ExactGP):
        raise CannotRefitError(f"only exact GPs are refitted, and a {name} is approximate")
    if getattr(model, "_is_fully_bayesian", False):
        raise CannotRefitError(f"a {name} is sampled by MCMC, and does not store the settings")
    if any(isinstance(module, ExactGP) and module is not model for module in model.modules()):
        raise CannotRefitError(f"this {name} holds another GP, which was fitted to every row")


def _make_trainable_copy(snapshot: ModelSnapshot) -> Any:
    model = copy_module(snapshot.model)
    for path, module in _list_copied_modules(model):
        for name, tensor in module._parameters.items():
            if tensor is not None:
                is_frozen = f"{path}.{name}".lstrip(".") in snapshot.frozen_parameters
                module._parameters[name] = torch.nn.Parameter(tensor, requires_grad=not is_frozen)
        # A snapshot shares its priors with the user's model, and fitting would set their mode.
        for name, (prior, *closures) in getattr(module, "_priors", {}).items():
            module._modules[name] = deepcopy(prior).to("cpu", torch.float64)
            module._priors[name] = (module._modules[name], *closures)
        for name in getattr(module, "_constraints", {}):
            module._constraints[name] = module._modules[name]
    return model.train()


def _list_copied_modules(model: Any) -> list[tuple[str, Any]]:
    """Return `named_modules()` without the hyperparameter priors."""
    return [
        (path, module)
        for path, module in model.named_modules()
        if not isinstance(module, torch.distributions.Distribution)
    ]


def _set_train_data(model: Any, outputs: Sequence[Observations], rows: Indices) -> None:
    """Keep only `rows`. In train mode, the transforms learn their coefficients from those alone."""
    inputs = torch.tensor(outputs[0].inputs[rows])
    values = torch.tensor(np.column_stack([data.values[rows] for data in outputs]))
    known_variances = [data.variances[rows] for data in outputs if data.variances is not None]
    variances = torch.tensor(np.column_stack(known_variances)) if known_variances else None
    targets = values
    if (transform := getattr(model, "outcome_transform", None)) is not None:
        # An ensemble holds the data once for each member.
        batch_shape = getattr(model, "batch_shape", ())
        targets, variances = transform(
            values.expand(*batch_shape, -1, -1),
            None if variances is None else variances.expand(*batch_shape, -1, -1),
            X=model.transform_inputs(inputs),
        )
    target_shape = (*model.train_targets.shape[:-1], len(rows))

    def reshape_as_targets(columns: torch.Tensor) -> torch.Tensor:
        if likelihood.is_multitask(model.likelihood):
            return columns
        return columns.mT.reshape(-1, len(rows)).squeeze(0).expand(target_shape).clone()

    model.train_inputs = tuple(x[..., rows, :] for x in model.train_inputs)
    model.train_targets = reshape_as_targets(targets)
    noise: Any = getattr(model.likelihood, "noise_covar", None)
    base_noise = getattr(noise, "base_noise", noise)
    if variances is not None:
        base_noise.noise = reshape_as_targets(variances)
    if base_noise is not noise:
        _reset_outliers(model, noise, inputs, values)


def _reset_outliers(model: Any, noise: Any, inputs: torch.Tensor, values: torch.Tensor) -> None:
    if not isinstance(model, RobustRelevancePursuitMixin):
        raise CannotRefitError("the model does not store the routine that selected its outliers")
    model._original_X = inputs
    model._original_Y = values
    RobustRelevancePursuitMixin.__init__(
        model,
        SimpleNamespace(noise_covar=noise.base_noise),
        len(inputs),
        model.prior_mean_of_support,
        noise.convex_parameterization,
    )


@torch.no_grad()
def _reset_hyperparameters(model: Any) -> None:
    """Set each trainable hyperparameter to its library's initial value. Frozen ones are kept."""
    x = model.train_inputs[0]
    for path, module in _list_copied_modules(model):
        parameters = dict(module.named_parameters(recurse=False))
        trainable = {name: p for name, p in parameters.items() if p.requires_grad}
        if not trainable:
            continue
        if hasattr(module, "reset_parameters"):  # A layer of a deep kernel.
            if len(trainable) < len(parameters):
                raise CannotRefitError(f"its layer {path} is only partly frozen")
            module.reset_parameters()
        elif hasattr(module, "initialize_from_data"):  # A spectral mixture kernel.
            module.initialize_from_data(x, model.train_targets)
        else:
            for name, parameter in trainable.items():
                parameter.copy_(_get_initial_value(module, name, x))


def _get_initial_value(module: Any, name: str, x: torch.Tensor) -> torch.Tensor:
    parameter = module._parameters[name]
    constraint = module._modules.get(f"{name}_constraint")
    if getattr(constraint, "initial_value", None) is not None:
        return torch.as_tensor(constraint.initial_value)
    if name.endswith(_RANDOMLY_INITIALIZED_SUFFIXES):
        return torch.randn_like(parameter)
    if name == "inducing_points":
        return x[..., torch.linspace(0, x.shape[-2] - 1, parameter.shape[-2]).long(), :]
    if constraint is not None and not constraint.enforced:
        return torch.ones_like(parameter).clamp(constraint.lower_bound, constraint.upper_bound)
    if name.startswith("raw_") or constraint is not None:
        return torch.zeros_like(parameter)
    raise CannotRefitError(f"the initial value of {type(module).__name__}.{name} is not known")


def _fit_botorch_model(model: Any) -> None:
    try:
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    except ModelFittingError:
        raise CannotRefitError("in one fold, all of BoTorch's attempts to fit failed") from None


def _fit_gpytorch_model(model: Any) -> None:
    """GPyTorch has no fitting routine, so take the better of two L-BFGS-B runs."""
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    default_run = _maximize_marginal_likelihood(model, trainable)
    _reset_hyperparameters(model)
    _initialize_from_data(model)
    scaled_run = _maximize_marginal_likelihood(model, trainable)
    solution, loss = min(default_run, scaled_run, key=lambda run: run[1])
    if not math.isfinite(loss):
        raise CannotRefitError("in one fold, the marginal likelihood was not finite")
    vector_to_parameters(torch.tensor(solution), trainable.values())


def _maximize_marginal_likelihood(
    model: Any, trainable: dict[str, torch.nn.Parameter]
) -> tuple[Array, float]:
    """Return the parameter vector and its loss.

    This avoids `torch.optim`, because importing that changes the process's environment.
    """
    mll = ExactMarginalLogLikelihood(model.likelihood, model)
    parameters = list(trainable.values())

    def compute_loss(vector: Array) -> tuple[float, Array]:
        vector_to_parameters(torch.tensor(vector), parameters)
        with suppress(NanError, NotPSDError, ValueError):
            inputs = model.train_inputs
            loss = -mll(model(*inputs), model.train_targets, *inputs).sum()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            return loss.item(), np.concatenate([as_array(g).ravel() for g in gradients])
        return math.nan, np.zeros_like(vector)

    bounds: list[tuple[float, float]] = []
    for name, parameter in trainable.items():
        limits = [-math.inf, math.inf]
        constraint = model.constraint_for_parameter_name(name)
        if constraint is not None and not constraint.enforced:
            limits = [constraint.lower_bound, constraint.upper_bound]
        lower, upper = (np.broadcast_to(limit, parameter.shape).flat for limit in limits)
        bounds += zip(lower, upper, strict=True)
    start = as_array(parameters_to_vector(parameters))
    return minimize_loss(compute_loss, start, bounds, max_iterations=100, loss_tolerance=1e-7)


@torch.no_grad()
def _initialize_from_data(model: Any) -> None:
    """Set initial values on the scale of the data, as a user would for unnormalized data."""
    x = model.train_inputs[0]
    y = model.train_targets
    ranges = (x.amax(-2) - x.amin(-2)).reshape(-1, x.shape[-1])[0].clamp(min=_MIN_INPUT_RANGE)
    lengthscales = _INITIAL_LENGTHSCALE_FRACTION * ranges
    initial_values = {
        "raw_outputscale": y.var(),
        "raw_noise": _INITIAL_NOISE_FRACTION * y.var(),
        "raw_constant": y.mean(),
    }
    for _, module in _list_copied_modules(model):
        active_dims = getattr(module, "active_dims", None)
        for name, parameter in module._parameters.items():
            value = initial_values.get(name)
            if name == "raw_lengthscale":
                value = lengthscales if active_dims is None else lengthscales[active_dims]
                value = value if len(value) == parameter.shape[-1] else value.mean()
            if value is not None and parameter.requires_grad:
                constraint = module._modules.get(f"{name}_constraint")
                raw_value = value if constraint is None else constraint.inverse_transform(value)
                if raw_value.isfinite().all():
                    parameter.copy_(raw_value)
