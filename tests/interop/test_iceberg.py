"""Real Iceberg tables in a SQLite catalog, shared with pyiceberg."""

import json
import os
import sqlite3
import subprocess
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from iceberg_tables import CDC, ON_READ, PAIRS, STYLES, UPSERT, each_style, pairs
from pyiceberg import transforms
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import FixedType, ListType, LongType, NestedField, StringType, UUIDType

import mergesink


def test_the_readme_s_feed_makes_its_three_rows_by_relative_paths(iceberg):
    iceberg.url = "iceberg+sqlite:catalog.db?warehouse=lake"
    iceberg.do("write", Path(__file__).parents[2] / "examples/orders.csv", "--mode", "cdc", *CDC[3:])
    assert iceberg.rows() == [
        (1, "Northwind", "paid", 120.5),
        (3, "Fabrikam", "shipped", 19.99),
        (4, "Tailspin", "new", 310.0),
    ]
    assert iceberg.catalog.list_namespaces() == [("db",)]
    assert (iceberg.table.format_version, iceberg.table.location()) == (2, f"file://{iceberg.folder}/lake/db/t")


def test_a_job_file_s_catalog_and_warehouse_count_from_its_folder(iceberg):
    feed = iceberg.file("id,at\n1,2026-01-02 03:00:00\n")
    entry = f"[[tables]]\ntable = 'db.t'\ninput = '{feed.name}'\nmode = 'append'\npartition-spec = 'day(at)'\n"
    (iceberg.folder / "job.toml").write_text(f"to = 'iceberg+sqlite:catalog.db?warehouse=lake'\n{entry}")
    subprocess.run([os.environ["MERGESINK"], "run", iceberg.folder / "job.toml"], cwd="/", check=True)
    assert any(name.startswith("data/at_day=2026-01-02/") for name in iceberg.files())
    assert iceberg.table.location() == f"file://{iceberg.folder}/lake/db/t"


def test_a_new_table_keeps_out_of_other_tables_and_other_data(iceberg):
    as_delta = [os.environ["MERGESINK"], "write", iceberg.file("id\n1\n"), "--mode", "append", "--to"]
    for folder in ["lake/db/t", "lake/whole"]:
        subprocess.run([*as_delta, folder], cwd=iceberg.folder, check=True)
    (iceberg.folder / "lake/db/plain/data").mkdir(parents=True)
    iceberg.file([{"id": 1}]).rename(iceberg.folder / "lake/db/plain/data/mine.parquet")
    for name in ["t", "plain"]:
        iceberg.write("id\n2\n", *UPSERT, table=f"db.{name}")
        table = iceberg.catalog.load_table(f"db.{name}")
        assert table.location().endswith(f"/lake/db/{name}-{table.metadata.table_uuid}")
    assert "inside the Delta table" in iceberg.refused_write("id\n2\n", *UPSERT, table="whole.t")


def test_a_table_s_files_are_no_input(iceberg):
    def load(path):
        words = [os.environ["MERGESINK"], "write", path, "--to", "copy", "--mode", "append"]
        return subprocess.run(words, cwd=iceberg.folder, capture_output=True, text=True).stderr

    iceberg.write("id,v\n1,a\n", *UPSERT)
    for path in ["lake", "lake/db/t", "lake/db/t/data", "lake/db/t/data/*.parquet"]:
        assert "it is an Iceberg table" in load(path)
    assert "mergesink read" in load(iceberg.url)
    (iceberg.folder / "metadata").mkdir()
    (iceberg.folder / "metadata/about.json").write_text("{}")
    assert not load(iceberg.file([{"id": 1}]))


def test_python_writes_and_reads(iceberg):
    mergesink.write(pairs((1, "a"), (2, "b")), iceberg.url, table="db.t", mode="upsert", key="id")
    mergesink.write(pairs((2, "c")), iceberg.url, table="db.t", mode="upsert", key="id")
    assert iceberg.rows() == [(1, "a"), (2, "c")]
    assert pa.table(mergesink.read(iceberg.url, table="db.t")).num_rows == 2


