"""Reads a generation strategy's model specification, and its initialization budget."""

from typing import Any

from ax.adapter.torch import TorchAdapter
from ax.generation_strategy.transition_criterion import MinTrials

from gpmonitor.adapter import NoGaussianProcessError
from gpmonitor_adapters.ax.internals import clear_pausing_criteria, get_experiment, get_node_name


def get_model_spec(strategy: Any) -> Any:
    """Return the `GeneratorSpec` of the strategy's GP. Fitting the strategy would advance it.

    Raises:
        NoGaussianProcessError: If no node of the strategy fits a GP.
    """
    for node in (strategy.current_node, *strategy.nodes_by_name.values()):
        if specs := _get_model_specs(node):
            return specs[0]
    raise NoGaussianProcessError(
        f"This client's strategy, {strategy.name}, fits no Gaussian process.",
        'Call configure_generation_strategy(method="fast").',
    )


def count_remaining_startup_trials(strategy: Any, result_count: int) -> int | None:
    """Return None if the model is in use, or if the transition to it is not a trial count."""
    node = _find_startup_node(strategy)
    if node is None:
        return None
    required_count = max(
        criterion.threshold + _count_ignored_results(strategy, node, criterion)
        for criterion in _get_model_transitions(strategy, node)
    )
    return max(0, int(required_count) - result_count)


def set_startup_trial_count(strategy: Any, result_count: int) -> bool:
    """Switch to the model after `result_count` results. Return False if that is not possible.

    Only Ax's own thresholds change, so a saved client loads without gpmonitor.
    """
    node = _find_startup_node(strategy)
    if node is None:
        return False
    for criterion in _get_model_transitions(strategy, node):
        criterion.threshold = result_count - _count_ignored_results(strategy, node, criterion)
    clear_pausing_criteria(node)
    return True


def _get_model_specs(node: Any) -> list[Any]:
    specs = node.generator_specs
    return [spec for spec in specs if issubclass(spec.generator_enum.adapter_class, TorchAdapter)]


def _find_startup_node(strategy: Any) -> Any:
    if _get_model_specs(strategy.current_node):
        return None
    for node in strategy.nodes_by_name.values():
        criteria = [] if _get_model_specs(node) else _get_model_transitions(strategy, node)
        if criteria and all(type(criterion) is MinTrials for criterion in criteria):
            return node
    return None


def _get_model_transitions(strategy: Any, node: Any) -> list[Any]:
    """Return the node's transition criteria whose target node has a GP."""
    nodes = strategy.nodes_by_name
    return [c for c in node.transition_criteria if _get_model_specs(nodes[c.transition_to])]


def _count_ignored_results(strategy: Any, node: Any, criterion: Any) -> int:
    """Count the completed trials of other nodes, if `criterion` counts only those of `node`."""
    experiment = get_experiment(strategy)
    if criterion.use_all_trials_in_exp or experiment is None:
        return 0
    completed = (trial for trial in experiment.trials.values() if trial.status.is_completed)
    return sum(all(get_node_name(run) != node.name for run in t.generator_runs) for t in completed)
