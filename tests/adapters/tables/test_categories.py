"""Letter case in category labels."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers.tables import (
    read_table,
    write_file,
    write_table,
)


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("solvent", ["thf", "THF", "THF", "Thf", "DMF"], ("DMF", "THF")),
        ("base", ["NaOH", "NaOH", "NAOH", "naoh", "KOH"], ("KOH", "NaOH")),
        ("base", ["Cs2CO3", "Cs2CO3", "cs2co3", "CS2CO3", "KOH"], ("Cs2CO3", "KOH")),
        ("stirred", ["No", "No", "NO", "yes"], ("No", "yes")),
        ("additive", ["Co", "CO", "None", "none", "none"], ("CO", "Co", "none")),
        ("solvent", ["C1CCCCC1", "c1ccccc1", "CCO"], ("C1CCCCC1", "CCO", "c1ccccc1")),
        ("SMILES", ["[nH]", "[NH]"], ("[NH]", "[nH]")),
    ],
)
def test_case_is_merged_unless_significant(name, labels, expected, file_format):
    table = pd.DataFrame({name: 2 * labels, "yield": np.arange(2 * len(labels))})
    (parameter,) = read_table(write_table(table, file_format)).campaign.parameters
    assert parameter.choices == expected


def test_declared_categorical_numbers_are_labels():
    past = read_table(write_file("site,yield\n1,2\n2,3\n1,5\n"), categorical="site")
    assert past.campaign.parameters[0].choices == ("1", "2")
