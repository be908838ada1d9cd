"""Splits a model into its outputs, and saves and restores it between processes."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import torch
from gpytorch.models import ExactGP

from gpmonitor.adapter import Array, Indices, ModelAdapter, as_array, unsupported
from gpmonitor.comparison.toolkit import Toolkit
from gpmonitor.evaluation.units import UserUnits, convert_fit, recover_units
from gpmonitor.labels import Labels
from gpmonitor.surrogate import Fit, Surrogate
from gpmonitor_adapters.gpytorch import exact, pairwise, variational
from gpmonitor_adapters.gpytorch.inputs import OutputReader
from gpmonitor_adapters.gpytorch.modules import is_instance_of, no_grad_on_cpu
from gpmonitor_adapters.gpytorch.refit import is_botorch_model, refit_snapshot
from gpmonitor_adapters.gpytorch.remedies import REMEDIES
from gpmonitor_adapters.gpytorch.snapshot import ModelSnapshot
from gpmonitor_adapters.gpytorch.toolkit import BoTorchToolkit, GPyTorchToolkit

_TRAIN_KEYS = ("train/X", "train/Y")
# These tensors do not grow with the data, so a new shape means other inputs, tasks or draws.
_FIXED_SHAPE_TENSORS = ("raw_lengthscale", "raw_noise", "raw_constant", "covar_factor")


class GPyTorchAdapter(ModelAdapter):
    """Reads a BoTorch or GPyTorch model, as it was when the adapter was created.

    Args:
        model: A fitted model or model list. It is never modified.
        train: `(X, y)` in the user's units, if the model holds no data or rescaled data.
        likelihood: The likelihood, if the model holds none.

    Raises:
        TypeError: If the model is unsupported, or an argument has the wrong type.
        ValueError: If `train` is not numeric or has the wrong shape.
    """

    library = "BoTorch"
    remedies = REMEDIES

    def __init__(self, model: Any, train: Any = None, likelihood: Any = None) -> None:
        models = list(_flatten_model_list(model))
        if len(models) > 1 and likelihood is not None:
            raise TypeError("likelihood is only valid for one model, not for a list of models.")
        self._train = None
        if train is not None:
            self._train = _parse_train_data(train, is_instance_of(model, "PairwiseGP"))
        for submodel in models:
            if not _is_supported(submodel):
                raise unsupported(submodel)
        self._snapshots = [ModelSnapshot.from_model(submodel, likelihood) for submodel in models]
        if (
            self._train is not None
            and len(models) == 1
            and _lacks_train_data(self._snapshots[0], self._train[0])
        ):
            self._snapshots = [self._snapshots[0].with_user_data(*self._train)]
            self._train = None

    def read(self, labels: Labels) -> Fit:
        fit, units = self._read_unconverted(labels)
        return convert_fit(fit, units, labels) if units else fit

    def _read_unconverted(self, labels: Labels) -> tuple[Fit, list[UserUnits]]:
        """Return the outputs in the units of the model's data, and any maps from `train=`."""
        readers = [reader for snapshot in self._snapshots for reader in _create_readers(snapshot)]
        outputs = list(zip(readers, labels.outcomes(len(readers)), strict=True))
        with no_grad_on_cpu():
            if self._train is None:
                return [read(outcome, labels) for read, outcome in outputs], []
            # The bounds are in the user's units, so they apply only once the maps are known.
            unbounded_labels = replace(labels, bounds=None)
            fit = [read(outcome, unbounded_labels) for read, outcome in outputs]
            units = recover_units(fit, *self._train)
            if labels.bounds is not None:
                fit = [
                    read(outcome, output_units.convert_labels(labels))
                    for (read, outcome), output_units in zip(outputs, units, strict=True)
                ]
        return fit, units

    def refit(self, labels: Labels, outcome: str, rows: Indices) -> Fit:
        fit, units = self._read_unconverted(labels)
        snapshot, output_indices = self._find_snapshot(fit, outcome)
        outputs = [fit[index].data for index in output_indices]
        readers = _create_readers(refit_snapshot(snapshot, outputs, rows))
        fold_labels = labels
        if labels.bounds is not None:
            # The remaining rows may not determine the orientation of a 2 x 2 array of bounds.
            bounds = {p.name: (p.low, p.high) for p in outputs[0].parameters}
            fold_labels = replace(labels, bounds=bounds)
        with no_grad_on_cpu():
            fold = [
                read(data.outcome, fold_labels) for read, data in zip(readers, outputs, strict=True)
            ]
        if not units:
            return fold
        fold = [replace(gp, data=replace(gp.data, trials=rows)) for gp in fold]
        return convert_fit(fold, [units[index] for index in output_indices], labels)

    def _find_snapshot(self, fit: Fit, outcome: str) -> tuple[ModelSnapshot, list[int]]:
        """Return the snapshot that models `outcome`, and the indices in `fit` of its outputs."""
        owners = [snapshot for snapshot in self._snapshots for _ in _create_readers(snapshot)]
        owner = owners[[gp.data.outcome.name for gp in fit].index(outcome)]
        return owner, [index for index, snapshot in enumerate(owners) if snapshot is owner]

    def toolkit(self, gp: Surrogate) -> Toolkit:
        first = self._snapshots[0]
        has_other_outcomes = len(self._snapshots) > 1 or len(_create_readers(first)) > 1
        toolkit_class = BoTorchToolkit if is_botorch_model(first.model) else GPyTorchToolkit
        return toolkit_class(gp, has_other_outcomes)

    def state(self) -> dict[str, Array]:
        state = self._collect_model_state()
        if self._train is not None:
            state.update(zip(_TRAIN_KEYS, self._train, strict=True))
        return state

    def _collect_model_state(self) -> dict[str, Array]:
        state = {}

        def record_tensor(path: str, tensor: torch.Tensor) -> torch.Tensor:
            state[path] = as_array(tensor)
            return tensor

        for index, snapshot in enumerate(self._snapshots):
            snapshot.map_tensors(record_tensor, str(index))
        return state

    def restore(self, state: Mapping[str, Array]) -> ModelAdapter | None:
        # A path names the class of every module on it, so equal paths mean equal structure.
        current = self._collect_model_state()
        if state.keys() - set(_TRAIN_KEYS) != current.keys():
            return None
        fixed_shape_paths = [path for path in current if path.endswith(_FIXED_SHAPE_TENSORS)]
        if any(state[path].shape != current[path].shape for path in fixed_shape_paths):
            return None

        def load_tensor(path: str, tensor: torch.Tensor) -> torch.Tensor:
            return torch.tensor(state[path], dtype=tensor.dtype, device=tensor.device)

        restored = copy(self)
        restored._snapshots = [
            snapshot.map_tensors(load_tensor, str(index))
            for index, snapshot in enumerate(self._snapshots)
        ]
        inputs, targets = map(state.get, _TRAIN_KEYS)
        restored._train = None if inputs is None or targets is None else (inputs, targets)
        return restored