def test_the_only_catalog_of_a_file_is_found_by_any_name_and_letter_case(iceberg):
    iceberg.catalog = SqlCatalog("prod", **iceberg.catalog.properties)
    iceberg.create(PAIRS)
    assert not iceberg.write("id,v\n1,a\n", *UPSERT, table="DB.T")["created"]
    assert iceberg.rows() == [(1, "a")]
    SqlCatalog("test", **iceberg.catalog.properties).create_namespace("db")
    assert "the catalogs prod, test" in iceberg.refused_write("id,v\n1,b\n", *UPSERT)
    assert iceberg.write("id,v\n1,b\n", *UPSERT, "-o", "catalog=prod")["updated"] == 1


@pytest.mark.parametrize("style", [[], ON_READ], ids=["rewriting", "positions"])
def test_pyiceberg_and_we_take_turns(iceberg, style):
    iceberg.create(PAIRS).append(pairs(*((id, "first") for id in range(6))))
    iceberg.write("op,id,v\nd,0,\nu,1,ours\nu,6,ours\n", *CDC, *style)
    iceberg.table.upsert(pairs((1, "theirs"), (2, "theirs")), join_cols=["id"])
    iceberg.table.delete("id = 3")
    assert iceberg.write("op,id,v\nd,2,\nu,3,ours\nu,4,ours\n", *CDC)["inserted"] == 1
    assert iceberg.rows() == iceberg.read() == [(1, "theirs"), (3, "ours"), (4, "ours"), (5, "first"), (6, "ours")]


