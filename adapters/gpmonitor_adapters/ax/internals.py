"""Accessors for Ax's private attributes. Those of the two clients are in `client`."""

from collections.abc import Sequence
from typing import Any


def get_data_rows(experiment: Any) -> Sequence[Any]:
    """Return the experiment's `DataRow`s. Ax's public DataFrame of them is slow to build."""
    return experiment.data._data_rows  # type: ignore[no-any-return]


def get_candidate_metadata(trial: Any, arm: Any) -> Any:
    """Return the metadata that holds the values of a hierarchical arm's inactive parameters."""
    return trial._get_candidate_metadata(arm.name)


def get_node_name(generator_run: Any) -> Any:
    """Return the name of the generation node that produced `generator_run`, or None."""
    return generator_run._generation_node_name


def get_experiment(adapter_or_strategy: Any) -> Any:
    """Return the experiment of an Ax adapter or strategy. An unused strategy has None."""
    return adapter_or_strategy._experiment


def clear_pausing_criteria(node: Any) -> None:
    """Let a generation node produce trials beyond its original budget."""
    node._pausing_criteria = []


def get_fitted_adapter(strategy: Any) -> Any:
    """Return the current node's adapter, or None. `strategy.adapter` could run model selection."""
    return getattr(strategy.current_node._generator_spec_to_gen_from, "_fitted_adapter", None)


def get_botorch_model(adapter: Any) -> Any:
    """Return the adapter's BoTorch model, or None if it has none, as during initialization."""
    surrogate = getattr(getattr(adapter, "generator", None), "_surrogate", None)
    return getattr(surrogate, "_model", None)


def get_training_data(adapter: Any) -> Any:
    """Return the adapter's untransformed `ExperimentData`."""
    return adapter._training_data


def get_progression_parameter(adapter: Any) -> Any:
    """Return the parameter that `MapKeyToFloat` adds to the model, or None."""
    return next(iter(getattr(adapter.transforms.get("MapKeyToFloat"), "_parameter_list", ())), None)


def has_heterogeneous_search_space(adapter: Any) -> bool:
    """Return whether a transfer-learning source has other parameters than the target."""
    return bool(getattr(adapter, "_heterogeneous_search_space", False))


def get_target_task(adapter: Any) -> Any:
    """Return the task feature value of a transfer-learning adapter's target experiment."""
    return adapter._task_value


def set_trial_status(trial: Any, status: Any, reason: str | None) -> None:
    """Change a finished trial's status. Ax's own methods would also reset its completion time."""
    trial._status = status
    trial._status_reason = reason
