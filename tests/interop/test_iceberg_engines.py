"""Iceberg tables that real Spark makes and changes between our merges, and that DuckDB reads."""

import os
import shutil
import uuid
from pathlib import Path

import pytest
from engines import INTERPRETERS, Engine
from iceberg_tables import CDC, UPSERT

pytestmark = pytest.mark.slow

MODES = "'write.merge.mode'='{0}', 'write.update.mode'='{0}', 'write.delete.mode'='{0}'"
ON_READ = MODES.format("merge-on-read")
KINDS = {
    "rewriting": "'format-version'='2'",
    "positions": f"'format-version'='2', {ON_READ}",
    "positions by partition": f"'format-version'='2', 'write.delete.granularity'='partition', {ON_READ}",
    "rewriting with lineage": "'format-version'='3'",
    "vectors": f"'format-version'='3', 'write.metadata.compression-codec'='gzip', {ON_READ}",
}


def engine(kind):
    @pytest.fixture(scope="module")
    def running():
        if INTERPRETERS[kind] not in os.environ:
            pytest.skip(f"not run: {INTERPRETERS[kind]} is not set")
        own = Engine(kind)
        yield own
        own.close()

    return running


spark, duckdb = engine("spark"), engine("duckdb")


class Shared:
    """A table that goes back and forth between Spark's Hadoop catalog and the SQLite one."""

    def __init__(self, spark, lake):
        self.spark, self.lake, self.name = spark, lake, f"db.t{uuid.uuid4().hex}"
        self.folder = Path(spark.folder.name, "lake", *self.name.split("."), "metadata")
        lake.catalog.create_namespace("db")

    def latest(self):
        return int((self.folder / "version-hint.text").read_text())

    def sql(self, *commands):
        """Runs them on what we have left, with `{t}` for the table."""
        catalog = self.lake.catalog
        if catalog.table_exists("db.t"):
            ours = Path(self.lake.table.metadata_location)
            if not ours.name.startswith("v"):
                shutil.copy(ours, self.folder / f"v{self.latest() + 1}.metadata.json")
                (self.folder / ".version-hint.text.crc").unlink(missing_ok=True)
                (self.folder / "version-hint.text").write_text(str(self.latest() + 1))
            catalog.drop_table("db.t")
        for command in commands:
            self.spark.ask(command=command.format(t=self.name))
        catalog.register_table("db.t", str(next(self.folder.glob(f"v{self.latest()}.*metadata.json"))))

    def rows(self, query, engine=None):
        rows = (engine or self.spark).ask(query=query, metadata=self.lake.table.metadata_location)
        return [tuple(row.values()) for row in rows.to_pylist()]


