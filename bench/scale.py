"""Merges into ten times the table, and merges a feed far larger than its memory limit.

Usage: python bench/scale.py MERGESINK DATA_FOLDER [RUNS]
"""

import sys
from pathlib import Path
from statistics import median

import duckdb
import pyarrow.parquet as pq
import workload
from cases import CASES, KEY, query
from delta import MEGABYTE, checksum, fresh_copy, read_with_delta_rs
from deltalake import write_deltalake
from measure import Run, measure
from peers import by_hand, delta_rs

TIMES = 10
# Above every key of the table and the feeds.
STEP = 20_000_000
LIMIT_MEGABYTES = 512
MERGE = CASES[0].flags()


def build(folder: Path) -> None:
    """The plain table and two feeds ten times over, each time with keys of its own."""
    workload.build(folder)
    if (folder / "scattered-spread.parquet").exists():
        return
    moved = f"SELECT * EXCLUDE nth REPLACE (l_orderkey + nth * {STEP} AS l_orderkey)"
    for nth in range(TIMES):
        for part in range(1, workload.FILES + 1):
            rows = query(f"{moved} FROM '{folder}/base/lineitem.{part}.parquet', (SELECT {nth} AS nth)")
            write_deltalake(folder / "large", rows, mode="append" if nth or part > 1 else "overwrite")
    for feed, file in [("scattered", "scattered-large.parquet"), ("bulk", "bulk-large.csv")]:
        duckdb.execute(f"COPY ({moved} FROM '{folder}/{feed}.parquet', range({TIMES}) t(nth)) TO '{folder}/{file}'")
    # As many events as the small feed, all over the large table.
    spread = f"FROM '{folder}/scattered-large.parquet' WHERE hash(l_orderkey, l_linenumber, 3) % {TIMES} = 0"
    pq.write_table(query(spread), folder / "scattered-spread.parquet")


def main(mergesink: str, data: str, runs: str = "3") -> None:
    folder = Path(data).resolve()
    build(folder)

    def merge(table: str, feed: str, *flags: str, under: tuple[str, ...] = ()) -> Run:
        copy = fresh_copy(folder / table, folder / "copy-mergesink")
        return measure([*under, mergesink, "write", folder / feed, "--to", copy, *MERGE, *flags])

    print("| Table | Feed | Seconds | Peak MB |\n|---|---|---|---|")
    for label, flags in [("vectors", ["-o", "delta.enableDeletionVectors=true"]), ("plain", [])]:
        for table, feed in [("delta", "scattered"), ("large", "scattered-spread"), ("large", "scattered-large")]:
            own = [merge(table, f"{feed}.parquet", *flags) for _ in range(int(runs))]
            seconds, peak = median(run.seconds for run in own), median(run.megabytes for run in own)
            sizes = [f"× {TIMES if 'large' in name else 1}" for name in (table, feed)]
            print(f"| {label} {sizes[0]} | scattered {sizes[1]} | {seconds:.2f} | {peak:.0f} |", flush=True)

    # The kernel refuses any more heap and stack than this. It counts addresses, many of which stay unused.
    cap = ("prlimit", f"--data={2 * LIMIT_MEGABYTES * MEGABYTE}")
    capped = merge("large", "bulk-large.csv", "--memory-limit", f"{LIMIT_MEGABYTES}MB", under=cap)
    if capped.megabytes > LIMIT_MEGABYTES:
        sys.exit(f"the merge took {capped.megabytes:.0f} MB, which is over its limit")
    small, feed = fresh_copy(folder / "delta", folder / "copy-delta-rs"), str(folder / "bulk.parquet")
    delta_rs(by_hand("cdc", list(KEY), feed, ""), str(small), feed)
    [(rows, hashes)], others = checksum(read_with_delta_rs(small)), pq.read_schema(feed).names[1:-1]
    found = read_with_delta_rs(folder / "copy-mergesink", f"l_orderkey % {STEP} AS l_orderkey, {', '.join(others)}")
    if checksum(found) != [(rows * TIMES, hashes * TIMES)]:
        sys.exit("under the cap, the table differs from delta-rs's")
    size = (folder / "bulk-large.csv").stat().st_size / MEGABYTE
    what = f"bulk × {TIMES}, {size:,.0f} MB of CSV, limited to {LIMIT_MEGABYTES} MB"
    print(f"| plain × {TIMES} | {what} | {capped.seconds:.2f} | {capped.megabytes:.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
