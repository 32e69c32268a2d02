"""The merges that the Delta benchmark times: the four feeds, and tables and feeds of other shapes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import workload
from deltalake import convert_to_deltalake, write_deltalake

KEY = ("l_orderkey", "l_linenumber")
AS_OF = "2026-01-01 00:00:00+00:00"
FLAGS = {
    "cdc": ["--mode", "cdc", "--op-column", "op"],
    "events": ["--mode", "cdc", "--op-column", "op", "--upsert", "--sequence", "seq"],
    "history": ["--mode", "type-2", "--as-of", AS_OF],
}


@dataclass(frozen=True)
class Case:
    name: str
    table: str
    feed: str
    key: tuple[str, ...] = KEY
    kind: str = "cdc"
    build: Callable[[Path, Path, Path], None] | None = None

    def prepare(self, folder: Path) -> tuple[Path, Path]:
        """The table and the feed, which are built unless they are there."""
        workload.build(folder)
        table, feed = folder / self.table, folder / f"{self.feed}.parquet"
        if self.build and not feed.exists():
            self.build(folder, table, feed)
        return table, feed

    def flags(self) -> list[str]:
        return [*FLAGS[self.kind], "--key", ",".join(self.key)]


def query(sql: str) -> pa.Table:
    return pa.table(duckdb.sql(sql))


def with_columns(more: str, partition_by: list[str] | None = None) -> Callable[[Path, Path, Path], None]:
    """Lineitem and its scattered feed, with more columns."""

    def build(folder: Path, table: Path, feed: Path) -> None:
        rows = query(f"SELECT *, {more} FROM '{folder}/base/*.parquet'")
        write_deltalake(table, rows, mode="overwrite", partition_by=partition_by)
        pq.write_table(query(f"SELECT *, {more} FROM '{folder}/scattered.parquet'"), feed)

    return build


def small_files(folder: Path, table: Path, feed: Path) -> None:
    rows = query(f"FROM '{folder}/base/lineitem.1.parquet'")
    table.mkdir(exist_ok=True)
    for nth in range(5000):
        start = nth * rows.num_rows // 5000
        each = (nth + 1) * rows.num_rows // 5000 - start
        pq.write_table(rows.slice(start, each), table / f"{nth}.parquet")
    convert_to_deltalake(table)
    pq.write_table(query(f"FROM '{folder}/scattered.parquet' WHERE l_orderkey % 6000000 <= 1000000"), feed)


def wide(_: Path, table: Path, feed: Path) -> None:
    kinds = ["(H % 100000)::BIGINT", "(H % 10000) / 100", "'v' || H % 50", "DATE '2020-01-01' + (H % 2000)::INT"]
    columns = ", ".join(f"{kinds[nth % 4].replace('H', f'hash(id, {nth})')} AS c{nth}" for nth in range(1, 200))
    rows = query(f"SELECT id, {columns} FROM range(500000) t(id)")
    write_deltalake(table, rows, mode="overwrite")
    updates = "id, id / 7 AS c1, 'new' AS c2, 'u' AS op FROM range(500000) t(id) WHERE hash(id) % 100 = 0"
    pq.write_table(query(f"SELECT {updates} ORDER BY hash(id, 1)"), feed)


def many_events(folder: Path, _: Path, feed: Path) -> None:
    """Twenty events for each key of the scattered feed, out of order."""
    changed = "l_partkey + seq AS l_partkey, IF(hash(l_orderkey, seq) % 10 = 0, 'd', 'u') AS op"
    events = f"SELECT * REPLACE ({changed}) FROM '{folder}/scattered.parquet', range(20) t(seq)"
    pq.write_table(query(f"{events} ORDER BY hash(l_orderkey, l_linenumber, seq)"), feed)


def history(folder: Path, table: Path, feed: Path) -> None:
    duckdb.execute("SET TimeZone = 'UTC'")
    validity = "'2020-01-01'::TIMESTAMPTZ AS valid_from, NULL::TIMESTAMPTZ AS valid_to, true AS is_current"
    write_deltalake(table, query(f"SELECT *, {validity} FROM '{folder}/base/*.parquet'"), mode="overwrite")
    pq.write_table(query(f"SELECT * EXCLUDE op FROM '{folder}/scattered.parquet' WHERE op = 'u'"), feed)


UUID = "md5(l_orderkey || '-' || l_linenumber)::UUID::TEXT AS id"
MONTH = "strftime(l_shipdate, '%Y-%m') AS month"
CASES = [
    *(Case(f"vectors: {feed}", "delta_dv", feed) for feed in workload.FEEDS),
    *(Case(f"plain: {feed}", "delta", feed) for feed in workload.FEEDS),
    Case("plain: UUID keys", "uuid", "uuid", ("id",), build=with_columns(UUID)),
    Case("plain: 84 partitions", "months", "months", build=with_columns(MONTH, ["month"])),
    Case("plain: 5,000 files", "small", "small", build=small_files),
    Case("plain: 200 columns", "wide", "wide", ("id",), build=wide),
    Case("plain: 20 events a key", "delta", "events", kind="events", build=many_events),
    Case("plain: type 2", "history", "history", kind="history", build=history),
]