def merge(rows):
    return (
        f"MERGE INTO {{t}} t USING (VALUES {rows} AS s(op, id, v)) s ON t.id = s.id "
        "WHEN MATCHED AND op = 'd' THEN DELETE WHEN MATCHED THEN UPDATE SET v = s.v "
        "WHEN NOT MATCHED THEN INSERT (id, v, at) VALUES (s.id, s.v, NULL)"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_spark_and_we_take_turns(spark, duckdb, iceberg, kind):
    table = Shared(spark, iceberg)
    table.sql(
        "CREATE TABLE {t} (id bigint, v string, at timestamp) USING iceberg PARTITIONED BY (month(at)) "
        f"TBLPROPERTIES ({KINDS[kind]})",
        "INSERT INTO {t} SELECT id, 'first', timestamp_seconds(id % 2 * 3e6) FROM range(20)",
        "INSERT INTO {t} SELECT id, 'first', timestamp_seconds(id % 2 * 3e6) FROM range(20, 40)",
        merge("('d', 0, ''), ('u', 1, 'spark'), ('d', 20, ''), ('u', 21, 'spark')"),
    )
    report = iceberg.write("op,id,v\nu,0,ours\nu,1,ours\nd,2,\nu,3,ours\n", *CDC, "--batch-id", "one")
    assert (report["inserted"], report["updated"], report["deleted"]) == (1, 2, 1)
    table.sql(
        "ALTER TABLE {t} ADD PARTITION FIELD bucket(3, id)", merge("('d', 3, ''), ('u', 4, 'spark'), ('u', 2, 'spark')")
    )
    iceberg.write("op,id,v\nd,4,\nu,22,ours\nu,23,ours\n", *CDC)
    expected = (
        dict.fromkeys(range(40), "first") | dict.fromkeys([0, 1, 22, 23], "ours") | dict.fromkeys([2, 21], "spark")
    )
    expected = [row for row in expected.items() if row[0] not in (3, 4, 20)]

    def check():
        query = "SELECT id, v FROM t ORDER BY id"
        assert table.rows(query) == table.rows(query, duckdb) == sorted(iceberg.rows("id", "v")) == expected
        assert table.rows("SELECT v FROM t WHERE id = 23 AND at > timestamp '1970-02-01'") == [("ours",)]

    check()
    iceberg.do("compact", "--vacuum", "--retain-hours", "0", "--force")
    check()
    table.sql(
        "CALL system.rewrite_data_files(table => '{t}', options => map('rewrite-all', 'true'))",
        "CALL system.rewrite_manifests('{t}')",
        "CALL system.expire_snapshots(table => '{t}', older_than => timestamp '2999-01-01', retain_last => 1)",
    )
    check()
    assert (
        iceberg.write("op,id,v\nu,0,ours\nu,1,ours\nd,2,\nu,3,ours\n", *CDC, "--batch-id", "one")["status"]
        == "already_applied"
    )


@pytest.mark.parametrize("kind", ["rewriting with lineage", "vectors"])
def test_rows_keep_their_lineage(spark, iceberg, kind):
    table, lineage = Shared(spark, iceberg), "SELECT id, _row_id, _last_updated_sequence_number FROM {t} ORDER BY id"
    table.sql(f"CREATE TABLE {{t}} USING iceberg TBLPROPERTIES ({KINDS[kind]}) AS SELECT id, 'a' AS v FROM range(6)")

    def rows():
        table.sql()
        return [tuple(row.values()) for row in spark.ask(query=lineage.format(t=table.name)).to_pylist()]

    iceberg.write("op,id,v\nd,0,\nu,2,b\nu,6,b\n", *CDC)
    *old, (_, new_id, version) = merged = rows()
    assert old == [(1, 1, 1), (2, 2, 2), (3, 3, 1), (4, 4, 1), (5, 5, 1)] and new_id >= 6 and version == 2
    iceberg.do("compact")
    assert rows() == merged
    table.sql("INSERT INTO {t} VALUES (7, 'c')")
    assert len({row_id for _, row_id, _ in rows()}) == 7


def test_a_table_that_began_in_format_1_and_then_gets_avro_files(spark, iceberg):
    table = Shared(spark, iceberg)
    table.sql(
        "CREATE TABLE {t} USING iceberg TBLPROPERTIES ('format-version'='1') AS SELECT id, 'a' AS v FROM range(4)"
    )
    assert "'format-version' = '2'" in iceberg.refused_write("id,v\n1,b\n", *UPSERT)
    table.sql(f"ALTER TABLE {{t}} SET TBLPROPERTIES ({KINDS['positions']})")
    iceberg.write("id,v\n1,b\n", *UPSERT)
    assert table.rows("SELECT v FROM t ORDER BY id") == [("a",), ("b",), ("a",), ("a",)]
    table.sql("ALTER TABLE {t} SET TBLPROPERTIES ('write.format.default'='avro')", "INSERT INTO {t} VALUES (9, 'c')")
    assert "format AVRO" in iceberg.refused_write("id,v\n9,b\n", *UPSERT)


@pytest.mark.parametrize("columns", ["AS SELECT 7L AS id, 'z' AS v", "(id bigint, v string)"])
@pytest.mark.parametrize("is_expired", [False, True])
def test_a_replaced_table_starts_afresh(spark, iceberg, columns, is_expired):
    table, load = Shared(spark, iceberg), ["--mode", "append", "--batch-id", "load"]
    table.sql("CREATE TABLE {t} (id bigint, v string) USING iceberg")
    iceberg.write("id,v\n1,a\n", *load)
    expiry = "CALL system.expire_snapshots(table => '{t}', older_than => timestamp '2999-01-01')"
    table.sql(f"CREATE OR REPLACE TABLE {{t}} {columns}", *[expiry] * is_expired)
    assert [iceberg.write("id,v\n1,a\n", *load)["status"] for _ in range(2)] == ["applied", "already_applied"]
    assert iceberg.rows(row_filter="id = 1") == [(1, "a")]
