"""Scores candidates in the current model's folds, and tests their gains for significance."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from gpmonitor.comparison.candidates import ModelConfig
from gpmonitor.comparison.toolkit import Toolkit
from gpmonitor.evaluation.cross_validation import CrossValidation, Fold
from gpmonitor.gp.linalg import SingularError
from gpmonitor.gp.map_fitting import SMOOTHNESSES, Kernel
from gpmonitor.gp.posteriors import create_posterior
from gpmonitor.metrics.metric_set import MetricSet
from gpmonitor.metrics.replicates import get_replicate_groups
from gpmonitor.surrogate import Ensemble, Exact, Surrogate
from gpmonitor.transforms import OutcomeMap
from gpmonitor.utils.arrays import Array, Indices
from gpmonitor.utils.progress import track_progress
from gpmonitor.utils.threads import limit_blas_threads

# A gain minus one standard error must reach the first per observation, and one of the next two in
# total. docs/benchmarks.md has the resulting error rates.
MIN_MEAN_GAIN_NATS = 0.05
DECISIVE_GAIN_NATS = 15.0
SUGGESTIVE_GAIN_NATS = 2.0
# With few observations, a well-specified model sometimes fits one fold badly, and then any other
# model appears better. A suggestive gain therefore also needs a higher marginal likelihood.
MIN_LIKELIHOOD_GAIN_NATS = 1.0
# The standard errors by which a gain must exceed zero, either unmodified or winsorized.
MIN_Z_SCORE = 2.0
MIN_WINSORIZED_Z_SCORE = 3.0
_WINSORIZING_QUANTILE = 0.9
_DEFAULT_KERNEL = Kernel(2.5)


@dataclass(frozen=True)
class Difference:
    """One model's log density minus another's, for each held-out observation."""

    values: Array
    groups: Indices  # Replicates share a group, and count as one independent sample.

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def se(self) -> float:
        """The cluster-robust standard error of `mean`."""
        count = len(set(self.groups))
        sums = np.bincount(self.groups, self.values - self.mean)
        return math.sqrt(sums @ sums * count / (count - 1)) / len(self.values)

    @property
    def is_significant(self) -> bool:
        return self.mean >= MIN_Z_SCORE * self.se

    def winsorize(self) -> Difference:
        """Cap the largest tenth of the gains.

        One huge error of the current model inflates the standard error as much as the mean, and
        would hide a consistent gain. The cap can only lower the mean.
        """
        return replace(
            self, values=np.minimum(self.values, np.quantile(self.values, _WINSORIZING_QUANTILE))
        )

    @property
    def lower_bound(self) -> float:
        """The total minus one standard error, which cancels the effect of a single outlier.

        It is 0 for a gain that is not significant.
        """
        capped = self.winsorize()
        if not self.is_significant and capped.mean < MIN_WINSORIZED_Z_SCORE * capped.se:
            return 0.0
        mean_lower_bound = self.mean - self.se
        return (
            mean_lower_bound * len(set(self.groups))
            if mean_lower_bound >= MIN_MEAN_GAIN_NATS
            else 0.0
        )


@dataclass(frozen=True)
class Ranking:
    toolkit: Toolkit
    nlpd: float  # of the current model
    gains: dict[ModelConfig, Difference]  # over it, the largest first

    def get_significant(self) -> list[ModelConfig]:
        """Return the candidates that are significantly better than the current model."""
        toolkit = self.toolkit
        current = _compute_log_marginal_likelihood(self.toolkit.gp)

        def is_confirmed(config: ModelConfig) -> bool:
            return (
                _compute_log_marginal_likelihood(toolkit.fit_candidate(toolkit.gp, config))
                - current
                >= MIN_LIKELIHOOD_GAIN_NATS
            )

        return [
            config
            for config, gain in self.gains.items()
            if gain.lower_bound >= DECISIVE_GAIN_NATS
            or (gain.lower_bound >= SUGGESTIVE_GAIN_NATS and is_confirmed(config))
        ]

    def select_simplest(self, configs: Sequence[ModelConfig]) -> ModelConfig:
        """Return the config with the fewest changes among those within one SE of the best."""
        best = max((self.gains[config] for config in configs), key=lambda gain: gain.mean)
        current = self.toolkit.current()
        shortfalls = {c: replace(best, values=best.values - self.gains[c].values) for c in configs}
        near_best = [
            config for config, shortfall in shortfalls.items() if shortfall.mean <= shortfall.se
        ]
        return min(
            near_best, key=lambda config: (current.count_changes(config), shortfalls[config].mean)
        )


def _compute_log_marginal_likelihood(gp: Surrogate) -> float:
    """Return the log marginal likelihood of this outcome alone, or NaN."""
    metric_set = MetricSet()
    if isinstance(gp, Exact | Ensemble):
        with suppress(SingularError), np.errstate(all="ignore"):
            create_posterior(gp, {}).compute_metrics(metric_set)
    return metric_set.metrics.get("log_marginal_likelihood", math.nan)


def rank_candidates(toolkit: Toolkit, validation: CrossValidation) -> Ranking:
    """Score each transform and noise model, then each kernel with the best and current ones."""
    data = validation.data
    baseline = validation.scored.log_density
    is_scored = np.isfinite(baseline)
    groups = get_replicate_groups(data)[is_scored]
    gains: dict[ModelConfig, Difference] = {}

    def score_candidates(configs: Sequence[ModelConfig], label: str) -> None:
        for config in track_progress(configs, f"Comparing {label} for {data.outcome.name}"):
            with suppress(SingularError), np.errstate(all="ignore"):
                values = (_compute_log_densities(toolkit, validation, config) - baseline)[is_scored]
                if np.isfinite(values).all():
                    gains[config] = Difference(values, groups)

    transform_candidates = [
        ModelConfig(_DEFAULT_KERNEL, t, noise)
        for t in toolkit.transforms()
        for noise in toolkit.noises()
    ]
    score_candidates(transform_candidates, "transforms")
    current = toolkit.current()
    bases = [
        c
        for c in transform_candidates
        if (c.transform, c.noise) == (current.transform, current.noise)
    ]
    bases += sorted(gains, key=lambda config: gains[config].mean)[-1:]
    sharing = (False, True) if len(data.parameters) > 1 else (False,)
    kernels = [Kernel(smoothness, shared) for smoothness in SMOOTHNESSES for shared in sharing]
    kernel_candidates = dict.fromkeys(
        replace(base, kernel=kernel) for base in bases for kernel in kernels
    )
    score_candidates(
        [config for config in kernel_candidates if config not in transform_candidates], "kernels"
    )
    ordered = sorted(gains.items(), key=lambda item: -item[1].mean)
    return Ranking(toolkit, -float(baseline[is_scored].mean()), dict(ordered))


def _compute_log_densities(
    toolkit: Toolkit, validation: CrossValidation, config: ModelConfig
) -> Array:
    densities = np.full(len(validation.data.values), np.nan)
    with limit_blas_threads():
        for fold in validation.folds:
            densities[fold.rows] = _compute_fold_log_densities(toolkit, validation, fold, config)
    return densities


def _compute_fold_log_densities(
    toolkit: Toolkit, validation: CrossValidation, fold: Fold, config: ModelConfig
) -> Array:
    """Return densities in the user's units. Scoring in model space skips the CRPS quadrature."""
    gp = toolkit.fit_candidate(fold.gp, config)
    data = validation.data
    values = data.values[fold.rows]
    slope = gp.to_model.slope(values)
    variances = None if data.variances is None else data.variances[fold.rows] * slope**2
    prediction = replace(create_posterior(gp, {}).predict(fold.inputs), to_model=OutcomeMap())
    in_model_space = prediction.score_observations(
        gp.to_model.forward(values), variances
    ).log_density
    return np.asarray(in_model_space + np.log(np.abs(slope)))
