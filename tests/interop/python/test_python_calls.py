"""The Python package's calls beside a plain write, its errors and its types."""

import datetime as dt
import itertools
import json
import logging
import pickle
import subprocess
import sys
import threading

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from frames import ROOT, finish, start, stored

import mergesink
from mergesink import Table

ROWS = {"id": [1, 2], "v": ["a", "b"]}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_types_of_the_options_are_those_that_are_declared(tmp_path):
    script = f"import runpy; runpy.run_path({str(ROOT / 'xtask/python_options.py')!r}, run_name='__main__')"
    remedy = "run xtask/python_options.py, and save what it prints as python/mergesink/options.py"
    assert finish(start(script, tmp_path)) == (ROOT / "python/mergesink/options.py").read_text(), remedy


def test_the_report_is_the_commands(tmp_path):
    (tmp_path / "rows.csv").write_text("id,v\n1,a\n")
    script = "import sys, mergesink.__main__ as command; sys.argv[1:] = {!r}; sys.exit(command.main())"
    printed = finish(start(script.format("write rows.csv --to a --table t --mode append --json".split()), tmp_path))
    report = mergesink.write("rows.csv", "b", "t", mode="append")
    ours, theirs = report.to_dict(), json.loads(printed)
    assert ours["tables"][0].pop("seconds").keys() == theirs["tables"][0].pop("seconds").keys()
    assert ours == theirs and pickle.loads(pickle.dumps(report)) == report
    assert repr(report) == "t (created): 1 row received, 1 inserted, 0 updated, 0 deleted"
    assert start(script.format(["write"]), tmp_path).wait() == 2


def test_several_tables_commit_together(postgres):
    postgres.sql("CREATE TABLE b (id int PRIMARY KEY, v text CHECK (v <> 'b'))")
    with pytest.raises(mergesink.BadRowError) as failure:
        mergesink.write_all([Table(ROWS, "a"), Table(ROWS, "b")], postgres.url, mode="upsert", key="id")
    assert (failure.value.table, failure.value.is_retry_safe) == ("b", True)
    assert postgres.sql("SELECT to_regclass('a')") == ["NULL"]
    tables = [Table(ROWS, "a", mode="append"), Table(ROWS, "b", filter="v = 'a'")]
    for status in ["applied", "already_applied"]:
        report = mergesink.write_all(tables, postgres.url, mode="upsert", key="id", batch_id=dt.date(2026, 1, 31))
        assert [table.status for table in report.tables] == [status] * 2
    assert postgres.sql("SELECT count(*) FROM a UNION ALL SELECT count(*) FROM b") == ["2", "1"]


def test_one_iterator_cannot_feed_two_tables():
    rows = iter([ROWS])
    with pytest.raises(mergesink.UsageError, match="same iterator"):
        mergesink.write_all([Table(rows, "a"), Table(rows, "b")], "lake", mode="append")


def test_a_job_file_runs_with_the_options_of_a_run(tmp_path):
    (tmp_path / "rows.csv").write_text("id\n1\n")
    entries = "".join(f'[[tables]]\ntable = "{name}"\ninput = "rows.csv"\nmode = "append"\n' for name in "ab")
    (tmp_path / "job.toml").write_text('to = "lake"\n' + entries)
    assert [mergesink.run("job.toml", tables="b", batch_id="x").inserted for _ in range(2)] == [1, 0]
    assert stored("lake/b") == [(1,)] and not (tmp_path / "lake/a").exists()
    with pytest.raises(mergesink.UsageError, match="`batchid`; did you mean `batch_id`"):
        mergesink.run("job.toml", batchid="x")


def test_a_stream_goes_on_where_it_has_stopped():
    def events(fails_at=None):
        for number in range(1, 6):
            if number == fails_at:
                raise ConnectionResetError
            yield {"n": number}

    options = {"mode": "append", "stream": True, "batch_id": "events", "batch_size": 2}
    with pytest.raises(ConnectionResetError):
        mergesink.write(events(fails_at=4), "t", **options)
    assert stored("t") == [(1,), (2,), (3,)]
    assert mergesink.write(events(), "t", **options).tables[0].replayed == 3
    assert stored("t") == [(number,) for number in range(1, 6)]
    assert mergesink.status("t")["streams"][0]["position"] == 5


