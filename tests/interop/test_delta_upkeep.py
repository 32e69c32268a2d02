"""Compaction, vacuum and earlier versions, checked by delta-rs."""

import json
import os
import time
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_tables import (
    CDC,
    UPSERT,
    VECTORS,
    actions,
    both_kinds,
    commit,
    files,
    options,
    own_reading,
    query,
    read,
    run,
    write,
)
from deltalake import DeltaTable, write_deltalake


def rows(ids, v):
    return [{"id": id, "v": v, "p": id % 2} for id in ids]


def live_files(table):
    return len(DeltaTable(table).file_uris())


@both_kinds
def test_compaction_keeps_rows_and_batch_ids(tmp_path, configuration):
    table = tmp_path / "t"
    for start in range(0, 100, 20):
        own = pa.Table.from_pylist(rows(range(start, start + 20), "a"))
        write_deltalake(table, own, mode="append", partition_by=["p"], configuration=configuration)
    merge = [rows(range(0, 100, 9), "b"), *UPSERT, "--batch-id", "night", "-o", "delta.checkpointInterval=2"]
    write(table, *merge)
    expected, before = read(table), files(table)
    assert "would replace 12 files with 2" in run("compact", "--to", table, "--dry-run").stdout
    assert files(table) == before
    outcome = json.loads(run("compact", "--to", table, "--json").stdout)["compaction"]
    assert outcome["hidden_rows"] == (12 if configuration else 0)
    assert (read(table), live_files(table)) == (expected, 2)
    assert not any(add["dataChange"] or "deletionVector" in add for add in actions(table, "add"))
    assert "no files to compact" in run("compact", "--to", table).stdout
    for version in range(6):
        (table / "_delta_log" / f"{version:020}.json").unlink()
    assert json.loads(write(table, *merge).stdout)["tables"][0]["status"] == "already_applied"


def test_vacuum_takes_only_old_files_that_no_version_needs(tmp_path):
    table = tmp_path / "t"
    write(table, rows(range(4), "a"), *UPSERT)
    write(table, rows([1], "b"), *UPSERT)
    for name in ["killed.parquet", "notes.txt", "_own/x.parquet"]:
        (table / name).parent.mkdir(exist_ok=True)
        (table / name).write_text("x")
    for path in files(table):
        os.utime(path, (time.time() - 8 * 86400,) * 2)
    (table / "writing.parquet").write_text("x")

    def vacuumed(*flags):
        names = json.loads(run("compact", "--to", table, "--vacuum", "--json", *flags).stdout)["vacuum"]["files"]
        return [name for name in names if not name.startswith("_mergesink/")]

    assert vacuumed("--dry-run") == ["killed.parquet"] and (table / "killed.parquet").exists()
    assert vacuumed() == ["killed.parquet"] and not (table / "killed.parquet").exists()
    assert own_reading(table, "--version", "0") == query(table, version=0) == rows(range(4), "a")
    assert "--force" in run("compact", "--to", table, "--vacuum", "--retain-hours", "0", succeeds=False).stderr
    assert len(vacuumed("--retain-hours", "0", "--force")) == 4
    assert (table / "notes.txt").exists() and (table / "_own/x.parquet").exists()
    assert [row["v"] for row in read(table)] == ["a", "b", "a", "a"]
    assert "vacuum" in run("read", "--from", table, "--version", "0", succeeds=False).stderr
    assert "its latest is 4" in run("read", "--from", table, "--version", "7", succeeds=False).stderr


def test_vacuum_keeps_a_file_that_is_listed_under_another_path(tmp_path):
    table = tmp_path / "t"
    write(table, rows([0], "a"), *UPSERT, "--partition-by", "p")
    (table / "p=0").rename(table / "p=moved")
    (table / "p=0").symlink_to("p=moved")
    run("compact", "--to", table, "--vacuum", "--retain-hours", "0", "--force")
    assert own_reading(table) == rows([0], "a")


