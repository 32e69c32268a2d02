"""Times mergesink and delta-rs in turn on fresh copies, and checks that they leave the same rows.

Usage: python bench/delta.py MERGESINK DATA_FOLDER [RUNS]
"""

import os
import shutil
import sys
from pathlib import Path
from statistics import median

import duckdb
import polars as pl
import pyarrow as pa
import workload
from deltalake import DeltaTable, QueryBuilder
from measure import Run, measure

MERGE = ["--mode", "cdc", "--key", "l_orderkey,l_linenumber", "--op-column", "op"]


def fresh_copy(table: Path, copy: Path) -> Path:
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(table, copy)
    # Otherwise the next sync would pay for the copy.
    os.sync()
    return copy


def read_with_delta_rs(table: Path) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_stream(QueryBuilder().register("t", DeltaTable(table)).execute("SELECT * FROM t"))


def checksum(rows: pa.RecordBatchReader | pa.Table) -> list[tuple[object, ...]]:
    """The count and an order-free hash of the rows."""
    return duckdb.connect().register("t", rows).execute("SELECT count(*), sum(hash(t)) FROM t").fetchall()


def compare(mergesink: str, table: Path, feed: Path, runs: int) -> str:
    ours: list[Run] = []
    theirs: list[Run] = []
    for _ in range(runs):
        our_copy = fresh_copy(table, table.with_name("ours"))
        ours.append(measure([mergesink, "write", feed, "--to", our_copy, *MERGE]))
        their_copy = fresh_copy(table, table.with_name("theirs"))
        theirs.append(measure([sys.executable, Path(__file__).with_name("delta_rs_merge.py"), their_copy, feed]))
    readings = [read_with_delta_rs(our_copy), pl.read_delta(str(our_copy)).to_arrow()]
    if [checksum(rows) for rows in readings] != [checksum(read_with_delta_rs(their_copy))] * 2:
        sys.exit(f"{feed.stem} on {table.name}: the tables differ")
    our_time, their_time = median(run.seconds for run in ours), median(float(run.output) for run in theirs)
    our_peak, their_peak = (median(run.megabytes for run in side) for side in (ours, theirs))
    return f"{our_time:.2f} | {their_time:.2f} | {their_time / our_time:.1f} | {our_peak:.0f} | {their_peak:.0f}"


def main(mergesink: str, data: str, runs: str = "3") -> None:
    folder = Path(data).resolve()
    workload.build(folder)
    print("| Table | Feed | mergesink, s | delta-rs, s | Ratio | mergesink, MB | delta-rs, MB |")
    for table, label in [("delta_dv", "vectors"), ("delta", "plain")]:
        for feed in workload.FEEDS:
            figures = compare(mergesink, folder / table, folder / f"{feed}.parquet", int(runs))
            print(f"| {label} | {feed} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
