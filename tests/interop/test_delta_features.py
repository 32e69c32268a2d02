"""Tables with the features of Delta's protocol, made by Sail and by delta-rs, and read back by both."""

import datetime as dt
import decimal
import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta_tables import (
    CDC,
    UPSERT,
    VECTORS,
    actions,
    both_kinds,
    by_id,
    commit,
    commits,
    options,
    own_reading,
    query,
    read,
    refusal,
    run,
    write,
)
from deltalake import DeltaTable, convert_to_deltalake, write_deltalake

FEED = [{"op": "u", "id": 1, "v": "b"}, {"op": "d", "id": 2, "v": None}, {"op": "i", "id": 9, "v": "n"}]


def with_sail(sail, table):
    return by_id(sail.read.format("delta").load(str(table)).toArrow().to_pylist())


def plain_table(table, count=6, **how):
    write_deltalake(table, pa.table({"id": range(count), "v": ["a"] * count}), **how)
    return table


def alter(table, edit, features=(), properties=None):
    """Commits other fields, writer features and properties."""
    metadata = actions(table, "metaData", 0)[0]
    schema = json.loads(metadata["schemaString"])
    edit({field["name"]: field for field in schema["fields"]})
    for_readers = [feature for feature in features if feature in ("typeWidening", "vacuumProtocolCheck")]
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": for_readers, "writerFeatures": features}
    changed = metadata | {"schemaString": json.dumps(schema), "configuration": properties or {}}
    commit(table, {"protocol": protocol}, {"metaData": changed})


@pytest.mark.parametrize(
    "properties",
    [
        {"delta.columnMapping.mode": "name"},
        {"delta.columnMapping.mode": "id"},
        {"delta.columnMapping.mode": "name", **VECTORS},
        {"delta.checkpointPolicy": "v2"},
        {"delta.enableInCommitTimestamps": "true"},
    ],
    ids=lambda properties: " ".join(f"{name}={value}" for name, value in properties.items()),
)
def test_sail_and_mergesink_write_in_turn(tmp_path, sail, properties):
    table, name = tmp_path / "t", tmp_path.name
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in (properties | {"delta.checkpointInterval": 2}).items())
    columns = "id BIGINT, v STRING, s STRUCT<a: BIGINT, b: ARRAY<STRING>>, p STRING"
    sail.sql(
        f"CREATE TABLE {name} ({columns}) USING delta PARTITIONED BY (p) LOCATION '{table}' TBLPROPERTIES ({listed})"
    )
    expected = {}
    for start in (0, 20, 40):
        own = "id, 'a' AS v, named_struct('a', id, 'b', array('x')) AS s, 'p' AS p"
        sail.sql(f"INSERT INTO {name} SELECT {own} FROM range({start}, {start + 10}, 1, 1)").collect()
        sail.sql(f"DELETE FROM {name} WHERE id = {start + 5}").collect()
        for id in set(range(start, start + 10)) - {start + 2, start + 5}:
            expected[id] = {"id": id, "v": "a", "s": {"a": id, "b": ["x"]}, "p": "p"}
        moved = {"id": start + 1, "v": "b", "p": "q"}
        write(table, [{"op": "u", **moved}, {"op": "d", "id": start + 2}], *CDC)
        expected[start + 1] |= moved
        assert query(table) == with_sail(sail, table) == own_reading(table) == by_id(expected.values())
    run("compact", "--to", table, "--vacuum", "--retain-hours", "0", "--force")
    assert query(table) == with_sail(sail, table) == by_id(expected.values())
    if "delta.enableInCommitTimestamps" in properties:
        times = [actions(table, "commitInfo", version)[0]["inCommitTimestamp"] for version in range(-4, 0)]
        assert times == sorted(set(times))


def test_column_mapping_can_be_asked_for_and_takes_new_columns(tmp_path, sail):
    table = plain_table(tmp_path / "t", 2)
    flags = [*UPSERT, "--schema", "evolve", "-o", "delta.columnMapping.mode=name"]
    write(table, [{"id": 1, "v": "b", "a b,c": 1}], *flags)
    expected = [{"id": 0, "v": "a", "a b,c": None}, {"id": 1, "v": "b", "a b,c": 1}]
    assert query(table) == with_sail(sail, table) == expected


