"""Reads a variational GP, either bare or inside BoTorch's wrapper."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gpytorch.models import ApproximateGP
from gpytorch.variational import (
    IndependentMultitaskVariationalStrategy,
    UnwhitenedVariationalStrategy,
    VariationalStrategy,
)

from gpmonitor.adapter import Array, as_array
from gpmonitor.campaign import Outcome
from gpmonitor.labels import Labels
from gpmonitor.likelihoods import Bernoulli, Discrete
from gpmonitor.surrogate import InducingValues, Sparse
from gpmonitor_adapters.gpytorch import likelihood, transforms
from gpmonitor_adapters.gpytorch.errors import make_unfitted_error, make_unsupported_error
from gpmonitor_adapters.gpytorch.inputs import InputSpace, OutputReader
from gpmonitor_adapters.gpytorch.modules import select_batch
from gpmonitor_adapters.gpytorch.prior import read_prior
from gpmonitor_adapters.gpytorch.snapshot import ModelSnapshot

_DEFAULT_QUADRATURE_ORDER = 20  # GPyTorch's default


def get_approximate_gp(model: Any) -> Any:
    """Return the ApproximateGP that `model` is or wraps, or None."""
    candidates = (model, getattr(model, "model", None))
    return next((gp for gp in candidates if isinstance(gp, ApproximateGP)), None)


def create_readers(snapshot: ModelSnapshot) -> list[OutputReader]:
    """Return one reader for each outcome.

    Raises:
        TypeError: If the variational strategy is unsupported.
        ValueError: If the model is untrained or has no likelihood.
    """
    model = snapshot.model
    strategy = get_approximate_gp(model).variational_strategy
    batch_indices: list[int | None] = [None]
    if type(strategy) is IndependentMultitaskVariationalStrategy:
        batch_indices = list(range(strategy.num_tasks))
        strategy = strategy.base_variational_strategy
    if type(strategy) not in (VariationalStrategy, UnwhitenedVariationalStrategy):
        raise make_unsupported_error(model, f"a {type(strategy).__name__}")
    output_count = len(batch_indices)
    if strategy._variational_distribution.batch_shape.numel() != output_count:
        raise make_unsupported_error(model, "a batch of variational distributions")
    if not strategy.variational_params_initialized:
        raise make_unfitted_error(model, "never been trained")
    if getattr(model, "likelihood", None) is None:
        raise ValueError(
            f"This {type(model).__name__} holds no likelihood. Pass likelihood=, and train=(X, y) "
            "if it holds no data."
        )
    return [
        partial(_read_output, snapshot, strategy, index, output_count) for index in batch_indices
    ]


def holds_current_data(snapshot: ModelSnapshot, inputs: Array) -> bool:
    """Whether the model holds all rows of `inputs`, possibly rescaled, in a decodable form.

    A model that was built from a mini-batch does not, nor one whose input transform has learned
    other coefficients since: its decoded inputs are then near `inputs`, but not equal to them.
    """
    try:
        decoded, _ = _get_train_data(snapshot, getattr(snapshot.model, "num_outputs", 1))
    except ValueError:
        return False
    if decoded.shape != inputs.shape:
        return False
    spans = np.minimum(np.ptp(decoded, axis=0), np.ptp(inputs, axis=0))
    is_near = (np.abs(decoded - inputs) <= spans).all()
    is_stale = transforms.learns_coefficients(snapshot.model) and not np.allclose(decoded, inputs)
    return not (is_near and is_stale)


def _read_output(
    snapshot: ModelSnapshot,
    strategy: Any,
    batch_index: int | None,
    output_count: int,
    outcome: Outcome,
    labels: Labels,
) -> Sparse:
    model = snapshot.model
    inducing_points = select_batch(strategy.inducing_points, batch_index, ndim=2)
    to_model = transforms.read_outcome_map(model, batch_index or 0)
    inputs, targets = _get_train_data(snapshot, output_count)
    y = targets[:, batch_index or 0]
    if snapshot.has_user_data:
        with np.errstate(all="ignore"):
            y = to_model.forward(y)
    if not hasattr(model, "input_transform") and inputs.shape[1] != inducing_points.shape[1]:
        raise ValueError(
            f"train: X has {inputs.shape[1]} columns, but the model takes "
            f"{inducing_points.shape[1]}."
        )
    space = InputSpace(snapshot, inputs, labels)
    x = space.encode_train_inputs(batch_index)
    prior, kernel = read_prior(get_approximate_gp(model), x, batch_index, output_count)
    fields = space.make_common_fields(
        batch_index, kernel, outcome, to_model, y, inducing_points=str(len(inducing_points))
    )
    gp = Sparse(
        **fields,
        prior=prior,
        inducing=inducing_points,
        jitter=strategy.jitter_val,
        q=_read_inducing_values(strategy, batch_index),
    )
    if likelihood.is_gaussian(model.likelihood):
        gp = likelihood.add_gaussian_noise(gp, snapshot, batch_index)
        return likelihood.add_known_variances(gp)
    discrete = likelihood.identify_discrete(model.likelihood)
    if discrete is None or to_model.steps:
        raise make_unsupported_error(model, f"a {type(model.likelihood).__name__}")
    quadrature = getattr(model.likelihood, "quadrature", None)
    quadrature_order = getattr(quadrature, "num_locs", _DEFAULT_QUADRATURE_ORDER)
    return _add_discrete_likelihood(replace(gp, quadrature_order=quadrature_order), discrete)


def _get_train_data(snapshot: ModelSnapshot, output_count: int) -> tuple[Array, Array]:
    """Return the (n, d) inputs in the user's coordinates, and the (n, outputs) targets."""
    model = snapshot.model
    owner = model if snapshot.has_user_data else get_approximate_gp(model)
    if getattr(owner, "train_targets", None) is None or not getattr(owner, "train_inputs", None):
        raise ValueError(f"This {type(model).__name__} holds no data. Pass train=(X, y).")
    targets = as_array(owner.train_targets)
    targets = targets.reshape(len(targets), -1)
    if targets.shape[1] != output_count:
        raise ValueError(
            f"train: y has {targets.shape[1]} columns, but the model has {output_count}."
        )
    x = owner.train_inputs[0].reshape(len(targets), -1)
    if snapshot.has_user_data:
        return as_array(x), targets
    return transforms.decode_inputs(model, x, remedy="Pass train=(X, y)."), targets


