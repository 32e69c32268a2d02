"""Times a feed that is in order with and without `--in-order`, and measures what the table remembers of it.

Usage: cargo xtask with-servers python bench/order.py MERGESINK DATA_FOLDER [RUNS]
"""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import workload
from deltalake import write_deltalake
from measure import measure

CDC = ["--mode", "cdc", "--op-column", "op", "--key", "l_orderkey,l_linenumber", "--sequence", "seq"]
HISTORY = ["--mode", "type-2", *CDC[2:]]
VECTORS = {"delta.enableDeletionVectors": "true"}


def with_sequence(source: Path, sequence: int, target: Path, where: str = "true") -> Path:
    pq.write_table(pa.table(duckdb.sql(f"SELECT *, {sequence}::BIGINT AS seq FROM '{source}' WHERE {where}")), target)
    return target


def compare(name: str, runs: int, reset: Callable[[], None], command: list[str | Path]) -> None:
    """Each run starts from a table that remembers the deletes of an earlier feed."""
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for _ in range(runs):
        for in_order, times in seconds.items():
            reset()
            os.sync()
            times.append(measure([*command, *["--in-order"] * in_order]).seconds)
    plain, remembering = median(seconds[True]), median(seconds[False])
    print(f"| {name} | {plain:.3f} | {remembering:.3f} | {remembering / plain:.2f} |", flush=True)


def on_delta(mergesink: str, folder: Path, runs: int, name: str, columns: str, flags: list[str]) -> None:
    work = folder / "order"
    first, table = work / "first", work / "table"
    shutil.rmtree(first, ignore_errors=True)
    for part in sorted(folder.glob("base/*.parquet")):
        write_deltalake(
            first, pa.table(duckdb.sql(f"SELECT *{columns} FROM '{part}'")), mode="append", configuration=VECTORS
        )
    measure(
        [mergesink, "write", with_sequence(folder / "recent.parquet", 1, work / "1.parquet"), "--to", first, *flags]
    )

    def reset() -> None:
        shutil.rmtree(table, ignore_errors=True)
        shutil.copytree(first, table, copy_function=os.link)

    for feed in ["trickle", "scattered", "bulk"]:
        rows = with_sequence(folder / f"{feed}.parquet", 2, work / "2.parquet")
        compare(f"{name}: {feed}", runs, reset, [mergesink, "write", rows, "--to", table, *flags])
    megabytes = sum(file.stat().st_size for file in (table / "_mergesink").iterdir()) / (1 << 20)
    print(f"| {name}: the record after bulk, MB | | {megabytes:.1f} | |", flush=True)


def on_postgres(mergesink: str, folder: Path, runs: int) -> None:
    work, small = folder / "order", "l_orderkey <= 1200000"
    to = ["--to", os.environ["MERGESINK_TEST_POSTGRES"], "--table", "in_order"]
    base = with_sequence(folder / "base/*.parquet", 0, work / "0.parquet", small)
    earlier = with_sequence(folder / "trickle.parquet", 1, work / "1.parquet", small)

    def reset() -> None:
        measure([mergesink, "write", base, *to, "--mode", "upsert", *CDC[4:], "--truncate"])
        measure([mergesink, "write", earlier, *to, *CDC])

    rows = with_sequence(folder / "scattered.parquet", 2, work / "2.parquet", small)
    compare("PostgreSQL, a fifth of the table: scattered", runs, reset, [mergesink, "write", rows, *to, *CDC])


def main(mergesink: str, data: str, runs: str = "3") -> None:
    folder = Path(data)
    workload.build(folder)
    (folder / "order").mkdir(exist_ok=True)
    print("| Table: feed | With `--in-order`, s | Without, s | Ratio |\n|---|---|---|---|")
    on_delta(mergesink, folder, int(runs), "cdc", ", 0::BIGINT AS seq", CDC)
    validity = ", 0::BIGINT AS seq, 0::BIGINT AS valid_from, NULL::BIGINT AS valid_to, true AS is_current"
    on_delta(mergesink, folder, int(runs), "type 2", validity, HISTORY)
    on_delta(mergesink, folder, int(runs), "cdc, sequence not stored", "", CDC)
    on_postgres(mergesink, folder, int(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