VALUES = {
    "n": pa.array([-11, 7], pa.int32()),
    "amount": pa.array([Decimal("-10.65"), Decimal("1.28")], pa.decimal128(9, 2)),
    "day": [date(1969, 12, 31), date(2026, 2, 1)],
    "at": pa.array([datetime(1969, 12, 31, 23, 59, tzinfo=UTC), datetime(2026, 2, 1, 5, tzinfo=UTC)]),
    "naive": [datetime(1969, 12, 31, 23, 59), datetime(2026, 2, 1, 5)],
    "clock": [time(1), time(23, 59, 59, 5)],
    "odd name": ["añ/b=..", ""],
    "raw": [b"\0\xff\x01", b"z"],
    "flag": [True, False],
    "ratio": [-0.5, 2.0],
}
TRANSFORMS = {
    "identity": list(VALUES),
    "bucket[7]": ["n", "amount", "day", "at", "clock", "odd name", "raw"],
    "truncate[2]": ["n", "amount", "odd name", "raw"],
    "year": ["day", "at"],
    "month": ["day", "naive"],
    "day": ["day", "at"],
    "hour": ["at", "naive"],
    "void": ["n"],
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_rows_go_to_the_partitions_in_which_pyiceberg_looks_for_them(iceberg, transform):
    rows = pa.table({"id": [1, 2]} | VALUES)
    rows = pa.concat_tables([rows, pa.Table.from_pylist([{"id": 3}], rows.schema)])
    with iceberg.create(rows.schema).update_spec() as spec:
        for column in TRANSFORMS[transform]:
            spec.add_field(column, transforms.parse_transform(transform), f"{column} part")
    iceberg.write(rows, *UPSERT)
    iceberg.write(rows.slice(1), *UPSERT)
    table = iceberg.table
    for task in table.scan().plan_files():
        for row in pq.ParquetFile(task.file.file_path.removeprefix("file://")).read().to_pylist():
            for position, field in enumerate(table.spec().fields):
                source = table.schema().find_field(field.source_id)
                value = pa.scalar(row[source.name], rows.schema.field(source.name).type)
                if pa.types.is_temporal(value.type):
                    value = value.cast(pa.int32() if source.name == "day" else pa.int64())
                assert task.file.partition[position] == field.transform.transform(source.field_type)(value.as_py())
    assert iceberg.rows("id", row_filter="n = -11 AND day < '1970-01-01'") == [(1,)]
    assert iceberg.rows("id", row_filter="amount > 1.00 AND at > '2026-01-01T00:00:00+00:00'") == [(2,)]
    assert iceberg.rows("id", row_filter="n IS NULL") == [(3,)]


@each_style
def test_a_table_whose_spec_and_columns_have_evolved(iceberg, style):
    first = pa.table({"id": pa.array([1, 2, 3], pa.int32()), "v": ["a", "b", "c"], "gone": ["x"] * 3})
    with iceberg.create(first.schema).update_spec() as spec:
        spec.add_identity("v")
    iceberg.table.append(first)
    with iceberg.table.update_spec() as spec:
        spec.remove_field("v").add_field("id", transforms.BucketTransform(2))
    with iceberg.table.update_schema() as schema:
        schema.update_column("id", LongType()).rename_column("v", "w").delete_column("gone")
    with iceberg.table.update_schema() as schema:
        schema.add_column("gone", StringType())
    iceberg.table.append(pa.table({"id": [4, 5], "w": ["d", "e"], "gone": ["new", "new"]}))
    report = iceberg.write(
        f"op,id,w,more\nu,1,z,1\nd,2,,\nu,4,y,4\nu,{2**40},big,\n", *CDC, "--schema", "evolve", *style
    )
    assert (report["inserted"], report["updated"], report["deleted"]) == (1, 2, 1)
    expected = [
        (1, "z", None, 1),
        (2**40, "big", None, None),
        (3, "c", None, None),
        (4, "y", "new", 4),
        (5, "e", "new", None),
    ]
    assert iceberg.rows() == expected
    iceberg.do("compact")
    assert iceberg.rows() == expected


def test_renaming_and_dropping_rewrite_no_file_and_retyping_gives_a_new_id(iceberg):
    iceberg.write("id,a,b,n\n1,x,y,7\n", *UPSERT)
    before = {task.file.file_path for task in iceberg.table.scan().plan_files()}
    iceberg.do("alter", "--rename", "a=c", "--drop", "b")
    assert {task.file.file_path for task in iceberg.table.scan().plan_files()} == before
    iceberg.do("alter", "--retype", "n=string")
    assert [(field.field_id, field.name) for field in iceberg.table.schema().fields] == [(1, "id"), (2, "c"), (5, "n")]
    assert iceberg.rows() == [(1, "x", "7")]


def test_no_column_gets_the_name_of_a_partition(iceberg):
    iceberg.write("id,x\n1,a\n", *UPSERT, "-o", "partition-spec=bucket(2, id)")
    assert "partitions has that name" in iceberg.refused_write("id,id_bucket\n1,b\n", *UPSERT, "--schema", "evolve")
    assert "partitions has that name" in iceberg.refusal("alter", "--rename", "x=id_bucket")


def test_a_column_s_properties_follow_it(iceberg):
    start = "write.metadata.metrics.column"
    flags = [f"-oproperty.{start}.{name}=none" for name in ["ssn", "ssn2", "point.x", "gone"]]
    iceberg.write([{"id": 1, "ssn": "a", "ssn2": "b", "point": {"x": 1}, "gone": 1}], *UPSERT, *flags)
    iceberg.do("alter", "--rename", "ssn=tax", "--rename", "point=spot", "--drop", "gone")
    found = {name for name in iceberg.table.properties if name.startswith(start)}
    assert found == {f"{start}.{name}" for name in ["tax", "ssn2", "spot.x"]}


def test_a_partition_s_name_may_have_any_letters(iceberg):
    rows = pa.table({"id": [1], "país": ["a"], "地区": ["b"]})
    iceberg.write(rows, *UPSERT, "--partition-by", "país,地区")
    iceberg.table.append(rows)
    assert iceberg.write(rows, *UPSERT)["updated"] == 2


def test_a_map_from_json_gains_members_and_has_each_key_once(iceberg):
    values = pa.map_(pa.int32(), pa.struct([("a", pa.int64())]))
    iceberg.create(pa.schema([("id", pa.int64()), ("m", values), ("tags", pa.map_(pa.string(), pa.string()))]))
    iceberg.write('id,m\n1,"{""1"":{""a"":1,""b"":2}}"\n', *UPSERT, "--schema", "evolve")
    assert iceberg.rows("m") == [([(1, {"a": 1, "b": 2})],)]
    assert "one key twice" in iceberg.refused_write('id,m\n1,"{""1"":null,""01"":null}"\n', *UPSERT)
    assert "one key twice" in iceberg.refused_write('id,tags\n1,"{""k"":""a"",""k"":""b""}"\n', *UPSERT)


def test_files_without_field_ids_are_read_by_the_name_mapping(iceberg):
    rows = [{"id": id, "v": "old", "point": {"x": id}} for id in range(3)]
    plain = iceberg.file(rows)
    iceberg.create(pq.read_schema(plain)).add_files([f"file://{plain}"])
    with iceberg.table.update_schema() as schema:
        schema.rename_column("v", "w").rename_column("point.x", "y")
    iceberg.write("id,w\n1,new\n", *UPSERT)
    assert iceberg.rows() == [(0, "old", {"y": 0}), (1, "new", {"y": 1}), (2, "old", {"y": 2})]
    iceberg.do("compact", "--vacuum", "--retain-hours", "0", "--force")
    assert plain.exists()


def test_a_file_that_lacks_its_partition_column_has_the_partition_s_value(iceberg):
    with iceberg.create(
        PAIRS, properties={"schema.name-mapping.default": '[{"field-id": 1, "names": ["id"]}]'}
    ).update_spec() as spec:
        spec.add_identity("v")
    table, path = iceberg.table, iceberg.file([{"id": 1}, {"id": 2}])
    about = {"file_path": str(path), "record_count": 2, "file_size_in_bytes": path.stat().st_size}
    file = DataFile.from_args(
        content=DataFileContent.DATA, file_format=FileFormat.PARQUET, partition=Record("p"), **about
    )
    file.spec_id = table.spec().spec_id
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)
    assert iceberg.write("op,id,v\nd,1,p\n", *CDC, "--key", "v")["deleted"] == 1
    assert iceberg.rows() == [(2, "p")]


