"""Undo, redo and adoption beside what other programs do to the table. Real servers and tables."""

import contextlib
import json
import time

import pyarrow as pa
import pytest
from delta_tables import CDC, UPSERT, both_kinds, files, options, query, refusal, run, write
from deltalake import DeltaTable, write_deltalake

KEEP = ["--keep-undo", "1d"]


def undo(url, batch_id, *flags, **how):
    return json.loads(run("undo", "--to", url, "--batch-id", batch_id, "--json", *flags, **how).stdout)


@pytest.fixture
def loaded(tmp_path):
    def load(configuration=()):
        table = tmp_path / "t"
        write_deltalake(
            table, pa.table({"id": [1, 2, 3], "v": ["a"] * 3, "own": ["x"] * 3}), configuration=dict(configuration)
        )
        write(
            table, [{"id": 1, "v": "bad"}, {"id": 2, "v": "bad"}, {"id": 9, "v": "bad"}], *UPSERT, "--batch-id", "bad"
        )
        write(table, [{"id": 2, "v": "bad"}], *UPSERT)
        return table

    return load


@both_kinds
def test_an_undo_outlasts_a_compaction_and_keeps_what_others_wrote_elsewhere(loaded, configuration):
    table = loaded(configuration)
    run("compact", "--to", table)
    DeltaTable(table).update(new_values={"own": "y"}, predicate="id = 1")
    DeltaTable(table).update(new_values={"v": "other"}, predicate="id = 3")
    version = DeltaTable(table).version()
    undo(table, "bad")
    assert [(row["v"], row["own"]) for row in query(table)] == [("a", "y"), ("bad", "x"), ("other", "x")]
    assert DeltaTable(table).version() == version + 1
    assert json.loads(run("history", "--to", table, "--json").stdout)["writes"][0]["repair"] == "undo"


def test_rows_that_another_writer_changed_are_named(loaded):
    table = loaded()
    DeltaTable(table).update(new_values={"v": "other"}, predicate="id = 1")
    DeltaTable(table).delete("id = 9")
    before = files(table)
    message = undo(table, "bad", succeeds=False)["error"]["message"]
    assert 'id = "1"' in message and 'id = "9"' in message and 'id = "2"' not in message
    assert files(table) == before


def test_a_vacuum_ends_the_time_for_a_repair(loaded):
    table = loaded()
    DeltaTable(table).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    assert "are gone" in refusal(table, [{"id": 1, "v": "b"}], *UPSERT, "--batch-id", "bad", "--redo")


def test_a_restore_takes_remembered_deletes_back(tmp_path):
    table, flags = tmp_path / "t", [*CDC, "--sequence", "s"]
    write(table, [{"op": "i", "id": 1, "s": 1}], *flags)
    write(table, [{"op": "d", "id": 1, "s": 9}, {"op": "d", "id": 2, "s": 9}], *flags)
    DeltaTable(table).restore(0)
    write(table, [{"op": "i", "id": 2, "s": 2}], *flags)
    assert query(table) == [{"id": 1, "s": 1}, {"id": 2, "s": 2}]


@both_kinds
@pytest.mark.slow
def test_the_record_does_not_grow_with_the_rows(tmp_path, configuration):
    table, flags = tmp_path / "t", [*UPSERT, "--sequence", "s", *options(configuration)]
    for day in range(3):
        rows = pa.table({"id": range(50_000), "v": [f"{day} {key}" for key in range(50_000)], "s": [day] * 50_000})
        write(table, rows, *flags, "--batch-id", str(day))
    assert sum(file.stat().st_size for file in (table / "_mergesink").iterdir()) < 20_000
    assert undo(table, "2")["tables"][0]["updated"] == 50_000
    assert query(table, "id = 7") == [{"id": 7, "v": "1 7", "s": 1}]


def test_a_database_refuses_rows_that_others_changed_and_forgets_in_time(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(9)); INSERT INTO t VALUES (1, 'a'), (2, 'a')")
    db.write("id,v\n1,bad\n2,bad\n", *UPSERT, "--batch-id", "bad", *KEEP)
    db.sql("UPDATE t SET v = 'other' WHERE id = 2")
    assert 'id = "2"' in undo(db.url, "bad", "--table", "t", succeeds=False)["error"]["message"]
    db.sql("UPDATE t SET v = 'bad' WHERE id = 2")
    undo(db.url, "bad", "--table", "t")
    assert db.sql("SELECT v FROM t") == ["a", "a"]

    db.write("id\n1\n", *UPSERT, "--batch-id", "short", "--keep-undo", "1s", table="u")
    kept = "SELECT count(*) FROM mergesink_record WHERE table_id = 'u' AND entry LIKE 'u%'"
    assert db.sql(kept) == ["1"]
    time.sleep(3)
    assert "has expired" in undo(db.url, "short", "--table", "u", succeeds=False)["error"]["message"]
    db.write("id\n2\n", *UPSERT, table="u")
    assert db.sql(kept) == ["0"]


