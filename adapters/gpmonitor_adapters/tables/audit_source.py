"""Converts a table to a campaign, with notes on how it was interpreted."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from pandas import DataFrame

from gpmonitor.adapter import Array, Indices, as_list, format_list
from gpmonitor.campaign import Campaign, Outcome, Parameter, PendingTrial, Trial
from gpmonitor.past import Past
from gpmonitor_adapters.tables import leakage, number_parsing, order_columns
from gpmonitor_adapters.tables.categories import parse_categories
from gpmonitor_adapters.tables.column_roles import (
    OPTUNA_PARAMETER_PREFIX,
    ColumnRoles,
    assign_roles,
)
from gpmonitor_adapters.tables.model import MAX_FINAL_FIT_ROWS, fit_table
from gpmonitor_adapters.tables.readers import read_file, read_frame
from gpmonitor_adapters.tables.row_order import RowOrder, determine_row_order
from gpmonitor_adapters.tables.table import Table, format_cell, normalize_name

MIN_LOG_SCALE_RATIO = 1000
_FAILURE_LABEL = re.compile(r"\b(fail(ed|ure)?|pruned|abandoned|aborted|crashed)\b", re.IGNORECASE)


@dataclass(frozen=True)
class _ParsedColumns:
    outcomes: dict[str, Array]
    inputs: dict[str, Array]  # Non-constant inputs only; indices into `labels` if categorical.
    labels: dict[str, list[str]]  # The sorted category labels of each categorical input.
    has_result: NDArray[np.bool_]
    notes: list[str]

    def get_params(self, row: int) -> dict[str, Any]:
        return {
            name: self.labels[name][int(value)] if name in self.labels else value
            for name, value in _get_row_values(self.inputs, row).items()
        }


def open_table(
    source: Path | DataFrame,
    *,
    maximize: Any = (),
    minimize: Any = (),
    inputs: Any = None,
    categorical: Any = (),
    order_by: str | None = None,
    in_order: bool | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> Past:
    """Read a table of trials for an audit.

    Args:
        source: A DataFrame, or the path of a delimited text file or an Excel workbook.
        maximize: The outcome columns to maximize.
        minimize: The outcome columns to minimize.
        inputs: The input columns. By default they are inferred.
        categorical: The numeric columns whose values are category labels.
        order_by: The column that gives the order of measurement. By default it is inferred.
        in_order: Whether the rows are in order of measurement.
        sheet: The worksheet to read.
        decimal: The decimal mark, "." or ",".

    Returns:
        The campaign, the function that fits its GP, and notes on how the table was interpreted.

    Raises:
        ValueError: If an option or the table is invalid or ambiguous.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if order_by is not None and in_order is not None:
        raise ValueError("Specify order_by or in_order, not both.")
    table = _read_table(source, [*as_list(maximize), *as_list(minimize)], sheet)
    outcomes = [Outcome(name, False) for name in table.parse_column_names(maximize)]
    outcomes += [Outcome(name, True) for name in table.parse_column_names(minimize)]
    if not outcomes:
        raise ValueError(
            "Say which column holds the result, with maximize or minimize. The columns are "
            f"{', '.join(column.name for column in table.columns if column.name)}."
        )
    roles = assign_roles(table, [o.name for o in outcomes], inputs, categorical, order_by)
    is_inferred = inputs is None and not any(
        column.name.startswith(OPTUNA_PARAMETER_PREFIX) for column in roles.inputs
    )
    if is_inferred:
        roles = _exclude_sequence_columns(roles)
    parsed = _parse_columns(roles, table.delimiter, decimal, is_inferred=is_inferred)
    order = _order_rows(roles, parsed, in_order, decimal)
    parameters = [_make_parameter(name, parsed, order.finished_rows) for name in parsed.inputs]
    notes = [_describe_inputs(roles, parameters), *roles.notes, *parsed.notes]
    if is_inferred:
        notes += _check_input_values(table, roles, parsed)
    pending = tuple(
        PendingTrial(row, parsed.get_params(row)) for row in order.pending_rows.tolist()
    )
    if pending:
        numbers = format_list(sorted(trial.number for trial in pending))
        notes.append(f"Pending trials, which have no result yet and are not replayed: {numbers}.")
    notes += [f"Trials are counted from 0, which is {roles.outcomes[0].locations[0]}.", order.note]

    now = time.time()
    campaign = Campaign(
        name=table.name,
        started=now,
        # Sorted by name, so that the fit does not depend on the order of the columns.
        parameters=tuple(sorted(parameters, key=lambda p: normalize_name(p.name))),
        outcomes=tuple(outcomes),
        trials=[_make_trial(parsed, i, roles.states[i], now) for i in order.finished_rows.tolist()],
        pending=pending,
    )
    return Past(
        library="table",
        campaign=campaign,
        shadow=fit_table,
        last_fit=partial(fit_table, max_rows=MAX_FINAL_FIT_ROWS),
        notes=notes,
        is_in_order=order.is_chronological,
        numbers_steps=True,
    )