def test_old_rows_get_a_column_s_initial_default_and_new_ones_its_write_default(iceberg):
    iceberg.write("id,v\n1,a\n2,b\n", *UPSERT, "-o", "format-version=3")

    def add_column(metadata):
        column = {"id": 3, "name": "day", "required": True, "type": "date"}
        metadata["schemas"][0]["fields"].append(
            column | {"initial-default": "2020-01-01", "write-default": "2026-01-01"}
        )
        metadata["last-column-id"] = 3

    iceberg.edit_metadata(add_column)
    iceberg.write("id,v\n2,c\n3,d\n", *UPSERT)
    assert iceberg.rows() == [(1, "a", date(2020, 1, 1)), (2, "c", date(2020, 1, 1)), (3, "d", date(2026, 1, 1))]


def test_a_new_type_does_not_cost_a_column_its_default(iceberg):
    iceberg.write([{"id": 1, "n": 1}], *UPSERT, "-o", "format-version=3")
    iceberg.edit_metadata(lambda metadata: metadata["schemas"][0]["fields"][1].update({"write-default": 7}))
    assert "default depends on it" in iceberg.refused_write("id,n\n2,1.5\n", *UPSERT, "--schema", "evolve")
    assert "default depends on it" in iceberg.refusal("alter", "--retype", "n=string")
    iceberg.write("id\n3\n", *UPSERT)
    assert iceberg.rows() == [(1, 1), (3, 7)]


@each_style
def test_a_uuid_is_one_key_in_any_spelling(iceberg, style):
    ids, one, other = (
        NestedField(4, "ids", ListType(5, UUIDType(), False)),
        uuid.UUID(int=2**127 + 10),
        uuid.UUID(int=11),
    )
    iceberg.create(
        Schema(
            NestedField(1, "id", UUIDType()),
            NestedField(2, "v", StringType()),
            NestedField(3, "code", FixedType(2)),
            ids,
        )
    )
    iceberg.write(
        [{"id": str(key), "v": "a", "code": b"ab", "ids": [str(one), None]} for key in (one, other)], *UPSERT, *style
    )
    assert iceberg.write(f"id,v\n{{{str(one).upper()}}},b\n", *UPSERT)["updated"] == 1
    assert iceberg.rows("id", "v", "code") == [(other, "a", b"ab"), (one, "b", b"ab")]
    assert iceberg.read()[1][3] == [str(one), None]
    assert "is no UUID" in iceberg.refused_write("id,v\n7,c\n", *UPSERT)
    assert "fixed length" in iceberg.refused_write([{"id": str(one), "code": b"a"}], *UPSERT)


def entries(table, manifest):
    with open(manifest.manifest_path.removeprefix("file://"), "rb") as file:
        return list(fastavro.reader(file))


