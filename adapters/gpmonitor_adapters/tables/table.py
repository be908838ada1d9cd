"""The cells of a table, before any column is assigned a role."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from gpmonitor.adapter import as_list, format_unknown_choice

MAX_ROWS = 5_000
MAX_COLUMNS = 1_000

Cell = str | float  # An empty cell is "".


class CellError(ValueError):
    """A cell is invalid or ambiguous.

    Attributes:
        column_name: The name of the cell's column.
        location: The cell's row as the source numbers it, such as "line 7".
    """

    column_name: str
    location: str


@dataclass(frozen=True)
class Column:
    name: str
    cells: Sequence[Cell]
    locations: Sequence[str]  # Each cell's row as the source numbers it, such as "line 7".
    is_categorical: bool = False  # Declared categorical, even if the cells are numbers.

    def select_rows(self, rows: Sequence[int]) -> Column:
        return replace(
            self,
            cells=[self.cells[row] for row in rows],
            locations=[self.locations[row] for row in rows],
        )

    def make_error(self, row: int, explanation: str) -> CellError:
        """Return an error that identifies the cell in `row`, followed by `explanation`."""
        cell = self.cells[row]
        content = "is empty" if cell == "" else f"contains {format_cell(cell)!r}"
        error = CellError(f"Column {self.name!r}, {self.locations[row]}, {content}: {explanation}")
        error.column_name = self.name
        error.location = self.locations[row]
        return error


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[Column]
    delimiter: str | None = None  # Set for a text file only.

    def select_rows(self, rows: Sequence[int]) -> Table:
        return replace(self, columns=[column.select_rows(rows) for column in self.columns])

    def parse_column_names(self, option: Any) -> list[str]:
        """Return the names in `option`. "a,b" is two names, unless a column has that name."""
        known_names = {normalize_name(column.name) for column in self.columns}
        names = [format_cell(to_cell(name)) for name in as_list(option)]
        groups = (
            [name] if normalize_name(name) in known_names else name.split(",") for name in names
        )
        return [name.strip() for group in groups for name in group]

    def get_column_index(self, name: str) -> int:
        """Look up `name`, ignoring case and whitespace unless they distinguish two columns."""
        names = [column.name for column in self.columns]
        matches = [i for i, other in enumerate(names) if other == name] or [
            i for i, other in enumerate(names) if normalize_name(other) == normalize_name(name)
        ]
        if not matches:
            raise ValueError(format_unknown_choice("column", name, filter(None, names)))
        if len(matches) > 1:
            positions = " and ".join(str(i + 1) for i in matches)
            raise ValueError(f"Columns {positions} are both named {name!r}. Rename one.")
        return matches[0]


def check_table_size(row_count: int, column_count: int) -> None:
    if row_count > MAX_ROWS:
        raise ValueError(f"The table exceeds the limit of {MAX_ROWS:,} rows.")
    if column_count > MAX_COLUMNS:
        raise ValueError(f"The table exceeds the limit of {MAX_COLUMNS:,} columns.")


def to_cell(value: Any) -> Cell:
    if isinstance(value, Real) and not isinstance(value, bool):
        return "" if math.isnan(value) else float(value)
    return "" if value is None else unicodedata.normalize("NFC", " ".join(str(value).split()))


def format_cell(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def normalize_name(cell: Cell) -> str:
    """Return the text of `cell`, case-folded and without whitespace."""
    return "".join(unicodedata.normalize("NFKC", format_cell(cell)).casefold().split())


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a column name, without digits or a unit in brackets."""
    name = re.sub(r"\(.*?\)|\[.*?\]", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())