def test_column_mapping_reaches_the_readers_of_a_table_whose_writers_have_it_already(tmp_path):
    table = plain_table(tmp_path / "t", 1)
    commit(table, {"protocol": {"minReaderVersion": 1, "minWriterVersion": 6}})
    write(table, [{"id": 0, "n": 1}], *UPSERT, "--schema", "evolve", "-o", "delta.columnMapping.mode=name")
    assert query(table) == [{"id": 0, "v": "a", "n": 1}]


def test_commits_get_their_timestamps_however_the_property_is_spelt(tmp_path):
    table, future = plain_table(tmp_path / "t"), 1 << 42
    alter(table, lambda fields: None, ["inCommitTimestamp"], {"delta.enableInCommitTimestamps": "True"})
    entry = commits(table)[-1]
    entry.write_text(json.dumps({"commitInfo": {"inCommitTimestamp": future}}) + "\n" + entry.read_text())
    write(table, FEED, *CDC)
    assert actions(table, "commitInfo")[0]["inCommitTimestamp"] == future + 1


@pytest.mark.parametrize("has_page_index", [False, True])
def test_untouched_row_groups_of_pyarrow_are_carried_over(tmp_path, has_page_index):
    table, rows = tmp_path / "t", [{"id": id, "v": "a", "l": [id], "f": id / 2} for id in range(30)]
    table.mkdir()
    pq.write_table(pa.Table.from_pylist(rows), table / "a.parquet", row_group_size=10, write_page_index=has_page_index)
    convert_to_deltalake(table)
    write(table, [{"id": 15, "v": "b"}], *UPSERT)
    rows[15]["v"] = "b"
    assert read(table) == rows


def test_a_maximum_that_was_cut_inside_an_emoji_hides_no_key(tmp_path):
    table, key = tmp_path / "t", "k" * 31 + "😀"
    write_deltalake(table, pa.table({"id": [key], "v": ["a"]}))
    statistics = {"numRecords": 1, "minValues": {"id": "k"}, "maxValues": {"id": key[:31] + "?\ufffd"}}
    commit(table, {"add": actions(table, "add")[0] | {"stats": json.dumps(statistics)}})
    write(table, [{"id": key, "v": "b"}], *UPSERT)
    assert query(table) == [{"id": key, "v": "b"}]


def test_a_table_s_own_location_may_be_a_file_url_and_no_other(tmp_path):
    table, flags = plain_table(tmp_path / "own place", 1), [*UPSERT, "--table", "t", "-o"]
    write(tmp_path / "lake", [{"id": 0, "v": "b"}], *flags, f"location.t={table.as_uri()}")
    assert read(table) == [{"id": 0, "v": "b"}]
    message = refusal(tmp_path / "lake", [{"id": 0}], *flags, "location.t=dbfs:/t?sig=hush")
    assert "dbfs" in message and "hush" not in message


@both_kinds
@pytest.mark.parametrize("partition_by", [None, ["v"]])
def test_the_change_feed_has_inserts_deletes_and_both_images(tmp_path, configuration, partition_by):
    configuration = configuration | {"delta.enableChangeDataFeed": "true"}
    table = plain_table(tmp_path / "t", configuration=configuration, partition_by=partition_by)
    write(table, FEED, *CDC)
    write(table, [{"id": 10, "v": "n"}], *UPSERT)
    run("compact", "--to", table)
    changes = pa.table(DeltaTable(table).load_cdf(starting_version=1)).to_pylist()
    assert sorted((row["_commit_version"], row["id"], row["_change_type"], row["v"]) for row in changes) == [
        (1, 1, "update_postimage", "b"),
        (1, 1, "update_preimage", "a"),
        (1, 2, "delete", "a"),
        (1, 9, "insert", "n"),
        (2, 10, "insert", "n"),
    ]


