"""Files from other writers, and from a real S3 server, loaded into Delta and read back by Polars."""

import datetime as dt
import decimal
import gzip
import json
import os
import random
import subprocess

import polars as pl
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable


def write(source, table, *flags, environment=None):
    command = [os.environ["MERGESINK"], "write", source, "--to", table, "--json", "--mode", "append", *flags]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert "panicked" not in done.stderr
    return json.loads(done.stdout) | {"stderr": done.stderr}


def loaded(source, table, *flags, **how):
    outcome = write(source, table, *flags, **how)
    assert "tables" in outcome, outcome
    return pl.read_delta(str(table)).sort("id").to_dicts()


@pytest.mark.parametrize("codec", ["uncompressed", "snappy", "deflate"])
def test_avro_from_polars_whole_or_not_at_all(tmp_path, codec):
    rows = [
        {"id": 1, "v": "é", "on": dt.date(2024, 3, 25), "at": dt.datetime(2024, 3, 25, 1, 2, 3, 4), "l": [1, None]},
        {"id": 2, "v": None, "on": None, "at": None, "l": None},
    ]
    rows = [row | {"price": decimal.Decimal("1.25"), "s": {"a": 0.5}, "b": b"\0"} for row in rows]
    feed = tmp_path / "feed.avro"
    pl.DataFrame(rows).write_avro(feed, compression=codec, name="row")
    assert loaded(feed, tmp_path / "t") == rows
    feed.write_bytes(feed.read_bytes()[:-20])
    assert "cut off" in write(feed, tmp_path / "t")["error"]["message"]


def test_parquet_with_int96_legacy_lists_dictionaries_and_unsigned_numbers(tmp_path):
    at = [dt.datetime(1500, 1, 1, tzinfo=dt.UTC), dt.datetime(9999, 12, 31, 23, 59, 59, 999999, tzinfo=dt.UTC)]
    rows = pa.table(
        {
            "id": pa.array([1, 255], pa.uint8()),
            "big": pa.array([0, 2**64 - 1], pa.uint64()),
            "mid": pa.array([None, 2**32 - 1], pa.uint32()),
            "kind": pa.array(["a", None]).dictionary_encode(),
            "at": at,
            "times": [at, None],
        }
    )
    for name, has_schema in [("arrow", True), ("bare", False)]:
        legacy = {"use_deprecated_int96_timestamps": True, "use_compliant_nested_type": False}
        pq.write_table(rows, tmp_path / "feed.parquet", store_schema=has_schema, **legacy)
        assert loaded(tmp_path / "feed.parquet", tmp_path / name) == rows.to_pylist()


