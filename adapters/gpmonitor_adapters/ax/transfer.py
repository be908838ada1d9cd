"""Transfer learning: a multi-task GP that is fitted to other experiments' data too."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gpmonitor.adapter import Array, Mask
from gpmonitor.surrogate import Ensemble, Exact, Prior, Surrogate
from gpmonitor_adapters.ax.internals import get_target_task, has_heterogeneous_search_space


@dataclass(frozen=True)
class _ConditionedPrior:
    """A GP's posterior given the source rows, which is the prior of the target experiment."""

    prior: Prior
    source_x: Array
    factor: tuple[Array, bool]  # Cholesky, of the source rows' covariance with noise
    weights: Array

    def at(self, x: Array) -> tuple[Array, Array]:
        mean, covariance = self.prior.at(x)
        _, _, cross = self.prior.between(self.source_x, x)
        return mean + self.weights @ cross, covariance - cross.T @ cho_solve(self.factor, cross)

    def between(self, x: Array, new: Array) -> tuple[Array, Array, Array]:
        mean, variance, cross = self.prior.between(np.vstack([self.source_x, x]), new)
        source_cross, target_cross = np.split(cross, [len(self.source_x)])
        solved = cho_solve(self.factor, source_cross)
        return (
            mean + self.weights @ source_cross,
            variance - (source_cross * solved).sum(0),
            target_cross - self.prior.between(self.source_x, x)[2].T @ solved,
        )


def check_search_spaces(adapter: Any) -> None:
    """Raise TypeError if a source experiment has other parameters than the target."""
    if has_heterogeneous_search_space(adapter):
        raise TypeError(
            "gpmonitor cannot read transfer learning from an experiment that has other parameters "
            "than this one."
        )


def condition_on_sources(gp: Surrogate, adapter: Any) -> Surrogate:
    """Return the GP of the target experiment's rows, conditioned on any source experiments.

    Raises:
        TypeError: If there are sources and `gp` is neither exact nor an ensemble.
    """
    if not getattr(adapter, "auxiliary_sources", None):
        return gp
    (task_column,) = adapter.generator.search_space_digest.task_features
    is_target = gp.data.inputs[:, task_column] == get_target_task(adapter)
    if isinstance(gp, Exact):
        return _condition_exact_gp(gp, is_target)
    if isinstance(gp, Ensemble):
        members = [_condition_exact_gp(member, is_target) for member in gp.members]
        data = gp.data.select_rows(is_target)
        return replace(gp, data=data, x=gp.x[is_target], y=gp.y[is_target], members=members)
    raise TypeError(f"gpmonitor cannot read transfer learning with a {gp.description['model']}.")


def _condition_exact_gp(gp: Exact, is_target: Mask) -> Exact:
    if is_target.all():
        return gp
    source_x = gp.x[~is_target]
    mean, covariance = gp.prior.at(source_x)
    factor = cho_factor(covariance + np.diag(gp.get_total_noise()[~is_target]))
    weights = cho_solve(factor, gp.y[~is_target] - mean)
    return replace(
        gp,
        data=gp.data.select_rows(is_target),
        x=gp.x[is_target],
        y=gp.y[is_target],
        prior=_ConditionedPrior(gp.prior, source_x, factor, weights),
        stated_noise=None if gp.stated_noise is None else gp.stated_noise[is_target],
    )
