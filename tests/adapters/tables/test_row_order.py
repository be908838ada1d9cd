"""Replay order and pending rows."""

import itertools

import numpy as np
import pandas as pd
import pytest

from tests.helpers.tables import (
    get_input_names,
    get_replayed_records,
    make_results_table,
    read_table,
    write_table,
)

TABLE = make_results_table(36)
RECORDS = TABLE.to_dict("records")
with_file_formats = pytest.mark.parametrize("file_format", ["csv", "xlsx"])
BATCHES = np.arange(36) // 4 + 1
DATES = pd.date_range("2026-01-10", periods=10)[BATCHES]


@with_file_formats
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "columns",
    [
        {"batch": BATCHES},
        {"BO Round": BATCHES - 1},
        {"Batch No.": [f"B{batch + 5}" for batch in BATCHES]},
        {"iteration": BATCHES},
        {"day": BATCHES},
        {"RunOrder": np.arange(36)},
        {"measured": DATES.strftime("%Y%m%d").astype(int)},
        {"date": DATES, "round": BATCHES // 2, "expiry": DATES[::-1]},
        {"date": DATES.where(np.arange(36) % 4 == 0), "run": np.arange(36)},
    ],
    ids=", ".join,
)
def test_order_column_is_detected(columns, step, file_format):
    past = read_table(write_table(TABLE.assign(**columns)[::step], file_format))
    assert get_replayed_records(past) == RECORDS
    assert past.is_in_order is True


@pytest.mark.parametrize(
    "values", [np.tile([16, 32, 64], 12), np.repeat([16, 32, 64], 12), np.tile([1, 2, 3], 12)]
)
def test_batch_sizes_and_reagent_lots_remain_inputs(values):
    assert "batch" in get_input_names(read_table(TABLE.assign(batch=values)))


def test_day_of_time_course_remains_an_input():
    table = TABLE.iloc[np.tile(np.arange(6), 6)].assign(day=np.repeat(np.arange(6), 6))
    assert "day" in get_input_names(read_table(table))


def test_run_numbers_restore_assumed_order():
    past = read_table(TABLE.assign(run=np.arange(36)).sort_values("yield"))
    assert (get_replayed_records(past), past.is_in_order) == (RECORDS, None)


def test_in_order_overrides_order_column():
    past = read_table(TABLE.assign(date=DATES[::-1]), in_order=True)
    assert get_replayed_records(past) == RECORDS


def test_sorting_within_batches_does_not_affect_replay():
    table = TABLE.assign(batch=BATCHES)
    first, second = (
        get_replayed_records(read_table(table.sort_values(keys)))
        for keys in (["batch", "yield"], ["temp"])
    )
    assert first == second
    assert [BATCHES[RECORDS.index(record)] for record in first] == BATCHES.tolist()


def test_conflicting_order_columns_raise():
    table = TABLE.assign(prepared=DATES, tested=DATES[::-1]).sort_values("temp")
    with pytest.raises(ValueError, match=r"'prepared', 'tested'.*order_by"):
        read_table(table)


def test_factorial_is_shuffled_but_converged_search_is_not():
    grid = np.array(2 * list(itertools.product(np.linspace(0, 1, 3), np.linspace(0, 1, 15))))
    factorial = pd.DataFrame({"a": grid[:, 0], "b": grid[:, 1], "yield": np.sin(5 * grid).sum(1)})
    converged = make_results_table(200)
    converged.loc[20:, "solvent"] = "oil"
    assert (read_table(factorial).is_in_order, read_table(converged).is_in_order) == (False, None)


@with_file_formats
@pytest.mark.parametrize("marker", [None, "pending"])
def test_trailing_rows_without_results_are_pending(marker, file_format):
    finished = TABLE.copy()
    finished.loc[5, "yield"] = np.nan
    planned = [{"temp": 500.0, "dose": 0.5, "solvent": "THF"}, {"temp": 30.0}]
    table = pd.concat([finished, pd.DataFrame(planned).assign(**{"yield": marker})])
    campaign = read_table(write_table(table, file_format)).campaign
    assert [(trial.number, trial.params) for trial in campaign.pending] == [*enumerate(planned, 36)]
    assert [trial.number for trial in campaign.trials if trial.state == "failed"] == [5]
    assert campaign.parameters == read_table(finished).campaign.parameters


def test_undated_rows_at_top_of_newest_first_table_are_pending():
    table = TABLE.assign(date=DATES)
    table.loc[33:, ["yield", "date"]] = None
    past = read_table(table[::-1])
    assert [trial.number for trial in past.campaign.pending] == [2, 1, 0]
    assert get_replayed_records(past) == RECORDS[:33]


def test_failed_trials_at_end_are_not_pending():
    table = TABLE.copy()
    table.loc[34:, "yield"] = np.nan
    assert not read_table(table.sort_values("yield")).campaign.pending
    table["status"] = 34 * ["done"] + ["FAILED", "planned"]
    assert [trial.number for trial in read_table(table).campaign.pending] == [35]
