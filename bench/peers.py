"""Applies a case's feed with a peer, and prints the seconds it took without the start of the interpreter or the server.

Usage: python bench/peers.py delta-rs|Sail KIND KEY,... TABLE FEED AS_OF
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet as pq


@dataclass
class Merge:
    """A MERGE as one would write it by hand. Each clause has a condition, and the values that it writes."""

    source: str | None
    on: str
    delete: str | None
    update: tuple[str, dict[str, str]]
    insert: tuple[str, dict[str, str]]

    def sql(self) -> str:
        (if_update, updated), (if_insert, inserted) = self.update, self.insert
        return f"""MERGE INTO t USING ({self.source or "SELECT * FROM feed"}) s ON {self.on}
            {f"WHEN MATCHED AND {self.delete} THEN DELETE" if self.delete else ""}
            WHEN MATCHED AND {if_update} THEN UPDATE SET {", ".join(f"{name} = {to}" for name, to in updated.items())}
            WHEN NOT MATCHED AND {if_insert} THEN INSERT ({", ".join(inserted)})
                VALUES ({", ".join(inserted.values())})"""


def by_hand(kind: str, key: list[str], feed: str, as_of: str) -> Merge:
    on = " AND ".join(f"t.{name} = s.{name}" for name in key)
    values = {name: f"s.{name}" for name in pq.read_schema(feed).names if name not in ("op", "seq")}
    if kind == "cdc":
        return Merge(None, on, "s.op = 'd'", ("s.op = 'u'", values), ("s.op = 'i'", values))
    if kind == "events":
        ranked = f"SELECT *, row_number() OVER (PARTITION BY {', '.join(key)} ORDER BY seq DESC) AS nth FROM feed"
        kept = ("s.op <> 'd'", values)
        return Merge(f"SELECT * FROM ({ranked}) ranked WHERE nth = 1", on, "s.op = 'd'", kept, kept)
    # The peers are spared comparing with the stored rows: every row of this feed is a change.
    twice = "SELECT *, true AS closes FROM feed UNION ALL SELECT *, false FROM feed"
    now = f"CAST('{as_of}' AS TIMESTAMP)"
    closed, opened = {"valid_to": now, "is_current": "false"}, values | {"valid_from": now, "is_current": "true"}
    return Merge(twice, f"{on} AND s.closes AND t.is_current", None, ("s.closes", closed), ("NOT s.closes", opened))


def delta_rs(merge: Merge, table: str, feed: str) -> float:
    import duckdb
    from deltalake import DeltaTable

    start = time.perf_counter()
    rows = pq.read_table(feed)
    if merge.source:
        rows = duckdb.connect().register("feed", rows).sql(merge.source).to_arrow_table()
    # Without streaming, delta-rs prunes files by the feed's statistics.
    builder = DeltaTable(table).merge(rows, merge.on, source_alias="s", target_alias="t", streamed_exec=False)
    if merge.delete:
        builder = builder.when_matched_delete(merge.delete)
    builder = builder.when_matched_update(merge.update[1], merge.update[0])
    builder.when_not_matched_insert(merge.insert[1], merge.insert[0]).execute()
    return time.perf_counter() - start


@contextmanager
def sail_server() -> Iterator[tuple[str, Any]]:
    """Its address on loopback, and a session."""
    from pysail.spark import SparkConnectServer
    from pyspark.sql import SparkSession

    os.environ["RUST_LOG"] = "error"
    server = SparkConnectServer(ip="127.0.0.1")
    server.start()
    listening: Any = server.listening_address
    address = f"sc://127.0.0.1:{listening[1]}"
    spark = SparkSession.builder.remote(address).getOrCreate()
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    try:
        yield address, spark
    finally:
        spark.stop()
        server.stop()


def in_session(spark: Any, merge: Merge, table: str, feed: str) -> float:
    spark.sql("DROP TABLE IF EXISTS t").collect()
    spark.sql(f"CREATE TABLE t USING delta LOCATION '{table}'").collect()
    spark.read.parquet(feed).createOrReplaceTempView("feed")
    spark.sql("SELECT count(*) FROM feed").collect()
    start = time.perf_counter()
    spark.sql(merge.sql()).collect()
    return time.perf_counter() - start


def sail(merge: Merge, table: str, feed: str) -> float:
    with sail_server() as (_, spark):
        return in_session(spark, merge, table, feed)


PEERS = {"delta-rs": delta_rs, "Sail": sail}


def main(peer: str, kind: str, key: str, table: str, feed: str, as_of: str) -> None:
    print(PEERS[peer](by_hand(kind, key.split(","), feed, as_of), table, feed))


if __name__ == "__main__":
    main(*sys.argv[1:])
