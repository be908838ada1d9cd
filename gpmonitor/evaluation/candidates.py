"""Parses and validates the `candidates` argument of `Monitor.review_candidates`."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
lazy from pandas import DataFrame, Series

from gpmonitor.campaign import Parameter
from gpmonitor.utils.arrays import as_array
from gpmonitor.utils.text import check_choices, format_list

Point = Mapping[str, Any]


def parse_candidates(candidates: Any, column_names: Sequence[str] | None) -> list[Point]:
    """Return a dict for each candidate.

    Args:
        candidates: A dict of values or of columns, dicts, a DataFrame, or an array.
        column_names: The parameters of an array's columns. None if the host has no fixed order.

    Raises:
        TypeError: If `candidates` has none of these types.
        ValueError: If its shape is invalid.
    """
    if isinstance(candidates, Series):
        candidates = candidates.to_dict()
    if isinstance(candidates, DataFrame):
        if candidates.columns.has_duplicates:
            raise ValueError(f"candidates repeats a column name: {list(candidates.columns)}.")
        return [{str(k): v for k, v in row.items()} for row in candidates.to_dict("records")]
    if isinstance(candidates, Mapping):
        return _parse_mapping(candidates)
    if isinstance(candidates, list | tuple) and all(isinstance(c, Mapping) for c in candidates):
        return list(candidates)
    if column_names is None:
        raise TypeError(
            "candidates must be a dict, a list of dicts or a DataFrame with the parameters' "
            f"names, not a {type(candidates).__name__}. Only a raw model takes an array."
        )
    return _parse_array(candidates, column_names)


def check_points(
    points: Sequence[Point], parameters: Sequence[Parameter], optional_names: Collection[str]
) -> None:
    """Raise ValueError if a point has an unknown, missing or invalid parameter."""
    names = list(dict.fromkeys([*(p.name for p in parameters), *optional_names]))
    for index, point in enumerate(points):
        label = f"candidate {index}"
        check_choices(label, "parameter", point, names)
        missing = {p.name: None for p in parameters if p.name not in point and p.default is None}
        if missing:
            raise ValueError(f"{label} lacks a value for {format_list(list(missing))}.")
        for parameter in parameters:
            value = point.get(parameter.name, parameter.default)
            if requirement := _find_unmet_requirement(parameter, value):
                raise ValueError(f"{label}: {parameter.name} is {value!r}, not {requirement}.")


def _find_unmet_requirement(parameter: Parameter, value: Any) -> str | None:
    encoded = parameter.encode_value(value)
    if parameter.choices is not None:
        return f"one of the categories {list(parameter.choices)}" if math.isnan(encoded) else None
    if not math.isfinite(encoded):
        return "a finite number"
    return "positive, as its log scale requires" if parameter.log and encoded <= 0 else None


def _parse_mapping(candidates: Mapping[Any, Any]) -> list[Point]:
    values = list(candidates.values())
    if values and all(isinstance(value, Mapping) for value in values):  # from Ax's get_next_trials
        return values
    if not values or not all(isinstance(v, list) or getattr(v, "ndim", 0) == 1 for v in values):
        return [candidates]
    if len(lengths := {len(column) for column in values}) > 1:
        raise ValueError(f"candidates: the columns must have one length, not {sorted(lengths)}.")
    return [dict(zip(candidates, row, strict=True)) for row in zip(*values, strict=True)]


def _parse_array(candidates: Any, names: Sequence[str]) -> list[Point]:
    try:
        if isinstance(candidates, list | tuple):  # its rows may be tensors
            candidates = [as_array(row) for row in candidates]
        array = np.atleast_1d(as_array(candidates))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"candidates must be dicts, a DataFrame or an array of numbers: {error}."
        ) from None
    is_single_column = array.ndim == len(names) == 1
    if array.shape[-1] != len(names) and not is_single_column:
        raise ValueError(
            f"candidates has shape {array.shape}, but needs {len(names)} columns: "
            f"{', '.join(names)}."
        )
    return [dict(zip(names, row, strict=True)) for row in array.reshape(-1, len(names)).tolist()]
