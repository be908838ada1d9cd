"""The hold-out set that a user passes as `test=(X, y)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpmonitor.campaign import Observations, Parameter
from gpmonitor.likelihoods import Bernoulli, Discrete, Poisson
from gpmonitor.utils.arrays import Array, Indices, as_array
from gpmonitor.utils.text import check_choices

Table = dict[str, list[Any]] | Array  # columns by name, or by position
_DISCRETE: dict[str, Discrete] = {"label": Bernoulli(), "count": Poisson()}


class HoldoutSet:
    """Parses `test`. It raises TypeError or ValueError, naming the invalid part."""

    def __init__(self, test: Any) -> None:
        if not isinstance(test, tuple | list) or len(test) != 2:
            raise TypeError(f"test must be a pair (X, y), not a {type(test).__name__}.")
        self._inputs = _parse_table("X", test[0])
        self._values = _parse_table("y", test[1])
        self._series_name = getattr(test[1], "name", None)
        row_count = _count_rows("X", self._inputs)
        value_count = _count_rows("y", self._values)
        self._pairs = _as_pairs(self._values, row_count)
        self._has_count_mismatch = row_count != value_count or not row_count
        self._count_error_message = (
            f"test: X has {row_count} rows and y has {value_count}. Give one y for each X."
        )
        if self._has_count_mismatch and self._pairs is None:
            raise ValueError(self._count_error_message)

    @property
    def may_be_comparisons(self) -> bool:
        return self._pairs is not None

    def get_rows(self, data: Observations, outcomes: Sequence[str]) -> tuple[Array, Array]:
        """Return the points and values of one outcome. Raises KeyError if the set lacks it."""
        inputs = self.get_inputs(data.parameters)
        if data.kind == "preference":
            if self._pairs is None:
                raise ValueError(
                    "test: for a preference model, y must have shape (comparisons, 2) and hold "
                    "rows of X: the winner, then the loser."
                )
            return np.hstack(list(inputs[self._pairs.T])), np.ones(len(self._pairs))
        values = self.get_values(outcomes)[data.outcome.name]
        if likelihood := _DISCRETE.get(data.kind):
            invalid = values[~likelihood.is_in_support(values) & ~np.isnan(values)]
            if len(invalid):
                raise ValueError(f"test: y must hold {likelihood.results}, not {invalid[0]:g}.")
        return inputs, values

    def require_names(self, library: str) -> None:
        """Raise ValueError unless the columns have names, as a host requires."""
        if not isinstance(self._inputs, dict):
            raise ValueError(
                f"test: X is a bare array, and {library} does not fix an order of columns. Pass a "
                "DataFrame or a dict with a column for each parameter."
            )
        if not isinstance(self._values, dict) and self._values.shape[1] > 1:
            raise ValueError("test: y has several bare columns. Pass a DataFrame or a dict.")

    def get_inputs(self, parameters: Sequence[Parameter]) -> Array:
        """Return X as an (n, d) array in the order of `parameters`."""
        names = [parameter.name for parameter in parameters if parameter.default is None]
        table = _get_named_columns("X", self._inputs, names)
        row_count = _count_rows("X", table)
        table = {p.name: [p.default] * row_count for p in parameters if p.name not in names} | table
        if missing := [name for name in names if name not in table]:
            raise ValueError(
                f"test: X lacks {', '.join(missing)}. It has {', '.join(table)}, and needs "
                f"{', '.join(names)}."
            )
        inputs = np.array(
            [[p.encode_value(value) for value in table[p.name]] for p in parameters]
        ).T
        if invalid_cells := np.argwhere(~np.isfinite(inputs)).tolist():
            row, column = invalid_cells[0]
            parameter = parameters[column]
            valid = "a finite number" if parameter.choices is None else f"in {parameter.choices}"
            value = table[parameter.name][row]
            raise ValueError(f"test: {parameter.name} is {value!r} in row {row}, not {valid}.")
        return inputs

    def get_values(self, outcomes: Sequence[str]) -> dict[str, Array]:
        """Return the values of the `outcomes` that the set has. NaN means not measured."""
        if self._has_count_mismatch:
            raise ValueError(self._count_error_message)
        is_series = self._series_name in outcomes
        table = _get_named_columns(
            "y", self._values, [str(self._series_name)] if is_series else outcomes
        )
        check_choices("test", "outcome", table, outcomes)
        return {name: _parse_numbers(f"y[{name!r}]", column) for name, column in table.items()}


def _parse_table(argument_name: str, data: Any) -> Table:
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        data = {name: [row.get(name) for row in data] for name in data[0]}
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        try:
            return {str(name): _parse_column(data[name]) for name in list(data)}
        except TypeError:
            raise ValueError(
                f"test: each entry of {argument_name} must be a column of values."
            ) from None
    array = _parse_numbers(argument_name, data)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"test: {argument_name} has shape {array.shape}; it must be (n,) or (n, columns)."
        )
    return array if array.ndim == 2 else array[:, None]


def _as_pairs(table: Table, row_count: int) -> Indices | None:
    """Return `table` as comparisons in the format of PairwiseGP, or None if it is not one."""
    if isinstance(table, dict) or table.shape[1] != 2 or not len(table):
        return None
    return table.astype(np.intp) if np.isin(table, np.arange(row_count)).all() else None


def _parse_column(data: Any) -> list[Any]:
    if hasattr(data, "detach"):
        data = as_array(data)
    if isinstance(data, np.ndarray) and data.shape[1:] == (1,):
        data = data[:, 0]
    column = list(data)
    if any(np.ndim(value) for value in column if not isinstance(value, int | float | str)):
        raise TypeError
    return column


def _parse_numbers(argument_name: str, data: Any) -> Array:
    try:
        return as_array(data)
    except (TypeError, ValueError) as error:
        raise ValueError(f"test: {argument_name} must hold numbers: {error}.") from None


def _count_rows(argument_name: str, table: Table) -> int:
    lengths = (
        {len(column) for column in table.values()} if isinstance(table, dict) else {len(table)}
    )
    if len(lengths) != 1:
        raise ValueError(
            f"test: the columns of {argument_name} must have one length, not {sorted(lengths)}."
        )
    return lengths.pop()


def _get_named_columns(
    argument_name: str, table: Table, names: Sequence[str]
) -> dict[str, list[Any]]:
    if isinstance(table, dict):
        return table
    if table.shape[1] != len(names):
        raise ValueError(
            f"test: {argument_name} has shape {table.shape}, but needs {len(names)} columns: "
            f"{', '.join(names)}."
        )
    return dict(zip(names, table.T.tolist(), strict=True))
