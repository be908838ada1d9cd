"""A GP with inducing points. The data are read a batch at a time, so n may be large."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpmonitor.gp import inducing, linalg, quadrature
from gpmonitor.gp.posteriors import base
from gpmonitor.gp.posteriors.exact import ExactPosterior
from gpmonitor.gp.predictive import PredictiveDistribution
from gpmonitor.likelihoods import Gaussian
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.registry import CONDITIONING_METRICS, LOO_METRICS, NOISE_METRICS
from gpmonitor.metrics.scored import ScoredPredictions
from gpmonitor.surrogate import Sparse
from gpmonitor.utils.arrays import Array, Indices

# The exact GP is only a reference, and the user chose a sparse model to avoid its cost.
MAX_ROWS_TO_COMPARE = 5_000
_EXACT_GP_METRICS = ("log_marginal_likelihood", "collapsed_elbo_gap")


class _TrainingFit(NamedTuple):
    """The optimal q at the n training points."""

    error: Array
    latent_variance: Array
    noise: Array
    residual_variance: Array  # The diagonal of K - Q.
    prior_variance: Array


class SparsePosterior:
    def __init__(self, gp: Sparse) -> None:
        base.check_size(len(gp.inducing), copies=4)
        base.check_finite(gp.y)
        self._gp = gp
        self._inducing_mean, covariance = gp.prior.at(gp.inducing)
        jitter = linalg.CholeskyFactor(covariance.copy()).jitter if gp.jitter is None else gp.jitter
        self._root = linalg.compute_cholesky(covariance, jitter)
        if gp.q is None:
            self._q = self._optimal_q
        elif gp.q.whitened:
            self._q = inducing.WhitenedPosterior(gp.q.mean, gp.q.root)
        else:
            self._q = inducing.WhitenedPosterior.from_unwhitened(
                gp.q.mean - self._inducing_mean, gp.q.root, self._root
            )

    def predict(self, inputs: Array) -> PredictiveDistribution:
        gp = self._gp
        x = gp.encode(inputs)
        mean, variance = self._compute_marginals(x)
        variance += gp.get_fitted_noise(x)
        return PredictiveDistribution(
            mean, variance, gp.to_model, gp.get_stated_noise(x), likelihood=gp.likelihood
        )

    def compute_metrics(self, metric_set: MetricSet) -> ScoredPredictions | None:
        gp = self._gp
        metric_set.set_unavailable(CONDITIONING_METRICS, "the model has no n x n kernel matrix")
        if gp.q is not None:
            self._set_elbo_metrics(metric_set)
        if gp.likelihood is not None:
            names = ("log_marginal_likelihood", *LOO_METRICS, *NOISE_METRICS)
            metric_set.set_unavailable(names, "it needs a Gaussian likelihood")
            return None
        left_out = self._predict_left_out(np.arange(len(gp.y)))
        base.set_noise_metrics(
            metric_set, gp, gp.get_base_noise().mean(), self._training_fit.prior_variance.mean()
        )
        metric_set.set_value("collapsed_elbo", self._collapsed[0] + self._jacobian)
        loo = base.set_fit_metrics(
            metric_set, gp, left_out, self._compute_exact_log_marginal_likelihood
        )
        if (exact_density := metric_set.metrics.get("log_marginal_likelihood")) is not None:
            metric_set.set_value(
                "collapsed_elbo_gap", exact_density - self._collapsed[0] - self._jacobian
            )
        elif len(gp.y) > MAX_ROWS_TO_COMPARE:
            metric_set.set_unavailable(
                _EXACT_GP_METRICS,
                f"the exact GP is only compared up to {MAX_ROWS_TO_COMPARE:,} rows",
            )
        else:
            metric_set.set_unavailable(_EXACT_GP_METRICS, "the exact GP has no finite density")
        return loo

    def predict_left_out_groups(self, groups: Indices) -> PredictiveDistribution | None:
        return self._predict_left_out(groups) if self._gp.likelihood is None else None

    def _set_elbo_metrics(self, metric_set: MetricSet) -> None:
        gp, q = self._gp, self._q
        likelihood, y = gp.likelihood or Gaussian(gp.get_total_noise()), self._targets
        mean, variance = self._compute_marginals(gp.x)
        expected = quadrature.compute_expected_log_density(
            y, mean, variance, likelihood, gp.quadrature_order
        )
        expectation = expected.sum() + self._jacobian
        metric_set.set_value("variational_expectation", expectation)
        point_estimate_reason = (
            "q is a point estimate, so its divergence from the prior is infinite"
        )
        metric_set.set_value("kl_divergence", q.compute_kl_divergence(), point_estimate_reason)
        metric_set.set_value("elbo", expectation - q.compute_kl_divergence(), point_estimate_reason)
        if gp.likelihood is None:
            return
        if gp.inducing.shape == gp.x.shape and np.allclose(gp.inducing, gp.x, 1e-6, 1e-9):
            f = self._inducing_mean + self._root @ q.mean
            density = quadrature.compute_log_posterior_density(y, f, q.mean, gp.likelihood)
            metric_set.set_value("log_posterior_density", density)
        else:
            metric_set.set_unavailable(
                ["log_posterior_density"], "the inducing points are not the training points"
            )

    def _predict_left_out(self, groups: Indices) -> PredictiveDistribution:
        """Predict each group with the optimal q for the other groups."""
        gp, fit = self._gp, self._training_fit
        error, variance = inducing.compute_leave_group_out(
            fit.error, fit.latent_variance, fit.noise, groups
        )
        if not gp.corrects_diagonal:
            variance += fit.residual_variance
        return PredictiveDistribution(gp.y - error, variance, gp.to_model)

    @cached_property
    def _training_fit(self) -> _TrainingFit:
        q, batches = self._optimal_q, []
        for prior, y, noise in self._iterate_batches(self._gp.y, self._gp.corrects_diagonal):
            error = y - prior.mean - q.mean @ prior.loadings
            latent_variance = np.square(q.root.T @ prior.loadings).sum(0)
            residual_variance = np.maximum(prior.residual, 0)
            prior_variance = residual_variance + np.square(prior.loadings).sum(0)
            batches.append([error, latent_variance, noise, residual_variance, prior_variance])
        return _TrainingFit(*np.hstack(batches))

    def _compute_exact_log_marginal_likelihood(self, y: Array) -> float | None:
        if len(y) <= MAX_ROWS_TO_COMPARE:
            with suppress(linalg.SingularError):
                posterior = ExactPosterior(self._gp)
                return (
                    None
                    if posterior.factor.jitter
                    else posterior.compute_log_marginal_likelihood(y)
                )
        return None

    @cached_property
    def _targets(self) -> Array:
        """The targets without clipping."""
        return self._gp.to_model.forward(self._gp.data.values)

    @cached_property
    def _jacobian(self) -> float:
        return self._gp.to_model.log_jacobian(self._gp.data.values)

    @cached_property
    def _collapsed(self) -> tuple[float, inducing.WhitenedPosterior]:
        return inducing.compute_collapsed_bound(
            self._iterate_batches(self._targets, corrected=False)
        )

    @cached_property
    def _optimal_q(self) -> inducing.WhitenedPosterior:
        """The q with which a collapsed model predicts."""
        gp = self._gp
        if not gp.corrects_diagonal and np.allclose(self._targets, gp.y, 1e-12, 1e-12):
            return self._collapsed[1]
        return inducing.compute_collapsed_bound(self._iterate_batches(gp.y, gp.corrects_diagonal))[
            1
        ]

    def _iterate_batches(self, y: Array, corrected: bool) -> Iterator[inducing.Batch]:
        noise = self._gp.get_total_noise()
        for rows in base.make_batch_slices(len(y)):
            prior = self._project_prior(self._gp.x[rows])
            extra = np.maximum(prior.residual, 0) if corrected else 0.0
            yield inducing.Batch(prior, y[rows], noise[rows] + extra)

    def _compute_marginals(self, x: Array) -> tuple[Array, Array]:
        mean, variance = base.predict_in_batches(
            lambda part: self._q.compute_marginals(self._project_prior(part)), x
        )
        return mean, variance + (self._gp.q.marginal_jitter if self._gp.q else 0.0)

    def _project_prior(self, x: Array) -> inducing.Projection:
        return inducing.Projection.from_prior(
            *self._gp.prior.between(self._gp.inducing, x), self._root
        )
