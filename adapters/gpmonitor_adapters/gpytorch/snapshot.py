"""A private copy of a model, so that reading it can never modify the user's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gpmonitor.adapter import Array
from gpmonitor_adapters.gpytorch.errors import make_unfitted_error, make_unsupported_error
from gpmonitor_adapters.gpytorch.modules import (
    TensorConverter,
    copy_for_evaluation,
    copy_module,
    copy_to_float64,
    format_module_path,
    is_instance_of,
)
from gpmonitor_adapters.gpytorch.transforms import reconcile_train_inputs

_HYPERPARAMETER_NAMES = ("raw_lengthscale", "raw_outputscale", "raw_noise", "raw_constant")
_INITIAL_VALUE_RTOL = 1e-6
_PAIRWISE_MATRICES = ("D", "DT", "covar", "covar_chol", "covar_inv", "likelihood_hess", "hlcov_eye")


@dataclass(frozen=True)
class LaplaceState:
    """The vectors that determine a PairwiseGP's posterior. K = L L^T is the prior covariance."""

    whitened: Tensor  # L^-1 (utility - prior mean)
    weights: Tensor  # K^-1 (utility - prior mean)
    curvature: Tensor  # of the negative log likelihood, for each comparison


@dataclass(frozen=True)
class ModelSnapshot:
    """A model as it was at one time. Everything that a fit changes is a tensor, and none is n x n.

    Attributes:
        model: A float64 copy on the CPU.
        host_dtype: The dtype of the user's model.
        frozen_parameters: The names of the parameters that do not require gradients.
        has_user_data: Whether the training data came from `train=` rather than from the model.
        outlier_rho: A robust model's outlier noise parameter for each row.
        laplace: The posterior of a PairwiseGP.
    """

    model: Any
    host_dtype: torch.dtype
    frozen_parameters: frozenset[str]
    has_user_data: bool = False
    outlier_rho: Tensor | None = None
    laplace: LaplaceState | None = None

    @classmethod
    def from_model(cls, model: Any, likelihood: Any = None) -> Self:
        """Copy `model`, with `likelihood` if the model holds none.

        Raises:
            TypeError: If `likelihood` is invalid, or the model has another.
            ValueError: If the model's training data cannot be recovered.
        """
        model_copy = copy_for_evaluation(model)
        if likelihood is not None and likelihood is not getattr(model, "likelihood", None):
            _validate_likelihood(model, likelihood)
            model_copy.likelihood = copy_for_evaluation(likelihood)

        laplace = None
        if is_instance_of(model, "PairwiseGP"):
            laplace = _extract_laplace_state(model_copy)
        elif getattr(model, "_has_transformed_inputs", False):
            reconcile_train_inputs(model_copy, copy_to_float64("", model.train_inputs[0]))

        outlier_rho = None
        noise = getattr(getattr(model, "likelihood", likelihood), "noise_covar", None)
        if noise is not None and is_instance_of(noise, "SparseOutlierNoise"):
            # `raw_rho` covers only the outliers, and no tensor says which rows those are.
            outlier_rho = copy_to_float64("", noise.rho)
            model_copy.likelihood.noise_covar._parameters.pop("raw_rho", None)

        return cls(
            model=model_copy,
            host_dtype=next(iter(getattr(model, "train_inputs", None) or model.parameters())).dtype,
            frozen_parameters=frozenset(
                name for name, parameter in model.named_parameters() if not parameter.requires_grad
            ),
            outlier_rho=outlier_rho,
            laplace=laplace,
        )

    def with_user_data(self, inputs: Array, targets: Array) -> Self:
        """Return a snapshot whose model holds (n, d) `inputs` and (n, outputs) `targets`."""
        model = copy_module(self.model)
        model.train_inputs = (torch.from_numpy(inputs),)
        model.train_targets = torch.from_numpy(targets).squeeze(1)
        return replace(self, model=model, has_user_data=True)

    def map_tensors(self, convert: TensorConverter, path: str) -> Self:
        """Return a copy in which each tensor is replaced by `convert(tensor_path, tensor)`.

        The tensor paths start with `path`. They are stored in journals and must not change.
        """
        model_path = format_module_path(path, self.model)
        snapshot = replace(self, model=copy_module(self.model, convert, path))
        if self.outlier_rho is not None:
            likelihood = self.model.likelihood
            likelihood_path = format_module_path(f"{model_path}/likelihood", likelihood)
            noise_path = format_module_path(
                f"{likelihood_path}/noise_covar", likelihood.noise_covar
            )
            outlier_rho = convert(f"{noise_path}/rho_by_row", self.outlier_rho)
            snapshot = replace(snapshot, outlier_rho=outlier_rho)
        if self.laplace is not None:
            laplace = LaplaceState(
                whitened=convert(f"{model_path}/whitened", self.laplace.whitened),
                weights=convert(f"{model_path}/weights", self.laplace.weights),
                curvature=convert(f"{model_path}/curvature", self.laplace.curvature),
            )
            snapshot = replace(snapshot, laplace=laplace)
        return snapshot

    @cached_property
    def is_unfitted(self) -> bool:
        """Whether every raw hyperparameter is at its constraint's initial value, or else at 0."""
        has_hyperparameters = False
        for module in self.model.modules():
            for name in module._parameters.keys() & _HYPERPARAMETER_NAMES:
                constraint = module._modules.get(f"{name}_constraint")
                initial_value = getattr(constraint, "initial_value", None)
                initial = 0 if initial_value is None else initial_value.numpy()
                change = np.abs(module._parameters[name].numpy() - initial)
                if (change > _INITIAL_VALUE_RTOL * np.abs(initial)).any():
                    return False
                has_hyperparameters = True
        return has_hyperparameters


def _validate_likelihood(model: Any, likelihood: Any) -> None:
    if not isinstance(likelihood, torch.nn.Module):
        raise TypeError(
            f"likelihood must be a GPyTorch likelihood, not a {type(likelihood).__name__}."
        )
    if getattr(model, "likelihood", None) is not None:
        raise TypeError(
            f"likelihood must be omitted: this {type(model).__name__} has a likelihood of its own."
        )


def _extract_laplace_state(model: Any) -> LaplaceState:
    """Compute the state from a PairwiseGP copy's n x n matrices, and release those."""
    if model.datapoints is None or model.utility is None:
        raise make_unfitted_error(model, "no comparisons")
    if model.datapoints.dim() > 2:
        raise make_unsupported_error(model, "a batch of separate data sets")
    residual = (model.utility - model.mean_module(model.datapoints))[:, None]
    whitened = torch.linalg.solve_triangular(model.covar_chol, residual, upper=False)
    weights = torch.linalg.solve_triangular(model.covar_chol.T, whitened, upper=True)
    pairs = model.comparisons
    _, pair_indices, pair_counts = pairs.sort().values.unique(
        dim=0, return_inverse=True, return_counts=True
    )
    curvature = -model.likelihood_hess[pairs[:, 0], pairs[:, 1]] / pair_counts[pair_indices]
    for name in _PAIRWISE_MATRICES:
        setattr(model, name, None)
    return LaplaceState(whitened=whitened[:, 0], weights=weights[:, 0], curvature=curvature)
