"""What Spark and other engines count on in a table that they share with us. Their logs are written by hand."""

import json
import os
import signal
import subprocess
import time
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_tables import (
    CDC,
    UPSERT,
    VECTORS,
    actions,
    as_file,
    commit,
    commits,
    files,
    options,
    own_reading,
    query,
    refusal,
    run,
    write,
)
from deltalake import DeltaTable, WriterProperties, write_deltalake

APPEND = ["--mode", "append"]
FORCED = ["--vacuum", "--retain-hours", "0", "--force"]
MANIFESTS = {"delta.compatibility.symlinkFormatManifest.enabled": "true"}


def rows(ids, v="a"):
    return [{"id": id, "v": v} for id in ids]


def set_properties(table, properties):
    [metadata] = actions(table, "metaData", 0)
    commit(table, {"metaData": metadata | {"configuration": metadata["configuration"] | properties}})


def edit_first_commit(table, kind, edit):
    entry = [json.loads(line) for line in commits(table)[0].read_text().splitlines()]
    for action in entry:
        if kind in action:
            edit(action[kind])
    commits(table)[0].write_text("".join(json.dumps(action) + "\n" for action in entry))


def age(table, days):
    for path in files(table):
        os.utime(path, (time.time() - days * 86400,) * 2)


def chunks(table, column):
    footers = [pq.read_metadata(table / add["path"]) for add in actions(table, "add")]
    return [footer.row_group(0).column(column) for footer in footers]


def test_a_footer_tells_spark_its_calendar_and_has_no_bounds_around_a_nan(tmp_path):
    table = tmp_path / "t"
    write(table, pa.table({"id": [1, 2, 3], "x": [1.0, float("nan"), 2.0], "y": [1.0, None, 2.0]}), *UPSERT)
    for feed in [[], [{"id": 3, "op": "d"}]]:
        if feed:
            write(table, feed, *CDC)
        [add], [x], [y] = actions(table, "add"), chunks(table, 1), chunks(table, 2)
        assert pq.read_metadata(table / add["path"]).metadata[b"org.apache.spark.version"] >= b"3.1"
        assert not x.statistics.has_min_max and not x.has_column_index and x.statistics.null_count == 0
        assert y.statistics.min == 1.0


@pytest.mark.parametrize(("codec", "stored"), [("zstd", "ZSTD"), ("GZIP", "GZIP"), ("none", "UNCOMPRESSED")])
def test_new_and_rewritten_files_have_the_table_s_codec(tmp_path, codec, stored):
    table = tmp_path / "t"
    write_deltalake(
        table, pa.Table.from_pylist(rows(range(9))), writer_properties=WriterProperties(max_row_group_size=3)
    )
    set_properties(table, {"delta.parquet.compression.codec": codec})
    write(table, rows([8], "b"), *UPSERT)
    assert [chunk.compression for chunk in chunks(table, 1)] == [stored] * 2
    assert query(table) == rows(range(8)) + rows([8], "b")


def test_a_char_key_matches_with_or_without_its_padding(tmp_path):
    table = tmp_path / "t"
    for key in ["ab   ", "cd", "e"]:
        write_deltalake(table, pa.Table.from_pylist(rows([key])), mode="append")

    def as_char(metadata):
        schema = json.loads(metadata["schemaString"])
        schema["fields"][0]["metadata"] = {"__CHAR_VARCHAR_TYPE_STRING": "char(5)"}
        metadata["schemaString"] = json.dumps(schema)

    edit_first_commit(table, "metaData", as_char)
    write(table, rows(["ab", "cd       ", "f"], "b"), *UPSERT)
    assert query(table) == rows(["ab   ", "cd   "], "b") + rows(["e"]) + rows(["f    "], "b")
    assert own_reading(table)[2]["id"] == "e    "
    assert "over 5 characters" in refusal(table, rows(["abcdef"]), *UPSERT, "--schema", "evolve")


def test_a_key_is_found_although_its_bounds_lack_the_seconds_of_their_offset(tmp_path):
    table, key = tmp_path / "t", datetime(1880, 6, 1, 11, 50, 39, tzinfo=UTC)
    write_deltalake(table, pa.Table.from_pylist(rows([key])))
    # Paris was 9 minutes and 21 seconds ahead.
    bounds = dict.fromkeys(["minValues", "maxValues"], {"id": "1880-06-01T12:00:00.000+00:09"})
    edit_first_commit(table, "add", lambda add: add.update(stats=json.dumps({"numRecords": 1, **bounds})))
    write(table, rows([key], "b"), *UPSERT)
    assert query(table) == rows([key], "b")


