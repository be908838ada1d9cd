"""Determines which rows of a table are trials, and the role of each column."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from gpmonitor.adapter import format_list
from gpmonitor_adapters.tables.date_parsing import is_date_column
from gpmonitor_adapters.tables.number_parsing import is_missing, is_number, is_numeric
from gpmonitor_adapters.tables.table import Column, Table, format_cell, normalize_name
from gpmonitor_adapters.tables.trial_states import parse_trial_states

MAX_INPUTS = 100
MAX_UNIT_ROWS = 2
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9
MIN_IDENTIFIER_COUNT = 8
MAX_LATIN_HYPERCUBE_ROWS = 30
OPTUNA_PARAMETER_PREFIX = "params_"  # In `study.trials_dataframe()`.

ID_SUFFIX = "(id|no|nr|num|number|name|index|idx)"
_METADATA_NAME = re.compile(
    rf"{ID_SUFFIX}|(trial|run|row|entry|exp|experiment|sample|arm|iter|iteration|rep"
    rf"|replicate){ID_SUFFIX}?|uuid|notes?|comments?|remarks?|(std|standard)order"
)
_INTEGER = re.compile(r"(\d{1,18})([.,]0)?", re.ASCII)
_IDENTIFIER_NAME = re.compile(r"([\W_](?i:id|no\.?|nr\.?|code)|[a-z]I[dD])$")
_SUMMARY_LABELS = {"total", "sum", "mean", "average", "median", "sd", "std", "stdev"}
_IDENTIFIER_REASON = "an index or a label"


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of a table by role, restricted to the rows that are trials."""

    outcomes: list[Column]
    inputs: list[Column]
    order_by: Column | None
    metadata: list[Column]  # Neither an outcome nor an input.
    exclusion_reasons: dict[str, str]  # By name, for the columns that inference excluded.
    notes: list[str]
    states: list[str | None]  # Of each row, as `parse_trial_states` returns them.


def assign_roles(
    table: Table, outcome_names: Sequence[str], inputs: Any, categorical: Any, order_by: str | None
) -> ColumnRoles:
    """Assign the roles that the options of `open_table` specify, and infer the others.

    A column that an option names takes that spelling, so the header's spelling has no effect.
    """
    input_names = table.parse_column_names(inputs)
    names = [*outcome_names, *input_names, *table.parse_column_names(order_by)[:1]]
    indices = [table.get_column_index(name) for name in names]
    for name, index in zip(names, indices, strict=True):
        if indices.count(index) > 1:
            raise ValueError(f"Column {name!r} is named twice. It can have only one role.")
    declared = {table.get_column_index(name) for name in table.parse_column_names(categorical)}
    table, notes = _drop_unit_rows(table)
    if not table.columns[0].cells:
        raise ValueError("The table has a header but no rows.")
    _check_no_summary_row(table.columns[0])

    spellings = dict(zip(indices, names, strict=True))
    columns = [
        replace(c, name=spellings.get(i, c.name), is_categorical=c.is_categorical or i in declared)
        for i, c in enumerate(table.columns)
    ]
    outcome_indices = indices[: len(outcome_names)]
    input_indices = [table.get_column_index(name) for name in input_names]
    reasons = {}
    if inputs is None:
        candidates = {i: column for i, column in enumerate(columns) if i not in indices}
        result_count = sum(cell != "" for cell in columns[indices[0]].cells)
        for index, column in candidates.items():
            reason = _get_exclusion_reason(column, candidates.values(), result_count)
            if reason is None or index in declared:
                input_indices.append(table.get_column_index(column.name))  # Rejects duplicates.
            elif column.name or any(cell != "" for cell in column.cells):
                reasons[column.name or f"column {index + 1}"] = reason
    if len(input_indices) > MAX_INPUTS:
        raise ValueError(f"There are {len(input_indices)} inputs; the limit is {MAX_INPUTS}.")

    # A row with no input and no result is a footnote, or a run number entered in advance.
    used = {*outcome_indices, *input_indices}
    locations = columns[0].locations
    rows = [row for row in range(len(locations)) if any(columns[i].cells[row] != "" for i in used)]
    if skipped := [locations[row] for row in sorted(set(range(len(locations))) - set(rows))]:
        notes.append(f"Skipped {format_list(skipped)}: no input and no result.")
    columns = [column.select_rows(rows) for column in columns]
    metadata = [column for index, column in enumerate(columns) if index not in used]
    states = next(filter(None, map(parse_trial_states, metadata)), None) or [None] * len(rows)
    outcomes, state_notes = _clear_partial_results([columns[i] for i in outcome_indices], states)
    return ColumnRoles(
        outcomes=outcomes,
        inputs=[columns[index] for index in input_indices],
        order_by=None if order_by is None else columns[indices[-1]],
        metadata=metadata,
        exclusion_reasons=reasons,
        notes=notes + state_notes,
        states=states,
    )


