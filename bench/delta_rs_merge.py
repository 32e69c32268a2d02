"""Applies a feed with delta-rs, and prints the seconds it took without the interpreter's start."""

import sys
import time

import pyarrow.parquet as pq
from deltalake import DeltaTable

ON = "t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"


def main(table: str, feed: str) -> None:
    values = {column: f"s.{column}" for column in pq.read_schema(feed).names if column != "op"}
    start = time.perf_counter()
    # Without streaming, delta-rs prunes files by the feed's statistics.
    merge = DeltaTable(table).merge(pq.read_table(feed), ON, source_alias="s", target_alias="t", streamed_exec=False)
    merge = merge.when_matched_delete("s.op = 'd'").when_matched_update(values, "s.op = 'u'")
    merge.when_not_matched_insert(values, "s.op = 'i'").execute()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