def test_bounds_that_a_checkpoint_has_only_as_structs_prune_and_are_kept(tmp_path):
    table = tmp_path / "t"
    structs = {"delta.checkpoint.writeStatsAsStruct": "true", "delta.checkpoint.writeStatsAsJson": "false"}
    for start in range(0, 30, 10):
        write_deltalake(
            table, pa.Table.from_pylist(rows(range(start, start + 10))), mode="append", configuration=structs
        )
    DeltaTable(table).create_checkpoint()
    assert "files=3 opened=1" in write(table, rows([15], "b"), *UPSERT, *options(VECTORS)).stderr
    [statistics] = [json.loads(add["stats"]) for add in actions(table, "add") if "deletionVector" in add]
    assert (statistics["minValues"]["id"], statistics["maxValues"]["id"]) == (10, 19)


def test_a_partition_without_a_zone_is_spelt_as_spark_spells_it(tmp_path):
    times = [datetime(2024, 1, 1, 5), datetime(2024, 1, 1, 5, 0, 10, 250_000)]
    write(tmp_path / "t", [{"id": 1, "at": at} for at in times], *APPEND, "--partition-by", "at")
    logged = [add["partitionValues"]["at"] for add in actions(tmp_path / "t", "add")]
    assert sorted(logged) == ["2024-01-01 05:00:00", "2024-01-01 05:00:10.25"]
    assert sorted(row["at"] for row in query(tmp_path / "t")) == times


def test_an_instant_in_the_zone_of_spark_s_session_is_not_guessed(tmp_path):
    table, at = tmp_path / "t", datetime(2024, 7, 1, tzinfo=UTC)
    write(table, [{"id": 1, "v": "a", "at": at}], *APPEND, "--partition-by", "at")
    edit_first_commit(table, "add", lambda add: add.update(partitionValues={"at": "2024-07-01 00:00:00"}))
    assert "-o partition_time_zone=UTC" in refusal(table, rows([1], "b"), *UPSERT)
    write(table, [{"id": 2, "v": "a", "at": at}], *UPSERT)
    write(table, rows([1], "b"), *UPSERT, "-o", "partition_time_zone=UTC")
    assert query(table) == [{"id": 1, "v": "b", "at": at}, {"id": 2, "v": "a", "at": at}]


def test_a_table_that_is_also_hudi_is_refused(tmp_path):
    write(tmp_path / "t", rows([1]), *APPEND)
    set_properties(tmp_path / "t", {"delta.universalFormat.enabledFormats": "hudi"})
    assert "hudi" in refusal(tmp_path / "t", rows([2]), *APPEND)


def test_manifests_follow_each_commit(tmp_path):
    def manifests():
        found = (table / "_symlink_format_manifest").rglob("manifest")
        return {path.parent.name: path.read_text().splitlines() for path in found}

    def ids(paths):
        return sorted(id for path in paths for id in pq.read_table(path.removeprefix("file:"))["id"].to_pylist())

    table = tmp_path / "t"
    write(table, rows([1, 2], "a b:c") + rows([3], "gone"), *UPSERT, "--partition-by", "v")
    set_properties(table, MANIFESTS)
    run("compact", "--to", table, "--vacuum")
    assert {name: ids(paths) for name, paths in manifests().items()} == {"v=a b%3Ac": [1, 2], "v=gone": [3]}
    write(table, rows([2, 3], None), *UPSERT)
    assert {name: ids(paths) for name, paths in manifests().items()} == {
        "v=a b%3Ac": [1],
        "v=__HIVE_DEFAULT_PARTITION__": [2, 3],
    }
    assert "manifests" in refusal(table, rows([1]), *UPSERT, *options(VECTORS))


def test_hadoop_s_checksum_goes_with_the_pointer_that_it_was_of(tmp_path):
    table = tmp_path / "t"
    write(table, rows([1]), *APPEND, "-o", "delta.checkpointInterval=1")
    (table / "_delta_log/._last_checkpoint.crc").write_text("crc")
    write(table, rows([2]), *APPEND)
    assert [path.name for path in table.glob("_delta_log/*_last*")] == ["_last_checkpoint"]


def test_no_checkpoint_forgets_another_writer_s_batch_id_early(tmp_path):
    table = tmp_path / "t"
    write(table, rows([1]), *APPEND, "-o", "delta.checkpointInterval=1")
    set_properties(table, {"delta.setTransactionRetentionDuration": "interval 1 week 3 days"})
    commit(table, {"txn": {"appId": "theirs", "version": 7, "lastUpdated": int(time.time() - 9 * 86400) * 1000}})
    assert "setTransactionRetentionDuration" in write(table, rows([2]), *APPEND).stderr
    assert not list(table.glob("_delta_log/*.parquet"))


