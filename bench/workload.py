"""The benchmarks' data: TPC-H lineitem as two Delta tables, and four change feeds for it."""

import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake

FILES = 6
KEY_HASH = "hash(l_orderkey, l_linenumber)"
# Updates carry the whole row, as a database's change log does, and differ in these columns.
THREE_COLUMNS = "'X' AS l_linestatus, l_receiptdate + 1 AS l_receiptdate, (l_tax + 0.01)::DECIMAL(15,2) AS l_tax"
EVERY_COLUMN = f"""{THREE_COLUMNS}, l_partkey + 1 AS l_partkey, l_suppkey + 1 AS l_suppkey,
    (l_quantity + 1)::DECIMAL(15,2) AS l_quantity, (l_extendedprice + 1)::DECIMAL(15,2) AS l_extendedprice,
    (l_discount + 0.01)::DECIMAL(15,2) AS l_discount, 'X' AS l_returnflag, l_shipdate + 1 AS l_shipdate,
    l_commitdate + 1 AS l_commitdate, lower(l_shipinstruct) AS l_shipinstruct,
    lower(l_shipmode) AS l_shipmode, reverse(l_comment) AS l_comment"""
# Each feed's rows, and what its updates change.
FEEDS = {
    "trickle": (f"{KEY_HASH} % 6000 = 0", THREE_COLUMNS),
    "scattered": (f"{KEY_HASH} % 100 = 0", THREE_COLUMNS),
    "recent": (f"l_orderkey > 0.95 * top AND {KEY_HASH} % 5 = 0", THREE_COLUMNS),
    "bulk": (f"{KEY_HASH} % 4 = 0", EVERY_COLUMN),
}


def build(folder: Path) -> None:
    """Writes `base/`, `delta/`, `delta_dv/` and one Parquet file per feed, unless they are there."""
    if (folder / "bulk.parquet").exists():
        return
    generator = Path(sys.executable).with_name("tpchgen-cli")
    options = ["-s", "1", "--tables=lineitem", f"--parts={FILES}", f"--output-dir={folder}"]
    subprocess.run([str(generator), "parquet", *options], check=True)
    (folder / "lineitem").rename(folder / "base")
    for part in range(1, FILES + 1):
        rows = duckdb.read_parquet(str(folder / f"base/lineitem.{part}.parquet")).to_arrow_table()
        write_deltalake(folder / "delta", rows, mode="append")
        write_deltalake(folder / "delta_dv", rows, mode="append", configuration={"delta.enableDeletionVectors": "true"})
    for name, (touched, changes) in FEEDS.items():
        write_feed(folder, name, touched, changes)


def write_feed(folder: Path, name: str, touched: str, changes: str) -> None:
    """One event per key, shuffled: 70% updates, 10% deletes and 20% inserts."""
    feed = duckdb.sql(f"""
        WITH base AS (FROM '{folder}/base/*.parquet'),
        picked AS (
            SELECT *, hash(l_linenumber, l_orderkey, 7) % 10 AS lot
            FROM base, (SELECT max(l_orderkey) AS top FROM base) WHERE {touched})
        SELECT * EXCLUDE (lot, top) FROM (
            SELECT * REPLACE ({changes}), 'u' AS op FROM picked WHERE lot < 7
            UNION ALL SELECT *, 'd' FROM picked WHERE lot = 7
            UNION ALL SELECT * REPLACE (l_orderkey + top AS l_orderkey), 'i' FROM picked WHERE lot > 7)
        ORDER BY hash(l_orderkey, l_linenumber, 11)""")
    pq.write_table(pa.table(feed), folder / f"{name}.parquet")
