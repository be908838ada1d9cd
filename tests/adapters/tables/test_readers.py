"""File formats and layouts."""

import zipfile

import openpyxl
import pandas as pd
import pytest

from gpmonitor_adapters.tables.table import CellError
from tests.helpers.tables import (
    get_input_names,
    get_replayed_records,
    make_results_table,
    read_table,
    write_file,
)

TABLE = make_results_table()
CLEAN = TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")
HEADER, BODY = CLEAN.split("\n", 1)

EQUIVALENT_FILES = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "decimal commas in quotes": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Excel's Unicode text": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": f"Screen 4, second try\n\nMeasured:;yield\n{GERMAN}",
    "titles with commas": f"Screen 4, second try\nReactor 2, Monday\n{GERMAN}",
    "titles with commas and the outcome": f"Screen 4, yield\nReactor 2, Monday\n{GERMAN}",
    "titles with semicolons": f"Screen 4; yield\nReactor 2; Monday\n{CLEAN}",
    "padded title": f"Yield,,,\n,,,\n{CLEAN}",
    "separator line": f"sep=;\n{GERMAN}",
    "group names": f"Settings,,,Result\n{CLEAN}",
    "units": f"{HEADER}\n°C,mol/L,-,%\n{BODY}",
    "empty rows": CLEAN.replace("\n", "\n,,,\n \n"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "case and spaces": f" temp , dose,solvent ,  YIELD \n{BODY.replace(',', ', ')}",
    "index": TABLE.to_csv(),
    "footnote": f"{TABLE.to_csv()}\nMeasured on reactor 2\n",
    "run numbers entered in advance": TABLE.reindex(range(40)).to_csv(index_label="run"),
    "percent": f"{HEADER}\n{BODY.replace(chr(10), '%' + chr(10))}",
    "other order": TABLE.iloc[:, ::-1].to_csv(index=False),
    "split accent": CLEAN.replace("é", "e\u0301", 1),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_equivalent_files_give_identical_trials(variant):
    past = read_table(write_file(EQUIVALENT_FILES[variant]))
    assert get_replayed_records(past) == TABLE.to_dict("records")
    assert get_input_names(past) == ["dose", "solvent", "temp"]


def test_frame_with_unit_row_matches_file():
    frame = pd.read_csv(write_file(EQUIVALENT_FILES["units"]))
    assert get_replayed_records(read_table(frame)) == TABLE.to_dict("records")
    assert "index 0" in " ".join(read_table(frame).notes)


def test_workbook_sheet_is_selected_by_outcome_name():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"About": ["a screen"]}).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, sheet_name="First", startrow=3, startcol=2, index=False)
    assert get_replayed_records(read_table("book.xlsx")) == TABLE.to_dict("records")
    with pd.ExcelWriter("book.xlsx", mode="a") as book:
        TABLE[:5].to_excel(book, sheet_name="Second")
    with pytest.raises(ValueError, match=r"Several sheets .*: First, Second"):
        read_table("book.xlsx")
    assert len(get_replayed_records(read_table("book.xlsx", sheet="Second"))) == 5
    book = openpyxl.load_workbook("book.xlsx")
    book["First"]["F7"] = "#DIV/0!"
    book.save("book.xlsx")
    with pytest.raises(CellError) as error:
        read_table("book.xlsx", sheet="First")
    assert (error.value.column_name, error.value.location) == ("yield", "row 7")


def test_oversized_file_is_rejected():
    with open(write_file("x,yield\n"), "ab") as file:  # noqa: PTH123
        file.truncate(21_000_000)
    with zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet1.xml", bytes(21_000_000))
    for name in ("results.csv", "book.xlsx"):
        with pytest.raises(ValueError, match=r"21\.0 MB.*20 MB"):
            read_table(name)


@pytest.mark.parametrize(
    ("content", "column_name", "line_number"),
    [
        ("x,yield\n1,2\n2O,3\n5,4\n", "x", 3),
        ("x,yield\n1,2\n\n4,<0.1\n5,4\n", "yield", 4),
        ("x,yield\n10²,2\n4,1\n5,4\n", "x", 2),
        ("x,yield\n1,20%\n4,0.3\n5,40%\n", "yield", 3),
        ("x,yield\n1,2\n,3\n5,4\n", "x", 3),
        ("x,yield\n1,2\ninf,3\n5,4\n", "x", 3),
        ("x;yield\n1.250;2\n3;3\n5;4\n", "x", 2),
        ("x;yield\n1.250;2,5\n3;3\n5;4\n", "x", 2),
        ("x;yield\n1.5;2,5\n3;3,5\n5;4\n", "x", 2),
        ("run,x,yield\na,1,2\nb,3,4\nMean,2,3\n", "run", 4),
    ],
)
def test_invalid_cell_is_located(content, column_name, line_number):
    with pytest.raises(CellError) as error:
        read_table(write_file(content))
    assert (error.value.column_name, error.value.location) == (column_name, f"line {line_number}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,yield\n1,2\n3,5,3\n5,4\n", "line 3 has 3"),
        ('x,yield\n1,2\n"3,3\n5,4\n', "line 3.*quotes"),
        ("x,x,yield\n1,2,3\n4,5,6\n", "1 and 2.*'x'"),
        ("x,yeild\n1,2\n", "'yield'.*'yeild'"),
        ("x,yield\n", "no rows"),
        ("x,yield\n1,2\n3,\n", "'yield' has 1"),
        ("id,yield\n1,2\n2,3\n", "No input.* id "),
        ("", "empty"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "unsupported format"),
        (b"PK\x05\x06" + bytes(18), "Excel workbook"),
        pytest.param("x,yield\n" + "1,2\n" * 5001, "5,000 rows", id="long"),
    ],
)
def test_invalid_file_raises_with_cause(content, cause):
    with pytest.raises(ValueError, match=cause):
        read_table(write_file(content))
