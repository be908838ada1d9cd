"""Parses a column of dates, and rejects it if its chronological order is ambiguous."""

import re
import warnings
from collections.abc import Mapping
from datetime import UTC, datetime

import numpy as np
lazy from dateutil import parser  # type: ignore[import-untyped]

from gpmonitor.adapter import Array
from gpmonitor_adapters.tables.number_parsing import is_missing
from gpmonitor_adapters.tables.table import Cell, Column, format_cell, split_words

SECONDS_PER_YEAR = 366 * 86_400
MAX_PLAUSIBLE_YEARS = 5  # A field order that implies a longer span is rejected if another fits.

_DEFAULT_DATE = datetime(1904, 1, 1)  # A leap year that marks dates written without a year.
_DATE_WORDS = {"date", "datetime", "timestamp", "day", "datum", "fecha", "when"}
_ISO_REMEDY = "Write dates as 2026-01-31, or set the option in_order instead."
_MONTH = (
    "(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|oct(ober)?|(nov|dec)(ember)?)(?![a-z])"
)
_FULL_DATE = re.compile(
    r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+)?"
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    r"|\d\d?\.?[ -][^\W\d]{3,}\.?[ -]\d{2,4}"
    rf"|(\d+(st|nd|rd|th)?\W*)?{_MONTH}(\W*\d+(st|nd|rd|th)?){{0,2}})"
    r"(,?[ T]\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_COMPACT_DATE = re.compile(
    r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])(?:[T_ -]?(\d{4}|\d{6}))?"
)
_SHORT_COMPACT_DATE = re.compile(r"([0-3]?\d)([0-3]\d)(20\d\d|\d\d)")
_DAY_AND_MONTH = re.compile(r"(0?[1-9]|[12]\d|3[01])[-/.,](0?[1-9]|[12]\d|3[01])\.?")
_FIRST_FIELD = re.compile(r"(?<![\d:])(\d+)[-/.]\d+[-/.]\d+")


def has_date_name(column: Column) -> bool:
    return not _DATE_WORDS.isdisjoint(split_words(column.name))


def is_date_column(column: Column) -> bool:
    """Return whether most cells are dates. Short forms such as 10.01 need a date-like name."""
    texts = _get_date_texts(column, allow_short=has_date_name(column)).values()
    return 2 * sum(bool(_FULL_DATE.fullmatch(text)) for text in texts) > len(texts)


def is_day_and_month(column: Column) -> bool:
    """Return whether every cell is a day and a month, such as 10.01, in one field order."""
    matches = [_match_day_and_month(cell) for cell in column.cells if not is_missing(cell)]
    fields = [(int(match[1]), int(match[2])) for match in matches if match]
    return len(fields) == len(matches) and any(max(f) <= 12 for f in zip(*fields, strict=True))


def parse_dates(column: Column) -> Array:
    """Return the dates in `column` as POSIX timestamps, with NaN for missing values.

    Day-first, month-first and year-first interpretations are each applied to the whole column.

    Raises:
        CellError: If no interpretation fits all cells, or if two give different row orders.
    """
    texts = _get_date_texts(column, allow_short=True)
    rows = list(texts)
    attempts = [_parse_timestamps(texts, field) for field in ("day", "month", "year")]
    valid = [timestamps for timestamps in attempts if not np.isnan(timestamps).any()]
    if not valid:
        invalid = min(map(np.isnan, attempts), key=np.count_nonzero)
        raise column.make_error(
            rows[invalid.argmax()], f"expected a date in the column's format. {_ISO_REMEDY}"
        )
    valid = [t for t in valid if np.ptp(t) < MAX_PLAUSIBLE_YEARS * SECONDS_PER_YEAR] or valid
    timestamps = valid[0]
    for other in valid[1:]:
        if not np.array_equal(np.argsort(other, stable=True), np.argsort(timestamps, stable=True)):
            raise column.make_error(
                rows[(other != timestamps).argmax()],
                "the date is ambiguous, and the row order depends on whether the day or the month "
                f"comes first. {_ISO_REMEDY}",
            )
    # Without years, December and January can be one month or eleven months apart.
    has_no_year = timestamps < _DEFAULT_DATE.replace(tzinfo=UTC).timestamp() + SECONDS_PER_YEAR
    max_gap = np.diff(np.sort(timestamps)).max(initial=0)
    if has_no_year.any() and max_gap > SECONDS_PER_YEAR - np.ptp(timestamps):
        raise column.make_error(
            rows[timestamps.argmin()],
            f"the year is missing, so the row order is ambiguous. {_ISO_REMEDY}",
        )
    result = np.full(len(column.cells), np.nan)
    result[rows] = timestamps
    return result


def _match_day_and_month(cell: Cell) -> re.Match[str] | None:
    # A spreadsheet stores 20.10 as the number 20.1.
    if isinstance(cell, str) and re.fullmatch(r"\d\d?\.1", cell):
        cell = float(cell)
    if not isinstance(cell, str) and cell == round(cell, 2):
        cell = f"{cell:.2f}"
    return _DAY_AND_MONTH.fullmatch(format_cell(cell))


def _get_date_texts(column: Column, *, allow_short: bool) -> dict[int, str]:
    """Return the non-missing cells by row, with separators between all date fields."""
    lacks_year = allow_short and is_day_and_month(column)
    texts = {}
    for row, cell in enumerate(column.cells):
        if is_missing(cell):
            continue
        text = re.sub(r"(\d+)年(\d+)月(\d+)日", r"\1-\2-\3", format_cell(cell).removesuffix(".0"))
        if match := _COMPACT_DATE.fullmatch(text):
            time = ":".join(re.findall(r"\d\d", match[4] or ""))
            text = f"{match[1]}-{match[2]}-{match[3]} {time}".strip()
        elif lacks_year and (match := _match_day_and_month(cell)):
            text = f"{match[1]}/{match[2]}/{_DEFAULT_DATE.year}"
        elif allow_short and (match := _SHORT_COMPACT_DATE.fullmatch(text)):
            text = "/".join(match.groups())
        texts[row] = text
    return texts


def _parse_timestamps(texts: Mapping[int, str], first_field: str) -> Array:
    with warnings.catch_warnings(action="ignore"):  # Unknown time zone names are read as UTC.
        parsed = {text: _parse_timestamp(text, first_field) for text in set(texts.values())}
    return np.array([parsed[text] for text in texts.values()])


def _parse_timestamp(text: str, first_field: str) -> float:
    """Return NaN unless `text` is a date. `first_field` applies to forms such as 01/02/26."""
    match = _FIRST_FIELD.search(text)
    first_number = int(match[1]) if match and len(match[1]) <= 2 else None
    is_ambiguous = first_number is not None
    try:
        date = parser.parse(
            text,
            default=_DEFAULT_DATE,
            dayfirst=is_ambiguous and first_field == "day",
            yearfirst=is_ambiguous and first_field == "year",
        )
        timestamp = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return np.nan
    # dateutil swaps the fields when the requested order is invalid.
    if is_ambiguous and getattr(date, first_field) % 100 != first_number:
        return np.nan
    return float(timestamp)
