"""Parses numbers with a decimal point or a decimal comma, and rejects ambiguous ones."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gpmonitor.adapter import Array
from gpmonitor_adapters.tables.table import Cell, Column, normalize_name

MISSING_MARKERS = {
    *("", "nan", "na", "n/a", "n.a.", "#n/a", "<na>", "null", "none", "-", "\u2013", "\u2014"),
    *("nat", "pending", "planned", "tbd", "todo"),
}
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # By decimal mark.
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(inf(inity)?|(([1-9]\d{{0,2}}([{separator} ']\d{{3}})+|\d+)([{mark}]\d*)?"
        rf"|[{mark}]\d+)(e[+-]?\d+)?)",
        re.ASCII | re.IGNORECASE,
    )
    for mark, separator in _THOUSANDS_SEPARATORS.items()
}
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1.234 is 1234 in German.
_UNIT_SUFFIX = re.compile(r"(?<=\d)( ?[%°]\D*| [^\d\s]\S*)$")  # Excludes the "a" of compound 3a.


def is_missing(cell: Cell) -> bool:
    return isinstance(cell, str) and normalize_name(cell) in MISSING_MARKERS


def is_number(cell: Cell) -> bool:
    return not isinstance(cell, str) or bool(_get_valid_marks(_normalize_digits(cell)))


def is_numeric(column: Column) -> bool:
    """Return whether at least half of the non-missing cells are numbers.

    A mistyped number then raises an error instead of making the column categorical.
    """
    cells = [cell for cell in _strip_unit(column.cells) if not is_missing(cell)]
    return not column.is_categorical and 2 * sum(map(is_number, cells)) >= len(cells) > 0


def infer_decimal_mark(columns: Sequence[Column], delimiter: str | None) -> str | None:
    """Return the decimal mark of most unambiguous numbers, or None if it is undetermined."""
    texts = (c for column in columns for c in _strip_unit(column.cells) if isinstance(c, str))
    counts = Counter(marks[0] for text in texts if len(marks := _get_valid_marks(text)) == 1)
    return max(counts, key=counts.__getitem__, default=None if delimiter == ";" else ".")


def parse_numbers(column: Column, mark: str | None, *, is_explicit: bool, remedy: str) -> Array:
    """Return the numbers in `column`, with NaN for missing values.

    Args:
        column: The column to parse.
        mark: The decimal mark, or None if it is undetermined.
        is_explicit: Whether the user specified `mark`.
        remedy: The sentence that ends the error message for a non-numeric cell.

    Raises:
        CellError: If a cell is ambiguous or not a number.
    """
    cells = _strip_unit(column.cells)
    separator = _THOUSANDS_SEPARATORS[mark or "."]
    allows_thousands = is_explicit or any(
        isinstance(cell, str) and separator in cell and _get_valid_marks(cell) == [mark]
        for cell in cells
    )
    numbers = np.full(len(cells), math.nan)
    for row, cell in enumerate(cells):
        if not isinstance(cell, str):
            numbers[row] = cell
            continue
        ambiguous = _AMBIGUOUS_NUMBER.fullmatch(cell)
        if ambiguous and ambiguous[1] != mark and not allows_thousands:
            raise column.make_error(
                row,
                f"{ambiguous[1]!r} can be a decimal mark or a thousands separator. "
                "Set the option decimal.",
            )
        valid_marks = _get_valid_marks(cell)
        if (mark or ".") in valid_marks:
            numbers[row] = float(re.sub(f"[{separator} ']", "", cell).replace(",", "."))
        elif valid_marks:
            raise column.make_error(row, f"the table's decimal mark is {mark!r}. Correct the cell.")
        elif not is_missing(cell):
            raise column.make_error(row, f"expected a number. {remedy}")
    return numbers


def _get_valid_marks(text: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(text)]


def _normalize_digits(text: str) -> str:
    """Convert full-width characters and U+2212 to ASCII. Full NFKC would turn 10² into 102."""
    text = re.sub("[\uff01-\uff5e]+", lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return text.replace("\u2212", "-")


def _strip_unit(cells: Sequence[Cell]) -> list[Cell]:
    """Remove the unit that most cells have, and invalidate the cells that lack it.

    Among percentages, 0.3 can mean 0.3% or 30%.
    """
    cells = [_normalize_digits(cell) if isinstance(cell, str) else cell for cell in cells]
    present = [cell for cell in cells if not is_missing(cell)]
    counts = Counter(match[1] for cell in present if (match := _UNIT_SUFFIX.search(str(cell))))
    unit = max(counts, key=counts.__getitem__, default="")
    if 2 * counts[unit] <= len(present):
        return cells
    return [
        cell if is_missing(cell) else str(cell).removesuffix(unit) if unit in str(cell) else "?"
        for cell in cells
    ]