def _clear_partial_results(
    outcomes: Sequence[Column], states: Sequence[str | None]
) -> tuple[list[Column], list[str]]:
    """Clear the results of incomplete trials, which are intermediate values. Also return a note."""
    rows = {row for row, state in enumerate(states) if state not in ("complete", None)}
    ignored = [
        outcomes[0].locations[row]
        for row in sorted(rows)
        if not all(is_missing(column.cells[row]) for column in outcomes)
    ]
    cleared = [
        replace(
            column, cells=["" if row in rows else cell for row, cell in enumerate(column.cells)]
        )
        for column in outcomes
    ]
    note = f"Ignored the results of trials that did not complete: {format_list(ignored)}."
    return cleared, [note] if ignored else []


def _drop_unit_rows(table: Table) -> tuple[Table, list[str]]:
    """Return `table` without the rows of units or types below its header, and a note on them."""
    locations: list[str] = []
    while len(locations) < MAX_UNIT_ROWS and _starts_with_unit_row(table.columns):
        locations.append(table.columns[0].locations[0])
        table = table.select_rows(range(1, len(table.columns[0].cells)))
    notes = [f"Skipped {format_list(locations)}: units or types, not a trial."] if locations else []
    return table, notes


def _starts_with_unit_row(columns: Sequence[Column]) -> bool:
    """Distinguish units from a failed trial, which has a number or a recurring category."""
    if not columns or len(columns[0].cells) < 2:
        return False
    return not any(
        is_number(first := column.cells[0])
        or (not is_missing(first) and first in column.cells[2:])
        or (first != "" and is_numeric(replace(column, cells=[first])))
        for column in columns
    )


def _check_no_summary_row(first_column: Column) -> None:
    """Reject a trailing row of statistics, which would otherwise be read as a trial."""
    for row in range(len(first_column.cells))[-3:]:
        cell = first_column.cells[row]
        if (
            normalize_name(cell).rstrip(":") in _SUMMARY_LABELS
            and first_column.cells.count(cell) == 1
        ):
            raise first_column.make_error(row, "the row is a summary, not a trial. Remove it.")


def _get_exclusion_reason(
    column: Column, candidates: Collection[Column], result_count: int
) -> str | None:
    """Return why `column`, one of the input `candidates`, is not an input, or None if it is."""
    if any(other.name.startswith(OPTUNA_PARAMETER_PREFIX) for other in candidates):
        return None if column.name.startswith(OPTUNA_PARAMETER_PREFIX) else "not a parameter"
    if parse_trial_states(column):
        return "trial states"
    texts = [format_cell(cell) for cell in column.cells if cell != ""]
    if not texts:
        return "empty"
    if re.fullmatch(r"(unnamed:\d+|#)?", normalize_name(column.name)):
        return "no name"
    name = re.sub(r"[\W_]", "", normalize_name(column.name))
    if name in ("date", "datetime", "timestamp") or is_date_column(column):
        return "dates"
    distinct_count = len(set(texts))
    is_unique = distinct_count >= MIN_IDENTIFIER_DISTINCT_FRACTION * len(texts)
    has_metadata_name = _METADATA_NAME.fullmatch(name) or (
        is_unique and _IDENTIFIER_NAME.search(column.name)
    )
    # With fractional values, NO is nitric oxide and ID is an inner diameter.
    has_fractions = any(is_number(text) and not _INTEGER.fullmatch(text) for text in texts)
    if has_metadata_name and not has_fractions:
        return _IDENTIFIER_REASON
    if len(candidates) == 1:
        return None
    if 2 * len(texts) < result_count:
        return "mostly empty"
    if is_numeric(column):
        return _IDENTIFIER_REASON if _is_row_counter(texts) else None
    return _IDENTIFIER_REASON if is_unique and distinct_count >= MIN_IDENTIFIER_COUNT else None


def _is_row_counter(texts: Sequence[str]) -> bool:
    """Return whether `texts` are consecutive integers, allowing for a few deleted rows."""
    numbers = [int(match[1]) for text in texts if (match := _INTEGER.fullmatch(text))]
    if len(numbers) < max(4, len(texts)):
        return False
    # A long table may have been re-sorted. In a short one, a permutation may be a design.
    if len(numbers) > MAX_LATIN_HYPERCUBE_ROWS or numbers == sorted(numbers, reverse=True):
        numbers.sort()
    increments = [b - a for a, b in pairwise(numbers)]
    return min(increments) > 0 and increments.count(1) >= 0.8 * len(increments)