def test_a_batch_that_was_appended_twice_loses_its_own_numbers(db):
    number = db.pick(postgres="int GENERATED ALWAYS AS IDENTITY", mariadb="int AUTO_INCREMENT", sqlite="INTEGER")
    db.sql(f"CREATE TABLE t (n {number} PRIMARY KEY, v varchar(9))")
    for batch_id in ["first", "second", "third"]:
        db.write("v\na\nb\n", "--mode", "append", "--batch-id", batch_id, *KEEP)
    undo(db.url, "second", "--table", "t")
    assert db.sql("SELECT n FROM t WHERE v = 'a' ORDER BY n")[0] == "1"
    assert [int(number) > 4 for number in db.sql("SELECT n FROM t ORDER BY n")] == [False, False, True, True]


def test_a_cell_that_no_batch_brings_any_more_gets_its_default(db):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(9), state varchar(9) DEFAULT 'new')")
    db.write("id,v,state\n1,bad,bad\n2,bad,bad\n", *UPSERT, "--batch-id", "bad", *KEEP)
    db.write("id,v\n1,c\n", *UPSERT, *KEEP)
    db.write("id,v,state\n2,c,\n", *UPSERT, *KEEP)
    db.write("id,v\n3,b\n", *UPSERT, "--batch-id", "bad", "--redo", *KEEP)
    assert db.sql("SELECT * FROM t ORDER BY id") == ["1|c|new", "2|c|NULL", "3|b|new"]


def test_a_numeric_sequence_without_a_size_is_ordered_as_numbers(postgres):
    postgres.sql(
        "CREATE TABLE t (id int, s numeric); CREATE TABLE h (id int, v text, valid_from numeric, valid_to numeric)"
    )
    for sequence in ["10", "9", "100", "-200"]:
        postgres.write(f"id,s\n1,{sequence}\n", *UPSERT, "--sequence", "s")
        postgres.write(
            f"id,v,s\n1,{sequence},{sequence}\n", "--mode", "type-2", "--key", "id", "--sequence", "s", table="h"
        )
    assert postgres.sql("SELECT s FROM t") == ["100"]
    assert postgres.sql("SELECT valid_to FROM h ORDER BY valid_from") == ["9", "10", "100", "NULL"]


def test_a_redo_may_spell_its_dates_otherwise(tmp_path):
    table, feed = tmp_path / "t", tmp_path / "feed.csv"
    for day, flags in [("25/03/2024", []), ("03/26/2024", ["--redo"])]:
        feed.write_text(f"id,day\n1,{day}\n")
        run("write", feed, "--to", table, *UPSERT, "--batch-id", "b", *flags)
    assert str(query(table)[0]["day"]) == "2024-03-26"


def test_a_table_forgets_neither_the_future_nor_less_than_before(tmp_path):
    table, feed = tmp_path / "t", tmp_path / "feed.csv"
    feed.write_text("op,id,day\nd,1,2024-01-01\n")
    run("write", feed, "--to", table, *CDC, "--sequence", "day")
    forget = ["compact", "--to", table, "--forget-before"]
    assert "still to come" in run(*forget, "2924-01-01", succeeds=False).stderr
    assert "forgot 1 " in run(*forget, "2024-02-01").stdout
    assert "already" in run(*forget, "2024-01-15", succeeds=False).stderr
    assert "forgotten before: 2024-02-01" in run("status", "--to", table).stdout


def test_a_dbt_snapshot_gives_each_version_an_id_of_its_own(postgres):
    columns = (
        "dbt_scd_id text UNIQUE NOT NULL, dbt_updated_at timestamp, dbt_valid_from timestamp, dbt_valid_to timestamp"
    )
    postgres.sql(
        f"CREATE TABLE t (id int, v text, {columns});"
        "INSERT INTO t VALUES (1, 'a', 'x', '2025-01-01', '2025-01-01', NULL)"
    )
    snapshot = ["--mode", "type-2", "--key", "id", "--delete-missing", *KEEP]
    postgres.write("id,v\n1,bad\n", *snapshot, "--as-of", "2026-01-01", "--batch-id", "b")
    postgres.write("id,v\n1,b\n2,b\n", *snapshot, "--as-of", "2026-01-02", "--batch-id", "b", "--redo")
    assert postgres.sql("SELECT id, v, dbt_updated_at = dbt_valid_from, dbt_valid_to::date FROM t ORDER BY 1, 2") == [
        "1|a|t|2026-01-02",
        "1|b|t|NULL",
        "2|b|t|NULL",
    ]


@pytest.mark.slow
def test_a_killed_redo_is_whole_or_absent(tmp_path):
    table, rows = tmp_path / "t", lambda text: pa.table({"id": range(20_000), "v": [text] * 20_000})
    write(table, rows("a"), *UPSERT, "--batch-id", "1")
    write(table, rows("bad"), *UPSERT, "--batch-id", "2")
    started = time.monotonic()
    write(table, rows("b"), *UPSERT, "--batch-id", "2", "--redo")
    seconds, last = time.monotonic() - started, "b"
    for tenth in range(1, 14):
        kill = ["timeout", "--signal=KILL", f"{seconds * tenth / 10:.3f}"]
        with contextlib.suppress(AssertionError):
            write(table, rows(str(tenth)), *UPSERT, "--batch-id", "2", "--redo", under=kill)
        values = [row["v"] for row in query(table)]
        assert values in ([last] * 20_000, [str(tenth)] * 20_000)
        last = values[0]
    undo(table, "2")
    assert [row["v"] for row in query(table)] == ["a"] * 20_000