def test_a_vector_takes_the_place_of_a_file_s_position_deletes(iceberg):
    iceberg.write(pairs(*((id, "a") for id in range(10))), *UPSERT, *ON_READ)
    kinds = []
    for id, style in [(0, "positions"), (1, "positions"), (2, "vectors"), (3, "vectors")]:
        iceberg.write(f"op,id,v\nd,{id},\n", *CDC, *STYLES[style])
        table = iceberg.table
        listed = [entry for own in table.current_snapshot().manifests(table.io) for entry in entries(table, own)]
        [deletes] = [entry["data_file"] for entry in listed if entry["status"] != 2 and entry["data_file"]["content"]]
        kinds.append((deletes["file_format"], deletes["record_count"]))
    assert kinds == [("PARQUET", 1), ("PARQUET", 2), ("PUFFIN", 3), ("PUFFIN", 4)]
    assert iceberg.rows("id") == [(id,) for id in range(4, 10)]


def add_equality_deletes(iceberg, rows, ids):
    """Commits a delete file as Flink would, by making a data file's manifest one of deletes."""
    iceberg.table.append(rows)
    snapshot = iceberg.table.current_snapshot()

    def edit(location, change):
        path = Path(location.removeprefix("file://"))
        with path.open("rb") as file:
            reader = fastavro.reader(file)
            records, schema = list(reader), json.loads(reader.metadata["avro.schema"])
        change(records)
        with path.open("wb") as file:
            fastavro.writer(file, schema, records)
        return records

    def mark(manifests):
        next(own for own in manifests if own["added_snapshot_id"] == snapshot.snapshot_id)["content"] = 1

    [manifest] = [own for own in edit(snapshot.manifest_list, mark) if own["added_snapshot_id"] == snapshot.snapshot_id]
    edit(manifest["manifest_path"], lambda own: own[0]["data_file"].update(content=2, equality_ids=ids))


@each_style
def test_equality_deletes_hide_only_older_rows(iceberg, style):
    iceberg.create(PAIRS).append(
        pairs((1, "old"), (2, "old"), (3, None), (4, "old"), (5, "old"), (6, "old"), (7, "old"))
    )
    add_equality_deletes(iceberg, pairs((1, "any"), (2, "any")), [1])
    add_equality_deletes(iceberg, pairs((9, None)), [2])
    iceberg.write("id,v\n1,again\n", "--mode", "append")
    report = iceberg.write("id,v\n1,new\n2,new\n4,new\n", *UPSERT, *style)
    assert (report["inserted"], report["updated"]) == (1, 2)
    expected = [(1, "new"), (2, "new"), (4, "new"), (5, "old"), (6, "old"), (7, "old")]
    assert iceberg.read() == expected
    iceberg.do("compact")
    assert iceberg.rows() == expected


def test_an_earlier_snapshot_is_read_by_its_id_or_its_sequence_number(iceberg):
    iceberg.write("id,v\n1,a\n", *UPSERT)
    first = iceberg.table.current_snapshot().snapshot_id
    iceberg.write("id,v,w\n1,b,c\n", *UPSERT, "--schema", "evolve")
    assert iceberg.read("--version", str(first)) == iceberg.read("--version", "1") == [(1, "a")]


def test_undo_is_refused_once_the_snapshot_before_has_expired(iceberg):
    iceberg.create(PAIRS).append(pairs((1, "a")))
    first = iceberg.table.current_snapshot().snapshot_id
    iceberg.write("id,v\n1,b\n", *UPSERT, "--batch-id", "wrong")
    iceberg.table.maintenance.expire_snapshots().by_id(first).commit()
    assert "expired" in iceberg.refusal("undo", "--batch-id", "wrong")
    assert iceberg.rows() == [(1, "b")]


def test_metrics_follow_the_table_s_properties(iceberg):
    private = ["-o", "property.write.metadata.metrics.column.secret=counts"]
    iceberg.write([{"id": 1, "v": "x" * 40, "secret": "s", "f": float("nan")}], *UPSERT, *private)
    [task] = iceberg.table.scan().plan_files()
    assert task.file.lower_bounds == {1: (1).to_bytes(8, "little"), 2: b"x" * 16}
    assert task.file.upper_bounds[2] == b"x" * 15 + b"y"
    assert (task.file.value_counts[3], iceberg.rows("id", row_filter="f IS NAN")) == (1, [(1,)])