def test_an_inline_vector_is_read_and_added_to(tmp_path):
    table = plain_table(tmp_path / "t", 20, configuration=VECTORS)
    # The magic number, one bitmap of 32 bits, and in it one array container of rows 3 and 4.
    vector = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 3, 4)
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    z85 = "".join(digits[word // 85**n % 85] for (word,) in struct.iter_unpack(">I", vector) for n in range(4, -1, -1))
    inline = {"storageType": "i", "pathOrInlineDv": z85, "sizeInBytes": len(vector), "cardinality": 2}
    add = actions(table, "add")[0]
    commit(table, {"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": inline}})
    write(table, [*FEED[:2], {"op": "u", "id": 3, "v": "gone"}], "--mode", "merge", *CDC[2:])
    assert [row["id"] for row in query(table)] == [0, 1, *range(5, 20)]


def test_a_checkpoint_in_parts_is_all_that_is_left_of_the_log(tmp_path):
    table = tmp_path / "t"
    for id in range(4):
        write_deltalake(table, pa.table({"id": [id], "v": ["a"]}), mode="append")
    DeltaTable(table).create_checkpoint()
    log = table / "_delta_log"
    whole = pq.read_table(log / f"{3:020}.checkpoint.parquet")
    for old in set(log.iterdir()) - {log / f"{3:020}.json"}:
        old.unlink()
    for part, rows in enumerate([whole[:3], whole[3:]], 1):
        pq.write_table(rows, log / f"{3:020}.checkpoint.{part:010}.{2:010}.parquet")
    write(table, FEED, *CDC)
    assert [(row["id"], row["v"]) for row in read(table)] == [(0, "a"), (1, "b"), (3, "a"), (9, "n")]


def test_files_from_before_a_column_was_widened(tmp_path, sail):
    table = tmp_path / "t"
    write_deltalake(table, pa.table({"id": pa.array([1, 2, 3], pa.int32()), "v": ["a"] * 3}))
    change = {"delta.typeChanges": [{"fromType": "integer", "toType": "long"}]}
    features = ["typeWidening", "vacuumProtocolCheck"]
    alter(table, lambda fields: fields["id"].update(type="long", metadata=change), features)
    write(table, [{"id": 1, "v": "b"}, {"id": 1 << 40, "v": "n"}], *UPSERT)
    assert [(row["id"], row["v"]) for row in with_sail(sail, table)] == [(1, "b"), (2, "a"), (3, "a"), (1 << 40, "n")]


def test_a_file_s_text_is_not_read_as_the_table_s_numbers(tmp_path):
    table = tmp_path / "t"
    write_deltalake(table, pa.table({"id": [1, 2], "v": ["007", "8"]}))
    alter(table, lambda fields: fields["v"].update(type="long"))
    assert "a file has text" in refusal(table, [{"id": 2, "v": 9}], *UPSERT)
    write(table, [{"id": 1, "v": 7}, {"id": 2, "v": 8}], "--mode", "overwrite")
    write(table, [{"id": 2, "v": 9}], *UPSERT)
    assert read(table) == [{"id": 1, "v": 7}, {"id": 2, "v": 9}]


def test_identities_stay_under_the_high_water_mark(tmp_path):
    table = plain_table(tmp_path / "t", 2)
    identity = {"start": 0, "step": 5, "highWaterMark": 5, "allowExplicitInsert": True}
    metadata = {f"delta.identity.{key}": value for key, value in identity.items()}
    alter(table, lambda fields: fields["id"].update(metadata=metadata), ["identityColumns"])
    for rows, mark in [([{"v": "n"}], 10), ([{"id": 21, "v": "n"}], 25), ([{"v": "n"}], 30)]:
        write(table, rows, "--mode", "append")
        field = json.loads(actions(table, "metaData")[0]["schemaString"])["fields"][0]
        assert field["metadata"]["delta.identity.highWaterMark"] == mark
    assert [row["id"] for row in query(table)] == [0, 1, 10, 21, 30]


@pytest.mark.parametrize("flags", [["--memory-limit", "128MB"], ["--truncate"]], ids=["spilled", "in pieces"])
def test_no_new_identity_is_one_that_a_later_row_brings(tmp_path, flags):
    table, count = plain_table(tmp_path / "t", 2), 40_000
    identity = {"start": 0, "step": 1, "highWaterMark": 1, "allowExplicitInsert": True}
    metadata = {f"delta.identity.{key}": value for key, value in identity.items()}
    alter(table, lambda fields: fields["id"].update(metadata=metadata), ["identityColumns"])
    rows = pa.table({"id": [None] * count + list(range(50)), "v": ["x" * 500] * (count + 50)})
    write(table, rows, "--mode", "type-1-identity", "--identity", "id", *flags)
    assert [row["id"] for row in query(table)] == list(range(count + 50))


@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        [-1, 1 << 40],
        [1.5, -1e-7],
        [decimal.Decimal("1.50"), decimal.Decimal("22.05")],
        [dt.date(2024, 2, 29), dt.date(1900, 1, 1)],
        [dt.datetime(2024, 1, 1, 1, 2, 3, 4), dt.datetime(1969, 1, 1)],
        [dt.datetime(2024, 1, 1, 1, 2, 3, 4, dt.UTC), dt.datetime(1969, 1, 1, tzinfo=dt.UTC)],
    ],
    ids=lambda values: repr(values[0]),
)
def test_rows_move_between_partitions_of_any_type(tmp_path, values):
    table, values = tmp_path / "t", [*values, None]
    write_deltalake(table, pa.table({"id": range(3), "p": values, "v": ["a"] * 3}), partition_by=["p"])
    moved = [{"id": id, "p": values[id - 1], "v": "b"} for id in range(3)]
    write(table, moved, *UPSERT)
    assert query(table) == moved


