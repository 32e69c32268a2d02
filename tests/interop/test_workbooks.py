"""Workbooks that XlsxWriter and openpyxl have made, and ours as openpyxl reads them."""

import datetime as dt
import os
import subprocess
import zipfile

import openpyxl
import xlsxwriter
from delta_tables import query
from test_inputs import loaded, write


def save(path, **sheets):
    """Each sheet's rows start in B1. A pair is a formula and its stored value."""
    with xlsxwriter.Workbook(path, {"default_date_format": "dd.mm.yyyy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for column, cell in enumerate(row, 1):
                    if isinstance(cell, tuple):
                        sheet.write_formula(number, column, cell[0], None, cell[1])
                    else:
                        sheet.write(number, column, cell)
    return path


def test_a_report_loads_without_its_title_and_its_totals(tmp_path):
    day, moment = dt.date(2026, 1, 31), dt.datetime(2026, 1, 31, 10, 30, 15)
    rows = [
        ["Orders"],
        [],
        ["id", "code", "day", "at", "paid", "amount"],
        [1, "007", day, moment, True, ("=19.99*3", 19.99 * 3)],
        [2, "12", None, day, False, ("=0.1+0.2", 0.1 + 0.2)],
        ["Total", None, None, None, None, ("=SUM(G4:G5)", 60.27)],
    ]
    assert loaded(save(tmp_path / "a.xlsx", empty=[], orders=rows), tmp_path / "t") == [
        {"id": 1, "code": "007", "day": day, "at": moment, "paid": True, "amount": 59.97},
        {"id": 2, "code": "12", "day": None, "at": dt.datetime(2026, 1, 31), "paid": False, "amount": 0.3},
    ]


def test_several_sheets_need_a_choice(tmp_path):
    book = save(tmp_path / "a.xlsx", North=[["id"], [1]], South=[["id"], [2]])
    assert "--sheet" in write(book, tmp_path / "t")["error"]["message"]
    assert '"South"' in write(book, tmp_path / "t", "--sheet", "East")["error"]["message"]
    assert loaded(book, tmp_path / "t", "--sheet", "south") == [{"id": 2}]


def test_a_cell_without_a_true_value_is_a_bad_row(tmp_path):
    book = save(tmp_path / "a.xlsx", rows=[["id", "v"], [1, 5], [2, ("=1/0", "#DIV/0!")]])
    assert "line 3: the cell of `v` holds the error #DIV/0!" in write(book, tmp_path / "t")["error"]["message"]
    rejects = ["--on-error", "skip", "--rejects", tmp_path / "rejects.csv"]
    assert loaded(book, tmp_path / "t", *rejects) == [{"id": 1, "v": 5}]
    assert "spreadsheet" in write(save(book, rows=[["id"], [47123456789012345]]), tmp_path / "t")["error"]["message"]
    unsaved = openpyxl.Workbook()
    unsaved.active.append(["id", "v"])
    unsaved.active.append([1, "=A2*2"])
    unsaved.save(book)
    assert "not saved" in write(book, tmp_path / "t")["error"]["message"]


def test_a_workbook_that_unpacks_without_end_is_refused(tmp_path):
    book = save(tmp_path / "a.xlsx", rows=[["id"], [1]])
    with zipfile.ZipFile(book, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", bytes(130 << 20))
    assert "100 times" in write(book, tmp_path / "t")["error"]["message"]


def test_text_stays_text_in_the_workbook_that_read_prints(tmp_path):
    feed = tmp_path / "a.csv"
    feed.write_text("id,code,note,day,old,price\n9007199254740993,007,=1+1,2026-01-31,1850-01-01,0.1\n1,1,,,,\n")
    rows = loaded(feed, tmp_path / "t")
    read = [os.environ["MERGESINK"], "read", "--from", tmp_path / "t", "--format", "xlsx"]
    (tmp_path / "a.xlsx").write_bytes(subprocess.run(read, capture_output=True, check=True).stdout)
    cells = [(cell.value, cell.data_type) for cell in openpyxl.load_workbook(tmp_path / "a.xlsx").active[2]]
    texts = [(text, "s") for text in ["9007199254740993", "007", "=1+1"]]
    assert cells == [*texts, (dt.datetime(2026, 1, 31), "d"), ("1850-01-01", "s"), (0.1, "n")]
    assert loaded(tmp_path / "a.xlsx", tmp_path / "t", "--truncate") == rows


def test_numbers_that_are_typed_as_text_fit_a_column_of_numbers(tmp_path):
    def append(*cells):
        book = save(tmp_path / "a.xlsx", Sheet=[["id", "amount"], *enumerate(cells)])
        command = [os.environ["MERGESINK"], "write", book, "--to", tmp_path / "t", "--mode", "overwrite"]
        return subprocess.run(command, capture_output=True, text=True).stderr or [
            row["amount"] for row in query(tmp_path / "t")
        ]

    assert append(0.5) == [0.5]
    assert append("1.234,5", "(2,25)") == [1234.5, -2.25]
    # The real number must not be read as its neighbour is spelt.
    assert "does not fit" in append("1.234,5", 1.234)
