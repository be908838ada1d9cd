"""Inference of inputs and of rows that are not trials."""

import numpy as np

from tests.helpers.tables import (
    get_input_names,
    make_results_table,
    read_table,
    write_file,
)


def test_metadata_columns_are_excluded_and_listed():
    table = make_results_table(40)
    rng = np.random.default_rng(0)
    extra = {
        "entry": 3 * np.arange(40),
        "counter": rng.permutation(40) + 100,
        "Vial ID": rng.permutation(900)[:40],
        "barcode": [f"B{i}" for i in range(40)],
        "day": [f"{1 + i % 3}/2/2024" for i in range(40)],
        "remark": ["cloudy"] + [None] * 39,
        "pressure": 1.0,
    }
    kept = {"catalyst_id": rng.integers(4, size=40), "NO": rng.random(40)}
    past = read_table(table.assign(**extra, **kept))
    assert get_input_names(past) == ["catalyst_id", "dose", "NO", "solvent", "temp"]
    assert all(f"{name} (" in past.notes[0].partition("Excluded")[2] for name in extra)
    assert get_input_names(read_table(table.assign(**extra), inputs="TEMP, entry")) == [
        "entry",
        "TEMP",
    ]


def test_failed_first_trial_is_not_a_unit_row():
    past = read_table(write_file("base,yield\nKOH,n/a\nNaH,3\nKOH,4\nNaH,5\n"))
    assert [trial.state for trial in past.campaign.trials] == ["failed"] + 3 * ["complete"]


def test_input_spanning_decades_has_log_scale():
    table = make_results_table(30)
    past = read_table(table.assign(rate=10 ** (-5 * table.pop("dose"))))
    assert {p.name: p.log for p in past.campaign.parameters if p.log} == {"rate": True}
