"""Converts an Ax optimization config to plain values: outcomes, feasibility and targets."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ax.core.types import ComparisonOp

from gpmonitor.campaign import Outcome

Weights = dict[str, float]  # by metric name


@dataclass(frozen=True)
class _Constraint:
    """A bound on a weighted sum. `bound` is NaN if it is relative to an unmeasured baseline."""

    weights: Weights
    bound: float
    is_upper_bound: bool

    @classmethod
    def from_ax(cls, constraint: Any, baseline: Mapping[str, float]) -> _Constraint:
        weights = _get_weights(constraint)
        bound = constraint.bound
        if constraint.relative:  # `bound` is a percentage
            reference = _compute_weighted_sum(weights, baseline)
            bound = reference + abs(reference) * bound / 100
        if math.isnan(bound):
            bound = math.nan  # one object, so that equal constraints compare equal
        return cls(weights, bound, constraint.op == ComparisonOp.LEQ)

    def is_satisfied(self, values: Mapping[str, float]) -> bool:
        """Return False if a metric is missing."""
        total = _compute_weighted_sum(self.weights, values)
        return total <= self.bound if self.is_upper_bound else total >= self.bound

    def get_interval(self, name: str) -> tuple[float, float] | None:
        """Return the feasible interval of the metric `name`, if only that metric is bounded."""
        if self.weights.keys() != {name} or not self.weights[name] or math.isnan(self.bound):
            return None
        bound = self.bound / self.weights[name]
        is_upper_bound = self.is_upper_bound == (self.weights[name] > 0)
        return (-math.inf, bound) if is_upper_bound else (bound, math.inf)


@dataclass(frozen=True)
class Goals:
    """What an experiment optimizes. Equal instances rank a trial identically."""

    objective_weights: Weights  # maximized; empty until the optimization is configured
    is_scalarized: bool
    constraints: list[_Constraint]
    objective_thresholds: list[_Constraint]
    target_values: dict[str, Any]  # of the fidelity and task parameters

    @classmethod
    def from_experiment(cls, experiment: Any, baseline: Mapping[str, float]) -> Goals:
        """Resolve relative bounds against `baseline`, the status quo's mean of each metric."""
        target_values = {
            name: p.target_value
            for name, p in experiment.search_space.parameters.items()
            if (p.is_fidelity or getattr(p, "is_task", False)) and p.target_value is not None
        }
        config = experiment.optimization_config
        if config is None:
            return cls({}, False, [], [], target_values)
        thresholds = getattr(config, "objective_thresholds", ())
        return cls(
            objective_weights=_get_weights(config.objective),
            is_scalarized=config.objective.is_scalarized_objective,
            constraints=[_Constraint.from_ax(c, baseline) for c in config.outcome_constraints],
            objective_thresholds=[_Constraint.from_ax(t, baseline) for t in thresholds],
            target_values=target_values,
        )

    def make_outcomes(self, metric_names: list[str]) -> tuple[Outcome, ...]:
        """Return the objectives, followed by the other metrics in `metric_names`."""
        if not self.objective_weights:
            return ()
        return tuple(
            map(self._make_outcome, dict.fromkeys([*self.objective_weights, *metric_names]))
        )

    def is_feasible(self, values: Mapping[str, float]) -> bool:
        """Return whether the metric `values` satisfy every outcome constraint."""
        return all(constraint.is_satisfied(values) for constraint in self.constraints)

    def is_at_target(self, params: Mapping[str, Any]) -> bool:
        """Return whether `params` has the target value of every fidelity and task parameter."""
        pairs = ((params.get(name), target) for name, target in self.target_values.items())
        return all(
            math.isclose(value, target) if isinstance(value, float) else value == target
            for value, target in pairs
        )

    def compute_scalarized_objective(self, values: Mapping[str, float]) -> float | None:
        """Return None if the objective is not scalarized, and NaN if a metric is missing."""
        return _compute_weighted_sum(self.objective_weights, values) if self.is_scalarized else None

    def _make_outcome(self, name: str) -> Outcome:
        intervals = [interval for c in self.constraints if (interval := c.get_interval(name))]
        thresholds = [i for t in self.objective_thresholds if (i := t.get_interval(name))]
        return Outcome(
            name,
            minimize=self.objective_weights[name] < 0 if name in self.objective_weights else None,
            lower_bound=max((lower for lower, _ in intervals), default=-math.inf),
            upper_bound=min((upper for _, upper in intervals), default=math.inf),
            reference_value=next((b for i in thresholds for b in i if math.isfinite(b)), None),
        )


def _get_weights(expression: Any) -> Weights:
    terms = zip(expression.metric_names, expression.metric_weights, strict=True)
    return {name: weight for name, (_, weight) in terms}


def _compute_weighted_sum(weights: Weights, values: Mapping[str, float]) -> float:
    return float(sum(weight * values.get(name, math.nan) for name, weight in weights.items()))
