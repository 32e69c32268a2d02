"""Real Spark reads our data files, and ClickHouse our tables. They have a Python environment of their own."""

import json
import os
import subprocess
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from delta_tables import CDC, UPSERT, VECTORS, both_kinds, options, write
from deltalake import DeltaTable
from engines import spark_environment

pytestmark = pytest.mark.slow

SPARK = """
import json, sys
from pyspark.sql import SparkSession
settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.sql.session.timeZone": "UTC"}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
answers = []
for mode in ["EXCEPTION", "LEGACY"]:
    spark.conf.set("spark.sql.parquet.datetimeRebaseModeInRead", mode)
    spark.read.parquet(*sys.argv[2:]).createOrReplaceTempView("t")
    answers.append([spark.sql(query).collect() for query in json.loads(sys.argv[1])])
print(json.dumps(answers))
"""
CLICKHOUSE = "import sys, chdb; print(chdb.query(sys.argv[1], 'CSV'), end='')"


def ask(script, *arguments):
    python = os.environ.get("MERGESINK_TEST_ENGINES") or pytest.skip("not run: MERGESINK_TEST_ENGINES is not set")
    return subprocess.check_output([python, "-c", script, *arguments], text=True, env=spark_environment(python))


def test_spark_reads_old_dates_and_finds_nan_in_new_and_rewritten_files(tmp_path):
    table = tmp_path / "t"
    days = [date(1, 1, 1), date(1582, 10, 4), date(2024, 1, 1), date(2024, 1, 2)]
    at = pa.array([datetime(day.year, day.month, day.day, tzinfo=UTC) for day in days])
    write(table, pa.table({"id": range(4), "day": days, "at": at, "x": [1.0, float("nan"), 2.0, 3.0]}), *UPSERT)
    write(table, [{"id": 3, "day": date(1000, 2, 3), "x": float("nan")}], *UPSERT)
    queries = [
        "SELECT string(day), string(at) FROM t ORDER BY id",
        "SELECT id FROM t WHERE x > 5 ORDER BY id",
        "SELECT id FROM t WHERE x = double('NaN') ORDER BY id",
    ]
    times = [[str(day), f"{day} 00:00:00"] for day in days]
    times[3][0] = "1000-02-03"
    answers = ask(SPARK, json.dumps(queries), *DeltaTable(table).file_uris()).splitlines()[-1]
    assert json.loads(answers) == [[times, [[1], [3]], [[1], [3]]]] * 2


@both_kinds
def test_clickhouse_reads_a_table_after_merges_and_a_checkpoint(tmp_path, configuration):
    table = tmp_path / "t"
    rows = [{"id": id, "v": "a", "p": f"p {id % 2}"} for id in range(8)]
    codec = {"delta.parquet.compression.codec": "zstd"} if configuration == VECTORS else {}
    write(
        table, rows, *UPSERT, "--partition-by", "p", *options(configuration | codec | {"delta.checkpointInterval": 2})
    )
    for op, id in [("u", 0), ("d", 1), ("d", 2)]:
        write(table, [{"op": op, "id": id, "v": "b"}], *CDC)
    read = ask(CLICKHOUSE, f"SELECT id, v, p FROM deltaLakeLocal('{table}') ORDER BY id")
    assert read.splitlines() == ['0,"b","p 0"'] + [f'{id},"a","p {id % 2}"' for id in range(3, 8)]
