"""Avro, Parquet and Arrow files as other writers make them, and damaged ones."""

import datetime as dt
import decimal
import io
import random
import uuid

import duckdb
import fastavro
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
from test_inputs import loaded, write


def avro(fields, rows, **options):
    schema = {"type": "record", "name": "row", "fields": [{"name": n, "type": t} for n, t in fields.items()]}
    buffer = io.BytesIO()
    fastavro.writer(buffer, schema | {"doc": options.pop("doc", "")}, rows, **options)
    return buffer.getvalue()


def refusal(source, tmp_path, *flags):
    message = write(source, tmp_path / "refused", *flags)["error"]["message"]
    assert source.name in message and not (tmp_path / "refused").exists()
    return message


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz"])
def test_avro_unions_uuids_and_bignumeric(tmp_path, codec):
    fields = {
        "id": ["null", "int", "long"],
        "mixed": ["null", "string", "long"],
        "inner": {"type": "array", "items": ["int", "double"]},
        "key": {"type": "string", "logicalType": "uuid"},
        "big": {"type": "bytes", "logicalType": "decimal", "precision": 77, "scale": 38},
        "kind": {"type": "enum", "name": "kind", "symbols": ["RED"]},
    }
    key = "0A1B2C3D-0000-4000-8000-00000000000F"
    same = {"inner": [1, 0.5], "key": key, "kind": "RED"}
    rows = [
        {"id": 1, "mixed": "a", "big": decimal.Decimal("-1.5")},
        {"id": 2**40, "mixed": 7, "big": decimal.Decimal(0)},
    ]
    (tmp_path / "a.avro").write_bytes(avro(fields, [row | same for row in rows], codec=codec))
    assert loaded(tmp_path / "a.avro", tmp_path / "t") == [
        {"id": 1, "mixed": "a", "big": "-1.5"} | same,
        {"id": 2**40, "mixed": "7", "big": "0"} | same,
    ]


def test_avro_loads_whatever_the_length_of_its_header(tmp_path):
    base = len(avro({"id": "long"}, []))
    for length in range(8190, 8215, 6):
        (tmp_path / f"{length}.avro").write_bytes(avro({"id": "long"}, [{"id": 1}], doc="x" * (length - base)))
    assert len(loaded(tmp_path / "*.avro", tmp_path / "t")) == 5


def test_avro_that_lies_is_refused(tmp_path):
    marker, feed = b"0123456789abcdef", tmp_path / "a.avro"
    header = avro({"id": "long"}, [], sync_marker=marker)
    for blocks, cause in [
        (b"\x02\x04\x02\x04" + marker, "1 records"),
        (b"\x02\x02\x02" + bytes(16) + b"\0\0" + marker, "marker"),
    ]:
        feed.write_bytes(header + blocks)
        assert cause in refusal(feed, tmp_path)
    feed.write_bytes(avro({"id": "long", "next": ["null", "row"]}, [{"id": 1, "next": None}]))
    assert "holds itself" in refusal(feed, tmp_path)
    narrow = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    feed.write_bytes(avro({"id": narrow}, [{"id": (123456789012).to_bytes(5)}]))
    assert "over 5 digits" in refusal(feed, tmp_path)
    day = {"id": {"type": "int", "logicalType": "date"}}
    feed.write_bytes(avro(day, [{"id": -354280}], metadata={"org.apache.spark.legacyDateTime": ""}))
    assert "legacy calendar" in refusal(feed, tmp_path)


def test_parquet_uuids_and_enums_make_text(tmp_path):
    key, feed = uuid.UUID(int=15), tmp_path / "a.parquet"
    duckdb.sql(f"COPY (SELECT 1 AS id, '{key}'::UUID AS key) TO '{feed}'")
    assert loaded(feed, tmp_path / "keys") == [{"id": 1, "key": str(key)}]
    pq.write_table(pa.table({"id": ["RED"]}), feed, store_schema=False)
    feed.write_bytes(feed.read_bytes().replace(b"id\x25\x00\x4c\x1c", b"id\x25\x08\x4c\x4c"))
    assert str(pq.ParquetFile(feed).schema.column(0).logical_type) == "Enum"
    assert loaded(feed, tmp_path / "enums") == [{"id": "RED"}]


def test_parquet_keeps_the_nanoseconds_of_int96_or_refuses_them(tmp_path):
    feed = tmp_path / "a.parquet"
    rows = pa.table({"id": [1], "at": pa.array([1767225600123456789], "timestamp[ns]")})
    pq.write_table(rows, feed, use_deprecated_int96_timestamps=True, store_schema=False)
    assert ".123456789" in refusal(feed, tmp_path)
    assert loaded(feed, tmp_path / "t", "--round")[0]["at"] == dt.datetime(2026, 1, 1, 0, 0, 0, 123456, dt.UTC)


def test_files_of_one_folder_may_differ_in_width(tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"id": pa.array([1], "int8"), "x": [1]}), tmp_path / "in/a.parquet")
    pq.write_table(pa.table({"id": [2**40], "x": [1.5]}), tmp_path / "in/b.parquet")
    assert loaded(tmp_path / "in", tmp_path / "t") == [{"id": 1, "x": 1.0}, {"id": 2**40, "x": 1.5}]


def test_the_index_of_pandas_is_no_data_and_its_periods_are_text(tmp_path):
    periods = {name: pd.PeriodIndex(["1969-12-31", "2026-04-01"], freq=name) for name in "YQMD"}
    frame = pd.DataFrame({"id": [1, 2]} | periods).set_axis([7, 3])
    frame.to_parquet(tmp_path / "a.parquet")
    assert loaded(tmp_path / "a.parquet", tmp_path / "t") == frame.astype(dict.fromkeys(periods, str)).to_dict(
        "records"
    )


@pytest.mark.parametrize("name", ["a.arrow", "a.arrows", "a.parquet", "a.avro"])
def test_a_flipped_bit_never_aborts_the_process(tmp_path, name):
    feed, rows = tmp_path / name, pa.table({"id": range(300), "v": [["x"], None, []] * 100})
    if name == "a.arrows":
        with pa.ipc.new_stream(str(feed), rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as stream:
            stream.write_table(rows)
    elif name == "a.avro":
        feed.write_bytes(avro({"id": "long", "v": ["null", {"type": "array", "items": "string"}]}, rows.to_pylist()))
    else:
        (feather.write_feather if name == "a.arrow" else pq.write_table)(rows, feed)
    whole, chance = feed.read_bytes(), random.Random(1)
    places = [chance.randrange(len(whole)) for _ in range(25)]
    if name.startswith("a.arrow"):
        places.append(whole.index((2400).to_bytes(8, "little")) + 6)
    for place in places:
        feed.write_bytes(whole[:place] + bytes([whole[place] ^ 0x40]) + whole[place + 1 :])
        assert {"error", "tables"} & write(feed, tmp_path / "t", "--dry-run").keys()


def test_a_big_endian_stream_is_refused(tmp_path):
    rows, feed = pa.table({"id": [1]}), tmp_path / "a.arrows"
    with pa.ipc.new_stream(str(feed), rows.schema) as stream:
        stream.write_table(rows)
    feed.write_bytes(feed.read_bytes().replace(bytes([8, 0, 8, 0, 0, 0, 4, 0]), bytes([8, 0, 8, 0, 8, 0, 4, 0]), 1))
    assert "big-endian" in refusal(feed, tmp_path)
