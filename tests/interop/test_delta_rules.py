"""Delta tables with check constraints, invariants and generated columns, as delta-rs makes them."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from delta_tables import UPSERT, actions, commit, query, refusal, run, write
from deltalake import DeltaTable, Field, Schema, write_deltalake
from test_other_engines import ask


def create(table, fields, **how):
    generated = [
        Field(name, kind, metadata={"delta.generationExpression": sql[0]} if sql else None)
        for name, kind, *sql in fields
    ]
    DeltaTable.create(table, Schema(generated), **how)


def test_a_constraint_is_checked_on_the_merged_row(tmp_path):
    table = tmp_path / "t"
    write_deltalake(table, pa.table({"id": [1], "low": [1], "high": [5]}))
    DeltaTable(table).alter.add_constraint({"ordered": "low <= high"})
    message = refusal(table, [{"id": 2, "low": 1, "high": 2}, {"id": 3, "low": 3, "high": 2}], *UPSERT)
    assert "row 2" in message and "`ordered`" in message
    assert "low = 6, high = 5" in refusal(table, [{"id": 1, "low": 6}], *UPSERT)
    assert "high = NULL" in refusal(table, [{"id": 9, "low": 6}], *UPSERT)
    rows = [{"id": 2, "low": 1, "high": 2}, {"id": 3, "low": 3, "high": 2}]
    write(table, rows, *UPSERT, "--on-error", "skip", "--rejects", tmp_path / "bad.csv")
    write(table, [{"id": 1, "low": 5}], *UPSERT)
    assert query(table) == [{"id": 1, "low": 5, "high": 5}, {"id": 2, "low": 1, "high": 2}]
    assert "`ordered`" in run("alter", "--to", table, "--drop", "low", succeeds=False).stderr


def test_an_invariant_is_checked(tmp_path):
    table = tmp_path / "t"
    invariant = {"delta.invariants": json.dumps({"expression": {"expression": "id > 0"}})}
    DeltaTable.create(table, Schema([Field("id", "long", metadata=invariant)]))
    assert "invariant of `id`" in refusal(table, [{"id": 0}], "--mode", "append")
    write(table, [{"id": 1}], "--mode", "append")
    assert query(table) == [{"id": 1}]


def test_generated_columns_are_computed_again_and_move_their_rows(tmp_path):
    table = tmp_path / "t"
    fields = [("id", "long"), ("qty", "long"), ("at", "timestamp_ntz"), ("twice", "long", "qty * 2")]
    create(table, [*fields, ("day", "date", "CAST(at AS DATE)")], partition_by=["day"])
    write(table, [{"id": n, "qty": n, "at": datetime(2026, 1, 1, 23)} for n in (1, 2)], *UPSERT)
    write(table, [{"id": 1, "at": datetime(2026, 1, 2)}], *UPSERT)
    write(table, [{"id": 2, "qty": 5, "twice": 10}], *UPSERT)
    assert [(row["twice"], row["day"]) for row in query(table)] == [(2, date(2026, 1, 2)), (10, date(2026, 1, 1))]
    assert [row["id"] for row in query(table, "day = '2026-01-02'")] == [1]
    assert "another value" in refusal(table, [{"id": 2, "qty": 5, "twice": 11}], *UPSERT)
    assert "too large" in refusal(table, [{"id": 2, "qty": 2**62}], *UPSERT).lower()


def test_the_date_of_an_instant_needs_sparks_zone(tmp_path):
    table, rows = tmp_path / "t", [{"id": 1, "at": datetime(2026, 1, 1, 23, 30, tzinfo=UTC)}]
    create(table, [("id", "long"), ("at", "timestamp"), ("day", "date", "CAST(at AS DATE)")])
    assert "partition_time_zone" in refusal(table, rows, *UPSERT)
    write(table, rows, *UPSERT, "-o", "partition_time_zone=Europe/Oslo")
    assert query(table)[0]["day"] == date(2026, 1, 2)


def with_constraint(table, rows, sql):
    write_deltalake(table, rows.slice(0, 0))
    metadata = actions(table, "metaData")[0] | {"configuration": {"delta.constraints.c": sql}}
    commit(table, {"protocol": {"minReaderVersion": 1, "minWriterVersion": 3}}, {"metaData": metadata})


@pytest.mark.parametrize("sql", ["hash(id) > 0", "v RLIKE 'a'", "v > 0", "CAST(id / 3 AS INT) > 0"])
def test_what_may_mean_something_else_to_spark_is_refused_by_name(tmp_path, sql):
    rows = pa.table({"id": [1], "v": ["1"]})
    with_constraint(tmp_path / "t", rows, sql)
    assert f"`c` ({sql})" in refusal(tmp_path / "t", rows, *UPSERT)


SPARK = """
import json, sys
from pyspark.sql import SparkSession
settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.sql.session.timeZone": "Europe/Oslo"}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
rows = spark.read.parquet(*sys.argv[2:])
print(json.dumps([sql for name, sql in json.loads(sys.argv[1]) if rows.where(f"NOT ({name} <=> ({sql}))").count()]))
"""
AS_IN_SPARK = {
    "long": ["id * 3 - n", "id % 3", "-id", "abs(n) + id", "coalesce(n, id)", "greatest(n, id)"],
    "integer": ["length(v)", "year(at)", "month(day)", "dayofmonth(at)", "hour(at)", "quarter(day)", "CAST(id AS INT)"],
    "double": ["id / 4", "x * 2 + id", "least(x, 1)", "CAST(d AS DOUBLE)"],
    "decimal(30,4)": ["d * d", "d + id", "round(d, 1)", "d % 2"],
    "date": ["CAST(at AS DATE)", "trunc(day, 'month')", "to_date(at)"],
    "timestamp": ["date_trunc('day', at)", "date_trunc('month', day)", "CAST(day AS TIMESTAMP)"],
    "string": ["concat(v, '-', id)", "upper(v)", "lower(v)", "trim(v)", "substring(v, 2, 2)", "md5(v)", "v || v"]
    + ["date_format(at, 'yyyy-MM-dd HH')", "CAST(day AS STRING)", "nullif(v, '')"]
    + ["CASE WHEN n > 0 THEN 'up' WHEN n < 0 THEN 'down' END"],
    "boolean": ["x > 1", "x = x", "x = 0", "n IN (1, NULL)", "v LIKE '_b%'", "v < 'b'", "n <=> NULL", "d = 2.5"]
    + ["n BETWEEN -5 AND 0 OR v IS NULL", "at >= day", "day > '2026-01-01'"],
}


@pytest.mark.slow
def test_generated_columns_have_the_values_that_real_spark_gives(tmp_path):
    table = tmp_path / "t"
    own = [("id", "long"), ("n", "integer"), ("x", "double"), ("d", "decimal(10,2)"), ("v", "string")]
    own += [("day", "date"), ("at", "timestamp")]
    generated = [(kind, sql) for kind, all_sql in AS_IN_SPARK.items() for sql in all_sql]
    generated = [(f"g{nth}", kind, sql) for nth, (kind, sql) in enumerate(generated)]
    create(table, own + generated)
    instants = [
        datetime(*parts, tzinfo=UTC) for parts in [(2025, 12, 31, 23, 30), (2026, 3, 29, 1), (1969, 12, 31, 22)]
    ]
    rows = {
        "id": [-7, 0, 5, 11],
        "n": [-3, 1, 0, None],
        "x": [float("nan"), -0.0, 1.5, None],
        "d": [Decimal("-2.25"), Decimal("2.50"), Decimal("99999999.99"), None],
        "v": [" aBß\t ", "", "åb😀İ", None],
        "day": [date(2026, 1, 1), date(2026, 3, 29), date(1969, 12, 31), None],
        "at": [*instants, None],
    }
    write(table, pa.table(rows), "--mode", "append", "-o", "partition_time_zone=Europe/Oslo")
    checks = json.dumps([(name, sql) for name, _, sql in generated])
    assert json.loads(ask(SPARK, checks, *DeltaTable(table).file_uris())) == []
