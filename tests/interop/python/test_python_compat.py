"""The calls of other tools: `delta_merge` on real Delta tables, and `MergeCfg` on the Snowflake emulator."""

import os

import pandas as pd
import polars as pl
import pytest
from deltalake import DeltaTable
from frames import stored

import mergesink
from mergesink.compat import MergeCfg, SqlCommonValidateException, delta_merge

BEFORE = {"id": [1, 2], "city": ["Oslo", "Lima"], "note": ["a", "b"]}
BATCH = {"id": [2, 3], "city": ["Rome", "Kyiv"], "note": ["c", "d"]}
KEPT, OLD, NEW = [(1, "Oslo", "a")], [(2, "Lima", "b")], [(2, "Rome", "c"), (3, "Kyiv", "d")]


def merge(frame, path, merge_type, **more):
    return delta_merge(None, frame, [], merge_type, pd.Index(["id"]), ["city"], path, "crm", "customers", **more)


@pytest.mark.parametrize(
    ("merge_type", "more", "after"),
    [
        ("overwrite", {}, NEW),
        (None, {}, NEW),
        ("append", {}, KEPT + OLD + NEW),
        ("overwrite-by-key", {}, KEPT + NEW),
        ("type-1", {}, KEPT + NEW),
        ("type-1", {"type_1_column_exclusions": ["note"]}, [*KEPT, (2, "Rome", "b"), NEW[1]]),
        ("type-1", {"truncate_dest": True}, NEW),
        ("type-1", {"filter": "id = 3"}, KEPT + OLD + NEW[1:]),
    ],
)
def test_each_merge_type(merge_type, more, after, tmp_path):
    merge(pl.DataFrame(BEFORE), tmp_path, merge_type)
    frame = pd.DataFrame(BATCH)
    assert merge(frame, str(tmp_path), merge_type, **more) is frame
    assert stored(tmp_path) == after


def test_type_1_identity_leaves_the_identity_alone(tmp_path):
    for rows in [BEFORE | {"sk": [10, 20]}, BATCH | {"sk": [99, None]}]:
        merge(pl.DataFrame(rows), tmp_path, "type-1-identity", identity_col="sk")
    assert stored(tmp_path, "id", "city", "sk") == [(1, "Oslo", 10), (2, "Rome", 20), (3, "Kyiv", 21)]


def test_type_2_opens_a_version_only_for_its_keys(tmp_path):
    for rows in [BEFORE, {"id": [1, 2], "city": ["Oslo", "Rome"], "note": ["x", "c"]}]:
        merge(pl.DataFrame(rows), tmp_path, "type-2")
    rows = stored(tmp_path, "id", "city", "note", "is_current")
    assert rows == [(1, "Oslo", "x", True), (2, "Lima", "b", False), (2, "Rome", "c", True)]


def test_a_spark_frame_with_its_schema_and_partitions(sail, tmp_path):
    frame = sail.createDataFrame([(1, "Oslo")], "id int, city string")
    delta_merge(sail, frame, ["city"], "type-1", ["id"], [], str(tmp_path), "crm", "customers", frame.schema)
    metadata = DeltaTable(tmp_path).metadata()
    assert (metadata.name, metadata.partition_columns) == ("crm.customers", ["city"])
    assert stored(tmp_path) == [(1, "Oslo")]


def test_a_merge_cfg_lets_each_marker_choose_its_clause(snow, monkeypatch):
    for name in snow.environment.keys() - os.environ.keys():
        monkeypatch.setenv(name, snow.environment[name])
    before = {"order_id": [1, 2, 3], "customer_id": [7, 7, 7], "v": ["a", "b", "c"], "own": ["k", "k", "k"]}
    mergesink.write(before, snow.url, "orders", mode="append")
    feed = {
        "op": list("UdIix"),
        "order_id": [1, 2, 4, 3, 5],
        "customer_id": [7] * 5,
        "v": list("vwxyz"),
        "more": [0] * 5,
    }
    config = MergeCfg(on=["order_id", "customer_id"], op_column="op")
    report = mergesink.write(feed, snow.url, "orders", batch_id="day", watermark_column="batch", **config)
    assert report.tables[0].unknown_marker == 1
    rows = pl.DataFrame(mergesink.read(snow.url, "orders")).sort("ORDER_ID")
    assert rows.columns == ["ORDER_ID", "CUSTOMER_ID", "V", "OWN", "BATCH"]
    assert rows.rows() == [(1, 7, "v", "k", "day"), (3, 7, "c", "k", None), (4, 7, "x", None, "day")]


def test_a_merge_cfg_validates_its_columns_as_snowflake_names_them():
    MergeCfg(on=['"op"'], op_column="op").validate()
    for on in [[], ["OP"], ['"OP"']]:
        with pytest.raises(SqlCommonValidateException, match="`on`"):
            MergeCfg(on=on, op_column="op").validate()