def test_a_stream_without_end_stops_when_it_is_told():
    stop, given = threading.Event(), []

    def events():
        while True:
            given.append((len(given),))
            if len(given) == 3:
                stop.set()
            yield pa.table({"n": list(given[-1])})

    mergesink.write(events(), "t", mode="append", stream=True, flush_interval=dt.timedelta(hours=1), stop=stop)
    assert stored("t") == given == [(0,), (1,), (2,)]


def test_a_table_is_read_by_any_consumer_and_again():
    mergesink.write(ROWS, "t", mode="upsert", key="id")
    mergesink.write([{"id": 2, "v": "c"}], "t", mode="upsert")
    rows = mergesink.read("t")
    assert sorted(pl.DataFrame(rows).rows()) == [(1, "a"), (2, "c")]
    assert duckdb.sql("SELECT max(v) FROM rows").fetchall() == [("c",)]
    assert pa.table(mergesink.read("t", version=0)).to_pydict() == ROWS
    assert [pa.table(mergesink.read("t", limit=limit)).shape for limit in (0, 1)] == [(0, 2), (1, 2)]
    mergesink.write(rows, "copy", mode="append")
    assert stored("copy") == stored("t")
    with pytest.raises(mergesink.NotFoundError):
        mergesink.read("absent")


def test_a_read_holds_nothing_until_it_is_consumed():
    mergesink.write({"id": range(30_000)}, "sqlite:db", "t", mode="append")
    rows = mergesink.read("sqlite:db", "t")
    mergesink.write({"id": [-1]}, "sqlite:db", "t", mode="append", options={"lock_timeout_sec": 5})
    assert len(pa.table(rows)) == 30_001


@pytest.mark.parametrize(("kind", "value"), [("time", "24:00:00"), ("numeric(5,2)", "NaN")])
def test_a_value_that_arrow_lacks_fails_the_read_and_is_named(kind, value, postgres):
    postgres.sql(f"CREATE TABLE t (v {kind}); INSERT INTO t VALUES ('{value}')")
    with pytest.raises(pa.ArrowException, match=f"column `v`.*{value}"):
        pa.table(mergesink.read(postgres.url, "t"))


def test_a_write_that_gathers_records_without_end_can_be_stopped():
    stop = threading.Event()
    threading.Timer(0.2, stop.set).start()
    with pytest.raises(mergesink.CommitUnknownError, match="it was stopped"):
        mergesink.write(({"id": key} for key in itertools.count()), "t", mode="append", stop=stop)


def test_a_read_that_fails_midway_does_not_pass_for_the_end(tmp_path):
    mergesink.write(ROWS, "t", mode="append")
    next(tmp_path.glob("t/*.parquet")).write_bytes(b"damaged")
    with pytest.raises((pa.ArrowException, mergesink.Error), match="parquet"):
        pa.table(mergesink.read("t"))


def test_the_tasks_of_the_command():
    mergesink.write(ROWS, "t", mode="upsert", key="id", batch_id="first")
    mergesink.write([{"id": 2, "v": "wrong"}], "t", mode="upsert", batch_id="second")
    assert [write["batch_id"] for write in mergesink.history("t")] == ["second", "first"]
    found = mergesink.verify(ROWS, "t")
    assert (found["is_equal"], found["equal"], found["different"]["count"]) == (False, 1, 1)
    assert mergesink.undo("t", batch_id="second").updated == 1
    assert mergesink.verify(ROWS, "t")["is_equal"]
    assert mergesink.erase({"id": [1]}, "t", key="id")["rows"] == 1
    assert mergesink.alter("t", rename={"v": "w"})["renamed"] == [["v", "w"]]
    mergesink.write([{"id": 3, "w": "c"}], "t", mode="upsert")
    assert mergesink.compact("t")["compaction"]["removed_files"] == 2
    assert sorted(pl.DataFrame(mergesink.read("t")).rows()) == [(2, "b"), (3, "c")]
    assert mergesink.status("t")["kind"]["key"] == ["id"]
    definition = mergesink.infer(ROWS)
    assert [field["type"] for field in definition["fields"]] == ["long", "string"]
    mergesink.write([{"id": "1"}], "defined", mode="append", table_def=definition)
    assert stored("defined") == [(1, None)]
    with pytest.raises(mergesink.UsageError, match="erase has no option `batch_id`"):
        mergesink.erase({"id": [2]}, "t", batch_id="x")


