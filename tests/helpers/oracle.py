"""Expected metrics for the models of `model_zoo`, from the host's own code and from brute force."""

from unittest.mock import patch

import gpytorch
import numpy as np
import torch
from botorch.models import KroneckerMultiTaskGP, PairwiseGP
from botorch.models.pairwise_gp import PairwiseLaplaceMarginalLogLikelihood
from gpytorch import likelihoods
from scipy import integrate, special, stats
from sklearn import metrics

from tests.helpers.model_zoo import make_comparisons
from tests.helpers.reference_metrics import compute_scores, predict_left_out, to_numpy


def compute_expected_metrics(case, n):
    """Return each outcome's metrics, with the rows from `n` on held out. Modifies the model."""
    model = case.model
    if isinstance(model, PairwiseGP):
        return [_compute_pairwise_metrics(case, n)]
    if hasattr(model, "models"):
        return [
            _compute_exact_metrics(type(case)(part, case.x, case.y[:, [k]]), n)[0]
            for k, part in enumerate(model.models)
        ]
    return (
        _compute_exact_metrics(case, n)
        if isinstance(model, gpytorch.models.ExactGP)
        else _compute_variational_metrics(case, n)
    )


def _subtract_log_priors(mll, value):
    priors = sum(
        prior.log_prob(get(module)).sum() for _, module, prior, get, _ in mll.named_priors()
    )
    return float((value - priors).detach())


def _score_mixture(prefix, observed, means, sds, weights):
    """Score predictions of shape (members, points)."""
    mean = (weights * means).sum(0)
    sd = np.sqrt((weights * (sds**2 + means**2)).sum(0) - mean**2)
    density = (weights * stats.norm.pdf(observed, means, sds)).sum(0)
    return compute_scores(prefix, observed, mean, sd) | {f"{prefix}_nlpd": -np.log(density).mean()}


def _get_target_scaling(case, n):
    """Return the (rows, outputs) shift and scale from the targets to y, or to log y."""
    transform = getattr(case.model, "outcome_transform", None)
    if transform is None:
        return np.zeros(case.y.shape), np.ones(case.y.shape)
    y = to_numpy(case.y.log() if hasattr(transform, "keys") else case.y)
    strata = to_numpy(case.x[:, 2]) if hasattr(transform, "strata_mapping") else np.zeros(len(y))
    stratum_values = [y[:n][strata[:n] == stratum] for stratum in strata]
    return np.array([p.mean(0) for p in stratum_values]), np.array(
        [p.std(0, ddof=1) for p in stratum_values]
    )


def _compute_exact_metrics(case, n):
    model, outputs = case.model, case.y.shape[1]
    expected = (
        _compute_collapsed_bound(model)
        if hasattr(getattr(model, "similarity", 0), "inducing_points")
        else {}
    )
    model.eval()
    x = model.train_inputs[0]
    prior = model.likelihood(model.forward(x), [x])
    shift, scale = _get_target_scaling(case, n)
    is_log = hasattr(getattr(model, "outcome_transform", None), "keys")
    y = to_numpy(case.y.log() if is_log else case.y)
    if hasattr(prior, "num_tasks"):
        blocks = [
            (
                slice(None),
                to_numpy(prior.mean).reshape(1, -1),
                to_numpy(prior.covariance_matrix)[None],
            )
        ]
    else:
        means = to_numpy(prior.mean).reshape(outputs, -1, n)
        covariances = to_numpy(prior.covariance_matrix).reshape(outputs, -1, n, n)
        blocks = [([k], means[k], covariances[k]) for k in range(outputs)]
    per_output = []
    for columns, means, covariances in blocks:
        values, a, b = (part[:n, columns].ravel() for part in (y, shift, scale))
        size = len(values) // n
        members = [(a + b * m, np.outer(b, b) * c) for m, c in zip(means, covariances, strict=True)]
        log_marginal_likelihood = np.mean(
            [stats.multivariate_normal.logpdf(values, *m) for m in members]
        )
        means, sds = np.swapaxes([predict_left_out(*m, values, size) for m in members], 0, 1)
        weights = np.ones_like(means)
        if getattr(model, "_is_fully_bayesian", False):
            weights /= stats.norm.pdf(values, means, sds)
        weights /= weights.sum(0)
        for k in range(size):
            loo = _score_mixture(
                "loo", values[k::size], *(p[:, k::size] for p in (means, sds, weights))
            )
            per_output.append({"log_marginal_likelihood": log_marginal_likelihood} | loo | expected)
    if is_log:
        posterior = model.likelihood(model(model.transform_inputs(case.x[n:])))
        mean, sd = (
            shift[0] + scale[0] * to_numpy(posterior.mean),
            scale[0] * to_numpy(posterior.stddev),
        )
        return [
            {
                "log_marginal_likelihood": log_marginal_likelihood - y[:n].sum(),
                "loo_nlpd": loo["loo_nlpd"] + y[:n].mean(),
                "loo_r2": metrics.r2_score(case.y[:n], np.exp(means[0])),
                "test_r2": metrics.r2_score(case.y[n:], np.exp(mean)),
                "test_nlpd": -stats.lognorm.logpdf(case.y[n:, 0], sd, scale=np.exp(mean)).mean(),
            }
        ]
    return _add_holdout_scores(per_output, case, n)