@pytest.mark.parametrize("retention", ["30 days", "interval 1 week 23 days"])
def test_a_retention_time_holds_in_any_of_spark_s_spellings(tmp_path, retention):
    table = tmp_path / "t"
    write(table, rows([0], "a"), *UPSERT)
    [add], [metadata] = actions(table, "add"), actions(table, "metaData")
    weeks_ago = time.time() - 20 * 86400
    os.utime(table / add["path"], (weeks_ago, weeks_ago))
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": int(weeks_ago * 1000)}
    properties = {"delta.deletedFileRetentionDuration": retention, "delta.checkpointInterval": "1"}
    commit(table, {"remove": remove}, {"metaData": metadata | {"configuration": properties}})
    assert "interval 30 days" in write(table, rows([1], "b"), *UPSERT).stderr
    run("compact", "--to", table, "--vacuum")
    assert query(table, version=0) == rows([0], "a") and not list(table.glob("_delta_log/*.parquet"))


def test_a_file_is_rewritten_once_over_half_of_it_is_hidden(tmp_path):
    table = tmp_path / "t"
    write(table, rows(range(100), "a"), *UPSERT, *options(VECTORS))
    for ids, is_hidden in [(range(50), True), ([50], False)]:
        write(table, rows(ids, "b"), *UPSERT)
        assert any("deletionVector" in add for add in actions(table, "add")) == is_hidden
    assert read(table) == rows(range(51), "b") + rows(range(51, 100), "a")


@pytest.mark.slow
def test_small_merges_leave_few_files_unless_told_not_to_join_them(tmp_path):
    for name, flags, count in [("on", [], 6), ("off", ["-o", "delta.autoOptimize.autoCompact=false"], 20)]:
        for id in range(20):
            write(tmp_path / name, rows([id], "a"), *UPSERT, *flags)
        assert (read(tmp_path / name), live_files(tmp_path / name)) == (rows(range(20), "a"), count)


def test_a_merge_joins_the_many_small_files_that_it_rewrites(tmp_path):
    table = tmp_path / "t"
    for start in range(0, 60, 5):
        ids = range(start, start + 5)
        rows = pa.table({"id": ids, "part": ["few" if start < 10 else "many"] * 5, "v": ["old"] * 5})
        write_deltalake(table, rows, mode="append", partition_by=["part"])
    write(table, [{"id": id, "op": "d"} for id in range(0, 60, 5)], *CDC)
    assert sorted(add["partitionValues"]["part"] for add in actions(table, "add")) == ["few", "few", "many"]
    assert [row["id"] for row in read(table)] == [id for id in range(60) if id % 5]


def with_int96_checkpoint(table, years, **footer):
    """As Databricks leaves it: bounds only as structs, in INT96."""
    configuration = {
        "delta.checkpoint.writeStatsAsStruct": "true",
        "delta.checkpoint.writeStatsAsJson": "false",
        "delta.checkpointInterval": str(len(years)),
    }
    for id, year in enumerate(years):
        own = pa.table({"id": [id], "at": pa.array([datetime(year, 12, 31)], pa.timestamp("us", "UTC"))})
        write_deltalake(table, own, mode="append", configuration=configuration if id == 0 else None)
    DeltaTable(table).create_checkpoint()
    [checkpoint] = table.glob("_delta_log/*.parquet")
    actions = pq.read_table(checkpoint)
    with pq.ParquetWriter(checkpoint, actions.schema, use_deprecated_int96_timestamps=True, store_schema=False) as file:
        file.write_table(actions)
        file.add_key_value_metadata(footer)
    (table / "_delta_log/_last_checkpoint").unlink()


def test_our_checkpoint_keeps_another_writers_far_bounds(tmp_path):
    table = tmp_path / "t"
    with_int96_checkpoint(table, [1, 2024, 9999])
    write(table, [{"id": 3}], "--mode", "append")
    adds = filter(None, pq.read_table(table / f"_delta_log/{3:020}.checkpoint.parquet")["add"].to_pylist())
    bounds = [add["stats_parsed"]["maxValues"]["at"] for add in adds]
    assert sorted(bound.year for bound in bounds if bound) == [1, 2024, 9999]
    assert [row["id"] for row in query(table, "\"at\" > '2030-01-01'")] == [2]


def test_no_checkpoint_is_made_from_bounds_in_spark_s_old_calendar(tmp_path):
    table = tmp_path / "t"
    with_int96_checkpoint(table, [1, 2024], **{"org.apache.spark.legacyINT96": ""})
    assert "could not write a checkpoint" in write(table, [{"id": 3}], "--mode", "append").stderr
    assert len(list(table.glob("_delta_log/*.parquet"))) == 1
