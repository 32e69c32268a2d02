"""Times mergesink and its peers in turn on fresh copies of Delta tables, and checks that they leave the same rows.

Usage: python bench/delta.py MERGESINK DATA_FOLDER [RUNS [PATTERN]]
"""

import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

import duckdb
import polars as pl
import pyarrow as pa
from cases import AS_OF, CASES, Case
from chart import bars
from deltalake import DeltaTable, QueryBuilder
from measure import Run, measure
from peers import PEERS

OURS = "mergesink"
MEGABYTE = 1 << 20
CHARTED = {"vectors: scattered": "With deletion vectors", "plain: scattered": "Rewriting files"}


def fresh_copy(table: Path, copy: Path) -> Path:
    """Of links, since no writer changes a file."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(table, copy, copy_function=os.link)
    # Otherwise the next sync would pay for what the last writer left in the cache.
    os.sync()
    return copy


def read_with_delta_rs(table: Path, columns: str = "*") -> pa.RecordBatchReader:
    query = QueryBuilder().register("t", DeltaTable(table))
    return pa.RecordBatchReader.from_stream(query.execute(f"SELECT {columns} FROM t"))


def checksum(rows: pa.RecordBatchReader | pa.Table) -> list[tuple[int, int]]:
    """The count and an order-free hash of the rows."""
    return duckdb.connect().register("t", rows).execute("SELECT count(*), sum(hash(t)) FROM t").fetchall()


def scan_with_polars(table: Path) -> tuple[float, pl.DataFrame]:
    start = time.perf_counter()
    rows = pl.read_delta(str(table))
    return time.perf_counter() - start, rows


def written_bytes(copy: Path) -> int:
    return sum(path.stat().st_size for path in copy.rglob("*") if path.is_file() and path.stat().st_nlink == 1)


def live_bytes(table: Path) -> int:
    return sum(pa.table(DeltaTable(table).get_add_actions()).column("size_bytes").to_pylist())


def with_ducklake(case: Case, folder: Path, feed: Path) -> tuple[float, str]:
    """Its seconds, and the count and the total tax of its rows."""
    python, script = (
        Path(sys.prefix).with_name("python-duckdb") / "bin/python",
        Path(__file__).with_name("ducklake.py"),
    )
    seconds, totals = measure(
        [python, script, folder / "base", feed, ",".join(case.key), folder / "ducklake"]
    ).output.split(" ", 1)
    return float(seconds), totals.strip()


def compare(mergesink: str, case: Case, folder: Path, count: int) -> tuple[dict[str, float], list[str]]:
    """Each writer's seconds, and the row to print."""
    table, feed = case.prepare(folder)

    def run(writer: str) -> Run:
        copy = fresh_copy(table, folder / f"copy-{writer}")
        if writer == OURS:
            return measure([mergesink, "write", feed, "--to", copy, *case.flags()])
        script = Path(__file__).with_name("peers.py")
        done = measure([sys.executable, script, writer, case.kind, ",".join(case.key), copy, feed, AS_OF])
        return replace(done, seconds=float(done.output))

    runs = {writer: [run(writer)] for writer in [OURS, *PEERS]}
    # A peer that takes half as long again as the other is not going to be the fastest.
    contenders = [peer for peer in PEERS if runs[peer][0].seconds < 1.5 * min(runs[any][0].seconds for any in PEERS)]
    # DuckLake always hides rows, so it meets the tables that do.
    meets_ducklake = case.table == "delta_dv"
    of_ducklake = [with_ducklake(case, folder, feed)] if meets_ducklake else []
    for _ in range(count - 1):
        for writer in [OURS, *contenders]:
            runs[writer].append(run(writer))
        of_ducklake += [with_ducklake(case, folder, feed)] if meets_ducklake else []
    seconds = {writer: median(run.seconds for run in own) for writer, own in runs.items()}
    fastest = min(PEERS, key=seconds.__getitem__)

    copies = {writer: folder / f"copy-{writer}" for writer in runs}
    scans = {writer: scan_with_polars(copies[writer]) for writer in ["delta-rs", OURS]}
    readings = [*(read_with_delta_rs(copy) for copy in copies.values()), scans[OURS][1].to_arrow()]
    if len({tuple(checksum(rows)) for rows in readings}) > 1:
        sys.exit(f"{case.name}: the tables differ")
    beside_ducklake = ["", ""]
    if meets_ducklake:
        if of_ducklake[0][1] != f"{len(scans[OURS][1])} {scans[OURS][1]['l_tax'].sum()}":
            sys.exit(f"{case.name}: DuckLake's table differs")
        seconds["DuckLake"] = median(own for own, _ in of_ducklake)
        beside_ducklake = [f"{seconds['DuckLake']:.2f}", f"{seconds['DuckLake'] / seconds[OURS]:.1f}"]

    def beside_delta_rs(figure: Callable[[str], float], digits: int = 0) -> str:
        return " / ".join(f"{figure(writer):,.{digits}f}" for writer in [OURS, "delta-rs"])

    return seconds, [
        case.name,
        *(f"{seconds[writer]:.2f}" for writer in runs),
        f"{seconds[fastest] / seconds[OURS]:.1f}",
        *beside_ducklake,
        beside_delta_rs(lambda writer: median(run.megabytes for run in runs[writer])),
        beside_delta_rs(lambda writer: written_bytes(copies[writer]) / MEGABYTE),
        beside_delta_rs(lambda writer: live_bytes(copies[writer]) / MEGABYTE),
        beside_delta_rs(lambda writer: scans[writer][0], 2),
    ]


def main(mergesink: str, data: str, runs: str = "3", pattern: str = "") -> None:
    cases = [case for case in CASES if pattern in case.name]
    if not cases:
        sys.exit(f"no case has {pattern!r} in its name")
    head = ["Table: feed", *(f"{writer}, s" for writer in [OURS, *PEERS]), "Times faster"]
    head += ["DuckLake, s", "Times faster", "Peak MB", "Written MB", "Table MB", "Scan, s"]
    print("|", " | ".join(head), "|\n" + "|---" * len(head) + "|")
    seconds = {}
    for case in cases:
        seconds[case.name], row = compare(mergesink, case, Path(data).resolve(), int(runs))
        print("|", " | ".join(row), "|", flush=True)
    print("\nA pair is mergesink's figure and delta-rs's.")
    if not pattern:
        title = "60,000 scattered changes to a Delta table of 6 million rows, on the same machine"
        picture = bars(title, {label: seconds[name] for name, label in CHARTED.items()})
        (Path(__file__).parents[1] / "docs/speed.svg").write_text(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
