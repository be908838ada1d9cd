"""Reads BoTorch's input and outcome transforms. GPyTorch models have neither."""

from typing import Any

import numpy as np
import torch

from gpmonitor.adapter import Array, as_array
from gpmonitor.transforms import OutcomeMap
from gpmonitor_adapters.gpytorch.modules import is_instance_of, no_grad_on_cpu, select_batch

# Transformed inputs that differ by more than this, relative to the largest, are other data.
_SAME_INPUTS_RTOL = 1e-3


class InputEncoder:
    """Maps the user's inputs to the kernel's coordinates."""

    def __init__(self, model: Any) -> None:
        self._transform = getattr(model, "input_transform", None)
        self._batch_shape = model.batch_shape[-1:] if getattr(model, "_is_ensemble", False) else ()
        # The last inputs and their transform, which every batch element requests in turn.
        self._cache: tuple[Array, torch.Tensor] | None = None

    def encode_inputs(self, batch_index: int | None, inputs: Array) -> Array:
        """Apply the input transform of one batch element to (n, d) `inputs`."""
        transform = self._transform
        if transform is None:
            return inputs
        if _is_default_normalize(transform) and inputs.shape[1] == transform._coefficient.shape[-1]:
            offset, coefficient = _get_normalize_constants(transform, batch_index)
            return (inputs - offset) / coefficient
        if self._cache is None or self._cache[0] is not inputs:
            with no_grad_on_cpu():
                points = torch.tensor(inputs).repeat(*self._batch_shape, 1, 1)
                # Unlike `forward`, this skips candidate-only transforms, such as perturbations.
                self._cache = inputs, transform.preprocess_transform(points)
        return select_batch(self._cache[1], batch_index, ndim=2)


def _get_normalize_constants(normalize: Any, batch_index: int | None) -> tuple[Array, Array]:
    offset = select_batch(normalize._buffers["_offset"], batch_index, ndim=2)
    coefficient = select_batch(normalize._buffers["_coefficient"], batch_index, ndim=2)
    return offset, coefficient


def _is_default_normalize(transform: Any) -> bool:
    """Whether this is the usual transform, which is faster in NumPy."""
    return (
        type(transform).__name__ == "Normalize"
        and transform.transform_on_train
        and not transform.reverse
        and "indices" not in transform._buffers
    )


def reconcile_train_inputs(model: Any, transformed_inputs: torch.Tensor) -> None:
    """Update a model copy's `train_inputs` if they do not map to `transformed_inputs`.

    In eval mode, `set_train_data` replaces the transformed inputs but not the originals.
    """
    actual = select_batch(transformed_inputs, 0, ndim=2)
    expected = InputEncoder(model).encode_inputs(0, select_batch(model.train_inputs[0], 0, ndim=2))
    tolerance = _SAME_INPUTS_RTOL * np.abs(actual).max()
    if actual.shape != expected.shape or np.abs(actual - expected).max() > tolerance:
        with no_grad_on_cpu():
            inputs = decode_inputs(model, transformed_inputs, remedy="Fit a new model.")
            model.train_inputs = (torch.from_numpy(inputs),)


def decode_inputs(model: Any, x: torch.Tensor, remedy: str) -> Array:
    """Invert the model's input transform.

    Raises:
        ValueError: If the transform is not invertible. The message ends with `remedy`.
    """
    for step in reversed(_get_input_steps(model)):
        if not step.transform_on_train:
            continue
        if not is_instance_of(step, "ReversibleInputTransform") or step._parameters:
            raise ValueError(
                f"This {type(model).__name__} stores its inputs only after the transform "
                f"{type(step).__name__}, which cannot be inverted. {remedy}"
            )
        x = step.untransform(x)
    return as_array(x)


def learns_coefficients(model: Any) -> bool:
    """Whether the input transform updates its coefficients from each training batch."""
    return any(getattr(step, "learn_coefficients", False) for step in _get_input_steps(model))


def get_normalize_bounds(model: Any, input_count: int) -> Array | None:
    """Return the (2, d) bounds that the user passed to Normalize, if it is the first transform."""
    steps = _get_input_steps(model)
    if not steps or type(steps[0]).__name__ != "Normalize" or steps[0].learn_bounds:
        return None
    offset, coefficient = _get_normalize_constants(steps[0], 0)
    bounds = np.concatenate([offset, offset + coefficient])
    return bounds if bounds.shape == (2, input_count) else None


def get_stratified_standardize(model: Any) -> Any:
    """Return the last outcome transform if it is a StratifiedStandardize, else None."""
    steps = _flatten_chain(getattr(model, "outcome_transform", None))
    return steps[-1] if steps and is_instance_of(steps[-1], "StratifiedStandardize") else None


def read_outcome_map(model: Any, output_index: int) -> OutcomeMap:
    """Return the outcome transform of one output, without a final StratifiedStandardize.

    Raises:
        TypeError: If a transform is unsupported.
    """
    to_model = OutcomeMap()
    for step in _flatten_chain(getattr(model, "outcome_transform", None)):
        outputs = getattr(step, "_outputs", None)
        if outputs is not None:
            output_count = getattr(model, "num_outputs", 1)
            if output_index not in [index % output_count for index in outputs]:
                continue
        match type(step).__name__:  # A subclass may compute something else.
            case "Standardize":
                shift = select_batch(step.means, 0, ndim=2)[0, output_index]
                scale = select_batch(step.stdvs, 0, ndim=2)[0, output_index]
                to_model = to_model.then("standardize", shift, scale)
            case "StratifiedStandardize" if step is get_stratified_standardize(model):
                pass
            case "Log":
                to_model = to_model.then("log")
            case "Bilog":
                to_model = to_model.then("bilog", 0)
            case "Power":
                to_model = to_model.then("power", step.power)
            case name:
                raise TypeError(
                    f"gpmonitor cannot invert the outcome transform {name}. It supports "
                    "Standardize, Log, Power and Bilog, alone or chained, and "
                    "StratifiedStandardize as the last step."
                )
    return to_model


def _get_input_steps(model: Any) -> list[Any]:
    return _flatten_chain(getattr(model, "input_transform", None))


def _flatten_chain(transform: Any) -> list[Any]:
    if isinstance(transform, torch.nn.ModuleDict):
        return [step for child in transform.values() for step in _flatten_chain(child)]
    return [] if transform is None else [transform]
