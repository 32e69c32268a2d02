"""Each kind of input of `mergesink.write`, into real Delta tables that Polars reads back."""

import dataclasses
import datetime as dt
import decimal
import io
import sqlite3
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from frames import finish, start, stored

import mergesink

COLUMNS = {"id": [1, 2], "v": ["a", None]}
RECORDS = [{"id": 1, "v": "a"}, {"id": 2, "v": None}]
INPUTS = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas with a named index": lambda: pd.DataFrame({"v": ["a", None]}, index=pd.RangeIndex(1, 3, name="id")),
    "pandas with its index as a column too": lambda: pd.DataFrame(COLUMNS).set_index("id", drop=False),
    "pandas with an unnamed index of text": lambda: pd.DataFrame(COLUMNS, index=["x", "y"]),
    "pandas after a filter": lambda: pd.DataFrame({"id": [1, 9, 9, 2], "v": ["a", "", "", None]}).query("id < 9"),
    "pandas with categories": lambda: pd.DataFrame(COLUMNS).astype({"v": "category"}),
    "pandas series": lambda: pd.DataFrame(COLUMNS).set_index("id")["v"],
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars with categories": lambda: pl.DataFrame(COLUMNS).cast({"v": pl.Categorical}),
    "polars lazy": lambda: pl.LazyFrame(COLUMNS).filter(pl.col("id") > 0),
    "pyarrow table": lambda: pa.table(COLUMNS),
    "pyarrow slice": lambda: pa.record_batch({"id": [0, 1, 2], "v": ["z", "a", None]}).slice(1),
    "pyarrow reader": lambda: pa.table(COLUMNS).to_reader(1),
    "pyarrow dataset": lambda: pyarrow.dataset.dataset(pa.table(COLUMNS)),
    "duckdb": lambda: duckdb.sql("SELECT * FROM (VALUES (1::BIGINT, 'a'), (2, NULL)) AS t(id, v)"),
    "batches in another order": lambda: iter([pa.table(COLUMNS)[:1], pl.DataFrame(COLUMNS)[1:].select("v", "id")]),
    "dictionaries": lambda: RECORDS,
    "a generator of dictionaries": lambda: (row for row in RECORDS),
    "pages of dictionaries": lambda: iter([RECORDS[:1], [], RECORDS[1:]]),
    "records of pandas": lambda: pd.DataFrame(COLUMNS).to_dict("records"),
    "columns": lambda: {"id": np.array([1, 2]), "v": ["a", None]},
}


@pytest.mark.parametrize("kind", INPUTS)
def test_every_kind_of_input_gives_the_same_table(kind, tmp_path):
    report = mergesink.write(INPUTS[kind](), tmp_path / "t", mode="upsert", key="id")
    assert (report.received, report.inserted) == (2, 2)
    assert pl.read_delta(str(tmp_path / "t")).sort("id").equals(pl.DataFrame(COLUMNS))


def test_paths_are_read_with_the_options_of_the_command(tmp_path):
    for name, text in [("a.txt", "id;v\n1;a\n"), ("b.txt", "id;v\n2;b\n")]:
        (tmp_path / name).write_text(text)
    mergesink.write(sorted(tmp_path.glob("*.txt")), tmp_path / "t", mode="append", format="csv", rename={"v": "w"})
    assert stored(tmp_path / "t", "id", "w") == [(1, "a"), (2, "b")]


PANDAS_VALUES = """
import sys
if {hides_pyarrow}:
    sys.modules["pyarrow"] = None
import mergesink, numpy as np, pandas as pd
frame = pd.DataFrame({{
    "id": [1, 2],
    "price": [1.5, np.nan],
    "small": np.array([0.1, np.nan], "float32"),
    "count": pd.array([7, None], "Int64"),
    "at": pd.to_datetime(["2026-01-31 10:00:00.5", None]),
    "zoned": pd.to_datetime(["2026-01-31 10:00", None]).tz_localize("Europe/Oslo"),
    "size": pd.Categorical(["s", None]),
    "month": pd.PeriodIndex(["2026-01", None], freq="M"),
}})
mergesink.write(frame, "t", mode="append")
"""


@pytest.mark.parametrize("hides_pyarrow", [False, True])
def test_the_values_of_pandas_keep_their_meaning(hides_pyarrow, tmp_path):
    finish(start(PANDAS_VALUES.format(hides_pyarrow=hides_pyarrow), tmp_path))
    first, second = stored(tmp_path / "t")
    at, zoned = dt.datetime(2026, 1, 31, 10, 0, 0, 500000), dt.datetime(2026, 1, 31, 9, tzinfo=dt.UTC)
    assert first == (1, 1.5, pytest.approx(0.1, abs=1e-8 * (not hides_pyarrow)), 7, at, zoned, "s", "2026-01")
    assert second == (2, *[None] * 7)


