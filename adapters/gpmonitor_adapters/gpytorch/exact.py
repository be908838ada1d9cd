"""Reads an ExactGP: independent outputs, an ensemble, coupled outputs or inducing points."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gpytorch import settings
from gpytorch.kernels import InducingPointKernel

from gpmonitor.adapter import Array, as_array
from gpmonitor.campaign import Outcome
from gpmonitor.labels import Labels
from gpmonitor.surrogate import Coupled, Ensemble, Exact, Joint, Sparse
from gpmonitor_adapters.gpytorch import likelihood, tasks, transforms
from gpmonitor_adapters.gpytorch.errors import make_unfitted_error, make_unsupported_error
from gpmonitor_adapters.gpytorch.inputs import InputSpace, OutputReader
from gpmonitor_adapters.gpytorch.modules import select_batch
from gpmonitor_adapters.gpytorch.prior import TorchPrior, read_prior
from gpmonitor_adapters.gpytorch.snapshot import ModelSnapshot


def create_readers(snapshot: ModelSnapshot) -> list[OutputReader]:
    """Return one reader for each outcome.

    Raises:
        TypeError: If the likelihood or the layout of the targets is unsupported.
        ValueError: If the model has no data or no MCMC draws.
    """
    model = snapshot.model
    targets = model.train_targets
    if targets is None or not targets.numel():
        raise make_unfitted_error(model, "no training data (train=(X, y) supplies them)")
    if model.likelihood is None:
        raise make_unfitted_error(model, "no MCMC draws (`train()` discards them)")
    reader = _ExactReader(snapshot)
    if likelihood.is_multitask(model.likelihood) and targets.dim() == 2:
        return [partial(reader.read_coupled, index) for index in range(targets.shape[1])]
    if not likelihood.is_gaussian(model.likelihood):
        raise make_unsupported_error(model, f"a {type(model.likelihood).__name__}")
    if any(inputs.shape[-2] != targets.shape[-1] for inputs in model.train_inputs):
        raise make_unsupported_error(
            model, f"targets of shape {tuple(targets.shape)}, not one for each input row"
        )
    if getattr(model, "_is_ensemble", False):
        return [reader.read_ensemble]
    if targets.dim() > 2 or getattr(model, "batch_shape", ()):
        raise make_unsupported_error(model, "a batch of separate data sets")
    if targets.dim() == 2:
        return [partial(reader.read_output, index) for index in range(len(targets))]
    if tasks.get_task_column(model) is None and getattr(model, "num_outputs", 1) > 1:
        raise make_unsupported_error(model, "several outputs in one column of targets")
    return [partial(reader.read_output, None)]


@dataclass
class _ExactReader:
    """Reads the outputs of one model, and caches what they share."""

    snapshot: ModelSnapshot
    _space: InputSpace | None = None
    _joint: Joint | None = None

    def read_output(
        self, batch_index: int | None, outcome: Outcome, labels: Labels
    ) -> Exact | Sparse:
        space = self._get_input_space(batch_index, labels)
        batch_size = len(self.snapshot.model.train_targets)
        gp, kernel = _read_batch_element(space, batch_index, batch_size, outcome)
        if not isinstance(kernel, InducingPointKernel) or kernel.active_dims is not None:
            return gp
        nystrom = gp.prior
        assert isinstance(nystrom, TorchPrior)
        prior = replace(nystrom, forward=lambda x: (nystrom.forward(x)[0], kernel.base_kernel(x)))
        return Sparse(
            **vars(replace(gp, prior=prior)),
            inducing=select_batch(kernel.inducing_points, batch_index, ndim=2),
            corrects_diagonal=settings.sgpr_diagonal_correction.on(),
        )

    def read_ensemble(self, outcome: Outcome, labels: Labels) -> Ensemble:
        model = self.snapshot.model
        space = self._get_input_space(0, labels)
        size = model.batch_shape[-1]
        members = [_read_batch_element(space, index, size, outcome)[0] for index in range(size)]
        first = members[0]
        lengthscales = {
            name: _compute_lower_median([m.lengthscales.get(name, np.inf) for m in members])
            for name in first.lengthscales
        }
        return Ensemble(
            data=first.data,
            encode=lambda inputs: inputs,
            to_model=first.to_model,
            x=first.data.inputs,
            y=first.y,
            lengthscales=lengthscales,
            unavailable=first.unavailable,
            description={**first.description, "members": str(size)},
            signs=first.signs,
            members=members,
            are_draws=model._is_fully_bayesian,
        )

    def read_coupled(self, output_index: int, outcome: Outcome, labels: Labels) -> Coupled:
        model = self.snapshot.model
        space = self._get_input_space(None, labels)
        prior, kernel = read_prior(model, space.encode_train_inputs(None))
        if self._joint is None:
            y = as_array(model.train_targets)
            maps = [transforms.read_outcome_map(model, column) for column in range(y.shape[1])]
            noise = likelihood.get_task_noise_covariance(model.likelihood)
            self._joint = Joint(prior.at, y, noise, maps)
        to_model = self._joint.to_model[output_index]
        y = self._joint.y[:, output_index]
        fields = space.make_common_fields(
            output_index, kernel, outcome, to_model, y, noise="fitted"
        )
        return Coupled(**fields, joint=self._joint, output=output_index)

    def _get_input_space(self, batch_index: int | None, labels: Labels) -> InputSpace:
        inputs: Array = np.hstack(
            [select_batch(x, batch_index, ndim=2) for x in self.snapshot.model.train_inputs]
        )
        space = self._space
        if space is None or space.labels is not labels or not np.array_equal(space.inputs, inputs):
            space = self._space = InputSpace(self.snapshot, inputs, labels)
        return space


def _read_batch_element(
    space: InputSpace, batch_index: int | None, batch_size: int, outcome: Outcome
) -> tuple[Exact, Any]:
    """Return one output or ensemble member, and its kernel if that is known."""
    model = space.snapshot.model
    x = space.encode_train_inputs(batch_index)
    prior, kernel = read_prior(model, x, batch_index, batch_size)
    task_column = tasks.get_task_column(model)
    if task_column is not None:
        prior = tasks.KnownTasksPrior(prior, task_column, tasks.get_task_values(model))
    output_index = 0 if getattr(model, "_is_ensemble", False) else batch_index or 0
    to_model = transforms.read_outcome_map(model, output_index)
    y = select_batch(model.train_targets, batch_index, ndim=1)
    fields = space.make_common_fields(batch_index, kernel, outcome, to_model, y)
    gp = Exact(**fields, prior=prior, task_column=task_column)
    gp = likelihood.add_gaussian_noise(gp, space.snapshot, batch_index)
    if stratified := transforms.get_stratified_standardize(model):
        gp = tasks.undo_stratification(gp, stratified)
    return likelihood.add_known_variances(gp), kernel


def _compute_lower_median(values: list[float]) -> float:
    """Return the median as BoTorch's `median_lengthscale` defines it."""
    return float(sorted(values)[(len(values) - 1) // 2])
