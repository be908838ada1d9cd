"""Results among the inferred inputs."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpmonitor_adapters.tables.leakage import AmbiguousRolesError
from gpmonitor_adapters.tables.table import CellError
from tests.helpers.tables import (
    get_input_names,
    make_results_table,
    read_table,
    write_file,
    write_table,
)

TABLE = make_results_table(36)
with_file_formats = pytest.mark.parametrize("file_format", ["csv", "xlsx"])
A, B = np.random.default_rng(1).uniform(60, 100, (2, 36)).round(1)
NOISE = np.random.default_rng(2).normal(size=36)


@with_file_formats
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Conversion (%)": A, "selectivity_pct": B}, {"Conversion (%)", "selectivity_pct"}),
        ({"yield_sd": A / 50}, {"yield_sd"}),
        ({"outcome": np.where(A > 80, "pass", "fail")}, {"outcome"}),
        ({"X": A, "S": B, "yield": (A * B / 100).round(1)}, {"X", "S"}),
        ({"product": A, "standard": B, "yield": (A / B).round(3)}, {"product", "standard"}),
        ({"mass": np.exp(TABLE["yield"] / 50)}, {"mass"}),
        ({"area": TABLE["yield"] + 2 * NOISE}, {"area"}),
        ({"viscosity": TABLE.temp * TABLE.dose + 3 * NOISE}, {"viscosity"}),
    ],
)
def test_possible_results_require_explicit_inputs(columns, expected, file_format):
    path = write_table(TABLE.assign(**columns), file_format)
    with pytest.raises(AmbiguousRolesError) as error:
        read_table(path)
    assert expected <= set(error.value.column_names)
    past = read_table(path, inputs=["temp", *expected])
    assert set(get_input_names(past)) == {"temp", *expected}
    assert not any("option inputs" in note for note in past.notes)


def test_error_does_not_suggest_inputs_that_were_given():
    with pytest.raises(CellError) as error:
        read_table(write_file("x,yield\n1,2\n,3\n5,4\n"), inputs="x")
    assert "option inputs" not in str(error.value)


@pytest.mark.parametrize("seed", range(10))
def test_dominant_inputs_mixtures_and_replicates_are_accepted(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.dirichlet([1, 1, 1], 20).round(3), columns=["a", "b", "c"])
    table = table.assign(loss_weight=rng.random(20), purity=rng.choice([95, 99], 20))
    table = pd.concat([table, table], ignore_index=True)
    table["yield"] = 10 * table.loss_weight + table.a + rng.normal(0, 0.3, 40)
    assert len(get_input_names(read_table(table))) == 5


@pytest.mark.parametrize(
    ("name", "options", "input_count", "trial_count"),
    [
        ("autoam", {"maximize": "Score"}, 4, 100),
        ("crossed_barrel", {"maximize": "toughness"}, 4, 1800),
        ("perovskite", {"maximize": (), "minimize": "Instability index"}, 3, 139),
        ("reizman_suzuki_1", {"maximize": "yld,ton"}, 4, 96),
        ("direct_arylation", {}, 5, 1728),
    ],
)
def test_published_tables_need_no_explicit_inputs(name, options, input_count, trial_count):
    path = Path(os.environ.get("BENCHMARK_DATA", "."), f"{name}.csv")
    if not path.exists():
        pytest.skip("BENCHMARK_DATA does not contain this data set.")
    campaign = read_table(path, **options).campaign
    assert (len(campaign.parameters), len(campaign.trials)) == (input_count, trial_count)
