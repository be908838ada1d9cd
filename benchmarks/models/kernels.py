"""What other kernels, and other ways to train hyperparameters, gain over BoTorch's default.

python -m benchmarks.models.kernels

The fits are those of `compare`, which tests/comparison holds to BoTorch's own.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.alerts.functions import HELD_OUT
from benchmarks.models.cases import Case, Sample, format_proportion, make_fixed_function
from gpmonitor.comparison.toolkit import (
    MIN_LENGTHSCALE,
    MIN_NOISE_VARIANCE,
    NOISE_PRIOR,
    get_lengthscale_prior,
)
from gpmonitor.gp import linalg
from gpmonitor.gp.distributions import Normal
from gpmonitor.gp.map_fitting import FLAT, FitConfig, Kernel, MapFitter, make_log_normal_prior
from gpmonitor.kernels import Stationary

RBF, SEEDS = Kernel(math.inf), range(100, 120)


def make_default_config(count):
    lengthscale = make_log_normal_prior(*get_lengthscale_prior(count), MIN_LENGTHSCALE)
    return FitConfig(lengthscale, make_log_normal_prior(*NOISE_PRIOR, MIN_NOISE_VARIANCE))


def fit_best_of_three_starts(fitter, fit_config):
    def compute_loss(fit):
        prior, noise = fit
        penalty = fit_config.lengthscale.penalty(prior.lengthscales)[0].sum()
        penalty += fit_config.noise.penalty(np.array(noise))[0]
        return (
            fitter.compute_nll_and_gradient(np.r_[prior.lengthscales, 1, noise, prior.constant])[0]
            + penalty
        )

    default_prior = fit_config.lengthscale
    starts = [
        replace(default_prior, start=default_prior.start * factor) for factor in (1, 0.4, 2.5)
    ]
    return min((fitter.fit(replace(fit_config, lengthscale=s)) for s in starts), key=compute_loss)


def iterate_fits(x, y):
    """The default comes first."""
    d, half = x.shape[1], len(x) // 2
    fitter, fit_config = MapFitter(x, y, RBF), make_default_config(d)
    yield "default", fitter.fit(fit_config)
    for kernel in (Kernel(2.5), Kernel(1.5), Kernel(math.inf, is_shared=True)):
        yield (
            str(kernel),
            MapFitter(x, y, kernel).fit(make_default_config(1 if kernel.is_shared else d)),
        )
    yield "best of three starts", fit_best_of_three_starts(fitter, fit_config)
    flat = (replace(p, penalty=FLAT.penalty) for p in (fit_config.lengthscale, fit_config.noise))
    yield "no priors", fitter.fit(FitConfig(*flat))
    yield "fitted to half the results", MapFitter(x[:half], y[:half], RBF).fit(fit_config)
    start = Stationary(np.full(d, fit_config.lengthscale.start), math.inf)
    yield "not fitted", (start, fit_config.noise.start)


def compute_holdout_density(prior, noise, x, y, test_x, test_y):
    mean, covariance = prior.at(x)
    factor = linalg.CholeskyFactor(covariance + noise * np.eye(len(x)))
    test_mean, variance, cross = prior.between(x, test_x)
    shift, explained = linalg.compute_posterior_update(factor, y - mean, cross)
    return (
        Normal(test_mean + shift, np.sqrt(variance - explained + noise)).log_density(test_y).mean()
    )


def main():
    gains = defaultdict(lambda: defaultdict(list))
    for name, function in HELD_OUT.items():
        if function.kind == "flat":
            continue
        case = Case(
            function.kind,
            function.dim,
            min(10 * function.dim, 60),
            make_fixed_function(function),
            0.05,
        )
        for seed in SEEDS:
            sample = Sample.from_case(name, case, seed)
            y, test_y = (
                (v - sample.y.mean()) / sample.y.std(ddof=1) for v in (sample.y, sample.test[1])
            )
            data = sample.x, y, sample.test[0], test_y
            scores = {
                variant: compute_holdout_density(*fit, *data)
                for variant, fit in iterate_fits(sample.x, y)
            }
            default = scores.pop("default")
            for variant, score in scores.items():
                gains[variant][function.kind].append(score - default)
    print("change | kind | median gain | better by over 0.05 | worse by over 0.05")
    for variant, by_kind in gains.items():
        for kind, values in by_kind.items():
            better, worse = (format_proportion(sign * np.array(values) > 0.05) for sign in (1, -1))
            print(variant, kind, f"{np.median(values):z.2f}", better, worse, sep=" | ")


if __name__ == "__main__":
    main()
