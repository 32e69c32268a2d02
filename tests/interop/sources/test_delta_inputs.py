"""Delta tables that delta-rs and mergesink have written, as inputs."""

import shutil

import pyarrow as pa
import pytest
from delta_tables import CDC, options, with_delta_rs, write
from deltalake import DeltaTable, write_deltalake
from lakes import refusal, rows, succeeds

FEED = {"delta.enableChangeDataFeed": "true"}


def of(*pairs):
    return pa.Table.from_pylist([{"id": id, "v": v} for id, v in pairs])


def follow(source, table, *flags):
    return succeeds("write", source, "--changes", "--to", table, *flags)["tables"][0]


def change(source):
    DeltaTable(source).update({"v": "'new'"}, predicate="id = 1")
    DeltaTable(source).delete("id = 2")
    write_deltalake(source, of((4, None)), mode="append")
    DeltaTable(source).optimize.compact()


def test_a_table_gives_its_live_rows(tmp_path):
    write_deltalake(tmp_path / "a", of((1, "a"), (2, "b"), (3, "c")), partition_by=["v"])
    change(tmp_path / "a")
    succeeds("write", tmp_path / "a", "--to", tmp_path / "b", "--mode", "append")
    assert rows(tmp_path / "b") == [(1, "new"), (3, "c"), (4, None)]
    succeeds("write", tmp_path / "a", "--input-option", "version=0", "--to", tmp_path / "b", "--mode", "overwrite")
    assert rows(tmp_path / "b") == [(1, "a"), (2, "b"), (3, "c")]


@pytest.mark.parametrize("configuration", [FEED, {}], ids=["feed", "no feed"])
@pytest.mark.parametrize("partitions", [None, ["v"]])
def test_changes_are_taken_from_the_last_version(tmp_path, configuration, partitions):
    source, table, history = tmp_path / "a", tmp_path / "b", tmp_path / "c"
    write_deltalake(source, of((1, "a"), (2, "b"), (3, "c")), configuration=configuration, partition_by=partitions)
    for step in [lambda: None, lambda: change(source), lambda: None]:
        step()
        report = follow(source, table, "--key", "id")
        follow(source, history, "--key", "id", "--mode", "type-2")
        assert rows(table) == rows(source, "id,v")
    assert report["received"] == 0
    versions = [(1, "a", False), (1, "new", True), (2, "b", False), (3, "c", True), (4, None, True)]
    assert rows(history, "id,v,is_current") == versions


@pytest.mark.parametrize("configuration", [FEED, {}], ids=["feed", "no feed"])
def test_a_key_stays_when_an_older_row_of_it_is_deleted(tmp_path, configuration):
    source, table = tmp_path / "a", tmp_path / "b"
    write_deltalake(source, of((1, "old"), (2, "old"), (3, "c")), configuration=configuration)
    follow(source, table, "--key", "id")
    write_deltalake(source, of((1, "new")), mode="append")
    follow(source, table, "--key", "id")
    write_deltalake(source, of((2, "new")), mode="append")
    DeltaTable(source).delete("v <> 'new'")
    follow(source, table, "--key", "id")
    assert rows(table) == [(1, "new"), (2, "new")]


def test_a_log_of_the_changes_equals_that_of_delta_rs(tmp_path):
    source, table = tmp_path / "a", tmp_path / "b"
    write_deltalake(source, of((1, "a"), (2, "b"), (3, "c")), configuration=FEED)
    follow(source, table, "--mode", "append")
    change(source)
    follow(source, table, "--mode", "append")
    names = ["id", "v", "_change_type", "_commit_version"]
    expected = pa.table(DeltaTable(source).load_cdf(starting_version=0).read_all()).select(names).to_pylist()
    assert sorted(with_delta_rs(table).select(names).to_pylist(), key=repr) == sorted(expected, key=repr)


@pytest.mark.parametrize("feed", [FEED, {}], ids=["feed", "no feed"])
def test_hidden_rows_and_mapped_columns_are_followed(tmp_path, feed):
    source, table = tmp_path / "a", tmp_path / "b"
    properties = options({"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "name", **feed})
    write(source, [{"op": "i", "id": id, "v": "old"} for id in range(9)], *CDC, *properties)
    follow(source, table, "--key", "id")
    write(source, [{"op": "d", "id": 1, "v": None}], *CDC)
    write(source, [{"op": "u", "id": 2, "v": "new"}], *CDC)
    assert follow(source, table)["received"] == 3
    assert rows(table) == [(id, "new" if id == 2 else "old") for id in range(9) if id != 1]


@pytest.mark.parametrize("accident", ["vacuum", "recreate", "retype"])
def test_changes_that_are_gone_are_an_error_until_the_table_is_copied_again(tmp_path, accident):
    source, table = tmp_path / "a", tmp_path / "b"
    write_deltalake(source, of((1, "a"), (2, "b")))
    follow(source, table, "--key", "id")
    if accident == "vacuum":
        DeltaTable(source).delete("id = 1")
        DeltaTable(source).vacuum(0, dry_run=False, enforce_retention_duration=False)
    elif accident == "recreate":
        shutil.rmtree(source)
        write_deltalake(source, of((7, "x")))
    else:
        write_deltalake(source, of((1, 1.5)), mode="overwrite", schema_mode="overwrite")
    assert "--copy-again all" in refusal("write", source, "--changes", "--to", table)
    follow(source, table, "--copy-again", "all")
    follow(source, table, "--key", "id")
    assert rows(table) == rows(source)