def with_column(kind):
    return lambda metadata: metadata["schemas"][0]["fields"].append(
        {"id": 9, "name": "c", "required": False, "type": kind}
    )


UNKNOWN = {
    "format version 4": lambda metadata: metadata.update({"format-version": 4}),
    "format version 1": lambda metadata: metadata.update({"format-version": 1}),
    "the type variant": with_column("variant"),
    "a member with a default": with_column(
        {"type": "struct", "fields": [{"id": 10, "name": "m", "required": False, "type": "int", "write-default": 1}]}
    ),
    "encrypted": lambda metadata: metadata["properties"].update({"encryption.key-id": "k"}),
    "zorder": lambda metadata: metadata["partition-specs"][0]["fields"].append(
        {"name": "z", "transform": "zorder", "source-ids": [1, 2], "field-id": 1000}
    ),
}


@pytest.mark.parametrize("what", UNKNOWN)
def test_what_we_do_not_know_is_refused_by_name(iceberg, what):
    iceberg.write("id,v\n1,a\n", *UPSERT)
    before = iceberg.files()
    iceberg.edit_metadata(UNKNOWN[what])
    refusal = iceberg.refused_write("id,v\n1,b\n", *UPSERT)
    assert refusal.startswith("unsupported") and what in refusal
    assert {path for path in (iceberg.folder / "lake").rglob("*") if path.is_file()} == set(before.values())


@pytest.mark.parametrize("kind", [".metadata.json", "snap-", "-m0.avro", "deletes.puffin"])
def test_a_damaged_file_is_named_and_nothing_changes(iceberg, kind):
    iceberg.write(pairs(*((id, "a") for id in range(8))), *UPSERT, *STYLES["vectors"])
    old = iceberg.files()
    iceberg.write("op,id,v\nd,0,\n", *CDC)
    files, catalog = iceberg.files(), sqlite3.connect(iceberg.folder / "catalog.db")
    pointer = catalog.execute("SELECT metadata_location FROM iceberg_tables").fetchall()
    [path] = [path for name, path in files.items() if kind in name and name not in old]
    whole = path.read_bytes()
    # Avro's header ends in the same marker as each block.
    header = whole.index(whole[-16:]) + 16 if path.suffix == ".avro" else 9
    ends = [0, header, header + 1, len(whole) - 3] if "puffin" not in kind else [0, header]
    for damaged in [*(whole[:end] for end in ends), bytes(len(whole)), None]:
        path.unlink() if damaged is None else path.write_bytes(damaged)
        refusal = iceberg.refused_write("id,v\n1,b\n", *UPSERT)
        assert refusal.startswith("destination") and path.name in refusal
        if "puffin" not in kind:
            assert path.name in iceberg.refusal("compact", "--vacuum", "--retain-hours", "0", "--force")
    path.write_bytes(whole)
    assert catalog.execute("SELECT metadata_location FROM iceberg_tables").fetchall() == pointer
    assert iceberg.files() == files


def test_a_table_on_s3_with_its_catalog_in_a_file(iceberg, bucket):
    store = {"s3.endpoint": bucket.server, "s3.region": "us-east-1"}
    store |= dict(zip(["s3.access-key-id", "s3.secret-access-key"], bucket.keys.values(), strict=True))
    iceberg.url = f"iceberg+sqlite:catalog.db?warehouse=s3://{bucket.name}/a b&" + "&".join(
        map("=".join, store.items())
    )
    iceberg.catalog = SqlCatalog("default", uri=iceberg.catalog.properties["uri"], **store)
    iceberg.write("id,v\n1,a\n2,b\n3,c\n", *UPSERT, *STYLES["vectors"], "--partition-by", "v")
    iceberg.write("op,id,v\nd,1,\nu,2,c\n", *CDC)
    assert iceberg.do("compact", "--vacuum", "--retain-hours", "0", "--force")["vacuum"]["files"]
    assert iceberg.rows() == [(2, "c"), (3, "c")]
    login = [
        f"--input-option={name}={value}" for name, value in (bucket.keys | {"aws_endpoint": bucket.server}).items()
    ]
    for path in ["db", "db/t/data"]:
        refusal = iceberg.refusal("write", f"s3://{bucket.name}/a b/{path}", "--mode", "append", *login, table="db.u")
        assert "it is an Iceberg table" in refusal