def _read_table(source: Path | DataFrame, objectives: Sequence[Any], sheet: str | None) -> Table:
    if not isinstance(source, Path):
        return read_frame(source)
    names = [part for name in map(str, objectives) for part in (name, *name.split(","))]
    return read_file(source, names, sheet)


def _exclude_sequence_columns(roles: ColumnRoles) -> ColumnRoles:
    """Move batch and round numbers from the inferred inputs to the metadata."""
    columns = [c for c in roles.inputs if order_columns.parse_sequence_column(c, roles.inputs)]
    if len(columns) == len(roles.inputs):
        return roles
    reasons = {column.name: "order of measurement" for column in columns}
    return replace(
        roles,
        inputs=[column for column in roles.inputs if column.name not in reasons],
        metadata=[*roles.metadata, *columns],
        exclusion_reasons=roles.exclusion_reasons | reasons,
    )


def _parse_columns(
    roles: ColumnRoles, delimiter: str | None, decimal: str | None, *, is_inferred: bool
) -> _ParsedColumns:
    numeric = {c.name: c for c in roles.inputs if number_parsing.is_numeric(c)}
    mark = decimal or number_parsing.infer_decimal_mark(
        [*roles.outcomes, *numeric.values()], delimiter
    )
    parse_numbers = partial(number_parsing.parse_numbers, mark=mark, is_explicit=bool(decimal))
    outcomes = {}
    for column in roles.outcomes:
        values = parse_numbers(column, remedy="Correct the cell, or clear it if the trial failed.")
        if (result_count := np.isfinite(values).sum()) < 2:
            raise ValueError(f"A model needs 2 results, and {column.name!r} has {result_count}.")
        outcomes[column.name] = values
    has_result = ~np.isnan(np.stack(list(outcomes.values()))).all(axis=0)
    if is_inferred:  # Before the inputs are parsed, because a result column can have empty cells.
        reasons = leakage.find_results_by_name(roles.inputs, roles.outcomes)
        leakage.check_no_leakage(reasons, roles.inputs)

    alternative = ", or exclude the column with the option inputs." if is_inferred else "."
    inputs = {}
    labels = {}
    notes = []
    for column in roles.inputs:
        if column.name in numeric:
            remedy = f"Correct the cell or declare the column categorical{alternative}"
            values = parse_numbers(column, remedy=remedy)
        else:
            cell_labels, category_notes = parse_categories(column)
            notes += category_notes
            labels[column.name] = sorted(set(cell_labels) - {""})
            codes = {label: float(index) for index, label in enumerate(labels[column.name])}
            values = np.array([codes.get(label, math.nan) for label in cell_labels])
        if (invalid_rows := np.flatnonzero(has_result & ~np.isfinite(values))).size:
            raise column.make_error(
                int(invalid_rows[0]),
                f"a row with a result needs a finite value for each input. Enter one{alternative}",
            )
        if np.ptp(values[has_result]):
            inputs[column.name] = values
    if not inputs:
        remedy = " Set the option inputs." if is_inferred else ""
        raise ValueError(f"No input column remains.{_describe_exclusions(roles, [])}{remedy}")
    return _ParsedColumns(outcomes, inputs, labels, has_result, notes)


