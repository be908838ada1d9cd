"""Date formats in the column that gives the order."""

import numpy as np
import pandas as pd
import pytest

from gpmonitor_adapters.tables.table import CellError
from tests.helpers.tables import get_replayed_records, make_results_table, read_table, write_table

TABLE = make_results_table(36)
RECORDS = TABLE.to_dict("records")
with_file_formats = pytest.mark.parametrize("file_format", ["csv", "xlsx"])
DAYS = pd.date_range("2026-01-10", periods=36)


@with_file_formats
@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%y%m%d", "%d%m%Y", "%Y%m%d_%H%M"),
        *("%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%m/%d/%y %I:%M %p", "%d.%m", "%d.%m.", "%m/%d"),
        *("%d-%b-%Y", "%d-%b-%y", "%d-%b", "%B %d, %Y", "%a, %d %b %Y", "%d%b%Y"),
        *("%Y-%m-%dT%H:%M:%S+01:00", "%Y年%m月%d日"),
    ],
)
def test_dates_restore_order_of_sorted_table(date_format, file_format):
    table = TABLE.assign(day=DAYS.strftime(date_format)).sort_values("yield")
    path = write_table(table, file_format)
    for options in ({}, {"order_by": "day"}):
        past = read_table(path, **options)
        assert get_replayed_records(past) == RECORDS
        assert past.is_in_order is True


@with_file_formats
@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS.strftime("%Y%m%d").astype(int),
        DAYS.strftime("%d.%m").astype(float),
        pd.date_range("2026-09-25", periods=36).strftime("%d.%m").astype(float),
        46032.5 + np.arange(36),
        [*DAYS[:20], *DAYS[20:].strftime("%d-%b-%Y")],
    ],
)
def test_typed_date_cells_restore_order(dates, file_format):
    table = TABLE.assign(date=dates).sort_values("temp")
    assert get_replayed_records(read_table(write_table(table, file_format))) == RECORDS


@pytest.mark.parametrize("options", [{}, {"order_by": "date"}])
@pytest.mark.parametrize(
    ("dates", "cause"),
    [
        (["01/02/2026", "02/01/2026", "03/01/2026"], "day or the month"),
        (["10.01", "11.01", "01.02"], "day or the month"),
        (["30.12", "31.12", "02.01"], "year is missing"),
        (["13/01/2026", "01/14/2026", "15/01/2026"], "line 3"),
        (["2026-01-10", "2026-02-31", "2026-03-01"], "line 3"),
        (["2026-01-10", "2026-01-08", "2026-01-12", ""], "line 5"),
    ],
)
def test_ambiguous_or_invalid_dates_raise(dates, cause, options):
    path = write_table(TABLE[: len(dates)].assign(date=dates), "csv")
    with pytest.raises(CellError, match=cause):
        read_table(path, **options)
    assert read_table(path, in_order=True).is_in_order is True


def test_ambiguous_dates_with_one_possible_order_are_accepted():
    table = TABLE[:3].assign(date=["01/02/2026", "02/02/2026", "03/02/2026"]).iloc[[1, 2, 0]]
    assert [trial.number for trial in read_table(table).campaign.trials] == [2, 0, 1]


def test_decimal_order_column_is_not_parsed_as_dates():
    table = TABLE[:3].assign(hours=[1.12, 2.05, 13.01])
    trials = read_table(table, order_by="hours").campaign.trials
    assert [trial.number for trial in trials] == [0, 1, 2]
