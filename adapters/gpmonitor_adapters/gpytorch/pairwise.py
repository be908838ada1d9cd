"""Reads a PairwiseGP."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpmonitor.adapter import as_array
from gpmonitor.campaign import Outcome
from gpmonitor.labels import Labels
from gpmonitor.likelihoods import Bernoulli
from gpmonitor.surrogate import Pairwise
from gpmonitor.transforms import OutcomeMap
from gpmonitor_adapters.gpytorch.errors import make_unsupported_error
from gpmonitor_adapters.gpytorch.inputs import InputSpace, OutputReader
from gpmonitor_adapters.gpytorch.modules import is_instance_of
from gpmonitor_adapters.gpytorch.prior import read_prior
from gpmonitor_adapters.gpytorch.snapshot import ModelSnapshot


def create_readers(snapshot: ModelSnapshot) -> list[OutputReader]:
    """Return the reader of the model's only outcome, the utility."""
    return [partial(_read_utility, snapshot)]


def _read_likelihood(model: Any) -> tuple[Bernoulli, float, float]:
    """Return the link, the scale of a utility difference, and the limit it is clamped to."""
    if is_instance_of(model.likelihood, "PairwiseProbitLikelihood"):
        return Bernoulli("probit"), 1 / math.sqrt(2), model.likelihood._zlim
    if is_instance_of(model.likelihood, "PairwiseLogitLikelihood"):
        return Bernoulli("logit"), 1.0, model.likelihood._logit_lim
    raise make_unsupported_error(model, f"a {type(model.likelihood).__name__}")


def _read_utility(snapshot: ModelSnapshot, outcome: Outcome, labels: Labels) -> Pairwise:
    model = snapshot.model
    assert snapshot.laplace is not None
    likelihood, scale, limit = _read_likelihood(model)
    space = InputSpace(snapshot, as_array(model.datapoints), labels)
    prior, kernel = read_prior(model, space.encode_train_inputs(None))
    # A comparison's label says whether its earlier point won, so that both labels occur.
    comparisons = model.unconsolidated_comparisons.long()
    earlier_points, later_points = (
        as_array(model.unconsolidated_datapoints[rows]) for rows in comparisons.sort().values.T
    )
    earlier_won = as_array(comparisons[:, 0] < comparisons[:, 1])
    fields = space.make_common_fields(
        None, kernel, outcome, OutcomeMap(), earlier_won, likelihood=likelihood.link
    )
    fields["data"] = replace(
        fields["data"],
        inputs=earlier_points,
        rivals=later_points,
        kind="preference",
        at_target=None,
    )
    return Pairwise(
        **fields,
        prior=prior,
        pairs=np.asarray(model.comparisons, dtype=np.intp),
        utility=as_array(model.utility),
        whitened=as_array(snapshot.laplace.whitened),
        weights=as_array(snapshot.laplace.weights),
        curvature=as_array(snapshot.laplace.curvature),
        likelihood=likelihood,
        scale=scale,
        limit=limit,
    )
