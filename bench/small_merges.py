"""Merges a thousand small batches into one Delta table, and compares the time of the last with that of the first.

Usage: python bench/small_merges.py MERGESINK DATA_FOLDER
"""

import random
import shutil
import sys
from pathlib import Path
from statistics import mean, median

import pyarrow as pa
import pyarrow.parquet as pq
from delta import read_with_delta_rs
from deltalake import write_deltalake
from measure import measure

MERGES, ROWS, BATCH_ROWS, COMPARED = 1000, 200_000, 100, 20


def main(mergesink: str, data: str, *_: str) -> None:
    table, feed, rng = Path(data) / "small-merges", Path(data) / "small-merge.parquet", random.Random(0)
    print(f"| Table | First, ms | First {COMPARED}, median | Last {COMPARED}, median | Their mean |")
    print("|---" * 5 + "|")
    for name, vectors in [("plain", "false"), ("vectors", "true")]:
        shutil.rmtree(table, ignore_errors=True)
        expected, times = dict.fromkeys(range(ROWS), 0), []
        rows = pa.table({"id": list(expected), "v": list(expected.values())})
        write_deltalake(table, rows, configuration={"delta.enableDeletionVectors": vectors})
        for number in range(1, MERGES + 1):
            ids = rng.sample(range(ROWS * 5 // 4), BATCH_ROWS)
            expected |= dict.fromkeys(ids, number)
            pq.write_table(pa.table({"id": ids, "v": [number] * BATCH_ROWS}), feed)
            flags = ["--mode", "upsert", "--key", "id", "--batch-id", "bench", "--batch-number", str(number)]
            times.append(1000 * measure([mergesink, "write", feed, "--to", table, *flags]).seconds)
        found = read_with_delta_rs(table).read_all().to_pydict()
        if sorted(zip(found["id"], found["v"], strict=True)) != sorted(expected.items()):
            sys.exit(f"{name}: the rows are wrong")
        figures = [times[0], median(times[:COMPARED]), median(times[-COMPARED:]), mean(times[-COMPARED:])]
        print(f"| {name} |", " | ".join(f"{figure:.0f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