def _add_holdout_scores(per_output, case, n):
    model, x = case.model, case.x[n:]
    shift, scale = 0, 1
    if isinstance(model, KroneckerMultiTaskGP):
        # Its `posterior` approximates the variance where the outputs' noises differ.
        posterior = model.likelihood(model(model.transform_inputs(x)))
        shift, scale = (part[0] for part in _get_target_scaling(case, n))
    elif hasattr(model, "posterior"):
        base = getattr(getattr(model.likelihood, "noise_covar", None), "base_noise", None)
        if base is not None:  # a robust model with fixed noise cannot add it by itself
            latent = model.posterior(x)
            variance = latent.variance + base.noise.mean() * case.y[:n].var()
            posterior = torch.distributions.Normal(latent.mean, variance.sqrt())
        else:
            posterior = model.posterior(x, observation_noise=True)
    else:
        posterior = case.options.get("likelihood", getattr(model, "likelihood", 0))(model.eval()(x))
    shape = (-1, len(x), len(per_output))
    means = shift + scale * to_numpy(posterior.mean).reshape(shape)
    sds = scale * to_numpy(posterior.variance).reshape(shape) ** 0.5
    return [
        output_metrics
        | _score_mixture(
            "test", to_numpy(case.y[n:, k]), means[..., k], sds[..., k], 1 / len(means)
        )
        for k, output_metrics in enumerate(per_output)
    ]


def _compute_collapsed_bound(model):
    (x,), y = model.train_inputs, model.train_targets
    mll = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model.train())
    bound = _subtract_log_priors(mll, len(y) * mll(model(x), y))
    covariance = model.similarity.base_kernel(x).to_dense() + model.likelihood.noise * torch.eye(
        len(y)
    )
    log_marginal_likelihood = stats.multivariate_normal.logpdf(
        y, to_numpy(model.trend(x)), to_numpy(covariance)
    )
    return {
        "collapsed_elbo": bound,
        "log_marginal_likelihood": log_marginal_likelihood,
        "collapsed_elbo_gap": log_marginal_likelihood - bound,
    }


def _compute_variational_metrics(case, n):
    gp = getattr(case.model, "model", case.model).train()
    likelihood = case.options.get("likelihood") or case.model.likelihood
    x, y = case.options.get("train") or (*gp.train_inputs, gp.train_targets)
    mll = gpytorch.mlls.VariationalELBO(likelihood, gp, n, combine_terms=False)
    # GPyTorch's own log_normal_cdf is accurate to only three or four digits.
    with patch.object(likelihoods.bernoulli_likelihood, "log_normal_cdf", torch.special.log_ndtr):
        expectation, kl, _ = (n * term.item() for term in mll(gp(x), y))
    expected = {
        "variational_expectation": expectation,
        "kl_divergence": kl,
        "elbo": expectation - kl,
    }
    if isinstance(likelihood, likelihoods.BernoulliLikelihood | likelihoods.PoissonLikelihood):
        return [expected | _compute_discrete_metrics(case, n, gp, likelihood)]
    shift, scale = (part[0] for part in _get_target_scaling(case, n))
    strategy = getattr(
        gp.variational_strategy, "base_variational_strategy", gp.variational_strategy
    )
    z, outputs = strategy.inducing_points, len(scale)
    m = z.shape[-2]
    prior = gp.forward(torch.cat([z.expand(outputs, m, 3), x.expand(outputs, n, 3)], 1))
    noises = to_numpy(likelihood.noise + getattr(likelihood, "task_noises", 0))
    per_output = []
    for k, values in enumerate(to_numpy(case.y[:n]).T):
        mean, full = (
            shift[k] + scale[k] * to_numpy(prior.mean[k, m:]),
            to_numpy(prior.covariance_matrix[k]),
        )
        inner = full[:m, :m] + strategy.jitter_val * np.eye(m)
        low_rank = scale[k] ** 2 * full[m:, :m] @ np.linalg.solve(inner, full[:m, m:])
        exact, noise = scale[k] ** 2 * full[m:, m:], scale[k] ** 2 * noises[k] * np.eye(n)
        residual_variance = np.diag(exact - low_rank)
        predicted, sd = predict_left_out(mean, low_rank + noise, values)
        bound = stats.multivariate_normal.logpdf(values, mean, low_rank + noise)
        bound -= residual_variance.sum() / (2 * noise[0, 0])
        log_marginal_likelihood = stats.multivariate_normal.logpdf(values, mean, exact + noise)
        per_output.append(
            compute_scores("loo", values, predicted, np.sqrt(sd**2 + residual_variance))
            | {"collapsed_elbo": bound, "collapsed_elbo_gap": log_marginal_likelihood - bound}
        )
    for name in ("variational_expectation", "elbo"):
        expected[name] -= n * np.log(scale).sum()
    # GPyTorch gives only the total over the outputs.
    per_output[0] |= {f"sum of {name}": value for name, value in expected.items()}
    return _add_holdout_scores(per_output, case, n)