def _read_inducing_values(strategy: Any, batch_index: int | None) -> InducingValues:
    q = strategy._variational_distribution()
    mean = select_batch(q.mean, batch_index, ndim=1)
    if hasattr(q, "lazy_covariance_matrix"):
        root = select_batch(q.lazy_covariance_matrix.cholesky().to_dense(), batch_index, ndim=2)
    else:  # A point estimate.
        root = np.zeros((len(mean), len(mean)))
    is_whitened = type(strategy) is VariationalStrategy
    return InducingValues(mean, root, is_whitened, strategy.jitter_val if is_whitened else 0.0)


def _add_discrete_likelihood(gp: Sparse, discrete: Discrete) -> Sparse:
    is_label = isinstance(discrete, Bernoulli)
    y = np.where(gp.y == -1, 0, gp.y) if is_label else gp.y  # GPyTorch also accepts -1 and 1.
    invalid_targets = y[~discrete.is_in_support(y)]
    if invalid_targets.size:
        raise ValueError(
            f"The training targets must be {discrete.results}, not {invalid_targets[0]:g}."
        )
    name = f"{type(discrete).__name__} ({discrete.link})"
    return replace(
        gp,
        data=replace(gp.data, values=y, kind="label" if is_label else "count"),
        y=y,
        likelihood=discrete,
        description={**gp.description, "likelihood": name},
    )
