"""Locates and reads the table in a text file, a workbook or a DataFrame."""

import csv
import io
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

lazy from bs4 import UnicodeDammit
lazy from openpyxl import load_workbook
lazy from openpyxl.utils.exceptions import InvalidFileException
lazy from pandas import DataFrame

from gpmonitor.adapter import format_unknown_choice
from gpmonitor_adapters.tables.table import (
    MAX_COLUMNS,
    MAX_ROWS,
    Cell,
    Column,
    Table,
    check_table_size,
    format_cell,
    normalize_name,
    to_cell,
)

MAX_MEGABYTES = 20  # Applies to a workbook both compressed and uncompressed.
HEADER_SEARCH_ROWS = 100  # Empty rows are not counted.


class _Row(NamedTuple):
    location: str
    cells: list[Cell]  # Without trailing empty cells.


def read_frame(frame: DataFrame) -> Table:
    """Convert `frame` to a table, dropping its empty rows."""
    check_table_size(*frame.shape)
    frame = frame.dropna(how="all")
    locations = [f"index {label}" for label in frame.index]
    columns = [
        Column(
            format_cell(to_cell(name[0] if isinstance(name, tuple) else name)),
            [to_cell(value) for value in series.astype(object).where(series.notna(), None)],
            locations,
            is_categorical=series.dtype == "category",
        )
        for name, series in frame.items()
    ]
    return Table("table", columns)


def read_file(path: Path, outcome_names: Sequence[str], sheet: str | None) -> Table:
    """Read a text file or workbook. The header is the row that contains one of `outcome_names`."""
    _check_file_size(path, path.stat().st_size)
    if zipfile.is_zipfile(path):
        return Table(path.stem, _read_workbook(path, outcome_names, sheet))
    if sheet is not None:
        raise ValueError(f"sheet={sheet!r} was given, but {path.name} is not an Excel workbook.")
    # Excel on Windows writes both encodings, and UTF-16 with a byte-order mark.
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text[:20]:
        raise ValueError(f"{path.name} has an unsupported format. Save it as CSV or .xlsx.")
    delimiter = max("\t;,|", key=lambda candidate: _score_delimiter(text, candidate, outcome_names))
    columns = _build_columns(_read_text_rows(text, delimiter), outcome_names)
    return Table(path.stem, columns, delimiter)


def _check_file_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_MEGABYTES * 1e6:
        raise ValueError(
            f"{path.name} contains {byte_count / 1e6:,.1f} MB; the limit is {MAX_MEGABYTES} MB."
        )


def _read_text_rows(text: str, delimiter: str, *, strict: bool = True) -> Iterator[_Row]:
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line_number = 1
    try:
        for values in reader:
            if cells := _convert_cells(values):
                yield _Row(f"line {line_number}", cells)
            line_number = reader.line_num + 1
    except csv.Error as error:  # An unclosed quote would merge all later rows into one cell.
        raise ValueError(f"Cannot parse line {line_number} ({error}). Check its quotes.") from None


def _convert_cells(values: Iterable[Any]) -> list[Cell]:
    cells = [to_cell(value) for value in values]
    while cells and cells[-1] == "":
        cells.pop()
    return cells


def _score_delimiter(text: str, delimiter: str, outcome_names: Sequence[str]) -> tuple[int, ...]:
    """Return a score that is highest for the file's delimiter. `csv.Sniffer` fails on title rows.

    It is the number of rows that are as wide as a header with an outcome, and that width. Ties are
    broken by the number of rows that `delimiter` splits, and of those with the most common width.
    """
    rows = islice(_read_text_rows(text[:100_000], delimiter, strict=False), 2 * HEADER_SEARCH_ROWS)
    split_rows = [row for row in rows if len(row.cells) > 1]
    widths = [len(row.cells) for row in split_rows]
    headers = _find_header_rows(split_rows, outcome_names)
    header_score = max(((widths[i:].count(widths[i]), widths[i]) for i in headers), default=(0, 0))
    return *header_score, len(widths), max(Counter(widths).values(), default=0)


def _read_workbook(path: Path, outcome_names: Sequence[str], sheet: str | None) -> list[Column]:
    try:
        with zipfile.ZipFile(path) as archive:
            _check_file_size(path, sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # They concern styles, which are not read.
            path.open("rb") as file,
            closing(load_workbook(file, read_only=True, data_only=True)) as workbook,
        ):
            sheets = {worksheet.title: worksheet for worksheet in workbook.worksheets}
            if sheet is not None and sheet not in sheets:
                raise ValueError(format_unknown_choice("sheet", sheet, sheets))
            titles = [sheet] if sheet else list(sheets)
            matches = [
                title
                for title in titles
                if _find_header_rows(_read_sheet_rows(sheets[title]), outcome_names)
            ]
            if len(matches) > 1:
                raise ValueError(
                    f"Several sheets of {path.name} contain the result columns: "
                    f"{', '.join(matches)}. Select one with the option sheet."
                )
            return _build_columns(_read_sheet_rows(sheets[(matches or titles)[0]]), outcome_names)
    except (KeyError, OSError, SyntaxError, InvalidFileException, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path.name} is not a valid Excel workbook ({error}). Save it as CSV or .xlsx."
        ) from None


def _read_sheet_rows(sheet: Any) -> Iterator[_Row]:
    sheet.reset_dimensions()  # Some writers declare too few rows, and others the maximum.
    for row_number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if cells := _convert_cells(values[: MAX_COLUMNS + 1]):
            yield _Row(f"row {row_number}", cells)


def _find_header_rows(rows: Iterable[_Row], outcome_names: Sequence[str]) -> list[int]:
    expected_names = set(map(normalize_name, outcome_names)) - {""}
    return [
        index
        for index, row in enumerate(islice(rows, HEADER_SEARCH_ROWS))
        if expected_names.intersection(map(normalize_name, row.cells))
    ]


def _build_columns(rows: Iterator[_Row], outcome_names: Sequence[str]) -> list[Column]:
    first_rows = list(islice(rows, HEADER_SEARCH_ROWS))
    if not first_rows:
        raise ValueError("The file is empty.")
    candidates = _find_header_rows(first_rows, outcome_names)
    header_index = max(
        candidates or range(len(first_rows)), key=lambda i: _count_text_cells(first_rows[i])
    )
    header = first_rows[header_index].cells
    body = list(islice(chain(first_rows[header_index + 1 :], rows), MAX_ROWS + 1))
    check_table_size(len(body), len(header))
    wide_row = next((row for row in body if len(row.cells) > len(header)), None)
    if candidates and wide_row:
        raise ValueError(
            f"The header has {len(header)} columns, but {wide_row.location} has "
            f"{len(wide_row.cells)}. Name every column, and quote values that contain the "
            "delimiter."
        )
    locations = [row.location for row in body]
    return [
        Column(
            format_cell(name), [cells[i] if i < len(cells) else "" for _, cells in body], locations
        )
        for i, name in enumerate(header)
    ]


def _count_text_cells(row: _Row) -> int:
    return sum(any(map(str.isalpha, format_cell(cell))) for cell in row.cells)