@pytest.mark.parametrize(
    ("data", "options", "kind", "message"),
    [
        (ROWS, {}, mergesink.UsageError, "`mode` is missing"),
        (ROWS, {"mode": "upsert", "keys": "id"}, mergesink.UsageError, "`keys`; did you mean `key`"),
        (ROWS, {"mode": "upsert", "key": {"id"}}, mergesink.UsageError, "type set"),
        (ROWS, {"mode": "cdc", "key": "id"}, mergesink.UsageError, "`op_column`"),
        (ROWS, {"mode": "upsert", "delimiter": ";"}, mergesink.UsageError, "`delimiter` has no use"),
        (ROWS, {"mode": "upsert", "memory_limit": "1kB"}, mergesink.UsageError, "`memory_limit`"),
        ({"id": [1, 1]}, {"mode": "upsert"}, mergesink.DuplicateKeyError, 'row 1 and row 2.*`duplicates="allow"`'),
        ({"id": [1], "x": [1]}, {"mode": "upsert"}, mergesink.SchemaError, '`schema="evolve"`'),
        ({"id": [1.5]}, {"mode": "upsert"}, mergesink.BadRowError, "column `id`: row 1"),
    ],
)
def test_an_error_names_the_option_as_python_spells_it(data, options, kind, message):
    mergesink.write(ROWS, "t", mode="upsert", key="id")
    with pytest.raises(kind, match=message) as failure:
        mergesink.write(data, "t", **options)
    copy = pickle.loads(pickle.dumps(failure.value))
    assert "--" not in str(copy) and copy.is_retry_safe and not copy.is_transient
    assert (type(copy), vars(copy)) == (kind, vars(failure.value))


def test_a_failed_connection_is_transient_and_shows_no_password(postgres):
    url = postgres.parts._replace(netloc=f"nobody:S3cret@{postgres.parts.hostname}:{postgres.parts.port}").geturl()
    with pytest.raises(mergesink.DestinationError) as failure:
        mergesink.write(ROWS, url, "t", mode="append")
    assert failure.value.is_retry_safe and "S3cret" not in repr(failure.value) + repr(vars(failure.value))


@pytest.mark.parametrize("batch_id", [None, "events"])
def test_a_stream_that_has_failed_is_safe_to_repeat_only_with_an_id(batch_id):
    with pytest.raises(mergesink.BadRowError) as failure:
        mergesink.write([{"n": 1}, {"n": "x"}], "t", mode="append", stream=True, batch_size=1, batch_id=batch_id)
    assert failure.value.is_retry_safe == bool(batch_id)


def test_warnings_go_to_logging(caplog):
    with caplog.at_level(logging.WARNING, "mergesink"):
        report = mergesink.write([{"n": 1}], "t", mode="append", stream=True)
    assert caplog.messages == report.warnings and "without `batch_id`" in report.warnings[0]


@pytest.mark.slow
def test_a_type_checker_knows_the_options(tmp_path):
    call = 'mergesink.write([], "t", mode="upsert", {}="id").tables[0].inserted + 1\n'
    (tmp_path / "job.py").write_text("import mergesink\n" + call.format("key") + call.format("keys"))
    check = [sys.executable, "-m", "mypy", "--follow-imports=silent", "job.py"]
    printed = subprocess.run(check, env={"MYPYPATH": ROOT / "python"}, capture_output=True, text=True).stdout
    assert 'job.py:3: error: Unexpected keyword argument "keys"' in printed and "job.py:2" not in printed
