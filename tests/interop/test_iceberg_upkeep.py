"""Compaction, expiry and erasure of real Iceberg tables, read by pyiceberg."""

import os
import time
import zlib

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from iceberg_tables import CDC, UPSERT, each_style

NOW = ["compact", "--vacuum", "--retain-hours", "0", "--force"]


@each_style
def test_compaction_leaves_one_file_in_one_manifest_and_a_vacuum_one_snapshot(iceberg, style):
    for start in range(0, 30, 10):
        iceberg.write([{"id": id, "v": "a"} for id in range(start, start + 10)], "--mode", "append", *style)
    iceberg.write("op,id,v\nd,0,\nu,11,b\n", *CDC)
    rows, files = iceberg.rows(), iceberg.files()
    planned = iceberg.do(*NOW, "--dry-run")
    assert planned["vacuum"]["expired_snapshots"] == 3 and iceberg.files() == files
    assert "add --force" in iceberg.refusal(*NOW[:-1])
    assert iceberg.do("compact", "--vacuum")["vacuum"]["expired_snapshots"] == 0
    table = iceberg.table
    [task] = table.scan().plan_files()
    assert not task.delete_files and table.current_snapshot().summary.operation.value == "replace"
    assert table.current_snapshot().summary["total-records"] == "29"
    iceberg.do(*NOW)
    table = iceberg.table
    manifests = table.current_snapshot().manifests(table.io)
    assert (len(table.snapshots()), len([own for own in manifests if own.fetch_manifest_entry(table.io)])) == (1, 1)
    assert len([name for name in iceberg.files() if name.startswith("data/") and "_mergesink" not in name]) == 1
    assert iceberg.rows() == rows
    again = iceberg.table.metadata_location
    iceberg.do("compact")
    assert iceberg.table.metadata_location == again


def test_a_stream_keeps_its_files_and_manifests_few(iceberg):
    feed = "id,v\n" + "".join(f"{id},a\n" for id in range(40))
    few = ["-o", "commit.manifest.min-count-to-merge=5", "-o", "write.metadata.previous-versions-max=3"]
    iceberg.write(feed, *UPSERT, "--stream", "--batch-size", "1", "--batch-id", "s", *few)
    table = iceberg.table
    assert len(table.scan().plan_files()) < 16 and len(table.current_snapshot().manifests(table.io)) <= 6
    assert len([name for name in iceberg.files() if name.endswith(".json")]) == 4
    assert len(iceberg.rows()) == 40


def test_a_vacuum_keeps_what_tags_and_branches_need(iceberg):
    snapshots = []
    for value in "abcd":
        iceberg.write(f"id,v\n1,{value}\n", *UPSERT)
        snapshots.append(iceberg.table.current_snapshot().snapshot_id)
    iceberg.table.manage_snapshots().create_tag(snapshots[0], "audit").create_branch(snapshots[1], "dev").commit()
    iceberg.do(*NOW)
    assert [own.snapshot_id for own in iceberg.table.snapshots()] == [
        *snapshots[:2],
        iceberg.table.current_snapshot().snapshot_id,
    ]
    assert [iceberg.rows("v", snapshot_id=id) for id in snapshots[:2]] == [[("a",)], [("b",)]]
    assert "audit, dev" in iceberg.do("erase", iceberg.file("id\n1\n"))["out_of_reach"][0]


def test_a_vacuum_deletes_only_old_orphans_and_none_of_a_table_that_shares_the_folder(iceberg):
    iceberg.write("id,v\n1,a\n", *UPSERT)
    root, week_ago = iceberg.folder / "lake/db/t", (time.time() - 7 * 86400,) * 2
    for name in ["data/young.parquet", "data/old.parquet", "notes.parquet"]:
        (root / name).write_text("x")
    for path in iceberg.files().values():
        os.utime(path, None if "young" in path.name else week_ago)
    assert iceberg.do("compact", "--vacuum")["vacuum"]["files"] == ["data/old.parquet"]

    iceberg.catalog.rename_table("db.t", "db.renamed")
    iceberg.create(pa.schema([("id", pa.int64()), ("v", pa.string())]))
    iceberg.write("id,v\n2,b\n", *UPSERT)
    iceberg.do(*NOW)
    assert iceberg.catalog.load_table("db.renamed").scan().to_arrow().num_rows == 1
    assert len(iceberg.do("history", table="db.renamed")["writes"]) == 1


def test_a_table_whose_files_may_be_another_s_is_not_vacuumed(iceberg):
    iceberg.write("id,v\n1,a\n", *UPSERT, "-o", "property.gc.enabled=false")
    assert "gc.enabled" in iceberg.refusal(*NOW)
    assert "gc.enabled" in iceberg.refusal("erase", iceberg.file("id\n1\n"))
    assert iceberg.rows() == [(1, "a")]


def contents(path):
    if path.suffix == ".avro":
        with path.open("rb") as file:
            return repr(list(fastavro.reader(file)))
    return repr(pq.ParquetFile(path).read().to_pylist() if path.suffix == ".parquet" else "") + repr(path.read_bytes())


@each_style
def test_erasing_leaves_no_trace_in_any_file(iceberg, style):
    others = "".join(f"u,{zlib.crc32(bytes([id]))},kept,p,1\n" for id in range(6))
    flags = [*CDC, "--sequence", "seq", "--partition-by", "town", *style]
    iceberg.write(f"op,id,v,town,seq\nu,zzkey,zzfirst,p,1\n{others}", *flags)
    iceberg.write("op,id,v,town,seq\nu,zzkey,zzsecond,zztown,2\n", *flags)
    assert "zzfirst" in "".join(map(contents, iceberg.files().values()))
    erased = iceberg.do("erase", iceberg.file("id\nzzkey\n"))
    assert (erased["rows"], len(erased["out_of_reach"])) == (1, 1)
    traces = ["zzkey", "zzfirst", "zzsecond", "zztown"]
    assert [name for name, path in iceberg.files().items() if any(own in contents(path) for own in traces)] == []
    assert not list(iceberg.folder.rglob("*zztown*")) and len(iceberg.rows()) == 6


def test_erasing_names_a_data_path_that_it_cannot_sweep(iceberg):
    path = f"file://{iceberg.folder}/elsewhere"
    iceberg.write("id\nzzkey\nkept\n", *UPSERT, "-o", f"property.write.data.path={path}")
    assert any(path in place for place in iceberg.do("erase", iceberg.file("id\nzzkey\n"))["out_of_reach"])


def test_erasing_leaves_no_partition_in_old_summaries(iceberg):
    rows = pa.table({"id": ["zzkey", "kept"]})
    limits = {"write.summary.partition-limit": "10", "write.metadata.previous-versions-max": "1"}
    with iceberg.create(rows.schema, properties=limits).update_spec() as spec:
        spec.add_identity("id")
    iceberg.table.append(rows)
    iceberg.do("erase", iceberg.file("id\nzzkey\n"), "--key", "id")
    assert [name for name, path in iceberg.files().items() if "zzkey" in contents(path)] == []
    iceberg.table.append(rows)
    assert iceberg.write("id\nnew\n", "--mode", "append")["inserted"] == 1 and len(iceberg.rows()) == 4
