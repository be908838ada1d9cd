"""A model's input space, and the surrogate fields that every model family shares."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gpmonitor.adapter import Array
from gpmonitor.campaign import Observations, Outcome, Parameter
from gpmonitor.labels import Labels
from gpmonitor.surrogate import Surrogate
from gpmonitor.transforms import OutcomeMap
from gpmonitor_adapters.gpytorch.fidelity import find_target_fidelity_rows
from gpmonitor_adapters.gpytorch.lengthscales import KernelScales, describe_kernel
from gpmonitor_adapters.gpytorch.snapshot import ModelSnapshot
from gpmonitor_adapters.gpytorch.tasks import get_task_column, get_task_values
from gpmonitor_adapters.gpytorch.transforms import InputEncoder, get_normalize_bounds

OutputReader = Callable[[Outcome, Labels], Surrogate]


class InputSpace:
    """A model's (n, d) training `inputs`, in the user's coordinates and in the kernel's."""

    def __init__(self, snapshot: ModelSnapshot, inputs: Array, labels: Labels) -> None:
        self.snapshot = snapshot
        self.inputs = inputs
        self.labels = labels
        input_count = inputs.shape[1]
        self.parameters = labels.parameters(
            inputs, get_normalize_bounds(snapshot.model, input_count)
        )
        self._encoder = InputEncoder(snapshot.model)
        # Setting one input at a time to its bounds reveals which kernel columns it affects.
        bounds = np.array([[p.low, p.high] for p in self.parameters]).T
        at_bounds = np.where(np.eye(input_count, dtype=bool), bounds[:, None], inputs[0])
        self._inputs_and_probes = np.concatenate([inputs, *at_bounds])
        self._encoded: dict[int | None, Array] = {}

    def encode_train_inputs(self, batch_index: int | None) -> Array:
        """Return the training inputs in the kernel's coordinates."""
        return self._encode_inputs_and_probes(batch_index)[: len(self.inputs)]

    def _encode_inputs_and_probes(self, batch_index: int | None) -> Array:
        if batch_index not in self._encoded:
            encoded = self._encoder.encode_inputs(batch_index, self._inputs_and_probes)
            self._encoded[batch_index] = encoded
        return self._encoded[batch_index]

    def make_common_fields(
        self,
        batch_index: int | None,
        kernel: Any,
        outcome: Outcome,
        to_model: OutcomeMap,
        y: Array,
        **description: str,
    ) -> dict[str, Any]:
        """Return the keyword arguments of `Surrogate` for one output.

        Args:
            batch_index: The output's index in the model's batch, or None if it is unbatched.
            kernel: The kernel that is applied to the encoded inputs, or None if it is unknown.
            outcome: The output's name and direction.
            to_model: The map from the user's units to those of `y`.
            y: The (n,) training targets.
            **description: Additional entries for `Surrogate.description`.
        """
        model = self.snapshot.model
        n, d = self.inputs.shape
        encoded = self._encode_inputs_and_probes(batch_index)
        x = encoded[:n]
        with np.errstate(all="ignore"):
            displacements = np.abs(encoded[n + d :] - encoded[n : n + d])  # (d, columns of x)
            scales = KernelScales.from_kernel(kernel, batch_index, x.shape[1])
            lengthscales, unavailable = scales.compute_lengthscales(self.parameters, displacements)
            values = to_model.inverse(y)

        is_categorical = ((displacements > 0) @ scales.is_categorical).tolist()
        parameters = [
            _make_categorical(parameter, self.inputs[:, i]) if is_categorical[i] else parameter
            for i, parameter in enumerate(self.parameters)
        ]
        at_target = find_target_fidelity_rows(kernel, self.parameters, self.inputs, x.shape[1])
        task_column = get_task_column(model)
        if task_column is not None:
            if x.shape[1] == d:
                # Each task is its own index, so that arrays stay comparable as tasks are added.
                choices = tuple(range(int(max(get_task_values(model))) + 1))
                parameters[task_column] = replace(parameters[task_column], choices=choices)
            row_tasks = self.inputs[:, task_column]
            is_output_task = np.isin(row_tasks, getattr(model, "_output_tasks", row_tasks))
            at_target = is_output_task if at_target is None else at_target & is_output_task
            if len(np.unique(row_tasks[is_output_task])) > 1:
                unavailable["best_value"] = (
                    "the model has several output tasks: pass output_tasks=[the target] to it"
                )

        signs = {"unfitted": float(self.snapshot.is_unfitted)}
        spans = np.sqrt((displacements**2).sum(1)).tolist()
        for parameter, span in zip(parameters, spans, strict=True):
            if parameter.choices is None and not parameter.discrete and math.isfinite(span):
                signs[f"span/{parameter.name}"] = span

        data = Observations(
            outcome, tuple(parameters), np.arange(len(y)), self.inputs, values, at_target=at_target
        )
        return {
            "data": data,
            "has_user_data": self.snapshot.has_user_data,
            "encode": lambda inputs: self._encoder.encode_inputs(batch_index, inputs),
            "to_model": to_model,
            "x": x,
            "y": y,
            "lengthscales": lengthscales,
            "unavailable": unavailable,
            "description": {
                "model": type(model).__name__,
                "dtype": str(self.snapshot.host_dtype).removeprefix("torch."),
                "kernel": describe_kernel(kernel),
                **description,
            },
            "signs": signs,
        }


def _make_categorical(parameter: Parameter, values: Array) -> Parameter:
    """Only explicit bounds determine the choices, because the data may lack some."""
    if parameter.bounded and parameter.low == 0 and 1 < parameter.high == round(parameter.high):
        return replace(parameter, choices=tuple(range(round(parameter.high) + 1)))
    is_integer = (values == values.round()).all()
    levels = None if is_integer else tuple(np.unique(values).tolist())
    return replace(parameter, discrete=True, levels=levels)
