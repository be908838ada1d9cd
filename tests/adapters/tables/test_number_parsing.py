"""Decimal marks and thousands separators."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpmonitor_adapters.tables.number_parsing import parse_numbers
from gpmonitor_adapters.tables.table import Column
from tests.helpers.tables import get_replayed_records, read_table, write_file


@pytest.mark.parametrize(
    ("cell", "other", "options", "expected"),
    [
        ("1.250", "3", {"decimal": ","}, 1250),
        ("1.250", "3", {"decimal": "."}, 1.25),
        ("1.250", "0.5", {}, 1.25),
        ("1,250", "0,5", {}, 1.25),
        ("1.250", "2.000,5", {}, 1250),
        ("1\u00a0250,5", "3", {}, 1250.5),
        ("\u22121,5E-2", "3", {}, -0.015),
    ],
)
def test_decimal_mark_is_inferred_from_other_cells(cell, other, options, expected):
    past = read_table(write_file(f"x;yield\n{cell};1\n{other};2\n"), **options)
    assert get_replayed_records(past)[0]["x"] == expected


@given(
    st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=6),
    st.sampled_from(["", ".3f", ",.3f", ",.0f", ".2e"]),
    st.sampled_from(".,"),
)
def test_formatted_numbers_round_trip_with_explicit_mark(values, format_spec, mark):
    texts = [format(value, format_spec) for value in values]
    cells = [text.translate(str.maketrans(".,", ",.")) if mark == "," else text for text in texts]
    parsed = parse_numbers(Column("x", cells, cells), mark, is_explicit=True, remedy="")
    assert parsed.tolist() == [float(text.replace(",", "")) for text in texts]
