"""Inspects and copies trees of torch modules.

`copy.deepcopy` raises on several fitted models, and `eval()` and `posterior()` modify them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from gpmonitor.adapter import Array

# Takes a tensor's path in the module tree and the tensor, and returns the copy's tensor.
TensorConverter = Callable[[str, Tensor], Tensor]

_MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")
_MODULE_INTERNALS = frozenset(vars(Module()))
_IMMUTABLE_TYPES = frozenset([bool, int, float, str, type(None), torch.Size])
_CACHES_TO_DELETE = (
    "_memoize_cache",
    "_mean_cache",
    "_cached_kernel_mat",
    "_cached_kernel_inv_root",
)
_CACHES_TO_RESET = ("prediction_strategy", "model_trace", "_cached_train_inputs")


def is_instance_of(instance: object, class_name: str) -> bool:
    """Like `isinstance`, but by class name, because a GPyTorch user need not have BoTorch."""
    cls: type = type(instance)
    return class_name in _get_base_class_names(cls)


@lru_cache(maxsize=256)
def _get_base_class_names(cls: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in cls.__mro__)


@contextmanager
def no_grad_on_cpu() -> Iterator[None]:
    """Disable gradients and override the user's default device, since copies are on the CPU."""
    is_cpu_default = torch.empty(0).is_cpu  # A device context slows every operation.
    with torch.no_grad(), nullcontext() if is_cpu_default else torch.device("cpu"):
        yield


def select_batch(tensor: Any, batch_index: int | None, ndim: int) -> Array:
    """Return one batch element as a new array. `ndim` is the tensor's rank when unbatched."""
    array = tensor.detach().numpy() if tensor.requires_grad else tensor.numpy()
    if array.ndim > ndim:
        array = array[batch_index or 0] if len(array) > 1 else array[0]
    return np.array(array, dtype=np.float64)


def copy_to_float64(path: str, tensor: Tensor) -> Tensor:
    """Return a detached CPU copy of `tensor`, in float64 if it is floating-point."""
    if tensor.dtype is torch.float64 and tensor.is_cpu:  # The usual case, in half the time.
        return tensor.data.clone()
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True)


def copy_module(module: Module, convert: TensorConverter = copy_to_float64, path: str = "") -> Any:
    """Copy a module tree without its caches, flagged as in eval mode.

    Args:
        module: The root of the tree. It is not modified.
        convert: Called once for each tensor.
        path: The prefix of the paths that `convert` receives.
    """
    return _copy_value(module, convert, path, {})


def format_module_path(path: str, module: Module) -> str:
    """Append the class of `module` to `path`. These paths are stored in journals."""
    return f"{path}:{type(module).__name__}"


def _copy_value(value: Any, convert: TensorConverter, path: str, copies: dict[Module, Any]) -> Any:
    if isinstance(value, Tensor):
        return convert(path, value)
    if type(value) in (tuple, list) and value and isinstance(value[0], Tensor):
        return type(value)(
            _copy_value(item, convert, f"{path}/{index}", copies)
            for index, item in enumerate(value)
        )
    # Hyperparameter priors are shared with the original, because no metric uses them.
    if not isinstance(value, Module) or isinstance(value, torch.distributions.Distribution):
        return value.copy() if isinstance(value, dict) else value
    if value in copies:  # A variational strategy refers back to its model.
        return copies[value]

    module_copy = copies[value] = object.__new__(type(value))
    path = format_module_path(path, value)
    attributes = vars(module_copy)
    attributes.update(vars(value), training=False)
    for name in _MODULE_REGISTRIES:
        registry = attributes[name] = attributes[name].copy()
        for key, child in registry.items():
            if child is not None:
                registry[key] = _copy_value(child, convert, f"{path}/{key}", copies)
    for name in sorted(attributes.keys() - _MODULE_INTERNALS):
        if name in _CACHES_TO_DELETE:
            del attributes[name]
        elif name in _CACHES_TO_RESET:
            attributes[name] = None
        elif type(attributes[name]) not in _IMMUTABLE_TYPES:
            attributes[name] = _copy_value(attributes[name], convert, f"{path}/{name}", copies)
    return module_copy


def copy_for_evaluation(module: Module) -> Any:
    """Return a float64 CPU copy with untransformed training inputs, from either mode."""
    copies: dict[Any, Any] = {}
    root_copy = _copy_value(module, copy_to_float64, "", copies)
    for original, module_copy in copies.items():
        attributes = vars(module_copy)
        original_inputs = attributes.pop("_original_train_inputs", None)
        if attributes.pop("_has_transformed_inputs", False):
            attributes["train_inputs"] = (original_inputs,)
        if "active_dims" in attributes["_buffers"]:  # Indexing a batched kernel slices buffers.
            attributes["active_dims"] = attributes["_buffers"].pop("active_dims")
        if "_jitter_val" in attributes:  # Its default depends on the dtype.
            attributes["_jitter_val"] = original.jitter_val
        if is_instance_of(module_copy, "LCEAKernel"):  # Its `eval()` precomputes embeddings.
            module_copy.eval()
    return root_copy