NOON, ZONE = dt.datetime(2026, 1, 1, 12), dt.timezone(dt.timedelta(hours=2))
# Each frame with the values that its table must get. The libraries' own ways to Arrow change or refuse these.
ODD_COLUMNS = {
    "a date before a time": (pd.DataFrame({"v": [NOON.date(), NOON]}), [NOON.replace(hour=0), NOON]),
    "a time before a number": (pd.DataFrame({"v": [NOON, 5]}), ["2026-01-01T12:00:00", "5"]),
    "a number before a boolean": (pd.DataFrame({"v": [1.5, True]}), ["1.5", "true"]),
    "a time of day with its zone": (pd.DataFrame({"v": [dt.time(1, tzinfo=ZONE)]}), ["01:00:00+02:00"]),
    "categories of periods": (pd.DataFrame({"v": pd.Categorical(pd.PeriodIndex(["2026-01"], freq="M"))}), ["2026-01"]),
    "a series in a dictionary": ({"v": pd.Series([1.5, np.nan])}, [1.5, None]),
    "objects of Polars": (pl.DataFrame({"v": pl.Series([NOON], dtype=pl.Object), "w": [1]}), [NOON]),
    "nulls of Polars": (pl.DataFrame({"v": [[], None], "w": [None, None]}), [[], None]),
    "wide integers of Polars": (pl.DataFrame({"v": pl.Series([2**70], dtype=pl.Int128)}), [2**70]),
    "bits of DuckDB": (duckdb.sql("SELECT '101'::BIT AS v"), ["101"]),
    "a zoned time of DuckDB": (duckdb.sql("SELECT '10:00:00+02'::TIMETZ AS v"), ["10:00:00+02"]),
    "chunks that turn to fractions": (pd.read_csv(io.StringIO("v\n1\n1.5\n"), chunksize=1), [1.0, 1.5]),
    "chunks that start without values": (pd.read_csv(io.StringIO("k,v\n1,\n2,x\n"), chunksize=1), [None, "x"]),
    "data classes": ([dataclasses.make_dataclass("Row", ["v"])(1)], [1]),
}


@pytest.mark.parametrize("kind", ODD_COLUMNS)
def test_no_value_changes_on_its_way_to_arrow(kind, tmp_path):
    frame, values = ODD_COLUMNS[kind]
    mergesink.write(frame, tmp_path / "t", mode="append")
    assert pl.read_delta(str(tmp_path / "t"))["v"].to_list() == values


def test_nanoseconds_among_objects_are_not_cut_and_decimals_leave_room(tmp_path):
    times = pd.DataFrame({"v": [pd.Timestamp("2026-01-01 00:00:00.000000001")]}, dtype=object)
    with pytest.raises(mergesink.BadRowError, match="round=True"):
        mergesink.write(times, tmp_path / "times", mode="append")
    for price in ["1.50", "1000.25"]:
        mergesink.write(pd.DataFrame({"v": [decimal.Decimal(price)]}), tmp_path / "t", mode="append")
    assert [str(price) for (price,) in stored(tmp_path / "t")] == ["1.50", "1000.25"]


