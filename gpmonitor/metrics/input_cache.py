"""Shares what depends only on the inputs among the metrics and rules of all outcomes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any

import numpy as np

from gpmonitor.campaign import Observations, Parameter, scale_to_unit
from gpmonitor.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class _CacheKey:
    """Only the shape is hashed, because comparing the inputs is faster than hashing them."""

    parameters: tuple[Parameter, ...]
    inputs: Array

    def __hash__(self) -> int:
        return hash(self.inputs.shape)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, _CacheKey)
            and self.parameters == other.parameters
            and (self.inputs is other.inputs or np.array_equal(self.inputs, other.inputs))
        )


@lru_cache(maxsize=4)
def _get_results(key: _CacheKey) -> dict[object, Any]:
    return {}


def clear_input_cache() -> None:
    _get_results.cache_clear()


def cache_by_inputs[T](function: Callable[[Observations], T]) -> Callable[[Observations], T]:
    """Cache a function that reads only `parameters` and `inputs`. Do not modify its result."""

    @wraps(function)
    def get_result(data: Observations) -> T:
        results = _get_results(_CacheKey(data.parameters, data.inputs))
        if function not in results:
            results[function] = function(data)
        result: T = results[function]
        return result

    return get_result


@cache_by_inputs
def get_unit_inputs(data: Observations) -> Array:
    """Return the read-only result of `scale_to_unit` for `data.inputs`."""
    x = scale_to_unit(data.parameters, data.inputs)
    x.flags.writeable = False
    return x