def test_a_large_load_fills_few_files_with_every_row(tmp_path):
    rows = pl.select(id=pl.int_range(30_000)).with_columns(part=pl.col("id") // 29_000, v=pl.lit("x" * 10_000))
    rows.write_parquet(tmp_path / "feed.parquet", row_group_size=1000)
    write(tmp_path / "feed.parquet", tmp_path / "t", "--partition-by", "part")
    assert pl.read_delta(str(tmp_path / "t")).sort("id").select(rows.columns).equals(rows)
    files = DeltaTable(tmp_path / "t").file_uris()
    assert len(files) == 2 and max(pq.read_metadata(file).num_row_groups for file in files) > 1


@pytest.mark.parametrize("row_group_size", [50, 1500])
def test_a_full_file_is_closed_and_the_next_one_begun(tmp_path, row_group_size):
    rows = pl.DataFrame({"id": range(1500), "v": [random.Random(id).randbytes(100_000) for id in range(1500)]})
    rows.write_parquet(tmp_path / "feed.parquet", row_group_size=row_group_size, compression="uncompressed")
    write(tmp_path / "feed.parquet", tmp_path / "t")
    assert pl.read_delta(str(tmp_path / "t")).sort("id").equals(rows)
    assert len(DeltaTable(tmp_path / "t").file_uris()) == 2


def options(bucket, **others):
    own = bucket.keys | {"aws_endpoint": bucket.server, "aws_region": "us-east-1"} | others
    return [f"--input-option={name}={value}" for name, value in own.items()]


def test_s3_objects_prefixes_and_patterns(tmp_path, bucket):
    bucket.put("in/day=1/a b.csv", b"id,v\n1,a\n")
    bucket.put("in/day=2/b.csv.gz", gzip.compress(b"v,id\nb,2\n"))
    bucket.put("in/_SUCCESS", b"-")
    bucket.put("input.csv", b"id\n3\n")
    both, url = [{"id": 1, "v": "a", "day": 1}, {"id": 2, "v": "b", "day": 2}], f"s3://{bucket.name}"
    assert loaded(f"{url}/in", tmp_path / "prefix", *options(bucket)) == both
    assert loaded(f"{url}/in/*/*.gz", tmp_path / "pattern", *options(bucket)) == both[1:]
    variables = {name.upper(): value for name, value in bucket.keys.items()} | {"AWS_ENDPOINT_URL": bucket.server}
    assert loaded(f"{url}/in/day=1/a b.csv", tmp_path / "object", environment=variables) == both[:1]


def test_s3_inputs_that_are_not_whole_or_are_a_table_are_refused(tmp_path, bucket):
    def refusal(path, *flags):
        return write(f"s3://{bucket.name}/{path}", tmp_path / "t", *flags, *options(bucket))["error"]["message"]

    for folder in ["cut", "running/day=1", "whole"]:
        bucket.put(f"{folder}/part-0.csv", b"id\n1\n")
    for empty in ["cut/part-1.csv", "running/_temporary/0/part-1.csv", "whole/", "whole/empty/", "whole/old_$folder$"]:
        bucket.put(empty, b"")
    assert "part-1.csv: the file is empty" in refusal("cut")
    assert all("has not finished" in refusal(path) for path in ["running", "running/day=1", "run*/*/*.csv"])
    for name in ["table/_delta_log/00000000000000000000.json", "table/day=1/part-0.parquet"]:
        bucket.put(name, b"-")
    paths = ["table", "table/*/*.parquet", "table/day=1", "table/day=1/part-0.parquet"]
    assert all("it is a Delta table" in refusal(path) for path in paths)
    assert "it is a Delta table" in refusal("table/day=1/*.parquet", "--until-idle")
    assert loaded(f"s3://{bucket.name}/whole", tmp_path / "t", *options(bucket)) == [{"id": 1}]


def test_no_table_is_created_among_other_objects(tmp_path, bucket):
    bucket.put("data/2025.parquet", b"-")
    (tmp_path / "a.csv").write_text("id\n1\n")
    flags = [option.replace("--input-option", "--option") for option in options(bucket)]
    assert "2025.parquet" in write(tmp_path / "a.csv", f"s3://{bucket.name}/data", *flags)["error"]["message"]


def test_files_that_pyarrow_wrote_are_refused_when_joined_end_to_end(tmp_path):
    for name, save in [("a.parquet", pq.write_table), ("a.feather", feather.write_feather)]:
        files = []
        for id in [1, 2]:
            save(pa.table({"id": [id]}), tmp_path / name)
            files.append((tmp_path / name).read_bytes())
        (tmp_path / name).write_bytes(b"".join(files))
        assert "joined end to end" in write(tmp_path / name, tmp_path / "t")["error"]["message"]


def test_s3_failures_name_their_cause_and_no_secret(tmp_path, bucket):
    missing = write(f"s3://{bucket.name}/none.csv", tmp_path / "t", *options(bucket))
    assert "names no files" in missing["error"]["message"]
    denied = write(f"s3://{bucket.name}/in", tmp_path / "t", "-v", *options(bucket, aws_secret_access_key="hunter2"))
    assert "credentials" in denied["error"]["message"] and "hunter2" not in str(denied)
    assert not (tmp_path / "t").exists()


def test_a_stream_takes_each_s3_object_once(tmp_path, bucket):
    def take():
        return [row["id"] for row in loaded(f"s3://{bucket.name}/in", tmp_path / "t", "--until-idle", *options(bucket))]

    bucket.put("in/2.csv", b"id\n2\n")
    assert take() == take() == [2]
    bucket.put("in/1.csv", b"id\n1\n")
    assert take() == [1, 2]


def test_an_infinite_timestamp_is_a_bad_row_where_it_has_no_spelling(tmp_path):
    feed, rows = tmp_path / "feed.parquet", pa.table({"id": [1, 2], "at": pa.array([0, 2**63 - 1], pa.timestamp("us"))})
    pq.write_table(rows, feed)
    flags = ["--table", "t", "--on-error", "skip", "--rejects", tmp_path / "bad.csv"]
    assert write(feed, f"jdbc:sqlite:{tmp_path}/db", *flags)["tables"][0]["rejected"] == 1
    assert "row 2" in (tmp_path / "bad.csv").read_text()
    write(feed, tmp_path / "t")
    assert subprocess.run([os.environ["MERGESINK"], "read", "--from", tmp_path / "t"]).returncode == 0