def test_python_values_keep_their_types(tmp_path):
    row = {
        "flag": True,
        "big": 2**70,
        "price": decimal.Decimal("1.10"),
        "day": dt.date(1, 1, 1),
        "at": dt.datetime(2026, 1, 31, 10, 0, 0, 1),
        "zoned": dt.datetime(2026, 1, 31, 10, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        "blob": b"\0\xff",
        "code": "007",
        "tags": ["a", None],
        "place": {"city": "Oslo", "floors": [1, 2]},
    }
    mergesink.write([row | {"uuid": uuid.UUID(int=1), "n": np.int32(3)}, {}], tmp_path / "t", mode="append")
    first, second = pl.read_delta(str(tmp_path / "t")).to_dicts()
    assert first == row | {"uuid": str(uuid.UUID(int=1)), "n": 3} and str(first["price"]) == "1.10"
    assert set(second.values()) == {None}


def test_a_member_that_is_left_out_keeps_its_value(tmp_path):
    path, options = tmp_path / "t", {"mode": "upsert", "key": "id"}
    mergesink.write({"id": [1, 2], "v": ["a", "b"], "w": [1, 2]}, path, **options)
    mergesink.write([{"id": 1, "w": 5}, {"id": 2, "v": None}], path, **options)
    assert stored(path) == [(1, "a", 5), (2, None, 2)]
    mergesink.write([{"id": 1, "w": 6}, {"id": 2, "v": "c"}], path, omitted_is_null=True, **options)
    assert stored(path) == [(1, None, 6), (2, "c", None)]


@pytest.mark.parametrize("kind", [list, pd.DataFrame])
def test_a_column_of_mixed_types_is_judged_by_its_table(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mergesink.write({"id": [1], "qty": [1]}, "t", mode="append")
    rows = [{"id": 2, "qty": 2**53 + 1}, {"id": 3, "qty": "n/a"}, {"id": 4, "qty": 4.0}, {"id": 5, "qty": "5"}]
    report = mergesink.write(kind(rows), "t", mode="append", on_error="skip")
    assert stored("t") == [(1, 1), (2, 2**53 + 1), (4, 4), (5, 5)]
    assert pl.DataFrame(pa.table(report.rejects)).select("line_number", "line_rejected").rows() == [
        (2, '{"id":3,"qty":"n/a"}')
    ]


def test_a_frame_without_rows_creates_its_table_and_empties_none(tmp_path):
    for name, frame in [("eager", pl.DataFrame(COLUMNS)), ("lazy", pl.LazyFrame(COLUMNS))]:
        mergesink.write(frame.filter(pl.col("id") > 5), tmp_path / name, mode="append")
        assert pl.read_delta(str(tmp_path / name)).schema == {"id": pl.Int64, "v": pl.String}
    mergesink.write(RECORDS, tmp_path / "t", mode="append")
    assert mergesink.write([], tmp_path / "t", mode="upsert", key="id").received == 0
    with pytest.raises(mergesink.InputError, match="allow_empty=True"):
        mergesink.write(pd.DataFrame(COLUMNS)[:0], tmp_path / "t", mode="overwrite")


def test_a_generator_runs_on_the_callers_thread(tmp_path):
    cursor = sqlite3.connect(":memory:").execute("SELECT 1 UNION SELECT 2 UNION SELECT 3")
    mergesink.write((pa.table({"id": list(row)}) for row in cursor), tmp_path / "t", mode="append")
    assert stored(tmp_path / "t") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("row", [{"id": 0}, pd.DataFrame({"id": [0]})], ids=["dictionary", "pandas"])
def test_a_generator_may_change_what_it_has_yielded(row, tmp_path):
    def rows():
        for key in range(3):
            if isinstance(row, dict):
                row["id"] = key
            else:
                row.loc[:, "id"] = key
            yield row

    mergesink.write(rows(), tmp_path / "t", mode="append")
    assert stored(tmp_path / "t") == [(0,), (1,), (2,)]


def test_a_streams_batch_gets_types_that_hold_all_of_its_records(tmp_path):
    rows = [{"n": None, "s": {"a": 1}}, {"n": 2.5}, {"n": 1, "s": {"b": 1}}]
    mergesink.write(rows, tmp_path / "t", mode="append", stream=True)
    assert stored(tmp_path / "t") == [(1.0, {"a": None, "b": 1}), (2.5, None), (None, {"a": 1, "b": None})]


def test_a_generator_that_fails_writes_nothing(tmp_path):
    def batches():
        yield pa.table(COLUMNS)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        mergesink.write(batches(), tmp_path / "t", mode="append")
    reader = pa.RecordBatchReader.from_batches(pa.table(COLUMNS).schema, (own.to_batches()[0] for own in batches()))
    with pytest.raises(mergesink.InputError, match="cannot be read"):
        mergesink.write(reader, tmp_path / "t", mode="append")
    assert not (tmp_path / "t/_delta_log").exists()


def circle():
    inner = []
    inner.append(inner)
    return [{"v": inner}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (7, "of the type int"),
        ({"id": 1}, "put a single row in a list"),
        ([(1, "a")], "row 1 is no dictionary"),
        ([{"v": object()}], "column `v`: row 1: .* type object"),
        ([{"v": "\ud800"}], "lone surrogate"),
        ([{1: "a", "1": "b"}], "two keys"),
        (circle(), "nested over"),
        ({"a": [1], "b": [1, 2]}, "another length"),
        ([pa.table({"a": [1]}), pa.table({"a": [1], "b": [2]})], "only some of its batches have the column `b`"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named `a`"),
        (pd.DataFrame([[1]], columns=pd.MultiIndex.from_tuples([("a", "b")])), "several levels"),
        (pd.DataFrame({"a": [1]}, index=pd.Index([7], name="a")), "counting its index"),
        (pa.chunked_array([[{"a": 1}, None]]), "no table of columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_refused(data, message, tmp_path):
    with pytest.raises(mergesink.Error, match=message):
        mergesink.write(data, tmp_path / "t", mode="append")
    assert not (tmp_path / "t/_delta_log").exists()