def test_a_partition_time_without_a_zone_is_in_the_one_given(tmp_path):
    table, noon = tmp_path / "t", dt.datetime(2024, 7, 1, 12, tzinfo=dt.UTC)
    write_deltalake(table, pa.table({"id": [1], "p": [noon], "v": ["a"]}), partition_by=["p"])
    entry = commits(table)[0]
    entry.write_text(entry.read_text().replace('"2024-07-01T12:00:00.000000Z"', '"2024-07-01 12:00:00"'))
    write(table, [{"id": 1, "v": "b"}], *UPSERT, "-o", "partition_time_zone=Europe/Paris")
    assert query(table) == [{"id": 1, "p": noon.replace(hour=10), "v": "b"}]


def test_column_defaults_are_refused_by_name_only_where_they_are_used(tmp_path):
    table, feature = plain_table(tmp_path / "t"), "allowColumnDefaults"
    alter(table, lambda fields: None, [feature])
    write(table, FEED, *CDC)
    alter(table, lambda fields: fields["v"].update(metadata={"CURRENT_DEFAULT": "'a'"}), [feature])
    assert feature in refusal(table, FEED, *CDC)


def test_an_unknown_feature_stops_writes_and_upkeep(tmp_path):
    table = plain_table(tmp_path / "t")
    alter(table, lambda fields: None, ["nextYearsFeature"])
    assert "nextYearsFeature" in refusal(table, FEED, *CDC)
    assert "nextYearsFeature" in run("compact", "--to", table, "--vacuum", succeeds=False).stderr


def test_append_only_and_not_null_hold(tmp_path):
    table, schema = tmp_path / "t", pa.schema([("id", pa.int64()), pa.field("v", pa.string(), nullable=False)])
    write(table, pa.table([[1], ["a"]], schema), "--mode", "append", *options({"delta.appendOnly": "true"}))
    assert "append-only" in refusal(table, FEED, *CDC)
    write(table, [{"id": 2, "v": "n"}], *UPSERT)
    write_deltalake(required := tmp_path / "required", pa.table([[1], ["a"]], schema))
    assert "required" in refusal(required, [{"id": 2}], *UPSERT)
