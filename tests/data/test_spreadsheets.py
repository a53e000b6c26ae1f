import openpyxl
import pytest

from tfm import UserError
from tfm.data.readers.tables import Table

ROWS = [["text", "label"], ["Good.", "1"], ["Bad.", "0"]]


def workbook(path, sheets, hidden=()):
    """`sheets` holds the cells of each, by their addresses."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for address, value in cells.items():
            sheet[address] = value
    book.active = len(sheets) - 1
    book.save(path)
    return path


def cells(first_line=1, columns="AB"):
    return {f"{c}{n}": x for n, row in enumerate(ROWS, first_line) for c, x in zip(columns, row, strict=True)}


def test_the_first_visible_sheet_with_cells_is_read(tmp_path, capsys):
    sheets = {"lists": {"A1": "old", "B1": "values"}, "empty": {}, "data": cells(3, "CD")}
    assert list(Table(workbook(tmp_path / "a.xlsx", sheets, ["lists"]))) == list(enumerate(ROWS, 3))
    assert not capsys.readouterr().err


def test_a_stray_cell_far_below_costs_one_row(tmp_path):
    table = Table(workbook(tmp_path / "a.xlsx", {"data": cells() | {"B200000": "x"}}))
    assert list(table) == [*enumerate(ROWS, 1), (4, ["", ""]), (200_000, ["", "x"])]


@pytest.mark.parametrize(("column", "row"), [("BZ", 1_048_576), ("XFD", 1_048_576), ("XFD", 900)])
def test_a_sheet_that_a_stray_cell_makes_huge_is_refused_before_it_is_loaded(tmp_path, column, row):
    stray = cells() | {f"{column}{row}": "x"}
    with pytest.raises(UserError, match=f"'data' has only 7 cells, and they reach row {row:,} and column {column};"):
        Table(workbook(tmp_path / "a.xlsx", {"data": stray}))
    assert list(Table(workbook(tmp_path / "b.xlsx", {"data": cells(), "notes": stray}))) == list(enumerate(ROWS, 1))


def test_an_empty_cell_with_a_style_is_not_stray(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", {"data": cells()}))
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "a.xlsx")
    assert list(Table(tmp_path / "a.xlsx")) == list(enumerate(ROWS, 1))
