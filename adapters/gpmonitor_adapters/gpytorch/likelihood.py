"""Reads a likelihood: its Gaussian noise, or its link to labels or counts."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from gpytorch import settings

from gpmonitor.adapter import Array, as_array
from gpmonitor.likelihoods import Bernoulli, Discrete, Poisson
from gpmonitor.surrogate import Regression
from gpmonitor_adapters.gpytorch.errors import make_unsupported_error
from gpmonitor_adapters.gpytorch.modules import is_instance_of, no_grad_on_cpu, select_batch
from gpmonitor_adapters.gpytorch.prior import split_rows
from gpmonitor_adapters.gpytorch.snapshot import ModelSnapshot

_DISCRETE_LIKELIHOODS = (
    Bernoulli("probit"),
    Bernoulli("logit"),
    Poisson("exp"),
    Poisson("softplus"),
)
_LOG_DENSITY_ATOL = 1e-6


def is_gaussian(likelihood: Any) -> bool:
    # The Dirichlet likelihood's targets are transformed labels, not measurements.
    return is_instance_of(likelihood, "_GaussianLikelihoodBase") and not is_instance_of(
        likelihood, "DirichletClassificationLikelihood"
    )


def is_multitask(likelihood: Any) -> bool:
    return is_instance_of(likelihood, "_MultitaskGaussianLikelihoodBase")


def get_task_noise_covariance(likelihood: Any) -> Array:
    """Return the (tasks, tasks) noise covariance at one point."""
    return as_array(
        likelihood._shaped_noise_covar(torch.Size([1, likelihood.num_tasks])).to_dense()
    )


def add_gaussian_noise[GP: Regression](
    gp: GP, snapshot: ModelSnapshot, batch_index: int | None
) -> GP:
    """Return `gp` with the fitted, known and outlier noise of one output.

    Raises:
        TypeError: If the number of fixed variances does not match the number of rows.
    """
    likelihood = snapshot.model.likelihood
    if is_multitask(likelihood):
        variances = get_task_noise_covariance(likelihood).diagonal()
        return replace(gp, fitted_noise=variances[batch_index or 0])
    noise = getattr(likelihood.noise_covar, "base_noise", likelihood.noise_covar)
    if is_instance_of(noise, "FixedGaussianNoise"):
        if noise.noise.shape[-1] not in (1, len(gp.y)):
            raise make_unsupported_error(
                snapshot.model, f"{noise.noise.shape[-1]} fixed variances for {len(gp.y)} rows"
            )
        fitted_noise = 0.0
        if (second_noise := getattr(likelihood, "second_noise_covar", None)) is not None:
            fitted_noise = select_batch(second_noise.noise, batch_index, ndim=1).item()
        gp = replace(
            gp,
            fitted_noise=fitted_noise,
            stated_noise=select_batch(noise.noise, batch_index, ndim=1) * np.ones(len(gp.y)),
            min_stated_noise=settings.min_fixed_noise.value(snapshot.host_dtype),
        )
    elif is_instance_of(noise, "HomoskedasticNoise"):
        gp = replace(gp, fitted_noise=select_batch(noise.noise, batch_index, ndim=1).item())
    else:
        gp = replace(gp, fitted_noise=partial(_evaluate_noise, likelihood, batch_index))
    if snapshot.outlier_rho is None:
        return gp
    outlier_noise = select_batch(snapshot.outlier_rho, batch_index, ndim=1)
    if likelihood.noise_covar.convex_parameterization:
        prior_variances = [
            gp.prior.between(gp.x[:1], gp.x[rows])[1] for rows in split_rows(len(gp.x))
        ]
        outlier_noise *= np.concatenate(prior_variances) + gp.get_base_noise()
    return replace(gp, outlier_noise=outlier_noise)


def add_known_variances[GP: Regression](gp: GP) -> GP:
    """Return `gp` with its known noise in `data.variances`, in the user's units."""
    if gp.stated_noise is None:
        return replace(gp, description={**gp.description, "noise": "fitted"})
    with np.errstate(all="ignore"):
        variances = gp.stated_noise / gp.to_model.slope(gp.data.values) ** 2
    noise = "stated and fitted" if gp.get_fitted_noise(gp.x[:1]).any() else "stated"
    description = {**gp.description, "noise": noise}
    return replace(gp, data=replace(gp.data, variances=variances), description=description)


@no_grad_on_cpu()
def _evaluate_noise(likelihood: Any, batch_index: int | None, x: Array) -> Array:
    covariance = likelihood._shaped_noise_covar(torch.Size([len(x)]), [torch.tensor(x)])
    return select_batch(covariance.diagonal(dim1=-1, dim2=-2), batch_index, ndim=1)


def identify_discrete(likelihood: Any) -> Discrete | None:
    """Return the equivalent Bernoulli or Poisson likelihood, or None if there is none.

    Users often write their own class, so this compares densities rather than types.
    """
    latents = np.linspace(-2, 2, 5)
    try:
        distribution: Any = likelihood.forward(torch.tensor(latents))
    except RuntimeError, ValueError, TypeError, IndexError:  # It takes several latents.
        return None
    if not isinstance(distribution, torch.distributions.Bernoulli | torch.distributions.Poisson):
        return None
    ones = np.ones_like(latents)
    log_density = as_array(distribution.log_prob(torch.tensor(ones)))  # type: ignore[no-untyped-call]
    for candidate in _DISCRETE_LIKELIHOODS:
        if np.allclose(candidate.log_density(ones, latents), log_density, atol=_LOG_DENSITY_ATOL):
            return candidate
    return None