def test_a_commit_that_spark_renames_its_own_over_is_made_again(tmp_path):
    table = tmp_path / "t"
    write(table, rows([1]), *APPEND)
    slow = ["strace", "-f", "-o", "/dev/null", "-e", "inject=linkat:delay_exit=1s"]
    feed = as_file(tmp_path / "feed.parquet", rows([2]))
    writer = subprocess.Popen([*slow, os.environ["MERGESINK"], "write", feed, "--to", table, *APPEND])
    while len(commits(table)) < 2 and writer.poll() is None:
        time.sleep(0.01)
    (tmp_path / "theirs").write_text('{"commitInfo": {"operation": "WRITE"}}\n')
    (tmp_path / "theirs").replace(commits(table)[1])
    assert writer.wait(60) == 0 and query(table) == rows([1, 2])


def holders(table, value):
    def holds(path):
        return value in (str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else str(path.read_bytes()))

    return [path.name for path in files(table) if holds(path)]


def test_a_deleted_value_leaves_the_folder_and_batch_ids_stay(tmp_path):
    table = tmp_path / "t"
    first = [rows([1], "ann@example.org") + rows([2], "x"), *UPSERT, "--batch-id", "first"]
    write(table, *first)
    write(table, [{"id": 1, "op": "d"}], *CDC)
    run("compact", "--to", table, *FORCED)
    assert holders(table, "ann@example.org") == [commits(table)[0].name]
    age(table, 31)
    write(table, rows([3]), *UPSERT)
    assert commits(table)[0].name in run("compact", "--to", table, "--vacuum", "--dry-run").stdout
    run("compact", "--to", table, "--vacuum")
    assert holders(table, "ann@example.org") == []
    assert query(table, version=2) == rows([2], "x") and query(table) == rows([2], "x") + rows([3])
    assert json.loads(write(table, *first).stdout)["tables"][0]["status"] == "already_applied"


@pytest.mark.parametrize(
    ("properties", "first_kept"),
    [
        ({}, 3),
        ({"delta.logRetentionDuration": "interval 4 weeks 5 days"}, 0),
        ({"delta.enableExpiredLogCleanup": "false"}, 0),
    ],
)
def test_a_checkpoint_expires_the_log_as_the_table_says(tmp_path, properties, first_kept):
    table = tmp_path / "t"
    write(table, rows([0]), *APPEND, "-o", "delta.checkpointInterval=2")
    set_properties(table, properties)
    for id in (1, 2):
        write(table, rows([id]), *APPEND)
    strays = [table / "_delta_log" / name for name in (f"{0:020}.crc", f".{0:020}.json.crc", "_sidecars/a.parquet")]
    for stray in strays:
        stray.parent.mkdir(exist_ok=True)
        stray.write_text("x")
    age(table, 31)
    write(table, rows([3]), *APPEND)
    assert int(commits(table)[0].stem) == first_kept and {stray.exists() for stray in strays} == {first_kept == 0}
    assert query(table) == rows(range(4)) and query(table, version=3) == rows(range(3))


def test_a_vacuum_enters_a_hidden_folder_only_if_it_is_a_partition_s(tmp_path):
    table = tmp_path / "t"
    write(table, [{"id": 1, "_p": 1}], *APPEND, "--partition-by", "_p")
    strays = [table / "_p=1/stray.parquet", table / "_saved=1/copy.parquet"]
    strays[1].parent.mkdir()
    for stray in strays:
        stray.write_text("x")
    run("compact", "--to", table, *FORCED)
    assert [stray.exists() for stray in strays] == [False, True]


@pytest.mark.parametrize("mode", [APPEND, UPSERT], ids=["append", "upsert"])
def test_a_write_whose_files_a_vacuum_takes_starts_again(tmp_path, mode):
    table = tmp_path / "t"
    write(table, rows([1]), *mode)
    feed = as_file(tmp_path / "feed.parquet", rows([2]))
    # It is held just before its commit.
    held = ["strace", "-D", "-f", "-o", "/dev/null", "-e", "inject=linkat:delay_enter=2s:when=1"]
    writer = subprocess.Popen([*held, os.environ["MERGESINK"], "write", feed, "--to", table, *mode])
    while not list(table.glob("_delta_log/.*.tmp")) and writer.poll() is None:
        time.sleep(0.01)
    writer.send_signal(signal.SIGSTOP)
    deleted = json.loads(run("compact", "--to", table, *FORCED, "--json").stdout)["vacuum"]["files"]
    writer.send_signal(signal.SIGCONT)
    assert any(name.startswith("part-") for name in deleted)
    assert writer.wait(60) == 0 and query(table) == rows([1, 2])