def _integrate_over_normal(function, mean, sd):
    return integrate.quad(lambda t: function(mean + sd * t) * np.exp(-t * t / 2), -9, 9)[
        0
    ] / np.sqrt(2 * np.pi)


def _compute_discrete_metrics(case, n, gp, likelihood):
    latent, y = gp.eval()(case.x[n:]), to_numpy(case.y[n:, 0])
    if isinstance(likelihood, likelihoods.PoissonLikelihood):
        rows = list(zip(to_numpy(latent.mean), to_numpy(latent.stddev), strict=True))
        mean = [_integrate_over_normal(special.softplus, *row) for row in rows]
        probabilities = [
            _integrate_over_normal(
                lambda f, k=k: special.softplus(f) ** k * special.expit(-f), *row
            )
            for k, row in zip(y, rows, strict=True)
        ] / special.factorial(y)
        return {"test_r2": metrics.r2_score(y, mean), "test_nlpd": -np.log(probabilities).mean()}
    probabilities = to_numpy(likelihood(latent).probs)
    expected = {
        "test_log_loss": metrics.log_loss(y, probabilities),
        "test_brier": metrics.brier_score_loss(y, probabilities),
        "test_accuracy": metrics.accuracy_score(y, probabilities > 0.5),
        "test_auc": metrics.roc_auc_score(y, probabilities),
    }
    strategy = gp.variational_strategy
    if len(strategy.inducing_points) == n:
        w, prior = strategy.variational_distribution.mean, gp.forward(case.x[:n])
        root = torch.linalg.cholesky(prior.covariance_matrix + strategy.jitter_val * torch.eye(n))
        fit = likelihood.forward(prior.mean + root @ w).log_prob(case.y[:n, 0]).sum().item()
        expected["log_posterior_density"] = fit + stats.norm.logpdf(to_numpy(w)).sum()
    return expected


def _compute_pairwise_metrics(case, n):
    model = case.model
    mll = PairwiseLaplaceMarginalLogLikelihood(model.likelihood, model)
    laplace = _subtract_log_priors(mll, mll(model(*model.train_inputs), model.train_targets))
    half_log_determinant = (
        torch.logdet(torch.eye(n) + model.covar @ model.likelihood_hess).item() / 2
    )
    posterior = model.posterior(case.x[make_comparisons(case.y, n)]).distribution
    contrast = np.array([1, -1])
    mean, variance = (
        to_numpy(posterior.mean) @ contrast,
        to_numpy(posterior.covariance_matrix) @ contrast @ contrast,
    )
    link = (
        special.expit
        if hasattr(model.likelihood, "_logit_lim")
        else lambda f: special.ndtr(f / 2**0.5)
    )
    probabilities = np.array(
        [_integrate_over_normal(link, *row) for row in zip(mean, variance**0.5, strict=True)]
    )
    return {
        "log_posterior_density": laplace + half_log_determinant - n / 2 * np.log(2 * np.pi),
        "test_accuracy": np.mean(mean > 0),
        "test_log_loss": -np.log(probabilities).mean(),
        "test_brier": np.mean((1 - probabilities) ** 2),
    }