def _check_input_values(table: Table, roles: ColumnRoles, parsed: _ParsedColumns) -> list[str]:
    """Reject inferred inputs that behave like results, and return notes on borderline ones."""
    inputs = {name: values[parsed.has_result] for name, values in parsed.inputs.items()}
    outcomes = {name: values[parsed.has_result] for name, values in parsed.outcomes.items()}
    outcome_index = min(map(table.get_column_index, outcomes))
    trailing_names = [name for name in inputs if table.get_column_index(name) > outcome_index]
    reasons = leakage.find_results_by_value(
        inputs,
        outcomes,
        categorical_names=[name for name in inputs if name in parsed.labels],
        trailing_names=trailing_names if len(trailing_names) < len(inputs) else [],
    )
    leakage.check_no_leakage(reasons, roles.inputs)
    if len(inputs) == 1:
        return []
    numeric = {name: values for name, values in inputs.items() if name not in parsed.labels}
    return [
        f"{name} is strongly correlated with {outcome_name}. If it is a result and not an input, "
        "it inflates the model's scores: exclude it with the option inputs."
        for outcome_name, values in outcomes.items()
        for name in leakage.find_correlated_inputs(numeric, values)
    ]


def _order_rows(
    roles: ColumnRoles, parsed: _ParsedColumns, in_order: bool | None, decimal: str | None
) -> RowOrder:
    key = None
    if roles.order_by is not None:
        key = order_columns.parse_order_column(roles.order_by, decimal)
    elif in_order is None:
        key = order_columns.find_order_key(roles.metadata, roles.inputs)
    is_finished = parsed.has_result.copy()
    for row in np.flatnonzero(~is_finished).tolist():
        texts = (format_cell(column.cells[row]) for column in (*roles.metadata, *roles.inputs))
        has_ended = roles.states[row] in ("failed", "pruned")
        is_finished[row] = has_ended or any(map(_FAILURE_LABEL.search, texts))
    columns = parsed.outcomes | parsed.inputs
    return determine_row_order(
        {name: columns[name] for name in sorted(columns, key=normalize_name)},
        parsed.outcomes,
        is_finished,
        key=key,
        counter=order_columns.find_run_counter(roles.metadata) if in_order is None else None,
        in_order=in_order,
    )


def _make_parameter(name: str, parsed: _ParsedColumns, rows: Indices) -> Parameter:
    """Derive a parameter's domain from `rows`, so that pending trials do not affect the fit."""
    values = parsed.inputs[name][rows]
    values = values[np.isfinite(values)]
    if name in parsed.labels:
        choices = tuple(parsed.labels[name][int(index)] for index in np.unique(values))
        return Parameter(name, choices=choices, discrete=True)
    low, median, high = np.percentile(values, [0, 50, 100]).tolist()
    is_log_scale = high >= MIN_LOG_SCALE_RATIO * low > 0 and median < high / 10
    return Parameter(name, low, high, log=is_log_scale, bounded=False)


def _make_trial(parsed: _ParsedColumns, row: int, state: str | None, finish_time: float) -> Trial:
    values = _get_row_values(parsed.outcomes, row)
    return Trial(
        number=row,
        state="complete" if values else "pruned" if state == "pruned" else "failed",
        finished=finish_time,
        params=parsed.get_params(row),
        values=values,
    )


def _get_row_values(columns: Mapping[str, Array], row: int) -> dict[str, float]:
    return {
        name: float(values[row]) for name, values in columns.items() if not math.isnan(values[row])
    }


def _describe_inputs(roles: ColumnRoles, parameters: Sequence[Parameter]) -> str:
    descriptions = ", ".join(map(_describe_parameter, parameters))
    return f"Inputs: {descriptions}.{_describe_exclusions(roles, parameters)}"


def _describe_exclusions(roles: ColumnRoles, parameters: Sequence[Parameter]) -> str:
    names = {parameter.name for parameter in parameters}
    constants = {column.name: "constant" for column in roles.inputs if column.name not in names}
    reasons = roles.exclusion_reasons | constants
    text = ", ".join(f"{name} ({reason})" for name, reason in reasons.items())
    return f" Excluded: {text}." if text else ""


def _describe_parameter(parameter: Parameter) -> str:
    if parameter.choices is not None:
        return f"{parameter.name} ({len(parameter.choices)} categories)"
    return f"{parameter.name} (log scale)" if parameter.log else parameter.name
