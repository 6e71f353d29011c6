import csv
import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidekin import ReadError
from slidekin.readers.table import read_table

EXPECTED_ROWS = [
    {"file": "007", "organ": "côlon, left", "age": "61"},
    {"file": "b", "organ": "", "age": "5"},
]


def read_cells(path):
    return [row.cells for row in read_table(path, ["file"]).rows]


def write_table(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    "text",
    [
        'file,organ,age\n007,"côlon, left",61\nb,,5\n',
        "\ufeffFile;ORGAN;Age\r\n007;côlon, left;61\r\nb;;5\r\n;;\r\n",
        "sep=;\nfile;organ;age\n007;côlon, left;61\nb;;5",
        "Cases, by organ\n\nfile\torgan\tage\n007\tcôlon, left\t61\n\nb\t\t5\n",
        'Our cases,,,\n,,,\n,file , organ,age\n,007, "côlon, left",61\n,b,,5\n',
        'file,organ,age\r007,"côlon, left",61\rfile,organ,age\rb,,5\r',
    ],
)
def test_csv_dialects_give_the_same_rows(tmp_path, text):
    assert read_cells(write_table(tmp_path, text)) == EXPECTED_ROWS


def test_workbook_cells_are_read_as_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet()
    for row in (["Cases"], [], ["File", "Organ", "Age"], [7, "côlon, left", 61.0], ["b", None, 5]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    workbook.save(tmp_path / "t.xlsx")
    assert read_cells(tmp_path / "t.xlsx") == EXPECTED_ROWS
    sheet["C5"] = datetime.date(2024, 2, 1)
    workbook.save(tmp_path / "t.xlsx")
    assert read_cells(tmp_path / "t.xlsx")[1]["age"] == "2024-02-01"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("file,organ\na,côlon\n".encode("cp1252"), "CSV UTF-8"),
        ("file,organ,Organ\na,b,c\n", "line 1: the column 'organ' appears twice"),
        ("file,organ\na,skin\nb,colon, left\n", "line 3: it has more cells"),
        ('file,organ\na,"skin\nb,colon\n', "line 2: check the quotes"),
    ],
)
def test_ambiguous_table_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(ReadError, match=rf"t\.csv: .*{cause}"):
        read_cells(write_table(tmp_path, text))


def test_decimal_comma_is_accepted_and_thousands_separator_is_refused(tmp_path):
    (row,) = read_table(write_table(tmp_path, "mpp;x;y\n0,499;12.0;1.000\n")).rows
    assert (row.parse_float("mpp"), row.parse_integer("x")) == (0.499, 12)
    with pytest.raises(ReadError, match=r"line 2: y is '1\.000'"):
        row.parse_integer("y")


CELL_STRATEGY = st.text("ab7 ,;\t|\"'\n=<é", max_size=8).map(str.strip)


@given(
    rows=st.lists(st.tuples(CELL_STRATEGY.filter(bool), CELL_STRATEGY), max_size=5),
    separator=st.sampled_from(",;\t"),
)
def test_cells_round_trip_with_every_separator(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("file", "note"), *rows])
    assert read_cells(path) == [{"file": file, "note": note} for file, note in rows]