def _flatten_model_list(model: Any) -> Iterator[Any]:
    if isinstance(getattr(model, "models", None), torch.nn.ModuleList):
        for submodel in model.models:
            yield from _flatten_model_list(submodel)
    else:
        yield model


def _is_supported(model: Any) -> bool:
    return (
        isinstance(model, ExactGP)
        or is_instance_of(model, "PairwiseGP")
        or variational.get_approximate_gp(model) is not None
    )


def _create_readers(snapshot: ModelSnapshot) -> list[OutputReader]:
    if snapshot.laplace is not None:
        return pairwise.create_readers(snapshot)
    if isinstance(snapshot.model, ExactGP):
        return exact.create_readers(snapshot)
    return variational.create_readers(snapshot)


def _lacks_train_data(snapshot: ModelSnapshot, inputs: Array) -> bool:
    """Whether `train=` supplies the model's data, rather than those data before rescaling."""
    if snapshot.laplace is not None:
        return False
    if isinstance(snapshot.model, ExactGP):
        return not snapshot.model.train_inputs
    return not variational.holds_current_data(snapshot, inputs)


def _parse_train_data(train: Any, has_comparisons: bool) -> tuple[Array, Array]:
    if not isinstance(train, tuple | list) or len(train) != 2:
        raise TypeError(f"train must be a pair (X, y), not a {type(train).__name__}.")
    try:
        x, y = map(as_array, train)
    except (TypeError, ValueError) as error:
        raise ValueError(f"train must hold numbers: {error}.") from None
    are_nonempty_tables = all(array.ndim in (1, 2) and array.size for array in (x, y))
    if not are_nonempty_tables or (len(x) != len(y) and not has_comparisons):
        raise ValueError(
            f"train: X has shape {x.shape} and y has {y.shape}. They must be (n, inputs) and (n,) "
            "or (n, outputs)."
        )
    return x.reshape(len(x), -1), y.reshape(len(y), -1)
